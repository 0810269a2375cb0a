"""confluent-kafka's consumer, made to report the end of a partition without a further fetch."""

from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition


class PromptEofConsumer(Consumer):
    """A consumer whose `consume` adds an EOF event after records that reach the high watermark of their fetch.

    librdkafka's own event follows only when the next fetch comes back empty, up to `fetch.wait.max.ms` later, and
    until then the merge holds the other input back. With this one that wait can be long, which spares an idle worker.
    """

    def consume(self, num_messages: int = 1, timeout: float = -1) -> list[Message]:
        messages = super().consume(num_messages, timeout)
        last: dict[Any, Message] = {(message.topic(), message.partition()): message for message in messages}
        if without_event := [TopicPartition(*tp) for tp, message in last.items() if message.error() is None]:
            with suppress(KafkaException):  # The partitions were revoked within the call.
                # The position is past the transaction markers that follow the records, too.
                for at in self.position(without_event):
                    if 0 <= self.get_watermark_offsets(at, cached=True)[1] <= at.offset:
                        event = KafkaError(KafkaError._PARTITION_EOF)
                        messages.append(Message(topic=at.topic, partition=at.partition, offset=at.offset, error=event))
        return messages
