"""Opens a table file of any format, and checks it as a whole."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from driftwake.errors import UsageError
from driftwake.files.tables.arff_file import read_arff
from driftwake.files.tables.avro_file import read_avro
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.csv_file import read_csv
from driftwake.files.tables.file import TableFile
from driftwake.files.tables.json_file import read_json
from driftwake.files.tables.parquet_file import read_parquet
from driftwake.files.tables.view import NOT_UTF8, OPENING_MEMORY, TextView
from driftwake.formats.limits import MAX_FEATURES


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Turn an error inside the block into a UsageError that names the file."""
    try:
        yield
    except (duckdb.Error, OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        if isinstance(error, UnicodeError) or ("unicode" in str(error).lower() and "CSV" in str(error)):
            cause = NOT_UTF8
        raise UsageError(f"cannot read {path}: {cause}") from error


def open_text_view(
    database: duckdb.DuckDBPyConnection, path: Path, view: str, config: TableConfig, scratch: Path
) -> TextView:
    """Create the view named `view` over a file."""
    file = TableFile(path, config, scratch / view)
    readers = {"jsonl": read_json, "parquet": read_parquet, "avro": read_avro, "arff": read_arff}
    cells = readers.get(file.format, read_csv)(database, file)
    named = [name for name in cells.names if name]
    if len(set(named)) < len(named):
        repeated = next(name for name in named if named.count(name) > 1)
        raise UsageError(f"{path} has two columns named {repeated!r}; rename one")
    if len(cells.names) > MAX_FEATURES:
        raise UsageError(f"{path} has {len(cells.names):,} columns, and the limit is {MAX_FEATURES:,}")
    database.execute(f"CREATE VIEW {view} AS SELECT row_number() OVER () - 1 AS row, * FROM ({cells.query})")
    return TextView(**vars(cells), path=path, view=view)


def check_rows(database: duckdb.DuckDBPyConnection, table: TextView) -> int:
    """Refuse a file with no usable row, or with a quote that is never closed. Returns the longest row's size."""
    [(usable, problem, longest, multiline_row)] = _scan(
        database,
        "SELECT count(*) - count(problem), any_value(problem), max(strlen(raw)),"
        f" min(CASE WHEN problem IS NOT NULL THEN if(contains(raw, chr(10)), row, NULL) END) FROM {table.view}",
    )
    if multiline_row is not None and table.delimiter:
        raise UsageError(
            f"{table.path}: row {multiline_row} runs on over several lines. Is a quote in it never closed?"
        )
    if not usable:
        raise UsageError(f"{table.path} has no usable row: {problem}" if problem else f"{table.path} has no rows")
    if not any(table.names):
        raise UsageError(f"{table.path} has no columns")
    return int(longest) + 32 * len(table.names)


def _scan(database: duckdb.DuckDBPyConnection, query: str) -> list[tuple[Any, ...]]:
    """Run a query over a whole file, whose rows' length is not known yet.

    DuckDB keeps a CSV file's buffers until it is at its memory limit, so only long rows are given the full one.
    """
    try:
        database.execute("SET memory_limit = '256MiB'")
        return database.execute(query).fetchall()
    except duckdb.OutOfMemoryException:
        database.execute(f"SET memory_limit = '{OPENING_MEMORY}'")
        return database.execute(query).fetchall()
    finally:
        database.execute(f"SET memory_limit = '{OPENING_MEMORY}'")
