"""Reads Parquet."""

import shutil

import duckdb

from driftwake.files.tables.file import TableFile
from driftwake.files.tables.json_file import json_cells
from driftwake.files.tables.view import Cells, file_literal


def parquet_literal(file: TableFile) -> str:
    """The path, as SQL, at which DuckDB can read a Parquet file."""
    if file.gzipped:  # Parquet is read from its end, which gzip cannot seek
        with file.open() as packed, file.spool.open("wb") as copy:
            shutil.copyfileobj(packed, copy)
    return file_literal(file.spool if file.gzipped else file.path)


def read_parquet(database: duckdb.DuckDBPyConnection, file: TableFile) -> Cells:
    target = parquet_literal(file)
    source = f"read_parquet({target}, hive_partitioning=false)"
    [(buffer_bytes,)] = database.execute(  # a row group is held as read, as unpacked and as decoded
        "SELECT coalesce(max(size), 0) FROM (SELECT 5 * sum(total_uncompressed_size) AS size"
        f" FROM parquet_metadata({target}) GROUP BY row_group_id)"
    ).fetchall()
    names, kinds, *_ = map(list, zip(*database.execute(f"DESCRIBE FROM {source}").fetchall(), strict=True))
    query = _flat_query(source, kinds)
    if any(kind.startswith(("STRUCT", "MAP")) or kind.endswith("]") for kind in kinds):
        nested = json_cells(database, f"(SELECT to_json(driftwake_row) AS json FROM {source} driftwake_row)")
        names, query = nested.names, nested.query
    names = ["" if name.startswith("__index_level_") else name for name in names]  # pandas' unnamed index
    return Cells(names, query, buffer_bytes=buffer_bytes)


def _flat_query(source: str, kinds: list[str]) -> str:
    """The query of `Cells` for a source whose columns have these SQL types."""
    cells = []
    for index, kind in enumerate(kinds):
        cell = f"#{index + 1}::VARCHAR"
        is_string = f"{cell} IS NOT NULL" if kind.startswith(("VARCHAR", "ENUM")) else "false"
        if kind.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
            cell = rf"regexp_replace({cell}, '\.0+$|^-?nan$', '')"
        cells.append(f"coalesce({cell}, '') AS c{index}, {is_string} AS s{index}")
    raw = f"concat_ws(',', {', '.join(f'c{index}' for index in range(len(cells)))})"
    return f"SELECT NULL::VARCHAR AS problem, {raw} AS raw, * FROM (SELECT {', '.join(cells)} FROM {source})"
