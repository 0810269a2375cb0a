"""A source assigned to this worker, with its fetch position and commit state."""

from confluent_kafka import TopicPartition

from driftwake.formats.decoding import Decoder
from driftwake.kafka.protocols import Message, TopicPartitionKey
from driftwake.pipeline.shared.source import Source, source_key
from driftwake.runtime.fingerprints import Fingerprinter
from driftwake.runtime.input_offsets import SHARED_SOURCE
from driftwake.runtime.input_partition import InputPartition
from driftwake.state.changelog import ChangelogRecord, pack


class ActiveSource:
    """A `Source` whose input partition is assigned to this worker."""

    def __init__(self, source: Source, topic_partition: TopicPartitionKey) -> None:
        self.source = source
        self.input = InputPartition(topic_partition, source.offset)
        self._fingerprinter = Fingerprinter(source.state.metadata, source.id.side)
        self._committed = source.state.sent
        self.moved_by = source.state.sent.batches + 1 if source.offset != source.state.sent.offset else 0
        """The number of the batch that tells the shared task of a seek. Offsets before it are another topic's."""

    @property
    def uncommitted(self) -> bool:
        return self.source.state.sent != self._committed

    def change(self) -> ChangelogRecord:
        """The source's record in the checkpoint topic."""
        self._fingerprinter.update(self.source.offset)
        return source_key(self.source.id), pack(self.source.state)

    def offsets(self) -> list[TopicPartition]:
        return [TopicPartition(*self.input.topic_partition, self.source.state.sent.offset, SHARED_SOURCE)]

    def mark_committed(self) -> None:
        self._committed = self.source.state.sent

    def add_records(self, messages: list[Message], decoder: Decoder) -> None:
        """Decode records and buffer them. Raises `RegistryUnavailable`, as `ActiveTask.add_records` does."""
        fetched = self.input.decode(self.source.id.side, messages, decoder)
        self.source.offer(fetched.batch)
        self._fingerprinter.offered(fetched.messages)
        if fetched.failure is not None:
            raise fetched.failure
        if ends := [message.offset() for message in messages if message.error() is not None]:
            self.source.set_end(ends[-1])
