"""The worker of the shared topology: sources, a copy of the model and, on one worker of the group, the shared task."""

from collections.abc import Sequence
from functools import partial
from itertools import count

import structlog
from confluent_kafka import TopicPartition

from driftwake.kafka.end_offsets import EndOffsets
from driftwake.kafka.protocols import Clients, Message, RestoreConsumer, TopicPartitionKey
from driftwake.kafka.topics import PartitionCounts
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.learn import Start
from driftwake.pipeline.output import Output
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.pipeline.shared.forwarder import Forwarder
from driftwake.pipeline.shared.replica import ModelReplica
from driftwake.pipeline.shared.task import SharedTask
from driftwake.runtime.batch_size import BatchSize
from driftwake.runtime.committer import Committable
from driftwake.runtime.input_partition import BUFFER_BYTES
from driftwake.runtime.loop import PollLoop
from driftwake.runtime.redrive import RedriveFeed
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.shared.active_task import ActiveSharedTask
from driftwake.runtime.shared.assignment import Assignment
from driftwake.runtime.shared.barriers import Barriers
from driftwake.runtime.shared.collector import InternalCollector
from driftwake.runtime.shared.progress import ProgressReporter
from driftwake.state.directory import StateDirectory

log = structlog.get_logger()


class SharedWorker(PollLoop):
    """Runs a source for each assigned partition of either input, and the shared task if it has the repartition topic.

    Its sources predict from the task's own model if it has the task, and else from a replica. The task's model may be
    ahead of Kafka, but only by work in the same transaction as those predictions.
    """

    def __init__(
        self,
        settings: WorkerSettings,
        clients: Clients,
        monitor: Monitor,
        counts: PartitionCounts,
        warm_start: Start | None = None,
        directory: StateDirectory | None = None,
    ) -> None:
        """`counts` has each input's number of partitions now. `warm_start` is what a new model begins from."""
        self._warm_start, self._forwarder = warm_start, Forwarder(settings.task.join)
        self._end_offsets = EndOffsets(clients.cluster, counts) if settings.worker.until_caught_up else None
        self._connections = count()
        super().__init__(settings, clients, monitor, tasks=1, directory=directory)

    def connect(self, clients: Clients) -> None:
        super().connect(clients)
        settings, monitor = self._settings, self._monitor
        self.assignment = Assignment(settings, clients, monitor, self._warm_start, self._local_stores)
        self._internal = InternalCollector(settings.topics, self._producer)
        self._barriers = Barriers(clients, settings.topics.inputs, monitor, next(self._connections))
        self._progress = ProgressReporter(settings.topics, clients, monitor, self.assignment)
        self._forward_size, self._more_to_forward = BatchSize(), False
        self._redrives = RedriveFeed(clients, settings.redrive_topic, self._topic_monitor, self._redrive)

    def close(self) -> None:
        self._redrives.close()
        super().close()

    @property
    def _active_tasks(self) -> dict[int, ActiveSharedTask]:
        return {0: self.assignment.task} if self.assignment.task else {}

    @property
    def _subscription(self) -> list[str]:
        return [*self._settings.topics.inputs, self._settings.topics.topic("repartition")]

    @property
    def _readers(self) -> list[RestoreConsumer]:
        return self.assignment.consumers

    @property
    def _restoring(self) -> bool:
        return self.assignment.restoring

    @property
    def _restoring_bytes(self) -> int:
        return self.assignment.restoring_bytes

    @property
    def _tasks(self) -> list[SharedTask]:
        return [self.assignment.task.task] if self.assignment.task else []

    @property
    def _task_partitions(self) -> list[int]:
        return [0] if self.assignment.has_task else []

    @property
    def _working(self) -> bool:
        return self.assignment.working

    def _backlogs(self) -> list[bool]:
        task, follower = self.assignment.task, self.assignment.follower
        busy = bool(task and task.has_backlog) or self._redrives.reading
        return [busy, bool(follower and follower.has_backlog), self._more_to_forward]

    def _add_messages(self, batches: dict[TopicPartitionKey, list[Message]], lost: set[TopicPartitionKey]) -> None:
        task, sources = self.assignment.task, self.assignment.sources
        if task and task.input.topic_partition in batches and not task.input.paused:
            task.add_records(batches[task.input.topic_partition])
        self._poller.decode(
            (active.input, partial(active.add_records, batch))
            for tp, batch in batches.items()
            if (active := sources.get(tp))
        )
        if lost & sources.keys() or (task and task.input.topic_partition in lost):
            self._commit()
            self._restore_all()  # which finds the gap, and does as `on_input_gap` says

    def _process(self) -> None:
        assignment, now = self.assignment, self._clock.monotonic()
        for active in assignment.sources.values():
            share = 2 * BUFFER_BYTES // len(assignment.sources)
            active.input.apply_backpressure(self._consumer, len(active.source), share, now)
        assignment.follow()
        self._redrives.step(self._active_tasks)
        self._run_task()
        self._more_to_forward = False
        # Live features would wait for the commit anyway, so they are predicted together, by the latest model.
        due = self._clock.monotonic() >= self._schedule.commit_at or self._restoring
        if assignment.replica and (due or any(one.source.behind for one in assignment.sources.values())):
            self._forward(assignment.replica)

    def _run_task(self) -> None:
        if (active := self.assignment.task) is None:
            return
        if active.input.paused:
            active.input.resume(self._consumer)
        self._barriers.add(active.task.merge)
        if active.task.idle:
            active.has_backlog = False
            return
        started_at = self._clock.monotonic()
        output, update = active.process(self._batch_ceiling.value)
        self._collector.publish(0, output, active.run)
        if update:
            self._internal.update(update)
        active.took(output, self._clock.monotonic() - started_at)
        self._report_output(0, output)

    def _redrive(self, active: ActiveSharedTask, request: RedriveRequest) -> int:
        output, update = active.task.redrive(request)
        self._collector.publish(0, output, active.run, redriven=True)
        self._internal.update(update)
        self._report_output(0, output)
        return output.work

    def _forward(self, replica: ModelReplica) -> None:
        sources = [active.source for active in self.assignment.sources.values()]
        started_at, limit = self._clock.monotonic(), min(self._forward_size.value, self._batch_ceiling.value)
        forwarded = self._forwarder.run(sources, replica, self.assignment.partitions, limit)
        if not forwarded.batches:
            return
        self._collector.publish(0, output := Output(predictions=forwarded.predictions))
        self._internal.forward(forwarded.batches)
        self._monitor.processed(output)
        self._schedule.processed(forwarded.records)
        self._more_to_forward = forwarded.more
        self._forward_size.adapt(max(forwarded.records, 1), self._clock.monotonic() - started_at, forwarded.more)

    def _write_changes(self, snapshot: bool) -> Sequence[Committable]:
        sources = [active for active in self.assignment.sources.values() if active.uncommitted]
        self._internal.store_sources([active.change() for active in sources])
        task = self.assignment.task
        if task is None or not (task.uncommitted or snapshot):
            return sources
        self._internal.store_task(task.task.changes(snapshot))
        return [*sources, task]

    def _between_transactions(self) -> None:
        self._progress.report()
        self._redrives.look(self._active_tasks)
        self._barriers.watch(self.assignment.task.task.merge if self.assignment.task else None)
        if self._restoring:
            self.assignment.restore()
        elif self._end_offsets is not None and self._group_metadata is not None:
            drained = self._redrives.is_drained(self._active_tasks)
            self.caught_up = drained and self._progress.has_reached(self._end_offsets)

    def _report_last(self) -> None:
        self._progress.report(log=True)
        if replica := self.assignment.replica:
            log.info("model at stop", position=replica.position, examples=replica.version, digest=replica.digest())

    def _restore_all(self) -> None:
        self.assignment.restore_all()
        self._consumer.pause([TopicPartition(*tp) for tp in self.assignment.assigned])

    def _assigned(self, assigned: list[TopicPartitionKey]) -> None:
        self.assignment.assign(assigned)

    def _revoked(self, suspend: bool) -> None:
        self.assignment.revoke(suspend)
