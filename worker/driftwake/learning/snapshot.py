"""A model as bytes: MessagePack of plain values and little-endian arrays, behind a checksum."""

import zlib
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from driftwake.learning.encoding import StoredEncoder
from driftwake.learning.learner import Arrays

FORMAT = 1


class StoredArray(Struct, array_like=True):
    dtype: str
    shape: list[int]
    data: bytes


class Snapshot(Struct):
    settings: dict[str, Any]
    version: int
    classes: list[str]
    encoder: StoredEncoder
    learner: dict[str, StoredArray]
    watcher: bytes


class _Envelope(Struct, array_like=True):
    format: int
    checksum: int
    body: bytes


def encode_snapshot(snapshot: Snapshot) -> bytes:
    body = msgspec.msgpack.encode(snapshot)
    return msgspec.msgpack.encode(_Envelope(FORMAT, zlib.crc32(body), body))


def decode_snapshot(data: bytes) -> Snapshot:
    """Raises ValueError for bytes that are not a snapshot of this format."""
    envelope = msgspec.msgpack.decode(data, type=_Envelope)
    if envelope.format != FORMAT:
        raise ValueError(f"it has format {envelope.format}, and this release reads format {FORMAT}")
    if zlib.crc32(envelope.body) != envelope.checksum:
        raise ValueError("its checksum does not match")
    return msgspec.msgpack.decode(envelope.body, type=Snapshot)


def store_arrays(arrays: Arrays) -> dict[str, StoredArray]:
    little = {name: array.astype(array.dtype.newbyteorder("<"), copy=False) for name, array in arrays.items()}
    return {name: StoredArray(array.dtype.str, list(array.shape), array.tobytes()) for name, array in little.items()}


def read_arrays(stored: dict[str, StoredArray], like: Arrays) -> Arrays:
    """Writable arrays with the names, types and ranks of `like`. The learner checks their lengths and contents."""
    if stored.keys() != like.keys():
        raise ValueError(f"the arrays {sorted(stored.keys() ^ like.keys())} are missing or unknown")
    arrays = {}
    for name, array in stored.items():
        dtype = like[name].dtype.newbyteorder("<")
        if array.dtype != dtype.str or len(array.shape) != like[name].ndim:
            raise ValueError(f"the array {name} has the wrong type")
        arrays[name] = np.frombuffer(array.data, dtype).reshape(array.shape).astype(like[name].dtype)
    return arrays
