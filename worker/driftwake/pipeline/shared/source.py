"""A source: one input partition, whose records go to the shared task in numbered batches."""

from msgspec import Struct, field

from driftwake.batches import InputBatch
from driftwake.errors import RESET
from driftwake.input_queue import InputQueue
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.circuit_breaker import SourceBreaker
from driftwake.pipeline.lookahead import LOOKAHEAD, Lookahead
from driftwake.pipeline.shared.messages import SourceBatch, pack_records
from driftwake.pipeline.shared.state import Progress, SourceId
from driftwake.pipeline.stream_time import NEVER
from driftwake.state.changelog import Entries, store_key, unpack

_BATCH_OVERHEAD_BYTES = 200
"""What a batch with no records costs, in the topic and in the merge."""


class SourceState(Struct):
    """All that a source stores. Its fields are a format."""

    source: SourceId
    sent: Progress = Progress()
    position: int = 0
    """That of the replica at its latest prediction. No later prediction comes from an earlier one."""
    unpredicted_until: int = 0
    """The number of its latest batch whose features the shared task is to predict."""
    behind: bool = True
    """Whether it works off a backlog: from a worker's start, or a burst, until it has forwarded up to an end."""
    breaker: SourceBreaker = field(default_factory=SourceBreaker)
    metadata: dict[str, str] = field(default_factory=dict)
    """The driver's own facts."""


def source_key(source: SourceId) -> bytes:
    """The key of a source's records in the internal topics."""
    return store_key(source.side.name.lower(), source.partition)


def stored_sources(entries: Entries) -> dict[SourceId, SourceState]:
    """The states that the sources' partition of the checkpoint topic holds."""
    states = (unpack(value, SourceState, RESET) for value in entries.values())
    return {state.source: state for state in states}


class Source:
    """Buffers one partition's decoded records, and turns them into `SourceBatch`es. `Forwarder` says when."""

    def __init__(self, state: SourceState, jump: int, handed_over: bool = False) -> None:
        """A record whose time is more than `jump` ahead of those behind it is merged with them.

        It is `handed_over` if its worker was running before, as in a rebalance. Only then may it still be live.
        """
        state.behind = state.behind or not handed_over
        self.handed_over = handed_over
        """True until it has forwarded what came in the meantime."""
        self.state, self.id = state, state.source
        self._buffer, self._lookahead = InputQueue(), Lookahead(jump)
        self._offered = self._first_offset = state.sent.offset
        self._end: int | None = None
        """The latest end of the partition that was seen."""
        self._backlog_until = 0
        self._caught_up = self._announce = False

    def offer(self, batch: InputBatch) -> None:
        """Buffer records, in order of offset. Those that were offered before are dropped."""
        batch, self._offered = batch.unseen(self._offered)
        self._buffer.append(batch)
        self._lookahead.extend(self.id.side, batch)
        self._caught_up = self._caught_up and not batch

    def set_end(self, offset: int) -> None:
        """Say that all records before this offset were offered, and that the partition ended there."""
        self._end, self._caught_up = offset, offset >= self._offered

    def seek(self, offset: int) -> None:
        """Go on from another offset, after a gap or on a topic that was recreated. Nothing may be buffered."""
        self._offered = self._first_offset = offset
        self._announce = offset != self.state.sent.offset

    def announce(self) -> None:
        """Send a batch even if there are no records, so that the state and the offset are committed."""
        self._announce = True

    @property
    def behind(self) -> bool:
        return self.state.behind

    @property
    def offset(self) -> int:
        """The next offset that was not forwarded."""
        return self._first_offset

    def __len__(self) -> int:
        return len(self._buffer)

    @property
    def ready(self) -> int:
        """How many records may be popped. In a backlog the last few stay, until those behind them are known."""
        return max(len(self) - LOOKAHEAD, 0) if self.behind and not self._caught_up else len(self)

    @property
    def has_news(self) -> bool:
        """Whether there are records to forward, or else an offset, such as the one past a transaction's marker."""
        return bool(self.ready) or self._announce or self._offset_after(None) != self.offset

    def time_span(self) -> tuple[int, int]:
        """The earliest and the latest time of the buffered records. There must be one."""
        return min(self._lookahead.times), max(self._lookahead.times)

    def leave_backlog_if_done(self) -> None:
        if self._end is not None and self.offset >= self._end >= self._backlog_until:
            self.state.behind = self.handed_over = False

    def enter_backlog(self) -> None:
        self.state.behind, self._backlog_until = True, self._offered

    def pop(self, count: int) -> tuple[InputBatch, list[int]]:
        """Remove up to `count` records for `batch`, with the time by which each is to be merged."""
        lookahead, count = self._lookahead, min(count, self.ready)
        times = lookahead.times[:count]
        if any(lookahead.steps_back(row) is not None for row in [*range(0, count, LOOKAHEAD // 2), max(count - 1, 0)]):
            behind = (lookahead.time_behind(row) if time != NEVER else None for row, time in enumerate(times))
            times = [own if earlier is None else earlier for own, earlier in zip(times, behind, strict=True)]
        lookahead.remove(count)
        return self._buffer.pop(count), times

    def batch(
        self,
        popped: InputBatch,
        kept: InputBatch,
        times: list[int],
        position: int | None = None,
        pending: PendingBatch | None = None,
    ) -> SourceBatch:
        """The batch of the last `pop`, of which `kept` is forwarded. The last two are of its predictions."""
        state, sent, records = self.state, self.state.sent, pack_records(kept, pending)
        first, self._first_offset = self.offset, self._offset_after(popped)
        state.sent = Progress(
            self.offset,
            sent.batches + 1,
            sent.records + len(popped),
            sent.size + len(records) + _BATCH_OVERHEAD_BYTES,
            sent.unsampled + len(popped) - len(kept),
        )
        if position is not None:
            state.position = position
        elif kept.features:
            state.unpredicted_until = state.sent.batches
        self._announce = False
        return SourceBatch(self.id, state.sent, first, position, times, records)

    def _offset_after(self, popped: InputBatch | None) -> int:
        """Past these records and, with nothing buffered, past the markers that may end the partition."""
        offset = popped.offsets()[-1] + 1 if popped else self.offset
        return offset if self._buffer or self._end is None else max(offset, self._end)
