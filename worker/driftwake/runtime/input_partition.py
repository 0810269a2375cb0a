"""The fetch state of one assigned partition: decoding its messages, and backpressure."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from confluent_kafka import KafkaException, TopicPartition

from driftwake.batches import InputBatch
from driftwake.formats.decoding import Decoder, RawBatch
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import Consumer, Message, TopicPartitionKey
from driftwake.pipeline.lookahead import LOOKAHEAD
from driftwake.records import NO_TIME, Rejection, Side

BUFFER_BYTES = 4 * 1024 * 1024
"""The backpressure limit of each input, over all partitions: what may be fetched and not yet processed."""


class Fetched(NamedTuple):
    """Decoded records, and their messages. If the Schema Registry failed, they end before the record that needs it."""

    batch: InputBatch
    messages: list[Message]
    offsets: list[int]
    sizes: list[int]
    """The bytes of each record's value."""
    failure: Exception | None


@dataclass
class InputPartition:
    """A consumer forgets what it prefetched on a pause, so `next_offset` is kept here."""

    topic_partition: TopicPartitionKey
    next_offset: int
    paused: bool = True
    record_bytes: int = 100
    paused_until: float = 0.0

    def decode(self, side: Side, messages: list[Message], decoder: Decoder) -> Fetched:
        """Decode the records among the partition's next messages, and move `next_offset` past them."""
        records = [message for message in messages if message.error() is None]
        raw = RawBatch(
            keys=[record.key() for record in records],
            values=[record.value() for record in records],
            headers=list(map(headers_of, records)) if decoder.needs_headers else [None] * len(records),
            offsets=[record.offset() for record in records],
            timestamps=[time if (time := record.timestamp()[1]) > NO_TIME else NO_TIME for record in records],
        )
        batch, failure = decoder.decode_batch(side, raw)
        for record in batch.unusable:
            if isinstance(record, Rejection):
                record.record_time = raw.timestamps[bisect_left(raw.offsets, record.offset)]
        count, sizes = len(batch), [len(value) if value else 0 for value in raw.values]
        if batch:
            self.next_offset = max(self.next_offset, raw.offsets[count - 1] + 1)
            self.record_bytes = max(sum(sizes) // len(records), 100)
        return Fetched(batch, records[:count], raw.offsets[:count], sizes[:count], failure)

    def apply_backpressure(self, consumer: Consumer, buffered: int, buffer_bytes: int, now: float) -> None:
        """Pause if the `buffered` records are over `buffer_bytes`, and resume once they are half of that.

        However large the records are, the buffer holds as many as a merge may have to look at.
        """
        capacity = max(buffer_bytes // self.record_bytes, LOOKAHEAD + 100)
        if not self.paused and buffered > capacity:
            self.pause(consumer)
        elif self.paused and buffered <= max(capacity // 2, LOOKAHEAD) and now >= self.paused_until:
            self.resume(consumer)

    def pause(self, consumer: Consumer, until: float = 0.0) -> None:
        """Stop fetching, at least until the time `until`. What was fetched and not decoded is fetched again."""
        consumer.pause([TopicPartition(*self.topic_partition)])
        self.paused, self.paused_until = True, until

    def resume(self, consumer: Consumer) -> None:
        with suppress(KafkaException):  # the fetcher has not started yet: the next iteration tries again
            consumer.seek(TopicPartition(*self.topic_partition, self.next_offset))
            consumer.resume([TopicPartition(*self.topic_partition)])
            self.paused = False
