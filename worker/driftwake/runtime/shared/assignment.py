"""What a worker of the shared topology runs for its assigned partitions, and what of that is still to be restored."""

import structlog

from driftwake.kafka.protocols import Clients, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.learn import Start
from driftwake.pipeline.shared.replica import ModelReplica
from driftwake.pipeline.shared.state import SourceId
from driftwake.records import Side
from driftwake.runtime.local_stores import LocalStores
from driftwake.runtime.offset_metadata import checksums_of, settings_suffix
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.shared.active_source import ActiveSource
from driftwake.runtime.shared.active_task import ActiveSharedTask
from driftwake.runtime.shared.changelog_reader import ChangelogReader, RestoreStalled, Steps
from driftwake.runtime.shared.follower import Follower, UpdatesMissing
from driftwake.runtime.shared.restore import SharedRestorer
from driftwake.runtime.stored_settings import SETTINGS_KEY, adopt_settings, chosen_settings, compare_settings

log = structlog.get_logger()

_SLICE_SECONDS = 0.1


class Assignment:
    """The sources, and either the shared task or a follower with its replica.

    A worker that is given the task keeps its follower until the task is restored, so that it can go on predicting.
    """

    def __init__(
        self,
        settings: WorkerSettings,
        clients: Clients,
        monitor: Monitor,
        warm_start: Start | None,
        stores: LocalStores,
    ) -> None:
        self._topics, self._clock, self._monitor = settings.topics, clients.clock, monitor
        self._settings = settings
        self._reader = ChangelogReader(clients)
        self._restorer = SharedRestorer(settings, self._reader, monitor, warm_start, stores)
        self._examples = clients.restore_consumer()
        self.consumers = [self._reader.consumer, self._examples]
        self.assigned: list[TopicPartitionKey] = []
        self.partitions = [1, 1]
        """Each input's number of partitions, as of the latest restore."""
        self.sources: dict[TopicPartitionKey, ActiveSource] = {}
        self.task: ActiveSharedTask | None = None
        self.follower: Follower | None = None
        self._suspended: ActiveSharedTask | None = None
        self._restore: Steps[None] | None = None
        self._in_group = self._has_run = False

    @property
    def replica(self) -> ModelReplica | None:
        """The model to predict from."""
        return self.task.task.replica if self.task else self.follower.replica if self.follower else None

    @property
    def restoring(self) -> bool:
        return self._restore is not None

    @property
    def restoring_bytes(self) -> int:
        """About how much memory the join's records take that the restore has read so far."""
        return self._reader.memory_bytes

    @property
    def has_task(self) -> bool:
        """Whether the shared task is assigned to this worker."""
        return (self._topics.topic("repartition"), 0) in self.assigned

    @property
    def working(self) -> bool:
        """Whether partitions are being read, or state is."""
        return bool(self.task or (self.sources and self.follower) or self._reader.progress)

    def assign(self, assigned: list[TopicPartitionKey]) -> None:
        """Queue the restore of a new assignment. Only partition 0 of the repartition topic is used."""
        self.assigned = [tp for tp in sorted(assigned) if tp[0] in self._topics.inputs or tp[1] == 0]
        features, labels = ([one for topic, one in self.assigned if topic == name] for name in self._topics.inputs)
        log.info("partitions assigned", partitions=features, label_partitions=labels, shared_task=self.has_task)
        self._in_group = True
        self._monitor.assigned(self._numbers)
        self._queue_restore()

    def revoke(self, suspend: bool) -> None:
        """With `suspend`, the task is kept in case it returns, and the follower stays."""
        self._suspended = self.task if suspend else None
        if self._suspended:
            self._suspended.input.paused = True
        for number in {0, *self._numbers}:
            self._monitor.released(number)
        self.assigned, self.sources, self.task, self._restore, self._in_group = [], {}, None, None, False
        self._reader.cancel()
        if not suspend:
            self._drop_follower()

    def restore_all(self) -> None:
        """Drop the sources and the task, and queue their restore."""
        self.sources, self.task, self._suspended = {}, None, None
        self._queue_restore()

    def follow(self) -> None:
        """Let the follower learn what the shared task has learned."""
        try:
            if self.follower:
                self.follower.step(self._clock)
        except UpdatesMissing as cause:
            log.warning("the replica of the model is restored from the checkpoint again", cause=str(cause))
            self._drop_follower()
            self._queue_restore()

    def restore(self) -> None:
        """Go on with the restore for about 0.1 s. It blocks, so call it outside a transaction."""
        assert self._restore is not None
        deadline = self._clock.monotonic() + _SLICE_SECONDS
        try:
            while self._clock.monotonic() < deadline:
                next(self._restore)
        except StopIteration:
            self._restore, self._has_run = None, True
            for number in self._numbers:
                self._monitor.restored(number)
        except RestoreStalled as stalled:
            log.warning(
                "a restore takes too long and starts again; is a broker down, or a transaction hanging?",
                reading=str(stalled),
            )
            self._queue_restore()
        else:
            for number in self._numbers:
                self._monitor.restoring(number, *self._reader.progress or (0, 0))

    @property
    def _numbers(self) -> set[int]:
        return {partition for _, partition in self.assigned}

    def _queue_restore(self) -> None:
        self._reader.cancel()
        self._restore = self._restore_missing() if self._in_group else None
        for number in self._numbers:
            self._monitor.restoring(number, 0, 0)

    def _restore_missing(self) -> Steps[None]:
        inputs, started_at = self._topics.inputs, self._clock.monotonic()
        self.partitions = [max(info.partitions, 1) for info in (yield from self._reader.topics(inputs))]
        # With a follower the sources can run at once. Without, the task is first to say what is wrong with the state.
        if self.follower:
            yield from self._restore_sources()
        if self.has_task and self.task is None:
            self.task = yield from self._restorer.task(self._suspended)
            self._drop_follower()
            self._monitor.running(self.task.task.status())
            adopt_settings(self._settings, self.task.task.metadata, self._monitor, 0)  # A restored one always commits.
        self._suspended = None
        yield from self._restore_sources()
        if self.replica is None:
            replica, offset = yield from self._restorer.replica()
            self.follower = Follower(replica, self._examples, (self._topics.topic("examples"), 0), offset)
            self._monitor.replica_restored()
            compare_settings(self._settings, replica.metadata, self._monitor, 0)
        seconds = round(self._clock.monotonic() - started_at, 3)
        log.info("partition restored", partitions=sorted(self._numbers), shared_task=self.has_task, seconds=seconds)

    def _restore_sources(self) -> Steps[None]:
        inputs = self._topics.inputs
        ids = [SourceId(Side(inputs.index(topic)), one) for topic, one in self.assigned if topic in inputs]
        if ids and not self.sources:
            self.sources = {
                one.input.topic_partition: one for one in (yield from self._restorer.sources(ids, self._has_run))
            }
            self._replace_other_settings()

    def _replace_other_settings(self) -> None:
        """Have each source commit whose offset was committed under other settings, which the group would still see."""
        own = settings_suffix(checksums_of(chosen_settings(self._settings)))
        for active in self.sources.values():
            metadata = active.source.state.metadata
            if metadata.get(SETTINGS_KEY, own) != own:
                active.source.announce()
            metadata[SETTINGS_KEY] = own

    def _drop_follower(self) -> None:
        follower, self.follower = self.follower, None
        if follower:
            follower.close()
