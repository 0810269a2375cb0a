"""`driftwake reset`: drops a deployment's stored state, or only its models."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.cimpl import NewPartitions

from driftwake.errors import RESET, DriftwakeError, StateError
from driftwake.kafka.confluent import new_producer
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count, partition_counts
from driftwake.pipeline.status import TaskStatus
from driftwake.state.changelog import ChangelogRecord
from driftwake.state.manifest import MANIFEST_KEY, drop_model
from driftwake.tools.admin import TIMEOUT_SECONDS, Deployment, admin_error
from driftwake.tools.stored_state import StoredState

_TRANSACTION_MS = 600_000


class Reset:
    """One reset: `scan` finds what there is to drop, and nothing changes before `apply`.

    The state is dropped by tombstones in one transaction. That keeps the topics' settings and needs no right to delete
    or create topics.
    """

    def __init__(self, deployment: Deployment, model_only: bool) -> None:
        self._deployment, self._model_only = deployment, model_only
        self._topic = deployment.topics.topic("state")
        self._refuse_workers()
        self._counts = partition_counts(deployment.admin, [self._topic, *deployment.topics.inputs], EXPECTED_SECONDS)
        self.state = StoredState(deployment, self._counts.get(self._topic, 0))
        self.stored: dict[int, TaskStatus | None] = {}
        """The tasks that lose something, by partition; None for one whose state cannot be read."""
        self.offsets = False
        """Whether the group has offsets that are to go."""
        self.grown_to: int | None = None
        """The inputs' number of partitions, if the state topic is to get as many."""
        self.not_grown: DriftwakeError | None = None
        """Why it did not get them, after the state of the shared topology was dropped, which does not need them."""

    def scan(self, advance: Callable[[int], None]) -> None:
        """Read the changelog and the group's offsets, to find what would be dropped."""
        deployment, state = self._deployment, self.state
        state.read(advance)
        if self._model_only:
            self._require_whole_state()
            self.stored = {partition: one for partition, one in state.tasks.items() if one.model_bytes}
            return
        state.refuse_foreign_records()
        self.stored = {**state.tasks, **dict.fromkeys(state.unreadable)}
        counts = {topic: self._counts.get(topic, 0) for topic in deployment.topics.inputs}
        subscribed = [(topic, partition) for topic, count in counts.items() for partition in range(count)]
        if state.shared and partition_count(deployment.admin, repartition := deployment.topics.topic("repartition")):
            subscribed.append((repartition, 0))
        self.offsets = bool(subscribed and deployment.committed(subscribed))
        # Only the partitioned topology needs more partitions, and it cannot follow the shared one on unequal inputs.
        fewest, most = sorted(counts.values())
        if 0 < self._counts.get(self._topic, 0) < fewest and (fewest == most or not state.shared):
            self.grown_to = fewest

    @property
    def needed(self) -> bool:
        return bool(self._writes or self.offsets or self.grown_to)

    def apply(self) -> None:
        """Drop what `scan` found, unless a worker is running or has changed the state since."""
        self._refuse_workers()
        if self.state.has_changed():
            raise DriftwakeError("a worker has changed the state since it was shown. Nothing was dropped; try again")
        # Offsets go first: should the rest fail, a state with no offsets resumes, whereas offsets with no state do not.
        if not self._model_only:
            self._delete_group()
        if self._writes:
            self._write()
        if self.grown_to:
            self._grow(self.grown_to)

    @property
    def _writes(self) -> bool:
        return bool(self.stored if self._model_only else self.state.entries)

    def _require_whole_state(self) -> None:
        """Without the rest of the state, no worker could start after the model was dropped."""
        for partition, error in self.state.unreadable.items():
            raise StateError(f"Partition {partition}: {error}")
        if (kind := self.state.lost) is not None:
            raise StateError(
                f"The deployment is of the shared topology, but {self._deployment.topics.topic(kind)} lacks its "
                f"state, so nothing was dropped. Check {kind}_topic, restore that topic from a copy, or {RESET}."
            )
        self.state.refuse_foreign_records()

    def _refuse_workers(self) -> None:
        if workers := self._deployment.workers():
            raise DriftwakeError(
                f"workers of {self._deployment.group} are running: {', '.join(workers)}. Stop them first. "
                "One that was killed counts for 10 s more"
            )

    def _delete_group(self) -> None:
        group = self._deployment.group
        try:
            self._deployment.admin.delete_consumer_groups([group], request_timeout=TIMEOUT_SECONDS)[group].result()
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise admin_error(f"delete the group {group}, so nothing was dropped", failure) from None

    def _grow(self, partitions: int) -> None:
        try:
            self._deployment.admin.create_partitions([NewPartitions(self._topic, partitions)])[self._topic].result()
        except KafkaException as failure:
            error = admin_error(f"give {self._topic} {partitions} partitions; its state is dropped", failure)
            if not (self.state.shared and (self._writes or self.offsets)):
                raise error from None
            self.not_grown = error

    def _write(self) -> None:
        properties = {"transactional.id": f"{self._deployment.group}-reset", "transaction.timeout.ms": _TRANSACTION_MS}
        # A record that is not delivered fails the commit.
        producer = new_producer(self._deployment.connection, lambda *_: None, **properties)
        try:
            producer.init_transactions(TIMEOUT_SECONDS)
            producer.begin_transaction()
            try:
                for (topic, partition), records in self._changes():
                    for key, value in records:
                        try:
                            producer.produce(topic, value, key, partition)
                        except BufferError:
                            producer.flush(TIMEOUT_SECONDS)
                            producer.produce(topic, value, key, partition)
                producer.flush(TIMEOUT_SECONDS)
                # A worker that joins after this finds our records, and waits for the commit.
                self._refuse_workers()
                producer.commit_transaction(TIMEOUT_SECONDS)
            except BaseException:
                with suppress(KafkaException):
                    producer.abort_transaction(TIMEOUT_SECONDS)  # or workers would wait for its timeout
                raise
        except KafkaException as failure:
            raise admin_error(f"write to {' and '.join(self.state.topics)}", failure) from None

    def _changes(self) -> Iterator[tuple[TopicPartitionKey, list[ChangelogRecord]]]:
        """What to write to each partition."""
        state = self.state
        if not self._model_only:
            for tp, entries in state.entries.items():
                yield tp, [(key, None) for key in entries]
            return
        for partition in self.stored:
            records = drop_model(state.entries[self._topic, partition])
            yield (self._topic, partition), records
            if state.shared:
                # All that the checkpoint holds there is the model, and a copy of the manifest.
                manifest = {key: value for key, value in records if key.startswith(MANIFEST_KEY)}
                tombstones = dict.fromkeys(state.entries.get(state.model_partition, ()))
                yield state.model_partition, list((tombstones | manifest).items())
