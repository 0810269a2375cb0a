"""A table file as a DuckDB view of text cells, so that later steps ignore its format."""

import glob
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

OPENING_MEMORY = "2GiB"
"""DuckDB's memory limit until a table's needs are known."""
NOT_UTF8 = "it is not UTF-8 text. Save it as UTF-8 or, for CSV and ARFF, give --encoding latin-1 or --encoding utf-16"


@dataclass(frozen=True)
class Cells:
    """What the reader of a format makes of a file."""

    names: list[str]
    """Empty for a column that has no name."""
    query: str
    """Gives `problem` (why the row is unusable), `raw`, and the cells `c0`, `c1`, ..., empty where there is no value.

    A format that has types also gives `s0`, `s1`, ...: whether each cell is a string.
    """
    delimiter: str | None = None
    """Of a CSV file, the one format that has no types."""
    buffer_bytes: int = 0
    """The memory that the reader holds on to."""
    notes: list[str] = field(default_factory=list)
    binary: set[str] = field(default_factory=set)
    """The columns of raw bytes, which a worker makes no features of."""


@dataclass(frozen=True, kw_only=True)
class TextView(Cells):
    """A file's cells as the SQL view named `view`, with one more column: `row`, from 0."""

    path: Path
    view: str

    def find(self, name: str) -> int | None:
        """The column of that name, in any letter case if none matches exactly."""
        if name in self.names:
            return self.names.index(name)
        return next((index for index, own in enumerate(self.names) if own.casefold() == name.casefold()), None)


def connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    """A database that downloads nothing, keeps the order of files, and spills to `scratch`."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "threads": 1,
            "memory_limit": OPENING_MEMORY,
            "temp_directory": str(scratch / "spill"),
        }
    )
    # The planner takes a file that it has not counted for a small one, and would join it in a nested loop.
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false; SET asof_loop_join_threshold = 0")
    return database


def literal(text: str) -> str:
    """The text as an SQL string. Views take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """The path as SQL. DuckDB would take a * or a bracket in it for a pattern."""
    return literal(glob.escape(str(path.absolute())))


def list_columns(names: list[str]) -> str:
    """A sentence that names the first columns."""
    shown = ", ".join(repr(name[:40]) for name in names[:20] if name)
    return f"Its columns are {shown}{', ...' if len(names) > 20 else ''}"
