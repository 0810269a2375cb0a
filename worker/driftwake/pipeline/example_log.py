"""The latest examples that a model has learned, from which a rollback learns again those that were right."""

import struct
from collections.abc import Callable, Iterator
from zlib import crc32

from msgspec import Struct, field

from driftwake.batches import Columns
from driftwake.errors import StateError
from driftwake.records import Features
from driftwake.state.changelog import EXAMPLE_STORE, PART_SIZE, ChangelogBatch, pack, store_key, unpack

_SEGMENTS, _SEGMENT_BYTES = 16, 2 * 2**20
_LENGTH = struct.Struct(">I")


class LoggedExamples(Columns):
    """A `TrainingBatch` with the time of each label, or None for a default. Its fields are a format."""

    features: list[Features]
    labels: list[str]
    contexts: list[bytes]
    label_times: list[int | None]


class LogSegment(Struct, array_like=True):
    """The records from `start` up to `stop`, which are deleted together."""

    start: int
    stop: int
    now: int
    """The stream time at which it was begun."""
    size: int = 0
    checksum: int = 0


class ExampleLogIndex(Struct):
    """What the manifest says of the log."""

    segments: list[LogSegment] = field(default_factory=list)
    next_record: int = 0
    undone: list[tuple[int, int]] = field(default_factory=list)
    """The start and stop of each range of records that a rollback has dropped for good."""


class ExampleLog:
    """Appends batches, each as its length and its value, over as many numbered records as it needs."""

    def __init__(self, index: ExampleLogIndex) -> None:
        self._index, self._buffer, self._unwritten = index, list[LoggedExamples](), ChangelogBatch()

    def append(self, examples: LoggedExamples) -> None:
        if examples:
            self._buffer.append(examples)

    def seal(self, now: int, segment_span: int) -> int:
        """End the open batch, and give the number of the next record. A segment covers at most `segment_span`."""
        index, segments = self._index, self._index.segments
        if self._buffer:
            value, self._buffer = pack(LoggedExamples.concat(self._buffer)), []
            if not segments or segments[-1].size >= _SEGMENT_BYTES or now - segments[-1].now > segment_span:
                segments.append(LogSegment(index.next_record, index.next_record, now))
            last, value = segments[-1], _LENGTH.pack(len(value)) + value
            for start in range(0, len(value), PART_SIZE):
                self._unwritten.put(store_key(EXAMPLE_STORE, last.stop), value[start : start + PART_SIZE])
                index.next_record = last.stop = last.stop + 1
            last.size, last.checksum = last.size + len(value), crc32(value, last.checksum)
        return index.next_record

    def flush(self, changes: ChangelogBatch, needed_from: int) -> None:
        """Write what is sealed. Delete the segments that end before a record, and the oldest past the size limit."""
        index, segments = self._index, self._index.segments
        changes.values |= self._unwritten.values
        self._unwritten = ChangelogBatch()
        while segments and (
            segments[0].stop <= needed_from or sum(one.size for one in segments) > _SEGMENTS * _SEGMENT_BYTES
        ):
            oldest = segments.pop(0)
            changes.values |= {store_key(EXAMPLE_STORE, number): None for number in range(oldest.start, oldest.stop)}
            index.undone = [records for records in index.undone if records[1] > oldest.stop]


def read_examples(
    index: ExampleLogIndex, get: Callable[[bytes], bytes | None], start: int, stop: int
) -> Iterator[LoggedExamples]:
    """The batches in the records from `start` up to `stop`, as far as the log has them. `get` gives a record."""
    for segment in index.segments:
        if segment.stop <= start or segment.start >= stop:
            continue
        records = [get(store_key(EXAMPLE_STORE, number)) or b"" for number in range(segment.start, segment.stop)]
        if crc32(b"".join(records)) != segment.checksum:
            raise StateError("the examples that it has learned since the snapshot are damaged or lost")
        row = 0
        while row < len(records):
            number, (size,) = segment.start + row, _LENGTH.unpack_from(records[row])
            parts = records[row : (row := row - (_LENGTH.size + size) // -PART_SIZE)]
            if start <= number < stop and not any(first <= number < end for first, end in index.undone):
                yield unpack(b"".join(parts)[_LENGTH.size :], LoggedExamples, "roll back without them")
