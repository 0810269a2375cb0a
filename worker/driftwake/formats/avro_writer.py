"""Writes Driftwake's own records as Avro: one with fastavro, and a batch a column at a time, to the same bytes."""

import json
from collections.abc import Sequence
from functools import lru_cache
from io import BytesIO
from itertools import chain, compress, islice, repeat
from types import NoneType
from typing import Any, TypeAlias

import msgspec
import numpy as np
from fastavro import parse_schema, schemaless_writer
from numpy.typing import NDArray

from driftwake.batches import column_of
from driftwake.probabilities import DOUBLE, ClassList, Probabilities, blocks

_Parts: TypeAlias = list[Sequence[bytes]]
"""Columns of bytes. A row of them, joined, is the encoding of one value."""

_CACHED_CLASS_LISTS = 64
_FEW = 24
"""Below so many, numbers are quicker to encode without NumPy."""
_SHIFTS = np.arange(0, 64, 7, dtype=np.uint64)
_TYPES = {"null": NoneType, "boolean": bool, "long": int, "double": float, "string": str, "map": dict, "array": list}


class AvroWriter:
    """Writes the records of one schema, each after `frame`."""

    def __init__(self, schema: str, frame: bytes = b"") -> None:
        self._frame, self._fields = frame, json.loads(schema)["fields"]
        self._schema = parse_schema(json.loads(schema))

    def __call__(self, record: object) -> bytes:
        stream = BytesIO()
        schemaless_writer(stream, self._schema, msgspec.to_builtins(record))
        return self._frame + stream.getvalue()

    def write_columns(self, columns: Sequence[Sequence[Any]]) -> list[bytes]:
        """The records whose fields, in the schema's order, are these columns."""
        parts: _Parts = [[self._frame] * len(columns[0])]
        for field, column in zip(self._fields, columns, strict=True):
            parts += _encode(field["type"], column)
        return _joined(parts)


def _joined(parts: _Parts) -> list[bytes]:
    return list(map(b"".join, zip(*parts, strict=True)))


def _encode(schema: Any, values: Sequence[Any]) -> _Parts:
    if not values:
        return [[]]
    if isinstance(schema, list):
        return _unions(schema, values)
    match _kind(schema):
        case "null":
            return []
        case "boolean":
            return [list(map((b"\0", b"\1").__getitem__, values))]
        case "int" | "long":
            return [_longs(values)]
        case "double":
            return [np.array(values, DOUBLE).view("V8").tolist()]
        case "string":
            texts = list(map(str.encode, values))
            return [_longs(list(map(len, texts))), texts]
        case "enum":
            return [_longs(list(map(schema["symbols"].index, values)))]
        case "record":
            return [part for one in schema["fields"] for part in _encode(one["type"], column_of(values, one["name"]))]
        case "array":
            return _in_blocks(values, _encode(schema["items"], list(chain.from_iterable(values))))
    if isinstance(values[0], Probabilities):
        return [_probability_maps(values)]
    keys, items = list(chain.from_iterable(values)), list(chain.from_iterable(map(dict.values, values)))
    return _in_blocks(values, _encode("string", keys) + _encode(schema["values"], items))


def _kind(schema: Any) -> str:
    kind: str = schema if isinstance(schema, str) else schema["type"]
    return kind


def _unions(branches: list[Any], values: Sequence[Any]) -> _Parts:
    """Each value takes the branch of its Python type."""
    types, encoded = list(map(type, values)), {}
    present = set(types)
    for kind in present:
        index = _branch_of(kind, branches)
        own = values if len(present) == 1 else list(compress(values, map({kind}.__contains__, types)))
        parts = [[_long(index)] * len(own), *_encode(branches[index], own)]
        if len(present) == 1:
            return parts
        encoded[kind] = iter(_joined(parts))
    return [list(map(next, map(encoded.__getitem__, types)))]


def _branch_of(kind: type, branches: list[Any]) -> int:
    """With no branch of its own a type takes the last, as an int does in a union of null and double."""
    return next(
        (index for index, one in enumerate(branches) if issubclass(kind, _TYPES[_kind(one)])), len(branches) - 1
    )


def _in_blocks(containers: Sequence[Any], items: _Parts) -> _Parts:
    """Maps or arrays, from all of their items: each is one block and a count of 0, or only that if it is empty."""
    counts, flat = list(map(len, containers)), chain.from_iterable(zip(*items, strict=True))
    bodies = list(map(b"".join, map(islice, repeat(flat), map(len(items).__mul__, counts))))
    return [_longs(counts), bodies, [b"\0" if count else b"" for count in counts]]


def _longs(values: Sequence[int]) -> list[bytes]:
    if values[0] == values[-1] and values.count(values[0]) == len(values):
        return [_long(values[0])] * len(values)
    if len(values) < _FEW:
        return list(map(_long, values))
    signed = np.fromiter(values, np.int64, len(values))
    zigzag = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    rests = zigzag >> _SHIFTS[: max(1, -(-int(zigzag.max()).bit_length() // 7)), None]
    groups = rests.astype(np.uint8) & 0x7F | (rests > 0x7F).view(np.uint8) << 7
    # NumPy's strings drop the zeros at their end, and only the varint of 0 ends in one.
    encoded: list[bytes] = np.ascontiguousarray(groups.T).view(f"S{len(groups)}").ravel().tolist()
    return encoded if zigzag.all() else [one or b"\0" for one in encoded]


@lru_cache(1024)
def _long(value: int) -> bytes:
    rest, encoded = (value << 1) ^ (value >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


def _probability_maps(column: Sequence[Probabilities]) -> list[bytes]:
    result = np.empty(len(column), object)
    for rows, classes, matrix in blocks(column):
        template, starts = _map_template(classes)
        maps = np.tile(template, (len(rows), 1))
        if classes.names:
            # A view with a double at every byte, since the keys between the values have any length.
            shape = len(rows), len(template) - DOUBLE.itemsize
            np.ndarray(shape, DOUBLE, maps, strides=(len(template), 1))[:, starts] = matrix
        result[rows] = maps.view(f"V{len(template)}").ravel().astype(object)
    listed: list[bytes] = result.tolist()
    return listed


@lru_cache(_CACHED_CLASS_LISTS)
def _map_template(classes: ClassList) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """The bytes of a map from these classes to zeros, and where each value starts."""
    template, starts = bytearray(_long(len(classes.names)) if classes.names else b""), []
    for key in map(str.encode, classes.names):
        template += _long(len(key)) + key
        starts.append(len(template))
        template += bytes(DOUBLE.itemsize)
    return np.frombuffer(template + _long(0), np.uint8), np.array(starts, np.intp)
