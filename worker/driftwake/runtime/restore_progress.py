"""How far the restore of one partition has come."""

from dataclasses import dataclass, field

from confluent_kafka import KafkaError

from driftwake.kafka.protocols import Message
from driftwake.runtime.partition_offsets import PartitionOffsets
from driftwake.runtime.read_back import ReadBack
from driftwake.runtime.state_reader import Restored, StateReader


@dataclass
class RestoreProgress:
    """One partition's restore: how far its changelog is read, and what has come of that."""

    offsets: PartitionOffsets
    reader: StateReader
    started_at: float
    last_progress_at: float
    position: int = 0
    last_record: Message | None = None
    state: Restored | None = None
    """Once the changelog is read."""
    read_backs: list[ReadBack] = field(default_factory=list)
    """By side, once the changelog is read."""
    is_new: bool = False
    """Whether it was found to have no state before there was a `StartPlan`."""

    @property
    def done(self) -> bool:
        """Whether all that was asked for so far is read."""
        return self.position >= self.offsets.changelog_end and all(one.done for one in self.read_backs)

    @property
    def committed_at(self) -> int | None:
        """The time of the changelog's last record, if a transaction's marker follows it."""
        last = self.last_record
        return last.timestamp()[1] if last is not None and last.offset() + 1 < self.offsets.changelog_end else None

    def take(self, message: Message, now: float) -> None:
        """Take a record or an event of the changelog partition."""
        if (error := message.error()) is None:
            self.position, self.last_progress_at = message.offset() + 1, now
            if self.position <= self.offsets.changelog_end:
                self.reader.add(message.key() or b"", message.value(), message.offset())
                self.last_record = message
        elif error.code() == KafkaError._PARTITION_EOF:
            # Transaction markers and compaction leave gaps, so the last offset need not be a record's.
            self.position, self.last_progress_at = max(self.position, message.offset()), now
