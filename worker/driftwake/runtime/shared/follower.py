"""Keeps a worker's replica of the model up to date, from the examples topic."""

from collections import deque

from confluent_kafka import KafkaError, TopicPartition

from driftwake.errors import RESET
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.framing import Assembler
from driftwake.kafka.protocols import Clock, Message, RestoreConsumer, TopicPartitionKey
from driftwake.pipeline.shared.messages import ModelUpdate
from driftwake.pipeline.shared.replica import ModelReplica
from driftwake.state.changelog import unpack

_SLICE_SECONDS = 0.04
_POLL_RECORDS = 50


class UpdatesMissing(Exception):
    """The examples topic has no next update that fits the replica, which must be restored again."""


class Follower:
    """Applies committed updates in their order. It never runs ahead of Kafka, so it outlives a failed transaction."""

    def __init__(
        self, replica: ModelReplica, consumer: RestoreConsumer, examples: TopicPartitionKey, offset: int
    ) -> None:
        """`offset` is no later than the replica's next update."""
        self.replica = replica
        self.has_backlog = False
        self._consumer, self._examples = consumer, examples
        self._assembler, self._unread = Assembler(), deque[Message]()
        consumer.incremental_assign([TopicPartition(*examples, offset)])

    def step(self, clock: Clock) -> None:
        """Learn for about 40 ms, or until no update is left."""
        deadline = clock.monotonic() + _SLICE_SECONDS
        while True:
            if not self._unread:
                self._unread += self._consumer.consume(_POLL_RECORDS, 0)
            self.has_backlog = bool(self._unread)
            if not self._unread or clock.monotonic() >= deadline:
                return
            self._take(self._unread.popleft())

    def close(self) -> None:
        self._consumer.incremental_unassign([TopicPartition(*self._examples)])

    def _take(self, message: Message) -> None:
        if (error := message.error()) is not None:
            raise_if_fatal(error)
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise UpdatesMissing("its next update was deleted before it was read")
        elif (value := self._assembler.add(message)) is not None:
            update, expected = unpack(value, ModelUpdate, RESET), self.replica.number + 1
            if update.number > expected:
                raise UpdatesMissing(f"update {update.number} came in place of {expected}")
            if update.number == expected:
                # In a rolling restart this replica may have learned under other settings than the task, until now.
                if update.learner != self.replica.learner:
                    raise UpdatesMissing("the shared task has another release or other settings of the learner now")
                self.replica.apply(update)
