"""What the brokers say of topics and offsets, through an admin client."""

from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from driftwake.kafka.protocols import OffsetKind, TopicInfo, TopicPartitionKey


class KafkaCluster:
    """The `Cluster` protocol over an admin client."""

    def __init__(self, admin: AdminClient) -> None:
        self._admin = admin

    def offsets(
        self, topic_partitions: Sequence[TopicPartitionKey], kind: OffsetKind, timeout: float
    ) -> dict[TopicPartitionKey, int]:
        spec = OffsetSpec.earliest() if kind == "start" else OffsetSpec.latest()  # type: ignore[no-untyped-call]
        isolation = IsolationLevel.READ_COMMITTED if kind == "stable" else IsolationLevel.READ_UNCOMMITTED
        answers = self._list_offsets(topic_partitions, spec, isolation, timeout)
        found = {tp: offset for tp, offset in answers.items() if offset >= 0}
        self._refresh_metadata([tp[0] for tp in topic_partitions if tp not in found], timeout)
        return found

    def offsets_at(
        self, topic_partitions: Sequence[TopicPartitionKey], timestamp: int, timeout: float, uncommitted: bool = False
    ) -> dict[TopicPartitionKey, int | None]:
        isolation = IsolationLevel.READ_UNCOMMITTED if uncommitted else IsolationLevel.READ_COMMITTED
        spec = OffsetSpec.for_timestamp(max(timestamp, 0))  # Negative ones stand for other requests.
        answers = self._list_offsets(topic_partitions, spec, isolation, timeout)
        self._refresh_metadata([tp[0] for tp in topic_partitions if tp not in answers], timeout)
        return {tp: offset if offset >= 0 else None for tp, offset in answers.items()}

    def topics(self, names: Sequence[str], timeout: float) -> dict[str, TopicInfo | None]:
        futures = self._admin.describe_topics(TopicCollection(list(names)), request_timeout=timeout)
        wait(futures.values(), timeout)
        self._admin.poll(0)
        found: dict[str, TopicInfo | None] = {}
        for name, future in futures.items():
            if not future.done():
                continue
            if (failure := future.exception()) is None:
                found[name] = TopicInfo(str(future.result().topic_id), len(future.result().partitions))
            elif failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                found[name] = None
        self._refresh_metadata([name for name in names if name not in found], timeout)
        return found

    def reachable(self, topic: str, timeout: float) -> bool:
        try:
            self._admin.list_topics(topic, timeout)
        except KafkaException:
            return False
        return True

    def _list_offsets(
        self, topic_partitions: Sequence[TopicPartitionKey], spec: OffsetSpec, isolation: IsolationLevel, timeout: float
    ) -> dict[TopicPartitionKey, int]:
        if not topic_partitions:
            return {}
        specs = {TopicPartition(*tp): spec for tp in topic_partitions}
        futures = self._admin.list_offsets(specs, isolation_level=isolation, request_timeout=timeout)
        wait(futures.values(), timeout)
        self._admin.poll(0)
        return {
            (tp.topic, tp.partition): future.result().offset
            for tp, future in futures.items()
            if future.done() and future.exception() is None
        }

    def _refresh_metadata(self, unanswered: list[str], timeout: float) -> None:
        """librdkafka sends these requests to a broker from its cache, and goes on doing so when that one is down."""
        if unanswered:
            with suppress(KafkaException):
                self._admin.list_topics(unanswered[0], min(timeout, 1.0))
