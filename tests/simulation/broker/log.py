"""One partition's records."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Literal

from confluent_kafka import TIMESTAMP_CREATE_TIME, TIMESTAMP_NOT_AVAILABLE, KafkaError


@dataclass(eq=False)
class Transaction:
    """A transaction's state, partitions and pending offsets."""

    started: float
    state: Literal["open", "committed", "aborted"] = "open"
    logs: dict = field(default_factory=dict)
    """The logs written to, as keys, in order."""
    offsets: dict = field(default_factory=dict)


@dataclass(slots=True)
class Message:
    """A record, a transaction's marker or a client's event, with the methods of confluent-kafka's message."""

    topic_partition: tuple
    at: int
    key_bytes: bytes | None = None
    value_bytes: bytes | None = None
    header_list: list | None = None
    time: int = -1
    transaction: Transaction | None = None
    marker: bool = False
    failure: KafkaError | None = None

    @property
    def visible(self):
        return not self.marker and (self.transaction is None or self.transaction.state == "committed")

    def error(self):
        return self.failure

    def topic(self):
        return self.topic_partition[0]

    def partition(self):
        return self.topic_partition[1]

    def offset(self):
        return self.at

    def key(self):
        return self.key_bytes

    def value(self):
        return self.value_bytes

    def headers(self):
        return self.header_list

    def timestamp(self):
        return (TIMESTAMP_NOT_AVAILABLE if self.time < 0 else TIMESTAMP_CREATE_TIME), self.time


class Log:
    """One partition's log, with transaction markers, retention and compaction."""

    def __init__(self, tp):
        self.topic_partition = tp
        self.start = self.end = 0
        self._messages = []
        self._open = {}

    @property
    def stable(self):
        return min(self._open.values(), default=self.end)

    def append(self, key, value, headers=None, time=-1, transaction=None):
        if transaction is not None:
            self._open.setdefault(transaction, self.end)
            transaction.logs[self] = None
        self._messages.append(Message(self.topic_partition, self.end, key, value, headers, time, transaction))
        self.end += 1

    def append_marker(self, transaction):
        del self._open[transaction]
        self._messages.append(Message(self.topic_partition, self.end, marker=True))
        self.end += 1

    def fetch(self, offset, limit):
        """What lies from `offset` to the stable end, markers and aborted records included."""
        first, stop = self._index(offset), self._index(self.stable)
        return self._messages[first : min(stop, first + limit)]

    def committed(self):
        return [message for message in self.fetch(0, self.end) if message.visible]

    def offset_at(self, timestamp):
        return next((message.at for message in self.fetch(0, self.end) if message.time >= timestamp), None)

    def truncate(self, offset):
        del self._messages[: self._index(offset)]
        self.start = offset

    def compact(self, random, *, tombstones):
        """Removes any share of what a cleaner may remove, which is harsher than Kafka's oldest-first.

        A tombstone goes only after all that it hides, and the last record stays, as the active segment does.
        """
        share = random.choice([0.5, 1.0])
        limit = min(self.stable, self.end - 1)
        latest = {message.key_bytes: message.at for message in self.committed()}
        kept, kept_keys = [], set()
        for message in self._messages:
            key = message.key_bytes
            removable = not message.visible or latest.get(key, -1) > message.at
            if message.visible and message.value_bytes is None and not removable:
                removable = tombstones and key not in kept_keys
            if message.at >= limit or not removable or random.random() >= share:
                kept.append(message)
                if message.visible:
                    kept_keys.add(key)
        self._messages = kept

    def _index(self, offset):
        return bisect_left(self._messages, offset, key=lambda message: message.at)
