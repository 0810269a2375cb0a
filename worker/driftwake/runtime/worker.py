"""The worker of the partitioned topology: a task for each assigned partition."""

from functools import partial

import structlog
from confluent_kafka import TopicPartition

from driftwake.kafka.end_offsets import EndOffsets
from driftwake.kafka.protocols import Clients, Message, RestoreConsumer, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.learn import Start
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.pipeline.task import Task
from driftwake.records import Side
from driftwake.runtime.active_task import ActiveTask
from driftwake.runtime.batch_size import BATCH_BYTES
from driftwake.runtime.commit_schedule import COMMIT_SECONDS
from driftwake.runtime.input_partition import BUFFER_BYTES
from driftwake.runtime.lag_reporter import LagReporter
from driftwake.runtime.loop import PollLoop
from driftwake.runtime.redrive import RedriveFeed
from driftwake.runtime.restore import Restorer
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.stored_settings import adopt_settings
from driftwake.state.directory import StateDirectory

log = structlog.get_logger()


class Worker(PollLoop):
    """Runs a task for each assigned partition. A task owns partition i of both inputs and of the changelog."""

    def __init__(
        self,
        settings: WorkerSettings,
        clients: Clients,
        monitor: Monitor,
        partitions: int,
        warm_start: Start | None = None,
        directory: StateDirectory | None = None,
    ) -> None:
        """`warm_start` is what partitions with no model begin from."""
        self._warm_start = warm_start
        self._end_offsets = (
            EndOffsets(clients.cluster, dict.fromkeys(settings.topics.inputs, partitions))
            if settings.worker.until_caught_up
            else None
        )
        super().__init__(settings, clients, monitor, partitions, directory)

    def connect(self, clients: Clients) -> None:
        super().connect(clients)
        self._lag_reporter = LagReporter(clients, self._monitor)
        self._restorer = Restorer(
            self._settings, clients, self._monitor, self._partitions, self._warm_start, self._local_stores
        )
        self._redrives = RedriveFeed(clients, self._settings.redrive_topic, self._topic_monitor, self._redrive)
        self._own_partitions: list[int] = []
        self.active_tasks: dict[int, ActiveTask] = {}
        self._suspended_tasks: dict[int, ActiveTask] = {}
        """Tasks that were revoked with all their work committed, kept in case the next assignment returns them."""

    def close(self) -> None:
        self._redrives.close()
        super().close()

    @property
    def _subscription(self) -> list[str]:
        return list(self._settings.topics.inputs)

    @property
    def _readers(self) -> list[RestoreConsumer]:
        return [self._restorer.consumer]

    @property
    def _restoring(self) -> bool:
        return self._restorer.pending

    @property
    def _restoring_bytes(self) -> int:
        return self._restorer.memory_bytes

    @property
    def _tasks(self) -> list[Task]:
        return [active.task for active in self.active_tasks.values()]

    @property
    def _task_partitions(self) -> list[int]:
        return self._own_partitions

    @property
    def _working(self) -> bool:
        return bool(self.active_tasks) or self._restorer.reading

    def _backlogs(self) -> list[bool]:
        return [active.has_backlog for active in self.active_tasks.values()] + [True] * self._redrives.reading

    def _add_messages(self, batches: dict[TopicPartitionKey, list[Message]], lost: set[TopicPartitionKey]) -> None:
        self._poller.decode(
            (active.inputs[side], partial(active.add_records, side, batch))
            for (topic, partition), batch in batches.items()
            if (active := self.active_tasks.get(partition))
            for side in [Side(self._settings.topics.inputs.index(topic))]
        )
        if partitions := {partition for _, partition in lost} & self.active_tasks.keys():
            self._commit()
            self._schedule_restore(partitions)  # which finds the gap, and does as `on_input_gap` says

    def _process(self) -> None:
        self._redrives.step(self.active_tasks)
        for active in self.active_tasks.values():
            active.apply_backpressure(self._consumer, BUFFER_BYTES // len(self.active_tasks), self._clock.monotonic())
        was_full = False
        for active in self.active_tasks.values():
            if active.task.idle:
                active.has_backlog = False
                continue
            if self._transaction_is_full:
                was_full = True
                self._commit()
            output = active.process(self._clock, self._batch_ceiling.value, self._collector.publish)
            self._report_output(active.partition, output)
            if self._schedule.is_due(grace=COMMIT_SECONDS):
                self._commit()
        if was_full or self._transaction_is_full:
            self._schedule.make_due()  # or commits by size would put off the work between transactions for good

    @property
    def _transaction_is_full(self) -> bool:
        return sum(active.uncommitted_bytes for active in self.active_tasks.values()) >= BATCH_BYTES

    def _redrive(self, active: ActiveTask, request: RedriveRequest) -> int:
        output = active.task.redrive(request)
        self._collector.publish(active.partition, output, active.run, redriven=True)
        self._report_output(active.partition, output)
        return output.work

    def _write_changes(self, snapshot: bool) -> list[ActiveTask]:
        written = []
        for active in self.active_tasks.values():
            if active.uncommitted or (snapshot and active.task.status().counts.features):
                self._collector.store(active.partition, active.changes(snapshot))
                written.append(active)
        return written

    def _between_transactions(self) -> None:
        self._redrives.look(self.active_tasks)
        for active, side in self._lag_reporter.report(self.active_tasks.values()):
            if not active.inputs[side].paused:
                active.pause(self._consumer, side)
        if self._restorer.pending:
            for active in self._restorer.step():
                self.active_tasks[active.partition] = active
                self._monitor.running(active.task.status())
                active.dirty |= adopt_settings(self._settings, active.task.metadata, self._monitor, active.partition)
        elif (
            self._end_offsets is not None
            and self._group_metadata is not None
            and self._redrives.is_drained(self.active_tasks)
            and self._own_tasks_reached(self._end_offsets)
        ):
            self.caught_up = self._end_offsets.reached(self._restorer.consumer)

    def _own_tasks_reached(self, end_offsets: EndOffsets) -> bool:
        for active in self.active_tasks.values():
            leads = [
                (offset or 0) - end_offsets.ends.get(source.topic_partition, 0)
                for source, offset in zip(active.inputs, active.committed, strict=True)
            ]
            # At the very end, examples may still be timing out.
            if min(leads) < 0 or (max(leads) == 0 and active.has_backlog):
                return False
        return True

    def _report_last(self) -> None:
        self._lag_reporter.report(self.active_tasks.values(), log=True)

    def _restore_all(self) -> None:
        self._restorer.clear()
        self._schedule_restore(set(self._own_partitions))

    def _schedule_restore(self, partitions: set[int]) -> None:
        for partition in sorted(partitions):
            self.active_tasks.pop(partition, None)
            self._restorer.add(partition)
        self._consumer.pause([TopicPartition(*tp) for one in partitions for tp in self._settings.inputs(one)])

    def _assigned(self, assigned: list[TopicPartitionKey]) -> None:
        features, labels = ({one for topic, one in assigned if topic == name} for name in self._settings.topics.inputs)
        if features != labels:
            log.error("the group parted features from their labels, which wait; does another program use the group?")
        partitions = self._own_partitions = sorted(features & labels)
        log.info("partitions assigned", partitions=partitions)
        self._monitor.assigned(partitions)
        for partition in partitions:
            self._restorer.add(partition, self._suspended_tasks.get(partition))
        self._suspended_tasks = {}

    def _revoked(self, suspend: bool) -> None:
        active_tasks, self.active_tasks = self.active_tasks, {}
        self._suspended_tasks = active_tasks if suspend else {}
        for active in self._suspended_tasks.values():
            for side in Side:
                active.mark_paused(side)
        self._restorer.clear()
        for partition in self._own_partitions:
            self._monitor.released(partition)
        self._own_partitions = []
