"""Fingerprints of input records, stored with a task's state so that its inputs can be recognised under another id."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Self
from zlib import crc32

import msgspec

from driftwake.kafka.protocols import Message
from driftwake.records import Side


class Fingerprint(NamedTuple):
    """What identifies the record at one offset. Headers are left out, since mirroring tools add their own."""

    offset: int
    checksum: int
    """The CRC-32 of the key and the value."""
    timestamp: int

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(message.offset(), crc32(message.value() or b"", crc32(message.key() or b"")), message.timestamp()[1])


def stored_fingerprints(metadata: dict[str, str], side: Side) -> list[Fingerprint]:
    """An input's fingerprints in a task's metadata, oldest first. State of format 1 has none."""
    return msgspec.json.decode(metadata.get(_key(side), "[]"), type=list[Fingerprint])


def store_fingerprints(metadata: dict[str, str], side: Side, fingerprints: Iterable[Fingerprint]) -> None:
    """Keep the newest of the fingerprints, and the oldest within each factor of 256 in distance from it.

    The newest outlasts retention. The older ones expose a recreated topic from which the newest was already read.
    """
    newest_first = sorted(set(fingerprints), reverse=True)
    spaced = {(newest_first[0].offset - one.offset).bit_length() // 8: one for one in newest_first[1:]}
    metadata[_key(side)] = msgspec.json.encode(sorted([*spaced.values(), *newest_first[:1]])).decode()


def _key(side: Side) -> str:
    return f"{side.name.lower()}_fingerprints"


class Fingerprinter:
    """Holds the buffered messages of one input partition, and fingerprints them once they are taken."""

    def __init__(self, metadata: dict[str, str], side: Side) -> None:
        """`metadata` is stored with the offset that is reached."""
        self._metadata, self._side = metadata, side
        self._buffered = deque[list[Message]]()

    def offered(self, messages: list[Message]) -> None:
        """Note records that were buffered, in order of offset."""
        if messages:
            self._buffered.append(messages)

    def update(self, offset: int) -> None:
        """Add the first and the last record taken since the last call, before `offset`, to the fingerprints."""
        batches, taken = self._buffered, list[Message]()
        while batches and (count := bisect_left(batches[0], offset, key=lambda message: message.offset())):
            batch = batches.popleft()
            taken[1:] = batch[0], batch[count - 1]
            if rest := batch[count:]:
                batches.appendleft(rest)
        if taken:
            stored = stored_fingerprints(self._metadata, self._side)
            store_fingerprints(self._metadata, self._side, [*stored, *map(Fingerprint.of, taken)])
