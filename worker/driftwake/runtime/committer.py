"""A worker's transaction: its commit, and the one path by which a failed one is recovered."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import structlog
from confluent_kafka import TopicPartition

from driftwake.kafka.protocols import Clients
from driftwake.kafka.transactions import TransactionalProducer, TransactionFailed
from driftwake.ops.monitor import Monitor
from driftwake.ops.output_log import OutputLog
from driftwake.pipeline.output import Output
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.runtime.batch_size import BatchCeiling
from driftwake.runtime.broker_watch import BrokerWatch
from driftwake.runtime.commit_schedule import CommitSchedule
from driftwake.runtime.local_stores import LocalStores
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.settings_watch import SettingsWatch
from driftwake.state.database import DatabaseDamaged
from driftwake.state.directory import StateDirectory
from driftwake.state.memory_limit import check_join_memory

log = structlog.get_logger()


class Committable(Protocol):
    """What a commit asks of a task, or of anything else that reads assigned partitions."""

    def offsets(self) -> list[TopicPartition]: ...
    def mark_committed(self) -> None: ...


class Committer(ABC):
    """The base of `PollLoop`, which polls and says when to commit. This part owns the transaction of all its tasks."""

    def __init__(
        self, settings: WorkerSettings, clients: Clients, monitor: Monitor, directory: StateDirectory | None
    ) -> None:
        self._settings, self._clock, self._monitor, self._directory = settings, clients.clock, monitor, directory
        self._batch_ceiling = BatchCeiling()
        self._brokers = BrokerWatch(clients, settings.topics.topic("state"))
        self._settings_watch = SettingsWatch(settings, monitor)
        self._log = OutputLog(settings.topics.inputs, clients.clock.monotonic, settings.task.join.skip_suspect_labels)
        monitor.positive_class = settings.task.decision.positive_class

    def connect(self, clients: Clients) -> None:
        """Make the producer, at first and again after it was closed."""
        self._clients = self._brokers.clients = clients
        self._producer = TransactionalProducer(clients)
        self._local_stores = LocalStores(self._settings, clients, self._monitor, self._directory)
        self._group_metadata: object | None = None
        """The group generation of the assignment. The broker fences offsets that are sent with an older one."""
        self._schedule = CommitSchedule(self._clock)

    def _report_output(self, partition: int, output: Output) -> None:
        """Stage what was sent in the open transaction, for the metrics, the log and the schedule."""
        self._monitor.processed(output)
        self._log.stage(partition, output)
        self._schedule.processed(len(output.predictions) + len(output.scored))

    def _commit_or_recover(self, snapshot: bool = False) -> None:
        try:
            self._commit(snapshot)
        except (TransactionFailed, DatabaseDamaged) as failure:
            self._recover(failure)

    def _commit(self, snapshot: bool = False) -> None:
        """Commit the outputs, the state and the input offsets of every changed task, in one transaction.

        The outputs are in the open transaction already, since `_process` sends them as they come.

        1. Write each changed task's state changes to its changelog partition, and stop if they outgrow the memory.
        2. Flush, and send the tasks' input offsets with the group generation of their assignment.
        3. Commit the transaction.
        4. Only now, mark the tasks as committed and count their work in the metrics.
        5. Write the same changes to the tasks' folders. One that misses them gets them from the changelog later.
        6. Schedule the next commit.

        This gives exactly-once because outputs, changelog and offsets become visible together or not at all: a restored
        task has the effects of precisely the records before its offsets. A zombie cannot commit, since its old
        generation is fenced at step 2, or its producer by a successor with the same id. If a step fails or its outcome
        is unknown, `_abort_and_restore` drops the tasks, so nothing goes on from memory that is ahead of Kafka.
        """
        started_at = self._clock.monotonic()
        # 1. Write the changelog.
        memory_before = self._join_memory
        if written := self._write_changes(snapshot):
            if (memory := self._join_memory) > memory_before:
                check_join_memory(memory)
            self._monitor.settled = False
            offsets = [offset for active in written for offset in active.offsets()]
            # 2 and 3. Send the offsets, and commit.
            self._producer.commit(self._settings_watch.with_checksums(offsets), self._group_metadata)
            # 4. Mark the work as committed.
            for active in written:
                active.mark_committed()
            self._monitor.committed(self._clock.monotonic() - started_at)
            self._log.committed()
            self._brokers.heard()
            self._batch_ceiling.committed()
            # 5. Write the folders.
            for task in self._tasks:
                task.committed()
        # 6. Schedule the next commit.
        self._monitor.settled = not any(self._backlogs())
        if written:
            self._schedule.committed(self._clock.monotonic() - started_at)
        else:
            self._schedule.make_due()  # so that the next work need not wait

    @property
    def _join_memory(self) -> int:
        return sum(task.memory_bytes for task in self._tasks)

    def _recover(self, failure: TransactionFailed | DatabaseDamaged) -> None:
        self._abort_and_restore(str(failure))
        if isinstance(failure, DatabaseDamaged):
            self._local_stores.discard_damaged(failure)

    def _abort_and_restore(self, cause: str) -> None:
        """The one recovery path: abort the transaction, drop every task, and restore it from the changelog."""
        self._producer.abort()
        cause = self._brokers.cause(cause)
        log.warning("a transaction failed, so its tasks are restored and its work is done again", cause=cause)
        self._monitor.aborted()
        self._log.dropped()
        self._batch_ceiling.aborted()
        self._restore_all()

    @property
    @abstractmethod
    def _tasks(self) -> Sequence[StageRunner]:
        """The tasks that run."""

    @abstractmethod
    def _backlogs(self) -> list[bool]:
        """For each task, whether it had more to do than its last batch allowed."""

    @abstractmethod
    def _write_changes(self, snapshot: bool) -> Sequence[Committable]:
        """Send the changes of state since the last commit. Returns those that had any."""

    @abstractmethod
    def _restore_all(self) -> None:
        """Drop all that may be ahead of Kafka, and queue its restore."""
