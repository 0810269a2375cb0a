"""The poll loop: poll, process, commit. Whatever fails, the tasks are dropped and restored from the changelog."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress

import structlog
from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from driftwake.errors import DriftwakeError
from driftwake.formats.decoding import Decoder
from driftwake.formats.encoding import Encoder
from driftwake.kafka.errors import ConnectionStalled
from driftwake.kafka.protocols import Clients, Consumer, Message, RestoreConsumer, TopicPartitionKey
from driftwake.kafka.transactions import TransactionFailed
from driftwake.ops.monitor import Monitor
from driftwake.runtime.collector import RecordCollector
from driftwake.runtime.committer import Committer
from driftwake.runtime.poller import Poller, by_partition
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.stored_settings import log_settings
from driftwake.runtime.topic_monitor import TopicMonitor
from driftwake.state.database import DatabaseDamaged
from driftwake.state.directory import StateDirectory
from driftwake.state.memory_limit import check_join_memory

log = structlog.get_logger()

_STALLED_SECONDS = 45.0


class PollLoop(Committer):
    """One member of the consumer group, with exactly-once semantics. A subclass for each topology runs the tasks.

    All tasks share one thread and one transaction.
    """

    def __init__(
        self, settings: WorkerSettings, clients: Clients, monitor: Monitor, tasks: int, directory: StateDirectory | None
    ) -> None:
        """`tasks` is the number that the whole group runs."""
        super().__init__(settings, clients, monitor, directory)
        self._partitions = tasks
        self._decoder = Decoder(settings.formats, settings.topics.inputs)
        written = {
            str(kind): topic for kind, topic in settings.used_topics.items() if topic not in settings.topics.inputs
        }
        self._encoder = Encoder(settings.formats, written)
        self._topic_ids: dict[str, str] = {}
        self.caught_up = False
        log_settings(settings)
        self.connect(clients)

    def connect(self, clients: Clients) -> None:
        """Make the Kafka clients, at first and again after `close`.

        Known schemas, topic ids and end offsets are kept.
        """
        super().connect(clients)
        settings = self._settings
        self._own_inputs: set[TopicPartitionKey] = set()
        self._collector = RecordCollector(settings, self._encoder, self._producer)
        self._topic_monitor = TopicMonitor(settings, clients, self._partitions, self._topic_ids)
        self._consumer = clients.consumer()
        self._poller = Poller(self._consumer, self._decoder, self._clock, self._monitor, self._schedule)
        self._subscribed = False
        self._failure: DriftwakeError | None = None

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Loop until stopped or caught up, then commit and close. Raises `ConnectionStalled` if Kafka stays silent."""
        try:
            with self._brokers.in_background():
                self._run_until(should_stop)
            self.stop()
        finally:
            self.close()

    def _run_until(self, should_stop: Callable[[], bool]) -> None:
        idle_seconds = 0.0
        while not (should_stop() or self.caught_up):
            started_at = self._clock.monotonic()
            self.run_once()
            in_group = self._group_metadata is not None and not self._restoring
            # One long iteration, as in a process that was suspended, does not count as a stall.
            idle_seconds += min(self._clock.monotonic() - started_at, _STALLED_SECONDS / 4)
            if self._working or in_group:
                idle_seconds = 0.0
            elif idle_seconds > _STALLED_SECONDS:
                idle = f"Kafka has given this worker nothing to do for {_STALLED_SECONDS:.0f} s"
                raise ConnectionStalled(self._brokers.cause(idle))

    def run_once(self) -> None:
        """One iteration of the loop: poll, process a batch of each task and, if it is time, commit and restore."""
        self._monitor.heartbeat()
        self._brokers.check()
        self._log.dead_letters.write()
        try:
            if self._subscribed:
                self._poll()
            if not self._producer.init():
                return
            if not self._subscribed:
                self._consumer.subscribe(self._subscription, self._on_assign, self._on_revoke, self._on_lost)
                self._subscribed = True
            if self._topic_monitor.inputs_replaced():
                raise TransactionFailed("a topic may have been replaced, which the restore will tell")
            self._process()
            if self._schedule.is_due() or self._restoring:
                self._commit()
                self._look_after_stores()
                self._between_transactions()
                if self._group_metadata is not None:
                    self._settings_watch.check(self._clients, self._readers[0], self._subscription, self._own_inputs)
        except (TransactionFailed, DatabaseDamaged) as failure:
            self._recover(failure)

    def stop(self) -> None:
        """Commit what was done, with snapshots that make the next restore short."""
        self._monitor.stopping()
        self._commit_or_recover(snapshot=True)
        self._report_last()

    def close(self) -> None:
        """Close the clients, committing nothing.

        It leaves the group, which a static member otherwise does only when its session ends.
        """
        self._producer.close()
        self._monitor.dropped()
        self._log.dropped()
        self._log.dead_letters.write(last=True)
        with suppress(KafkaException):
            self._release()
        with suppress(KafkaException):
            self._consumer.unsubscribe()
            for _ in range(3):
                self._consumer.consume(1, 0.02)
        for close in self._consumer.close, *(reader.close for reader in self._readers):
            with suppress(KafkaException):
                close()

    def _poll(self) -> None:
        messages = self._poller.poll(self._backlogs(), self._restoring)
        if self._failure is not None:
            raise self._failure
        self._add_messages(*by_partition(messages))

    def _look_after_stores(self) -> None:
        """Report their size, and stop if what is being restored does not fit into memory."""
        self._monitor.join_memory(memory := self._join_memory + self._restoring_bytes)
        if self._restoring_bytes:
            check_join_memory(memory, restoring=True)
        if self._group_metadata is not None:
            self._local_stores.maintain(self._task_partitions)

    def _on_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        consumer.assign([TopicPartition(one.topic, one.partition, OFFSET_BEGINNING) for one in assigned])
        consumer.pause(assigned)
        self._group_metadata = consumer.consumer_group_metadata()
        partitions = [(one.topic, one.partition) for one in assigned]
        self._own_inputs = set(partitions)
        self._assigned(partitions)

    def _on_revoke(self, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        """Commit, and suspend the tasks in case they are assigned again."""
        try:
            self._commit_or_recover()
        except DriftwakeError as failure:  # raised by the loop, not through the client's callback
            self._failure = failure
            self._abort_and_restore(str(failure))
        self._release(suspend=True)

    def _on_lost(self, consumer: Consumer, lost: list[TopicPartition]) -> None:
        self._abort_and_restore("this worker's session has ended, so the group may give its partitions to others")
        self._release()

    def _release(self, suspend: bool = False) -> None:
        self._group_metadata = None
        self._monitor.health.leave()
        self._revoked(suspend)

    @property
    @abstractmethod
    def _subscription(self) -> list[str]:
        """The topics whose partitions the group shares out."""

    @property
    @abstractmethod
    def _readers(self) -> list[RestoreConsumer]:
        """The consumers that are not in the group."""

    @property
    @abstractmethod
    def _restoring(self) -> bool:
        """Whether anything is still to be restored."""

    @property
    @abstractmethod
    def _restoring_bytes(self) -> int:
        """About how much memory the join's records take that are read, and not yet in a task."""

    @property
    @abstractmethod
    def _task_partitions(self) -> Collection[int]:
        """The changelog partitions of the assigned tasks, whether they run or are being restored."""

    @property
    @abstractmethod
    def _working(self) -> bool:
        """Whether a task runs, or a changelog is being read."""

    @abstractmethod
    def _add_messages(self, batches: dict[TopicPartitionKey, list[Message]], lost: set[TopicPartitionKey]) -> None:
        """Hand over records and EOF events. In the `lost` partitions, the next offset is out of range."""

    @abstractmethod
    def _process(self) -> None:
        """Run a batch of each task, and send its output."""

    @abstractmethod
    def _between_transactions(self) -> None:
        """Do what blocks or must see only committed work: report lag, restore, and test for being caught up."""

    @abstractmethod
    def _report_last(self) -> None:
        """Report the progress at which the worker stops."""

    @abstractmethod
    def _assigned(self, assigned: list[TopicPartitionKey]) -> None:
        """Queue the restores of a new assignment, whose partitions are paused."""

    @abstractmethod
    def _revoked(self, suspend: bool) -> None:
        """Give up the assignment. With `suspend`, all work is committed, and tasks may be kept in case they return."""
