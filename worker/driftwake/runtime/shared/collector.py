"""From the shared topology's messages and changes of state to records in the open transaction."""

from driftwake.kafka.config import TopicConfig
from driftwake.kafka.framing import frames
from driftwake.kafka.internal_topics import MODEL_PARTITION, SOURCES_PARTITION
from driftwake.kafka.transactions import TransactionalProducer
from driftwake.pipeline.shared.messages import ModelUpdate, SourceBatch
from driftwake.pipeline.shared.replica import split_changes
from driftwake.pipeline.shared.source import source_key
from driftwake.state.changelog import ChangelogRecord, pack


class InternalCollector:
    """Writes the internal topics and the shared task's changelog."""

    def __init__(self, topics: TopicConfig, producer: TransactionalProducer) -> None:
        self._topic, self._send = topics.topic, producer.send

    def forward(self, batches: list[SourceBatch]) -> None:
        for batch in batches:
            self._send(self._topic("repartition"), frames(source_key(batch.source), pack(batch)), 0)

    def update(self, update: ModelUpdate) -> None:
        self._send(self._topic("examples"), frames(b"model", pack(update)), 0)

    def store_sources(self, changes: list[ChangelogRecord]) -> None:
        self._store(self._topic("checkpoint"), SOURCES_PARTITION, changes)

    def store_task(self, changes: list[ChangelogRecord]) -> None:
        """The model goes to the checkpoint topic, so that a replica need not read the join. Both get the manifest."""
        model, rest = split_changes(changes)
        self._store(self._topic("checkpoint"), MODEL_PARTITION, model)
        self._store(self._topic("state"), 0, rest)

    def _store(self, topic: str, partition: int, changes: list[ChangelogRecord]) -> None:
        if changes:
            self._send(topic, [(key, value, None) for key, value in changes], partition)
