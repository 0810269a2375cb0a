"""Reading compacted partitions and single input records in small steps, for the restores of the shared topology."""

from collections.abc import Callable

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Clients, TopicPartitionKey
from driftwake.kafka.topics import STATE_RETENTION_SECONDS
from driftwake.runtime.broker_queries import STALL_SECONDS, BrokerQueries, RestoreStalled, Steps
from driftwake.runtime.fingerprints import Fingerprint
from driftwake.runtime.input_reader import InputReader
from driftwake.runtime.read_back import ReadBack
from driftwake.runtime.restore import SHORT_LOG_SECONDS
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.state_reader import MemoryReader, StateReader
from driftwake.state.changelog import Entries

__all__ = ["ChangelogReader", "RestoreStalled", "Steps"]


class ChangelogReader(BrokerQueries):
    """Reads with one consumer outside the group."""

    def __init__(self, clients: Clients) -> None:
        super().__init__(clients, clients.restore_consumer())
        self.progress: tuple[int, int] | None = None
        """While a partition is being read: the offset that is reached, and the one to reach."""
        self.memory_bytes = 0
        """While a partition is being read: that of its `StateReader`."""
        self._assigned: TopicPartitionKey | None = None
        self._read_backs: dict[TopicPartitionKey, ReadBack] = {}
        self._inputs: InputReader | None = None

    def inputs(self, settings: WorkerSettings) -> InputReader:
        """A reader of the inputs that uses this one's consumer, and is cancelled with it."""
        self._inputs = InputReader(settings, self._clients, self.consumer)
        return self._inputs

    def wait_for_logs(self) -> Steps[None]:
        """Wait for as long as a broker that is starting may take to load its logs."""
        deadline = self._clients.clock.monotonic() + SHORT_LOG_SECONDS
        while self._clients.clock.monotonic() < deadline:
            yield from self.pause()

    def read(self, tp: TopicPartitionKey, complete: Callable[[bytes, Entries], bool] | None = None) -> Steps[Entries]:
        """The latest value of each key, with all that was committed before the call.

        Others may be writing, and compaction removes what they supersede, so the read goes on to an EOF event: with
        `complete`, to one at which that holds for the last key and the entries.
        """
        # The uncommitted end, since an open transaction of anyone's hides what was committed behind it.
        (end,), reader = (yield from self.offsets([tp], "end")), MemoryReader()
        yield from self.read_into(reader, tp, end, complete and (lambda key: complete(key, reader.table.entries)))
        return reader.table.entries

    def read_into(
        self, reader: StateReader, tp: TopicPartitionKey, end: int, complete: Callable[[bytes], bool] | None = None
    ) -> Steps[None]:
        """`read`, from where the `reader` starts up to at least `end`."""
        if not end and complete is None:
            return
        clock, self._assigned, self.progress, last_key = self._clients.clock, tp, (0, end), b""
        start = OFFSET_BEGINNING if reader.start is None else reader.start
        self.consumer.incremental_assign([TopicPartition(*tp, start)])
        started_at = last_progress_at = clock.monotonic()
        while True:
            for message in self.consumer.consume(20_000, 0.01):
                if (error := message.error()) is not None:
                    raise_if_fatal(error)
                if (message.topic(), message.partition()) != tp:
                    continue
                if error is None:
                    reader.add(last_key := message.key() or b"", message.value(), message.offset())
                    self.progress, last_progress_at = (message.offset(), end), clock.monotonic()
                elif (
                    error.code() == KafkaError._PARTITION_EOF
                    and message.offset() >= end
                    and (complete is None or complete(last_key))
                ):
                    self.cancel()
                    return
            now, self.memory_bytes = clock.monotonic(), reader.memory_bytes
            if now - last_progress_at > STALL_SECONDS or now - started_at > STATE_RETENTION_SECONDS:
                raise RestoreStalled(f"partition {tp[1]} of {tp[0]}")
            yield

    def read_back(
        self, wanted: dict[TopicPartitionKey, tuple[list[int], int]]
    ) -> Steps[dict[TopicPartitionKey, list[Fingerprint]]]:
        """The fingerprints at some offsets of each partition, given with the offset before which they must lie."""
        self._read_backs = reads = {tp: ReadBack(self.consumer, tp, *offsets) for tp, offsets in wanted.items()}
        deadline = self._clients.clock.monotonic() + STALL_SECONDS
        while not all(one.done for one in reads.values()):
            for message in self.consumer.consume(20_000, 0.01):
                if (error := message.error()) is not None:
                    raise_if_fatal(error)
                if (read := reads.get((message.topic(), message.partition()))) is not None:
                    read.take(message)
            for read in reads.values():
                read.fetch_next()
            if self._clients.clock.monotonic() > deadline:
                raise RestoreStalled("the inputs")
            yield
        self.cancel()
        return {tp: read.found for tp, read in reads.items()}

    def cancel(self) -> None:
        """Stop fetching."""
        assigned, read_backs = self._assigned, self._read_backs
        self._assigned, self._read_backs, self.progress, self.memory_bytes = None, {}, None, 0
        for read in read_backs.values():
            read.cancel()
        if self._inputs is not None:
            self._inputs.cancel()
        if assigned is not None:
            self.consumer.incremental_unassign([TopicPartition(*assigned)])
