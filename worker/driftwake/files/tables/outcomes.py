"""Reads a dump of an outcomes topic, as JSON, Avro or Parquet, whichever tool has written it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

import duckdb
import fastavro
import msgspec

from driftwake.files.tables.avro_file import avro_source
from driftwake.files.tables.file import TableFile
from driftwake.files.tables.json_file import json_source
from driftwake.files.tables.parquet_file import parquet_literal
from driftwake.files.tables.stream import BATCH_ROWS
from driftwake.records import LAST_DATE, NO_TIME, OutcomeStatus

FIRST_RECORDS = 100
"""So many are tried for an outcome, since a dump may begin with other records."""
_FIRST_BYTES = 4 << 20
_MARKS = {"id", "status", "features", "timestamp"}
_FURTHER_MARKS = {"probabilities", "delay"}
"""One of these as well tells an outcome from a row of the user's own."""
_WRAPPERS = "payload", "value"
"""Where `kcat -J`, Kafka Connect's JSON converter and sinks that keep a record's metadata put its value."""


class DumpedOutcome(msgspec.Struct):
    """What a warm start takes of an outcome. The prediction and its probabilities are not among it."""

    id: str
    status: OutcomeStatus
    features: dict[str, Any]
    timestamp: Annotated[int, msgspec.Meta(ge=NO_TIME, lt=LAST_DATE)]
    label: str | None = None
    delay: Annotated[int, msgspec.Meta(gt=-LAST_DATE, lt=LAST_DATE)] | None = None
    partition: int | None = None
    offset: int | None = None


def holds_outcomes(database: duckdb.DuckDBPyConnection, file: TableFile) -> bool:
    """Whether one of the file's first records is an outcome. The reader of tables says what is wrong with a file."""
    with suppress(Exception):  # fastavro and its codecs raise whatever the damage happens to cause
        return any(
            isinstance(fields, dict) and fields.keys() >= _MARKS and not _FURTHER_MARKS.isdisjoint(fields)
            for fields in map(_unwrapped, islice(_first_records(database, file), FIRST_RECORDS))
        )
    return False


def read_outcomes(database: duckdb.DuckDBPyConnection, file: TableFile) -> Iterator[DumpedOutcome | str]:
    """Each record in the file's order or, for one that is no outcome, what is wrong with it."""
    if file.format == "jsonl":
        source = json_source(database, file)
    else:
        source = avro_source(file)[0] if file.format == "avro" else _parquet_source(file)
    with database.cursor() as cursor:
        cursor.execute(f"SELECT json::VARCHAR FROM {source}")
        while rows := cursor.fetchmany(BATCH_ROWS):
            for (text,) in rows:
                try:
                    yield "it is not JSON" if text is None else as_outcome(_unwrapped(json.loads(text)))
                except (ValueError, RecursionError) as error:
                    yield str(error)


def _parquet_source(file: TableFile) -> str:
    rows = f"read_parquet({parquet_literal(file)}, hive_partitioning=false)"
    return f"(SELECT to_json(driftwake_row) AS json FROM {rows} driftwake_row)"


def _first_records(database: duckdb.DuckDBPyConnection, file: TableFile) -> Iterator[object]:
    if file.format == "parquet":
        rows = database.execute(f"FROM {_parquet_source(file)} LIMIT {FIRST_RECORDS}").fetchall()
        yield from (json.loads(text) for (text,) in rows)
    elif file.format in ("avro", "jsonl"):
        with file.open() as stream:
            yield from fastavro.reader(stream) if file.format == "avro" else _objects(stream.read(_FIRST_BYTES))


def _objects(data: bytes) -> Iterator[object]:
    """The JSON objects in a text, however they are laid out, with None for a broken one."""
    text, end = data.decode(errors="replace"), 0
    while (start := text.find("{", end)) >= 0:
        try:
            record, end = json.JSONDecoder().raw_decode(text, start)
        except ValueError:
            record, end = None, start + 1
        yield record


def _unwrapped(record: object) -> object:
    while isinstance(record, dict) and "features" not in record:
        inner = next((record[name] for name in _WRAPPERS if name in record), None)
        if isinstance(inner, str):
            with suppress(ValueError):
                inner = json.loads(inner)
        if not isinstance(inner, dict):
            break
        record = inner
    return record


def as_outcome(fields: object) -> DumpedOutcome | str:
    """The outcome that has these fields, or what is wrong with them."""
    if isinstance(fields, dict):
        fields = fields | {name: _of_union(fields.get(name)) for name in ("label", "delay")}
    # Not strict, since a data frame writes a column of integers with gaps as floats.
    try:
        outcome = msgspec.convert(fields, DumpedOutcome, strict=False)
    except msgspec.ValidationError as error:
        return str(error)
    outcome.features = {name: _of_union(value) for name, value in outcome.features.items()}
    return outcome


def _of_union(value: object) -> object:
    """The value of an Avro union, which Avro's JSON and Parquet write as an object with one member set.

    >>> _of_union({"double": 1.5}), _of_union({"member0": None, "member1": False}), _of_union("a")
    (1.5, False, 'a')
    """
    if isinstance(value, dict):
        return next((member for member in value.values() if member is not None), None)
    return None if value != value else value  # NaN is how a data frame writes an empty cell
