"""Decodes one untrusted Avro datum in bounded time and memory.

fastavro trusts its input: ten bytes can declare 2**60 nulls, a recursive schema can overflow the C stack, and a
long decimal takes minutes. So it is given a rewritten schema with the same encoding, in which none of that can happen.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from math import inf
from typing import Any
from uuid import UUID

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from driftwake.formats.avro_batch import BatchReader
from driftwake.formats.avro_schema import AvroSchema
from driftwake.formats.connect_types import DECIMAL_TYPE, TIME_TYPES, decimal, variable_scale_decimal
from driftwake.formats.limits import MAX_NESTING, MAX_VALUES, BadRecord, Reason, too_deep, too_many_values

_UNMETERED_BYTES = 16 * 1024
_MAX_READS = 2 * MAX_VALUES
_SCALE = re.compile(r"-?[0-9]{1,10}")
_TICKS_PER_MS = {"millis": 1, "micros": 1000, "nanos": 1_000_000}
_EMPTY_TYPE = {"type": "fixed", "name": "driftwake.Nothing", "size": 0, "logicalType": "driftwake-null"}


class EpochMillis(int):
    """Milliseconds since 1970, from a type that states its own unit."""


def _read_decimal(data: bytes, schema: dict[str, Any], _: object) -> int | float:
    return decimal(data, schema["scale"])


def _read_big_decimal(data: bytes, *_: object) -> int | float:
    """Avro's decimal whose scale is written behind its digits."""
    stream = BytesIO(data)
    digits: Any = schemaless_reader(stream, "bytes", None)
    scale: Any = schemaless_reader(stream, "int", None)
    return decimal(digits, scale)


def _read_connect_time(ticks: int, schema: dict[str, Any], _: object) -> int:
    return TIME_TYPES[schema["unit"]](ticks)


def _read_enum(index: int, schema: dict[str, Any], _: object) -> object:
    if not 0 <= index < len(schema["names"]):
        raise ValueError(f"an enum has no symbol number {index}")
    return schema["names"][index]


def _raise_too_deep(*_: object) -> None:
    raise too_deep()


_READERS: dict[str, Callable[..., object]] = {
    "fixed-driftwake-null": lambda *_: None,
    "null-driftwake-too-deep": _raise_too_deep,
    "int-driftwake-date": lambda days, *_: EpochMillis(days * 86_400_000),
    "long-driftwake-timestamp": lambda ticks, schema, _: EpochMillis(ticks // schema["ticks"]),
    "bytes-driftwake-decimal": _read_decimal,
    "fixed-driftwake-decimal": _read_decimal,
    "bytes-driftwake-big-decimal": _read_big_decimal,
    "record-driftwake-variable-scale": lambda fields, *_: variable_scale_decimal(fields),
    "int-driftwake-connect-time": _read_connect_time,
    "long-driftwake-connect-time": _read_connect_time,
    "int-driftwake-enum": _read_enum,
    "fixed-driftwake-uuid": lambda data, *_: str(UUID(bytes=data)),
}
LOGICAL_READERS.update(_READERS)


class _MeteredStream(BytesIO):
    """A stream that rejects its record after too many reads."""

    reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads += 1
        if self.reads > _MAX_READS:
            raise too_many_values()
        return super().read(size)


class _SchemaRewriter:
    """Unrolls a schema to the deepest nesting allowed, and makes every value cost at least one read."""

    def __init__(self, schema: AvroSchema) -> None:
        self._resolve = schema.resolve
        self._defined: set[str] = set()
        self.has_empty_values = False

    def rewrite(self, schema: Any, depth: int) -> Any:
        """The safe equivalent of a parsed schema that lies `depth` levels down."""
        if isinstance(schema, list):
            return ["null" if branch == {"type": "null"} else self.rewrite(branch, depth) for branch in schema]
        schema = self._resolve(schema)
        kind = schema["type"]
        if kind in ("record", "error", "array", "map") and depth >= MAX_NESTING:
            return {"type": "null", "logicalType": "driftwake-too-deep"}
        if kind in ("array", "map"):
            inner = "items" if kind == "array" else "values"
            return {"type": kind, inner: self.rewrite(schema[inner], depth + 1)}
        if kind == "null" or (kind == "fixed" and schema["size"] == 0):
            return self._empty_type()
        if kind == "enum":
            # Encoded as an int, and read as one, since fastavro refuses symbols that registries accept.
            symbols = [_require_type(symbol, str) for symbol in _require_type(schema["symbols"], list)]
            return {"type": "int", "logicalType": "driftwake-enum", "names": symbols}
        if kind in ("record", "error", "fixed"):
            return self._rewrite_named(schema, depth)
        logical = _logical_type(schema)
        return {"type": kind, **logical} if logical else kind

    def _rewrite_named(self, schema: dict[str, Any], depth: int) -> Any:
        name = f"depth{depth}.type{id(schema)}"  # two references may each define a type of one name
        if name in self._defined:
            return name
        self._defined.add(name)
        if schema["type"] == "fixed":
            return {"type": "fixed", "name": name, "size": _require_type(schema["size"], int), **_logical_type(schema)}
        fields = [
            {"name": _require_type(field["name"], str), "type": self.rewrite(field["type"], depth + 1)}
            for field in schema["fields"]
        ]
        if not fields:
            self._defined.remove(name)
            return self._empty_type()
        logical = {"logicalType": "driftwake-variable-scale"} if schema["name"].endswith("VariableScaleDecimal") else {}
        return {"type": "record", "name": name, "fields": fields, **logical}

    def _empty_type(self) -> Any:
        defined, self.has_empty_values = self.has_empty_values, True
        return _EMPTY_TYPE["name"] if defined else _EMPTY_TYPE


def _require_type(part: object, kind: type) -> Any:
    """fastavro does not validate these parts of a schema, and would fail only on a record."""
    if type(part) is not kind:
        raise ValueError(f"{part!r} is no {kind.__name__}")
    return part


def _logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Our reader for a logical type. Any other, such as a time of day, is read as the type beneath it."""
    logical = str(schema.get("logicalType"))
    stem, _, unit = logical.removeprefix("local-").partition("-")
    if stem == "timestamp" and unit in _TICKS_PER_MS:
        return {"logicalType": "driftwake-timestamp", "ticks": _TICKS_PER_MS[unit]}
    connect_name = str(schema.get("connect.name"))
    if logical == "decimal" or connect_name == DECIMAL_TYPE:
        scale = str(schema.get("scale", (schema.get("connect.parameters") or {}).get("scale")) or 0)
        return {"logicalType": "driftwake-decimal", "scale": int(scale)} if _SCALE.fullmatch(scale) else {}
    if logical in ("date", "uuid", "big-decimal") and (logical != "uuid" or schema.get("size") == 16):
        return {"logicalType": f"driftwake-{logical}"}
    if connect_name in TIME_TYPES:
        return {"logicalType": "driftwake-connect-time", "unit": connect_name}
    return {}


class AvroReader:
    """Reads data of one writer schema. `references` are the schemas that it names.

    With `prefix`, the schema has only the writer's first fields, and what follows them is ignored.
    """

    def __init__(self, schema: str, references: Sequence[str] = (), *, prefix: bool = False) -> None:
        self._prefix = prefix
        try:
            parsed = AvroSchema(schema, references)
            rewriter = _SchemaRewriter(parsed)
            self._rewritten = rewriter.rewrite(parsed.root, 0)
            self._schema = parse_schema(self._rewritten)
        except Exception as error:  # whatever a malformed schema happens to cause
            raise ValueError(f"not a valid Avro schema ({type(error).__name__}: {error})") from None
        self._unmetered_bytes = -inf if rewriter.has_empty_values else _UNMETERED_BYTES
        """Where values may take no bytes, even the shortest datum can fill much memory."""

    def __call__(self, data: bytes) -> object:
        """Decode one datum, which must fill `data` unless it is a prefix. Raises `BadRecord`."""
        stream = BytesIO(data) if len(data) <= self._unmetered_bytes else _MeteredStream(data)
        try:
            datum = schemaless_reader(stream, self._schema, None)
        except EOFError:
            raise BadRecord(Reason.UNDECODABLE, "not Avro of the expected schema: the bytes end too soon") from None
        except (ValueError, IndexError, OverflowError) as error:
            raise BadRecord(Reason.UNDECODABLE, f"not Avro of the expected schema: {error}") from None
        if not self._prefix and (left := len(data) - stream.tell()):
            raise BadRecord(Reason.UNDECODABLE, f"not Avro of the expected schema: {left:,} bytes are left over")
        return datum

    def read_all(self, values: Sequence[bytes], skip: int = 0) -> list[object] | None:
        """The same as a call for each value without its first `skip` bytes, and several times as fast.

        None if a value is bad, or may fill far more memory than its size: such values are read one at a time.
        """
        if max(map(len, values), default=0) - skip <= self._unmetered_bytes and self._batch_reader:
            with suppress(BadRecord, EOFError, ValueError, IndexError, OverflowError):
                return self._batch_reader(values, skip)
        return None

    @cached_property
    def _batch_reader(self) -> BatchReader | None:
        try:
            return BatchReader(self._rewritten, _READERS)
        except (ValueError, OverflowError, RecursionError):
            return None
