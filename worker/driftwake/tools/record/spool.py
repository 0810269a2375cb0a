"""Partitions that are read one after another, interleaved by time in little memory."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import IO

from msgspec import msgpack

from driftwake.files.recording import RawRecord

_CHUNK = 100


def interleave(partitions: Iterable[Iterator[RawRecord]], scratch: IO[bytes]) -> Iterator[RawRecord]:
    """Merge the partitions by timestamp, through the file `scratch`. Each partition keeps its own order."""
    yield from heapq.merge(*[spool(records, scratch) for records in partitions], key=attrgetter("timestamp"))


def spool(records: Iterator[RawRecord], scratch: IO[bytes]) -> Iterator[RawRecord]:
    """Write the records to `scratch` now. The result reads them back; use it only after the last call of this."""
    chunks = []
    while chunk := list(islice(records, _CHUNK)):
        chunks.append((scratch.tell(), scratch.write(msgpack.encode(chunk))))
    return _read(chunks, scratch)


def _read(chunks: list[tuple[int, int]], scratch: IO[bytes]) -> Iterator[RawRecord]:
    for start, size in chunks:
        scratch.seek(start)
        yield from msgpack.decode(scratch.read(size), type=list[RawRecord])
