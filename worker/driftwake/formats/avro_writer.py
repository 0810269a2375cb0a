"""Writes Driftwake's own records as Avro."""

import json
from collections.abc import Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any

import msgspec
import numpy as np
from fastavro import parse_schema, schemaless_writer
from numpy.typing import NDArray

from driftwake.batches import KeyedBatch
from driftwake.probabilities import DOUBLE, ClassList, Probabilities, blocks

_CACHED_CLASS_LISTS = 64


class AvroWriter:
    """Writes the records of one schema, each after `frame`."""

    def __init__(self, schema: str, frame: bytes = b"") -> None:
        self._text, self._frame = schema, frame
        self._schema = parse_schema(json.loads(schema))

    def __call__(self, record: object) -> bytes:
        return self._frame + _encode(self._schema, msgspec.to_builtins(record))

    def write_batch(self, batch: KeyedBatch[Any], probabilities: Sequence[Probabilities]) -> list[bytes]:
        """The same bytes as a call for each record, with the maps of `probabilities` encoded as whole arrays."""
        values = []
        records = msgspec.to_builtins(batch.records_with([None] * len(batch)))
        for record, encoded in zip(records, _encode_maps(probabilities), strict=True):
            record["probabilities"] = encoded
            values.append(self._frame + _encode(_with_encoded_map(self._text, len(encoded)), record))
        return values


def _encode(schema: Any, datum: object) -> bytes:
    stream = BytesIO()
    schemaless_writer(stream, schema, datum)
    return stream.getvalue()


@lru_cache(_CACHED_CLASS_LISTS)
def _with_encoded_map(text: str, size: int) -> Any:
    """The schema with `probabilities` as a `fixed`, whose bytes Avro writes as they are."""
    schema = json.loads(text)
    field = next(field for field in schema["fields"] if field["name"] == "probabilities")
    field["type"] = {"type": "fixed", "name": "EncodedMap", "size": size}
    return parse_schema(schema)


def _encode_maps(column: Sequence[Probabilities]) -> list[bytes]:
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


@lru_cache(1024)
def _long(number: int) -> bytes:
    return _encode("long", number)
