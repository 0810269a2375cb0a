"""The JSON that Kafka Connect's `JsonConverter` writes with `schemas.enable`: a schema beside each payload."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias, TypeGuard

from driftwake.formats.connect_types import DECIMAL_TYPE, TIME_TYPES, base64_decimal, variable_scale_decimal
from driftwake.formats.limits import BadRecord, Reason

_Convert: TypeAlias = Callable[[Any], Any]

_VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_TYPES = "struct", "map", "array", "string", "bytes", "boolean", "int8", "int16", "int32", "int64", "float", "double"
_NOT_FINITE = "NaN", "Infinity", "-Infinity"
"""Jackson writes these floats as text."""
_recent = deque[tuple[dict[str, Any], _Convert | None]](maxlen=8)
"""The last schemas, with their converters."""


def is_envelope(document: object) -> TypeGuard[dict[str, Any]]:
    """Whether a parsed record is a schema and a payload. The schema is null for data that has none."""
    if not (isinstance(document, dict) and len(document) == 2 and "payload" in document and "schema" in document):
        return False
    schema = document["schema"]
    return schema is None or (isinstance(schema, dict) and schema.get("type") in _TYPES)


def payload_of(envelope: dict[str, Any]) -> Any:
    """The payload, with its decimals as numbers and its times as `EpochTicks`. Raises `BadRecord`."""
    schema, payload = envelope["schema"], envelope["payload"]
    try:
        convert = schema and _known_converter(schema)
        return convert(payload) if convert else payload
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise BadRecord(Reason.UNDECODABLE, f"the record's Connect schema is malformed ({error!r:.100})") from None


def _known_converter(schema: dict[str, Any]) -> _Convert | None:
    """Every record repeats its schema, and comparing two is much quicker than walking one."""
    for known, convert in tuple(_recent):
        if known == schema:
            return convert
    _recent.appendleft((schema, convert := _converter(schema)))
    return convert


def _converter(schema: dict[str, Any]) -> _Convert | None:
    """What a value of this schema needs, if anything. The schema is walked once, however many values it has."""
    name, kind = schema.get("name"), schema.get("type")
    if name == DECIMAL_TYPE:  # With `decimal.format=NUMERIC` it is a number already.
        return _if_type(str, lambda text: base64_decimal(text, int(schema["parameters"]["scale"])))
    if name == _VARIABLE_SCALE_DECIMAL:
        return _if_type(dict, lambda fields: variable_scale_decimal(fields, from_debezium=True))
    if name in TIME_TYPES:
        return _if_type(int, TIME_TYPES[name])
    if kind in ("float", "double"):
        return _read_float
    if kind == "struct":
        return _struct_converter(schema.get("fields") or [])
    if kind == "array" and (of_item := _converter(schema.get("items", {}))):
        return _if_type(list, lambda items: list(map(of_item, items)))
    if kind == "map" and (of_value := _converter(schema.get("values", {}))):
        return lambda entries: _convert_map(entries, of_value)
    return None


def _struct_converter(fields: list[dict[str, Any]]) -> _Convert | None:
    converters = {field["field"]: convert for field in fields if (convert := _converter(field))}

    def convert_fields(struct: dict[str, Any]) -> dict[str, Any]:
        for name in struct.keys() & converters.keys():
            struct[name] = converters[name](struct[name])
        return struct

    return _if_type(dict, convert_fields) if converters else None


def _convert_map(entries: Any, convert: _Convert) -> Any:
    if isinstance(entries, list):  # A map whose keys are not text is a list of pairs.
        return [[key, convert(value)] for key, value in entries]
    return {key: convert(value) for key, value in entries.items()} if isinstance(entries, dict) else entries


def _read_float(value: object) -> object:
    return float(value) if isinstance(value, str) and value in _NOT_FINITE else value


def _if_type(kind: type, convert: _Convert) -> _Convert:
    return lambda value: convert(value) if type(value) is kind else value
