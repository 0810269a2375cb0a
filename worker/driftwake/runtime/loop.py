"""The poll loop: poll, process, commit. Whatever fails, the tasks are dropped and restored from the changelog."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Protocol

import structlog
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from driftwake.errors import DriftwakeError
from driftwake.formats.decoding import Decoder, RegistryUnavailable
from driftwake.formats.encoding import Encoder
from driftwake.kafka.errors import ConnectionStalled, raise_if_fatal
from driftwake.kafka.protocols import Clients, Consumer, Message, RestoreConsumer, TopicPartitionKey
from driftwake.kafka.transactions import TransactionalProducer, TransactionFailed
from driftwake.ops.dead_letter_log import DeadLetterLog
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.output import Output
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.runtime.batch_size import BatchCeiling
from driftwake.runtime.broker_watch import BrokerWatch
from driftwake.runtime.collector import RecordCollector
from driftwake.runtime.input_partition import InputPartition
from driftwake.runtime.local_stores import LocalStores
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.settings_watch import SettingsWatch
from driftwake.runtime.stored_settings import log_settings
from driftwake.runtime.topic_monitor import TopicMonitor
from driftwake.state.database import DatabaseDamaged
from driftwake.state.directory import StateDirectory
from driftwake.state.memory_limit import check_join_memory

log = structlog.get_logger()

COMMIT_SECONDS = 0.1
_MAX_COMMIT_BACKOFF_SECONDS = 0.9
_MAX_POLL_RECORDS = 4000
_REGISTRY_RETRY_SECONDS = 2.0
_STALLED_SECONDS = 45.0


class Committable(Protocol):
    """What a commit asks of a task, or of anything else that reads assigned partitions."""

    def offsets(self) -> list[TopicPartition]: ...
    def mark_committed(self) -> None: ...


class PollLoop(ABC):
    """One member of the consumer group, with exactly-once semantics. A subclass for each topology runs the tasks.

    All tasks share one thread and one transaction.
    """

    def __init__(
        self, settings: WorkerSettings, clients: Clients, monitor: Monitor, tasks: int, directory: StateDirectory | None
    ) -> None:
        """`tasks` is the number that the whole group runs."""
        self._settings, self._clock, self._monitor, self._partitions = settings, clients.clock, monitor, tasks
        self._directory = directory
        self._decoder = Decoder(settings.formats, settings.topics.inputs)
        written = {
            str(kind): topic for kind, topic in settings.used_topics.items() if topic not in settings.topics.inputs
        }
        self._encoder = Encoder(settings.formats, written)
        self._topic_ids: dict[str, str] = {}
        self._batch_ceiling = BatchCeiling()
        self._brokers = BrokerWatch(clients, settings.topics.topic("state"))
        self._settings_watch = SettingsWatch(settings, monitor)
        self._dead_letters = DeadLetterLog(settings.topics.inputs, clients.clock.monotonic)
        self.caught_up = False
        log_settings(settings)
        self.connect(clients)

    def connect(self, clients: Clients) -> None:
        """Make the Kafka clients, at first and again after `close`.

        Known schemas, topic ids and end offsets are kept.
        """
        settings = self._settings
        self._clients = self._brokers.clients = clients
        self._own_inputs: set[TopicPartitionKey] = set()
        self._producer = TransactionalProducer(clients)
        self._collector = RecordCollector(settings, self._encoder, self._producer)
        self._topic_monitor = TopicMonitor(settings, clients, self._partitions, self._topic_ids)
        self._local_stores = LocalStores(settings, clients, self._monitor, self._directory)
        self._consumer = clients.consumer()
        self._subscribed = False
        self._group_metadata: object | None = None
        """The group generation of the assignment. The broker fences offsets that are sent with an older one."""
        self._commit_at = 0.0
        self._commit_backoff = 0.0
        """How much later a worker that is behind commits, so that a slow broker costs it only a tenth of its time."""
        self._last_poll_empty = False
        self._whole_batches_until = 0.0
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
        self._dead_letters.write()
        try:
            if self._subscribed:
                self._dispatch(self._poll())
            if not self._producer.init():
                return
            if not self._subscribed:
                self._consumer.subscribe(self._subscription, self._on_assign, self._on_revoke, self._on_lost)
                self._subscribed = True
            if self._topic_monitor.inputs_replaced():
                raise TransactionFailed("a topic may have been replaced, which the restore will tell")
            self._process()
            backoff = self._commit_backoff if any(self._backlogs()) else 0.0
            if self._clock.monotonic() >= self._commit_at + backoff or self._restoring:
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
        try:
            self._commit(snapshot=True)
        except (TransactionFailed, DatabaseDamaged) as failure:
            self._recover(failure)
        self._report_last()

    def close(self) -> None:
        """Close the clients, committing nothing.

        It leaves the group, which a static member otherwise does only when its session ends.
        """
        self._producer.close()
        self._monitor.dropped()
        self._dead_letters.dropped()
        self._dead_letters.write(last=True)
        with suppress(KafkaException):
            self._release()
        with suppress(KafkaException):
            self._consumer.unsubscribe()
            for _ in range(3):
                self._consumer.consume(1, 0.02)
        for close in self._consumer.close, *(reader.close for reader in self._readers):
            with suppress(KafkaException):
                close()

    def _poll(self) -> list[Message]:
        backlogs = self._backlogs()
        if self._restoring or any(backlogs):
            messages = self._consumer.consume(1 if all(backlogs) else _MAX_POLL_RECORDS, 0)
        elif self._last_poll_empty and self._clock.monotonic() >= self._whole_batches_until:
            # A call waits its whole timeout for a full batch, so only one for a single record can wait long.
            messages = self._consumer.consume(1, COMMIT_SECONDS / 2)
        else:
            messages = self._consumer.consume(_MAX_POLL_RECORDS, 0.01)
        self._last_poll_empty = not messages
        if self._failure is not None:
            raise self._failure
        return messages

    def _dispatch(self, messages: list[Message]) -> None:
        """Hand polled messages to their tasks, and handle the consumer's errors."""
        batches: dict[TopicPartitionKey, list[Message]] = defaultdict(list)
        lost = set()
        for message in messages:
            error = message.error()
            if error is None or error.code() == KafkaError._PARTITION_EOF:
                batches[message.topic(), message.partition()].append(message)
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                lost.add((message.topic(), message.partition()))
            else:
                raise_if_fatal(error)
                if error.code() == KafkaError._FATAL:
                    raise DriftwakeError(f"The consumer has failed permanently: {error.str()}")
                log.warning("the consumer reports an error", error=error.str())

        self._add_messages(batches, lost)

    def _decode(self, polled: Iterable[tuple[InputPartition, Callable[[Decoder], None]]]) -> None:
        """Call the function that decodes each input's messages. Once the Schema Registry fails, pause the rest."""
        outage = False
        for source, add_records in polled:
            # A batch can straddle a rebalance. What is dropped here is fetched again, after a seek.
            if source.paused:
                continue
            try:
                if not outage:
                    add_records(self._decoder)
                    continue
            except RegistryUnavailable as failure:
                log.warning("records wait for the Schema Registry", cause=str(failure))
                self._monitor.registry_failed()
                # Whether its schema id is a stray one may show only in the records behind it.
                self._whole_batches_until = self._clock.monotonic() + 5 * _REGISTRY_RETRY_SECONDS
                outage = True
            source.pause(self._consumer, until=self._clock.monotonic() + _REGISTRY_RETRY_SECONDS)

    def _report_output(self, partition: int, output: Output) -> None:
        self._monitor.processed(output)
        self._dead_letters.stage(partition, output.rejections)
        for notice in output.notices:
            log.warning(notice.message, code=notice.code, partition=partition)
        for event in output.events:
            told = {"episode": event.episode, "cause": event.cause, "summary": event.summary}
            log.info(f"drift episode {event.kind}", partition=partition, **told)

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
            self._monitor.committed(seconds := self._clock.monotonic() - started_at)
            self._dead_letters.committed()
            self._brokers.heard()
            self._batch_ceiling.committed()
            self._commit_backoff = min(9 * seconds, _MAX_COMMIT_BACKOFF_SECONDS)
            # 5. Write the folders.
            for task in self._tasks:
                task.committed()
        # 6. Schedule the next commit.
        self._monitor.settled = not any(self._backlogs())
        self._commit_at = (
            max(started_at + COMMIT_SECONDS, self._clock.monotonic() + COMMIT_SECONDS / 2) if written else 0.0
        )

    @property
    def _join_memory(self) -> int:
        return sum(task.memory_bytes for task in self._tasks)

    def _look_after_stores(self) -> None:
        """Report their size, and stop if what is being restored does not fit into memory."""
        self._monitor.join_memory(memory := self._join_memory + self._restoring_bytes)
        if self._restoring_bytes:
            check_join_memory(memory, restoring=True)
        if self._group_metadata is not None:
            self._local_stores.maintain(self._task_partitions)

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
        self._dead_letters.dropped()
        self._batch_ceiling.aborted()
        self._restore_all()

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
            try:
                self._commit()
            except (TransactionFailed, DatabaseDamaged) as failure:
                self._recover(failure)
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
    def _tasks(self) -> Sequence[StageRunner]:
        """The tasks that run."""

    @property
    @abstractmethod
    def _task_partitions(self) -> Collection[int]:
        """The changelog partitions of the assigned tasks, whether they run or are being restored."""

    @property
    @abstractmethod
    def _working(self) -> bool:
        """Whether a task runs, or a changelog is being read."""

    @abstractmethod
    def _backlogs(self) -> list[bool]:
        """For each task, whether it had more to do than its last batch allowed."""

    @abstractmethod
    def _add_messages(self, batches: dict[TopicPartitionKey, list[Message]], lost: set[TopicPartitionKey]) -> None:
        """Hand over records and EOF events. In the `lost` partitions, the next offset is out of range."""

    @abstractmethod
    def _process(self) -> None:
        """Run a batch of each task, and send its output."""

    @abstractmethod
    def _write_changes(self, snapshot: bool) -> Sequence[Committable]:
        """Send the changes of state since the last commit. Returns those that had any."""

    @abstractmethod
    def _between_transactions(self) -> None:
        """Do what blocks or must see only committed work: report lag, restore, and test for being caught up."""

    @abstractmethod
    def _report_last(self) -> None:
        """Report the progress at which the worker stops."""

    @abstractmethod
    def _restore_all(self) -> None:
        """Drop all that may be ahead of Kafka, and queue its restore."""

    @abstractmethod
    def _assigned(self, assigned: list[TopicPartitionKey]) -> None:
        """Queue the restores of a new assignment, whose partitions are paused."""

    @abstractmethod
    def _revoked(self, suspend: bool) -> None:
        """Give up the assignment. With `suspend`, all work is committed, and tasks may be kept in case they return."""
