"""Reading ranges of the inputs in small steps, before any task runs."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from confluent_kafka import KafkaError

from driftwake.formats.decoding import Decoder
from driftwake.formats.parsing import FetchSchema
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Clients, Message, RestoreConsumer, TopicPartitionKey
from driftwake.kafka.range_scan import OffsetRanges, RangeScan
from driftwake.pipeline.label_history import has_time
from driftwake.records import Feature, Label, Side
from driftwake.runtime.broker_queries import STALL_SECONDS, BrokerQueries, RestoreStalled, Steps
from driftwake.runtime.input_partition import InputPartition
from driftwake.runtime.settings import WorkerSettings

Take: TypeAlias = Callable[[TopicPartitionKey, Feature | Label], None]

_POLL_RECORDS = 1000
_REGISTRY_RETRY_SECONDS = 2.0


class InputReader(BrokerQueries):
    """Decodes the inputs with a consumer that nothing else polls meanwhile. Call `cancel` to abandon a read."""

    def __init__(
        self, settings: WorkerSettings, clients: Clients, consumer: RestoreConsumer, fetch: FetchSchema | None = None
    ) -> None:
        """`fetch` is as in `Decoder`."""
        super().__init__(clients, consumer)
        self._inputs = settings.topics.inputs
        # The tasks warn of the same records when they read them.
        self._decoder = Decoder(settings.formats, self._inputs, fetch=fetch, warn=lambda _: None)
        self._scan = RangeScan(consumer, {})

    def read(self, ranges: OffsetRanges, take: Take) -> Steps[None]:
        """Hand over each feature and label in the ranges that has a time. No range may pass its last stable offset."""
        clock = self._clients.clock
        self._scan, deadline = RangeScan(self.consumer, ranges), clock.monotonic() + STALL_SECONDS
        while self._scan.unread:
            for tp, messages in self._poll().items():
                yield from self._decode(tp, messages, take)
                deadline = clock.monotonic() + STALL_SECONDS
            if clock.monotonic() > deadline:
                raise RestoreStalled("the inputs")
            yield

    def times(self, ranges: OffsetRanges) -> Steps[dict[TopicPartitionKey, list[int]]]:
        """The event times in each range."""
        found: dict[TopicPartitionKey, list[int]] = {tp: [] for tp in ranges}
        yield from self.read(ranges, lambda tp, record: found[tp].append(record.timestamp))
        return found

    def cancel(self) -> None:
        """Stop fetching."""
        self._scan.cancel()

    def _poll(self) -> dict[TopicPartitionKey, list[Message]]:
        """The next records of the ranges."""
        records = defaultdict(list)
        for message in self.consumer.consume(_POLL_RECORDS, 0.01):
            tp = message.topic(), message.partition()
            if self._scan.take(message):
                records[tp].append(message)
            elif (error := message.error()) is not None:
                raise_if_fatal(error)
                if error.code() == KafkaError._AUTO_OFFSET_RESET and tp in self._scan.unread:
                    raise RestoreStalled(f"{tp[0]}, whose oldest records were deleted meanwhile")
        return records

    def _decode(self, tp: TopicPartitionKey, messages: list[Message], take: Take) -> Steps[None]:
        """It waits for the Schema Registry, as a task does."""
        side, clock = Side(self._inputs.index(tp[0])), self._clients.clock
        deadline = clock.monotonic() + STALL_SECONDS
        while (fetched := InputPartition(tp, 0).decode(side, messages, self._decoder)).failure is not None:
            if clock.monotonic() > deadline:
                raise RestoreStalled(f"{tp[0]}, whose records wait for the Schema Registry: {fetched.failure}")
            yield from self.pause(_REGISTRY_RETRY_SECONDS)
        for record in fetched.batch:
            if isinstance(record, Feature | Label) and has_time(record):
                take(tp, record)
