"""The interfaces through which the worker reaches Kafka: the part of confluent-kafka that it calls, and a clock.

`confluent.py` implements them with real clients, and the tests with a simulated broker. Methods that confluent-kafka
also has behave as they do there, and fail with its `KafkaException`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from confluent_kafka import KafkaError, TopicPartition

TopicPartitionKey: TypeAlias = tuple[str, int]
"""A topic and one of its partitions."""
OffsetKind: TypeAlias = Literal["start", "stable", "end"]
"""The log start offset, the last stable offset (the end under `read_committed`), and the high watermark."""
NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"
"""The zero id, which Kafka before 2.8 and Redpanda before 25.2 give for every topic."""
RebalanceCallback: TypeAlias = Callable[[Any, list[TopicPartition]], None]


class Clock(Protocol):
    """A source of time, such as the `time` module."""

    def monotonic(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


class Message(Protocol):
    """A record, or an event if `error` is set. The offset of a `_PARTITION_EOF` event is the next one to be read."""

    def error(self) -> KafkaError | None: ...
    def topic(self) -> str: ...
    def partition(self) -> int: ...
    def offset(self) -> int: ...
    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> list[tuple[str, bytes | None]] | None: ...
    def timestamp(self) -> tuple[int, int]: ...


class Consumer(Protocol):
    """A static member of the group: eager `range` assignor, `read_committed`, EOF events, no automatic offset reset."""

    def subscribe(
        self, topics: list[str], on_assign: RebalanceCallback, on_revoke: RebalanceCallback, on_lost: RebalanceCallback
    ) -> None: ...
    def unsubscribe(self) -> None: ...
    def consume(self, num_messages: int, timeout: float) -> list[Message]: ...
    def assign(self, partitions: list[TopicPartition]) -> None: ...
    def pause(self, partitions: list[TopicPartition]) -> None: ...
    def resume(self, partitions: list[TopicPartition]) -> None: ...
    def seek(self, partition: TopicPartition) -> None: ...
    def position(self, partitions: list[TopicPartition]) -> list[TopicPartition]: ...
    def consumer_group_metadata(self) -> object: ...
    def close(self) -> None: ...


class RestoreConsumer(Protocol):
    """A consumer that fetches the group's offsets and never joins it: `read_committed`, with EOF events."""

    def committed(self, partitions: list[TopicPartition], timeout: float) -> list[TopicPartition]: ...
    def incremental_assign(self, partitions: list[TopicPartition]) -> None: ...
    def incremental_unassign(self, partitions: list[TopicPartition]) -> None: ...
    def consume(self, num_messages: int, timeout: float) -> list[Message]: ...
    def close(self) -> None: ...


class Producer(Protocol):
    """A transactional producer. A record given no partition goes by `murmur2_random`."""

    def init_transactions(self, timeout: float, /) -> None: ...
    def begin_transaction(self) -> None: ...
    def produce(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int = -1,
        *,
        headers: list[tuple[str, bytes | None]] | None = None,
    ) -> None: ...
    def flush(self, timeout: float, /) -> int: ...
    def send_offsets_to_transaction(self, offsets: list[TopicPartition], group: object, timeout: float, /) -> None: ...
    def commit_transaction(self, timeout: float, /) -> None: ...
    def abort_transaction(self, timeout: float, /) -> None: ...
    def purge(self) -> None: ...


class TopicInfo(NamedTuple):
    """A topic's id and its number of partitions."""

    id: str
    """Changes when the topic is deleted and created again, and differs in a mirror. It may be `NO_TOPIC_ID`."""
    partitions: int


class Cluster(Protocol):
    """Queries for offsets and topic metadata. None is cached, and what is not answered in time is left out."""

    def offsets(
        self, topic_partitions: Sequence[TopicPartitionKey], kind: OffsetKind, timeout: float
    ) -> dict[TopicPartitionKey, int]: ...
    def offsets_at(
        self, topic_partitions: Sequence[TopicPartitionKey], timestamp: int, timeout: float
    ) -> dict[TopicPartitionKey, int | None]:
        """The offset of each partition's first record with this Kafka timestamp or a later one. None if it has none."""

    def topics(self, names: Sequence[str], timeout: float) -> dict[str, TopicInfo | None]:
        """The metadata of each topic, or None for one that the broker which answers does not know."""

    def reachable(self, topic: str, timeout: float) -> bool:
        """Whether any broker answers a request for the topic's metadata, even if with an error."""

    def offset_metadata(self, group: str, timeout: float) -> dict[TopicPartitionKey, str] | None:
        """The metadata of the group's committed offsets, with no wait for open transactions. None if unanswered."""


class Clients(Protocol):
    """The factory of one worker's clients. It already knows the group, the instance id and the connection."""

    @property
    def clock(self) -> Clock: ...
    @property
    def cluster(self) -> Cluster: ...
    def consumer(self) -> Consumer: ...
    def restore_consumer(self) -> RestoreConsumer: ...
    def producer(self, on_failure: Callable[[KafkaError, Message], None]) -> Producer:
        """A new transactional producer. `on_failure` is called during `flush`, for each undelivered record."""
