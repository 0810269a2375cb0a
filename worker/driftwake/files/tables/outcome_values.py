"""Reads outcomes in Avro as a console consumer prints them: each value's bytes, and a line feed.

A value may hold line feeds too, but Driftwake's own schema tells where it ends.
"""

import json
from collections.abc import Iterator
from io import BytesIO
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from fastavro import parse_schema, schemaless_reader

from driftwake.files.signatures import open_unpacked
from driftwake.files.tables.outcomes import FIRST_RECORDS, DumpedOutcome, as_outcome
from driftwake.formats.limits import MAX_RECORD_BYTES
from driftwake.formats.registry import FRAME
from driftwake.formats.schemas import own_schema

_TOTAL = b"Processed a total of "
"""The line that kafka-console-consumer ends with."""


def holds_outcome_values(path: Path) -> bool:
    """Whether one of the file's first lines begins such a value."""
    return any(islice(_values(path), FIRST_RECORDS))


def read_outcome_values(path: Path) -> Iterator[DumpedOutcome | str]:
    """Each record in the file's order or, for a stretch of other bytes, what is wrong with it."""
    for is_value, run in groupby(_values(path), bool):
        yield from map(as_outcome, run) if is_value else ["it is not an outcome in Avro, or is cut short"]


def _values(path: Path) -> Iterator[object]:
    """Each value, and None for each line at which none begins."""
    schema = parse_schema(json.loads(own_schema("outcome")))
    with open_unpacked(path) as file:
        # Not from the file itself, where a damaged length could ask for any amount of memory.
        window, size = BytesIO(), 0
        while True:
            if size - window.tell() < MAX_RECORD_BYTES and (more := file.read(MAX_RECORD_BYTES)):
                size = len(data := window.read() + more)
                window = BytesIO(data)
            if (start := window.tell()) == size:
                return
            if value := _value(window, schema):
                yield value
                continue
            window.seek(start)
            if not window.readline().startswith(_TOTAL):
                yield None


def _value(window: BytesIO, schema: Any) -> object:
    start = window.tell()
    # No id is empty, so a zero begins a registry's frame.
    window.seek(start + FRAME.size * (window.read(1) == b"\0"))
    try:
        value = schemaless_reader(window, schema, None)
    except (EOFError, ValueError, IndexError, OverflowError):
        return None
    return value if window.read(1) in (b"\n", b"") else None
