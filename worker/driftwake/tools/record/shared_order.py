"""The shared task's order, and the positions at which the sources predicted, recovered from the internal topics."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from driftwake.errors import RESET
from driftwake.kafka.config import InternalKind
from driftwake.kafka.framing import Assembler
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.kafka.topics import partition_count
from driftwake.pipeline.shared.messages import BatchSpan, ModelUpdate, SourceBatch
from driftwake.pipeline.shared.state import SourceId
from driftwake.records import Side
from driftwake.state.changelog import unpack
from driftwake.tools.admin import Deployment

T = TypeVar("T")

NO_POSITION = -1
"""In an array of positions: no source predicted the record."""
_numbers = partial(array, "q")


@dataclass
class SourceOrder:
    """What the topics tell of one input partition, from its first wanted offset on."""

    offsets: "array[int]" = field(default_factory=_numbers)
    """Of the records that the task took."""
    turns: "array[int]" = field(default_factory=_numbers)
    """For each, how many records of all partitions it had taken before."""
    spans: "array[int]" = field(default_factory=_numbers)
    """The start, the stop and the position of each batch. Where two overlap, the later one holds."""
    passed: int | None = None
    """Every record before this offset was taken, or dropped by its source. None if the order does not mention it."""


class SharedOrder:
    """The order of the deployment's latest run. It holds 16 bytes for each record taken and for each step."""

    def __init__(self, starts: Mapping[SourceId, int]) -> None:
        """`starts` has the first offset that is wanted of each partition."""
        self._starts = starts
        self._begin_run()

    def _begin_run(self) -> None:
        self.sources: defaultdict[SourceId, SourceOrder] = defaultdict(SourceOrder)
        self.positions, self.turns = _numbers(), _numbers()
        """The task's position after each step, and how many records it had taken by then."""
        self.truncated = False
        """Whether retention has deleted the first steps."""
        self.model_was_reset = self.redriven = False
        self._number = self._turn = 0

    def read(self, deployment: Deployment, committed: Mapping[SourceId, int], advance: Callable[[int], None]) -> None:
        """Read the examples topic. If the sources have `committed` more than it covers, also the repartition topic."""
        # In this order, so that the position of each batch that is read is among the steps.
        batches, steps = _log_range(deployment, "repartition"), _log_range(deployment, "examples")
        began_at = 0
        for timestamp, update in _messages(deployment, steps, ModelUpdate):
            began_at = timestamp if update.number == 1 else began_at
            self.add(update)
            advance(len(update.order.offsets))
        if batches and self.positions and any(self._is_ahead(*one) for one in committed.items()):
            starts = deployment.offsets_at(batches, began_at)  # What came before is of an earlier run.
            this_run = {tp: range(starts[tp], offsets.stop) for tp, offsets in batches.items()}
            for _, batch in _messages(deployment, this_run, SourceBatch):
                self.add_waiting(batch)

    def add(self, update: ModelUpdate) -> None:
        """Take in the task's next step."""
        if update.number <= self._number:
            self._begin_run()
        if update.number != self._number + 1:
            self.truncated |= not self._number
            self.model_was_reset |= bool(self._number)
        self._number, order = update.number, update.order
        self.redriven |= order.redriven > 0
        for span in order.spans:
            self._add_span(span)
        for id, progress in update.progress:
            self.sources[id].passed = progress.offset
        for side, partition, offset in zip(order.sides, order.partitions, order.offsets, strict=True):
            source = self.sources[id := SourceId(Side(side), partition)]
            while source.offsets and source.offsets[-1] >= offset:  # The topic was recreated, and read from its start.
                del source.offsets[-1], source.turns[-1]
            if offset >= self._starts.get(id, 0):
                source.offsets.append(offset)
                source.turns.append(self._turn)
            source.passed, self._turn = max(source.passed or 0, offset + 1), self._turn + 1
        self.positions.append(update.position)
        self.turns.append(self._turn)

    def add_waiting(self, batch: SourceBatch) -> None:
        """Take in a batch of the repartition topic, after all steps. Its features may have been predicted already."""
        if self._is_ahead(batch.source, batch.progress.offset) and (batch.position or 0) <= self.positions[-1]:
            self._add_span(BatchSpan(batch.source, batch.first_offset, batch.progress.offset, batch.position))

    def _is_ahead(self, id: SourceId, offset: int) -> bool:
        """Whether a source that has come to this offset may have predicted features that the task has not reached."""
        return id.side == Side.FEATURES and offset > (self.sources[id].passed or 0)

    def _add_span(self, span: BatchSpan) -> None:
        if span.stop > max(span.start, self._starts.get(span.source, 0)):
            position = NO_POSITION if span.position is None else span.position
            self.sources[span.source].spans.extend((span.start, span.stop, position))


def _log_range(deployment: Deployment, kind: InternalKind) -> OffsetRanges:
    """Empty if there is no such topic. Up to the uncommitted end: an open transaction hides later commits."""
    topic = deployment.topics.topic(kind)
    return deployment.offset_ranges([topic], 1, "end") if partition_count(deployment.admin, topic) else {}


def _messages(deployment: Deployment, ranges: OffsetRanges, kind: type[T]) -> Iterator[tuple[int, T]]:
    """The messages of an internal topic, each with its Kafka timestamp."""
    assembler = Assembler()
    for record in deployment.read(ranges):
        if (value := assembler.add(record)) is not None:
            yield record.timestamp()[1], unpack(value, kind, RESET)
