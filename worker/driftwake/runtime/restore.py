"""Restoring assigned tasks from the changelog topic, a little at a time."""

import structlog
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from driftwake.errors import StateError
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Clients, RestoreConsumer
from driftwake.kafka.topics import STATE_RETENTION_SECONDS
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.learn import Start
from driftwake.records import Side
from driftwake.runtime.active_task import ActiveTask
from driftwake.runtime.broker_queries import RestoreStalled, Steps
from driftwake.runtime.input_reader import InputReader
from driftwake.runtime.local_stores import ChangelogRange, LocalStores
from driftwake.runtime.partition_offsets import PartitionOffsets, fetch_offsets
from driftwake.runtime.read_back import ReadBack
from driftwake.runtime.restore_progress import RestoreProgress
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.start_plan import StartPlan, check_offsets_without_state
from driftwake.runtime.start_planner import StartPlanner
from driftwake.runtime.state_reader import Restored
from driftwake.runtime.task_factory import TaskFactory, same_topics, stored_inputs

log = structlog.get_logger()

_SLICE_SECONDS = 0.1
_STALL_SECONDS = 60.0
SHORT_LOG_SECONDS = 5.0
"""How long a log must end before what the group has committed, for it to count as cut short."""


class Restorer:
    """Restores tasks from the changelog. `step` blocks, so call it outside a transaction.

    Each partition given to `add` goes through these steps:

    1. Fetch the group's committed offsets, which waits for the last owner's pending transaction, and then the
       changelog's end offset.
    2. If the committed offsets show that nobody else has run the suspended task, return that task as it is.
    3. Otherwise read the changelog up to that end: all of it into memory, or what the task's folder lacks into that.
    4. If an input's id does not show that it is the topic that the state was read from, read back a few of its records.
    5. Build the task with the `TaskFactory`, which checks its state against the group's offsets and the inputs.

    A partition with no state waits after step 3 until the others are restored, and the `StartPlanner` has found where
    `start_from` lies. That is done once, so all partitions that this worker begins have the same start.

    A `step` reads for about 0.1 s, so that the worker keeps polling and running its other tasks. A restore starts again
    if it stalls, or if it outlasts the retention of tombstones.
    """

    def __init__(
        self,
        settings: WorkerSettings,
        clients: Clients,
        monitor: Monitor,
        partitions: int,
        warm_start: Start | None,
        stores: LocalStores,
    ) -> None:
        self._settings, self._clients, self._monitor, self._stores = settings, clients, monitor, stores
        self._factory = TaskFactory(settings, partitions, warm_start, monitor)
        self.consumer: RestoreConsumer = clients.restore_consumer()
        self._queued: dict[int, ActiveTask | None] = {}
        """Partitions whose changelog is not being read yet, each with its suspended task if it has one."""
        self._in_progress: dict[int, RestoreProgress] = {}
        self._assigned: set[int] = set()
        self._short_since: dict[int, float] = {}
        self._input_reader = InputReader(settings, clients, self.consumer)
        self._planner = StartPlanner(settings, self._input_reader)
        self._plan: StartPlan | None = None
        self._planning: Steps[StartPlan] | None = None

    @property
    def pending(self) -> bool:
        """Whether any partition is still to be restored."""
        return bool(self._queued or self._in_progress)

    @property
    def reading(self) -> bool:
        """Whether any changelog is being read."""
        return bool(self._in_progress)

    @property
    def memory_bytes(self) -> int:
        """About how much memory the join's records take that the restores have read so far."""
        return sum(progress.reader.memory_bytes for progress in self._in_progress.values())

    def add(self, partition: int, suspended: ActiveTask | None = None) -> None:
        """Queue a partition. `suspended` is the task that this worker ran for it before the last rebalance."""
        self._stop_planning()
        self._queued[partition] = suspended
        self._monitor.restoring(partition, 0, 0)

    def clear(self) -> None:
        """Cancel all restores."""
        self._stop_planning()
        for partition in list(self._in_progress):
            self._end(partition)
        self._queued, self._short_since = {}, {}

    def step(self) -> list[ActiveTask]:
        """Advance the restores, and return the tasks that are now ready to run."""
        active_tasks = self._begin() if self._queued else []
        deadline = self._clients.clock.monotonic() + _SLICE_SECONDS
        while self._in_progress and self._clients.clock.monotonic() < deadline:
            restoring = {
                one: progress for one, progress in self._in_progress.items() if not self._awaits_plan(progress)
            }
            if (partition := next((one for one, progress in restoring.items() if progress.done), None)) is not None:
                active_tasks += self._finish(partition)
            elif restoring:
                self._read()
            elif self._queued:
                break
            else:
                self._advance_plan()
        self._report_and_retry_stalled()
        return active_tasks

    def _begin(self) -> list[ActiveTask]:
        active_tasks, now = [], self._clients.clock.monotonic()
        for partition, offsets in self._fetch_offsets(list(self._queued)).items():
            if offsets.logs_are_short and now < self._short_since.setdefault(partition, now) + SHORT_LOG_SECONDS:
                self._clients.clock.sleep(0.05)
                continue
            self._short_since.pop(partition, None)
            suspended = self._queued.pop(partition)
            if (
                suspended is not None
                and offsets.ownership_token == suspended.ownership_token
                and offsets.committed == suspended.committed
                and same_topics(suspended.task, offsets)
            ):
                active_tasks.append(suspended)
                continue
            changelog = ChangelogRange(offsets.topic_ids[-1], offsets.changelog_start, offsets.changelog_end)
            reader = self._stores.reader(partition, changelog)
            self._in_progress[partition] = RestoreProgress(offsets, reader, now, now, reader.start or 0)
            if offsets.changelog_end:
                start = OFFSET_BEGINNING if reader.start is None else reader.start
                self.consumer.incremental_assign([TopicPartition(*self._settings.changelog(partition), start)])
                self._assigned.add(partition)
        return active_tasks

    def _fetch_offsets(self, partitions: list[int]) -> dict[int, PartitionOffsets]:
        return fetch_offsets(self._settings, self._clients, self.consumer, partitions)

    def _read(self) -> None:
        messages, now = self.consumer.consume(20_000, 0.01), self._clients.clock.monotonic()
        inputs = self._settings.topics.inputs
        for message in messages:
            if (error := message.error()) is not None:
                raise_if_fatal(error)
            if (progress := self._in_progress.get(message.partition())) is None:
                continue
            if message.topic() not in inputs:
                progress.take(message, now)
            elif progress.read_backs:
                progress.read_backs[inputs.index(message.topic())].take(message)
        for progress in self._in_progress.values():
            for read_back in progress.read_backs:
                read_back.fetch_next()

    def _awaits_plan(self, progress: RestoreProgress) -> bool:
        return progress.is_new and self._plan is None

    def _advance_plan(self) -> None:
        self._planning = self._planning or self._planner.plan()
        try:
            next(self._planning)
        except StopIteration as finished:
            self._planning, self._plan = None, finished.value
        except RestoreStalled as stalled:
            log.warning("finding where to start takes too long, and starts again", reading=str(stalled))
            self._stop_planning()

    def _stop_planning(self) -> None:
        self._planning = None
        self._input_reader.cancel()

    def _finish(self, partition: int) -> list[ActiveTask]:
        """Build the task, unless records of its inputs must be read back first."""
        progress = self._in_progress[partition]
        offsets = progress.offsets
        try:
            if (state := progress.state or progress.reader.finish()) is None:
                self._end(partition)
                self.add(partition)
                return []
            progress.state, entries = state, state.entries
            records = len(entries) + (state.folder.join_records if state.folder else 0)
            if not entries:
                check_offsets_without_state(self._settings, offsets.group)
                if self._plan is None:
                    progress.is_new = True
                    return []
                active = self._new_task(partition, progress, self._plan.of_task(partition), state)
            elif progress.read_backs:
                found = [one.found for one in progress.read_backs]
                active = self._factory.restored(partition, state, offsets, found, progress.committed_at)
            else:
                progress.read_backs = [
                    ReadBack(self.consumer, tp, source.offsets_to_read(), source.offset)
                    for tp, source in zip(
                        self._settings.inputs(partition), stored_inputs(entries, offsets), strict=True
                    )
                ]
                return []
        except StateError as error:
            self._end(partition)
            # A worker that has lost the partition without knowing sees a state that its new owner is changing.
            again = self._fetch_offsets([partition]).get(partition)
            before = offsets.committed, offsets.changelog_end
            if again is not None and (again.committed, again.changelog_end) == before:
                raise StateError(f"Partition {partition}: {error}") from None
            self.add(partition)
            return []
        self._end(partition)
        seconds = round(self._clients.clock.monotonic() - progress.started_at, 3)
        log.info(
            "partition restored",
            partition=partition,
            state_records=records,
            from_offset=progress.reader.start or 0,
            seconds=seconds,
        )
        return [active]

    def _new_task(self, partition: int, progress: RestoreProgress, start: InputStart, state: Restored) -> ActiveTask:
        offsets = progress.offsets
        if progress.is_new:  # The inputs may have grown between these offsets and the plan.
            ranges = zip(Side, offsets.ranges, strict=True)
            grown = [(first, max(end, start.offset(side, partition) or 0)) for side, (first, end) in ranges]
            offsets = offsets._replace(ranges=grown)
        return self._factory.new(partition, offsets, start, state.folder)

    def _report_and_retry_stalled(self) -> None:
        now = self._clients.clock.monotonic()
        for partition, progress in list(self._in_progress.items()):
            self._monitor.restoring(partition, progress.position, progress.offsets.changelog_end)
            stalled = now - progress.last_progress_at > _STALL_SECONDS and not progress.done
            # Past the retention, a tombstone may be gone before it was read.
            if stalled or now - progress.started_at > STATE_RETENTION_SECONDS:
                log.warning(
                    "a restore takes too long and starts again; is a broker down, or a transaction hanging?",
                    partition=partition,
                    offset=progress.position,
                    end=progress.offsets.changelog_end,
                )
                self._end(partition)
                self.add(partition)

    def _end(self, partition: int) -> None:
        """Forget a partition's restore, and stop fetching for it."""
        for read_back in self._in_progress.pop(partition).read_backs:
            read_back.cancel()
        if partition in self._assigned:
            self._assigned.remove(partition)
            self.consumer.incremental_unassign([TopicPartition(*self._settings.changelog(partition))])
