"""Reads an Avro container file as a table, by way of JSON Lines."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

import duckdb
import fastavro
import msgspec

from driftwake.errors import UsageError
from driftwake.files.recording import is_recording_header
from driftwake.files.tables.file import TableFile
from driftwake.files.tables.json_file import json_cells, spool
from driftwake.files.tables.view import Cells
from driftwake.formats.connect_types import variable_scale_decimal


def read_avro(database: duckdb.DuckDBPyConnection, file: TableFile) -> Cells:
    """The cells of the file's records. Timestamps and dates become ISO 8601."""
    source, binary = avro_source(file)
    return replace(json_cells(database, source), binary=binary)


def avro_source(file: TableFile) -> tuple[str, set[str]]:
    """SQL for the file's records, as the column `json`, and the names of its fields of raw bytes."""
    binary: set[str] = set()
    with file.open() as stream:
        try:
            records = fastavro.reader(stream)
            source = spool(file.spool, (msgspec.json.encode(_plain(record, "", binary)) for record in records))
        except Exception as error:  # fastavro and its codecs raise whatever the damage happens to cause
            cause = "it is damaged or cut short, or its codec is not installed"
            raise UsageError(f"cannot read {file.path} as Avro: {cause} ({error})") from None
    if is_recording_header(records.metadata):
        raise UsageError(f"{file.path} is a recording, which is read only uncompressed and never as --labels")
    return source, binary


def _plain(value: Any, prefix: str, binary: set[str]) -> Any:
    """The value as JSON can hold it. The names of fields of raw bytes are added to `binary`."""
    if isinstance(value, dict):
        value = variable_scale_decimal(value)
    if isinstance(value, dict):
        return {name: _plain(item, f"{prefix}{name}.", binary) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, f"{prefix}{index}.", binary) for index, item in enumerate(value)]
    if isinstance(value, bytes):
        binary.add(prefix[:-1])
        return value.decode(errors="backslashreplace")
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value
