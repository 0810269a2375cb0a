"""A model's past snapshots, to which a rollback can return. A task writes them, and never reads them."""

from zlib import crc32

from msgspec import Struct, field

from driftwake.pipeline.baselines import Baselines
from driftwake.pipeline.config import SnapshotConfig
from driftwake.pipeline.example_log import ExampleLog, ExampleLogIndex, LoggedExamples
from driftwake.pipeline.join_state import JoinState
from driftwake.pipeline.learn import LearnStage
from driftwake.pipeline.stream_time import NEVER
from driftwake.state.changelog import (
    EXAMPLE_STORE,
    PART_SIZE,
    SNAPSHOT_STORE,
    ChangelogBatch,
    ChangelogRecord,
    pack,
    store_key,
)
from driftwake.state.manifest import Section
from driftwake.state.registry import StoreRegistry

_EXAMPLES, _BYTES_PER_EXAMPLE = 500, 2000
"""A snapshot is worth its cost after so many examples, or after one for each 2 kB of the last snapshot."""
_SLOW_INTERVALS, _SLOW_EXAMPLES = 24, 50
"""Fewer examples will do once so many intervals have passed."""
_PARTS_PER_COMMIT, _PARTS_AT_STOP = 4 * 2**20 // PART_SIZE, 16 * 2**20 // PART_SIZE
"""A large snapshot is spread over commits, or those of many partitions would outlast the transaction's timeout."""


class SavedModel(Struct):
    """The value of a past snapshot. Its fields are a format."""

    model: bytes
    """With its history."""
    classes: list[str]
    baselines: Baselines


class PastSnapshot(Struct, array_like=True):
    """What the manifest says of one past snapshot."""

    number: int
    now: int
    """The stream time at which it was taken. NEVER before any was known."""
    timestamp: int
    """That time as records write it or, if later, that of a label which it was the first snapshot to have learned."""
    version: int
    next_record: int
    """Where the examples that were learned after it begin in the example log."""
    size: int
    checksum: int

    @property
    def key(self) -> bytes:
        return store_key(SNAPSHOT_STORE, self.number)


class SnapshotIndex(Struct):
    """The past snapshots of one model."""

    complete: list[PastSnapshot] = field(default_factory=list)
    """Oldest first."""
    partial: PastSnapshot | None = None
    """The one of which only some parts are written."""
    latest_label: int = NEVER
    """The latest time of a label that was learned since the last one. Labels in a batch can lead stream time."""
    examples: ExampleLogIndex = field(default_factory=ExampleLogIndex)


SNAPSHOTS = Section("snapshots", SnapshotIndex, of_model=True)


class SnapshotLadder:
    """Takes a snapshot at the model's start and at intervals, thins out the old ones, and logs the examples.

    They are taken between batches, so their times depend on batching. No output does.
    """

    def __init__(self, config: SnapshotConfig, stores: StoreRegistry, learn: LearnStage, join: JoinState) -> None:
        self._config, self._learn, self._join = config, learn, join
        self._index = index = stores.section(SNAPSHOTS)
        self._deleted, self._parts = ChangelogBatch(), list[ChangelogRecord]()
        self._examples = ExampleLog(index.examples)
        stores.archive([SNAPSHOT_STORE, EXAMPLE_STORE], self._flush)
        if index.partial:  # Its other parts were in the memory of the task's last owner.
            self._deleted.delete(index.partial.key, index.partial.size)
            index.partial = None
        if config.snapshots and not index.complete:
            if learn.state.baselines.seen:  # It has learned labels whose times were not noted.
                index.latest_label = max(index.latest_label, join.stream_time.last_label)
            self._take()

    def end_batch(self, label_times: list[int | None]) -> None:
        """Log the examples that were just learned, whose labels have these times. Take a snapshot if one is due."""
        if self._config.snapshots:
            learned = self._learn.latest
            self._examples.append(LoggedExamples(learned.features, learned.labels, learned.contexts, label_times))
            self._index.latest_label = max([self._index.latest_label, *filter(None, label_times)])
            if self._index.partial is None and self._is_due():
                self._take()

    def _seal_examples(self) -> int:
        return self._examples.seal(self._join.stream_time.now, self._config.snapshot_retention // 8)

    def _is_due(self) -> bool:
        last, interval = self._index.complete[-1], self._config.snapshot_interval
        elapsed, learned = self._age(last), self._learn.model.version - last.version
        if elapsed >= interval and learned >= max(_EXAMPLES, last.size // _BYTES_PER_EXAMPLE):
            return True
        slow = elapsed >= _SLOW_INTERVALS * interval and learned >= _SLOW_EXAMPLES
        return slow or elapsed > self._config.snapshot_retention

    def _age(self, snapshot: PastSnapshot) -> int:
        time = self._join.stream_time
        return time.now - (time.start if snapshot.now == NEVER else snapshot.now)

    def _take(self) -> None:
        model, time, index = self._learn.model, self._join.stream_time, self._index
        value = pack(SavedModel(model.snapshot(with_explainer=False), model.classes, self._learn.state.baselines))
        number = index.complete[-1].number + 1 if index.complete else 0
        timestamp, index.latest_label = max(time.timestamp, index.latest_label), NEVER
        position = time.now, timestamp, model.version, self._seal_examples()
        index.partial, parts = PastSnapshot(number, *position, len(value), crc32(value)), ChangelogBatch()
        parts.put(index.partial.key, value)
        self._parts = parts.records()

    def _flush(self, changes: ChangelogBatch, compact: bool) -> None:
        index, count = self._index, _PARTS_AT_STOP if compact else _PARTS_PER_COMMIT
        changes.values |= self._deleted.values
        changes.values.update(self._parts[:count])
        self._deleted, self._parts = ChangelogBatch(), self._parts[count:]
        if index.partial and not self._parts:
            index.complete.append(index.partial)
            index.partial = None
        while (spare := spare_snapshot(list(map(self._age, index.complete)), self._config)) is not None:
            deleted = index.complete.pop(spare)
            changes.delete(deleted.key, deleted.size)
        end, oldest = self._seal_examples(), next(iter(index.complete), index.partial)
        self._examples.flush(changes, needed_from=oldest.next_record if oldest else end)


def spare_snapshot(ages: list[int], config: SnapshotConfig) -> int | None:
    """Which of the snapshots of these ages, oldest first, is to go next.

    Past the limit it is the one that leaves the smallest gap for its age, so that the gaps grow with age.

    >>> spare_snapshot([800, 400, 300, 200, 0], SnapshotConfig(snapshots=4, snapshot_interval=100))
    2
    """
    if len(ages) > 1 and ages[0] > config.snapshot_retention:
        return 0
    if len(ages) <= config.snapshots:
        return None
    gaps = [(older - newer) / (newer + config.snapshot_interval) for older, newer in zip(ages, ages[2:], strict=False)]
    return 1 + gaps.index(min(gaps)) if config.snapshots > 1 else 0
