"""Messages of any size on an internal topic: each is cut into Kafka records that a broker's default limit allows."""

import struct
from collections.abc import Iterator

from driftwake.errors import RESET, StateError
from driftwake.kafka.protocols import Message
from driftwake.kafka.transactions import OutgoingRecord
from driftwake.state.changelog import PART_SIZE
from driftwake.state.migrations import FORMAT_VERSION

_HEADER = struct.Struct(">2sHII")
"""A magic word, the format of stored state, the part's number, and the number of parts."""
_MAGIC = b"dw"


def frames(key: bytes, message: bytes) -> Iterator[OutgoingRecord]:
    """The records of a message. Send them in one transaction; only one producer at a time may use the key."""
    starts = range(0, len(message), PART_SIZE)
    for number, start in enumerate(starts):
        yield key, _HEADER.pack(_MAGIC, FORMAT_VERSION, number, len(starts)) + message[start : start + PART_SIZE], None


class Assembler:
    """Puts the messages of one partition together again. One whose first records were not seen is left out."""

    def __init__(self) -> None:
        self._parts: dict[bytes | None, tuple[int, list[bytes]]] = {}
        """By key: the offset at which an unfinished message begins, and its parts so far."""

    def add(self, record: Message) -> bytes | None:
        """Take in the partition's next record. Returns the message that it ends, if any."""
        key, value = record.key(), record.value() or b""
        if len(value) < _HEADER.size or not value.startswith(_MAGIC):
            raise StateError(
                f"{record.topic()} holds a record that Driftwake did not write, at offset {record.offset()}. "
                f"Give the deployment a topic of its own; then {RESET}."
            )
        _, version, number, count = _HEADER.unpack_from(value)
        if version != FORMAT_VERSION:
            raise StateError(
                f"{record.topic()} holds records of format {version}, and this release reads format {FORMAT_VERSION}. "
                "Run the release that wrote them, or a later one."
            )
        offset, parts = self._parts.pop(key, (record.offset(), [])) if number else (record.offset(), [])
        if len(parts) != number:
            return None
        parts.append(value[_HEADER.size :])
        if len(parts) < count:
            self._parts[key] = offset, parts
            return None
        return b"".join(parts)

    def resume_offset(self, position: int) -> int:
        """Where to go on after a restart, having read up to `position`, so that no unfinished message is lost."""
        return min((offset for offset, _ in self._parts.values()), default=position)
