"""`driftwake reset`: drops a deployment's stored state, or only its models."""

from collections.abc import Callable
from itertools import repeat
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.cimpl import NewPartitions

from driftwake.errors import DriftwakeError
from driftwake.kafka.coordinator import ask_coordinator
from driftwake.kafka.topic_reader import TIMEOUT_SECONDS
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count, partition_counts
from driftwake.pipeline.status import TaskStatus
from driftwake.state.directory import remove_stores, stores_on_disk
from driftwake.state.manifest import MANIFEST_KEY, drop_model, read_manifest
from driftwake.tools.admin import Deployment, admin_error
from driftwake.tools.stored_state import StoredState
from driftwake.tools.transaction_writer import Changes


class Reset:
    """One reset: `scan` finds what there is to drop, and nothing changes before `apply`.

    The state is dropped by tombstones in one transaction. That keeps the topics' settings and needs no right to delete
    or create topics. If there are too many for its timeout, further transactions follow. The first drops every
    manifest, so no worker opens what an interrupted reset has left, and another reset drops it.
    """

    def __init__(self, deployment: Deployment, model_only: bool, state_dir: Path | None = None) -> None:
        self._deployment, self._model_only, self._state_dir = deployment, model_only, state_dir
        self._topic = deployment.topics.topic("state")
        self._counts = partition_counts(deployment.admin, [self._topic, *deployment.topics.inputs], EXPECTED_SECONDS)
        self.state = StoredState(deployment, self._counts.get(self._topic, 0))
        self.state.refuse_workers()
        self.stored: dict[int, TaskStatus | None] = {}
        """The tasks that lose something, by partition; None for one whose state cannot be read."""
        self.local_stores: dict[int, int] = {}
        """The bytes of this host's stores that are to go, by partition."""
        self.offsets = False
        """Whether the group has offsets that are to go."""
        self.grown_to: int | None = None
        """The inputs' number of partitions, if the state topic is to get as many."""
        self.not_grown: DriftwakeError | None = None
        """Why it did not get them, after the state of the shared topology was dropped, which does not need them."""

    def scan(self, advance: Callable[[int], None]) -> None:
        """Read the changelog and the group's offsets, to find what would be dropped."""
        deployment, state = self._deployment, self.state
        state.abort_killed_tool()
        state.read(advance)
        if self._model_only:
            state.require_whole("dropped")
            self.stored = {partition: one for partition, one in state.tasks.items() if one.model_bytes}
            return
        state.refuse_foreign_records()
        self.stored = {**state.tasks, **dict.fromkeys(state.unreadable)}
        if self._state_dir is not None:
            self.local_stores = stores_on_disk(self._state_dir, deployment.group)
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
        return bool(self._writes or self.offsets or self.grown_to or self.local_stores)

    def apply(self, advance: Callable[[int], None]) -> None:
        """Drop what `scan` found, unless a worker is running or has changed the state since."""
        self.state.require_unchanged("Nothing was dropped")
        # The stores on disk are only a cache, so nothing is lost if the rest fails.
        if self._state_dir is not None and self.local_stores:
            remove_stores(self._state_dir, self._deployment.group)
        # Offsets go next: should the rest fail, a state with no offsets resumes, whereas offsets with no state do not.
        if not self._model_only:
            self._delete_group()
        if self._writes:
            self._write(advance)
        if self.grown_to:
            self._grow(self.grown_to)

    @property
    def _writes(self) -> bool:
        return bool(self.stored if self._model_only else self.state.partitions)

    def _delete_group(self) -> None:
        admin, group = self._deployment.admin, self._deployment.group
        try:
            ask_coordinator(
                lambda: admin.delete_consumer_groups([group], request_timeout=TIMEOUT_SECONDS)[group].result(),
                TIMEOUT_SECONDS,
            )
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

    def _write(self, advance: Callable[[int], None]) -> None:
        writer = self.state.writer()
        atomic, rest = (self._model_changes(), []) if self._model_only else self._tombstones()
        try:
            writer.write(atomic, rest, advance)
        except (KafkaException, DriftwakeError) as failure:
            action = f"write to {' and '.join(self.state.topics)}"
            error = admin_error(action, failure) if isinstance(failure, KafkaException) else failure
            if writer.commits:
                error = DriftwakeError(f"{error}. Only part of the state was dropped: run reset again")
            raise error from None

    def _tombstones(self) -> tuple[Changes, Changes]:
        """Those of the manifests and of the checkpoint topic, and those of the state topic's stores."""
        partitions = self.state.partitions
        manifests = [(tp, zip(one.manifest.entries, repeat(None))) for tp, one in partitions.items()]
        stores = [(tp, zip(one.keys, repeat(None))) for tp, one in partitions.items()]
        checkpoint = [(tp, records) for tp, records in stores if tp[0] != self._topic]
        return manifests + checkpoint, [(tp, records) for tp, records in stores if tp[0] == self._topic]

    def _model_changes(self) -> Changes:
        state = self.state
        for partition in self.stored:
            found = state.partitions[self._topic, partition]
            model_keys = found.keys.of_stores(read_manifest(found.manifest.entries).of_model)
            records = drop_model(found.manifest.entries | dict.fromkeys(model_keys, b""))
            yield (self._topic, partition), records
            if state.shared:
                # All that the checkpoint holds there is the model, and a copy of the manifest.
                manifest = {key: value for key, value in records if key.startswith(MANIFEST_KEY)}
                copy = state.partitions.get(state.model_partition)
                tombstones = dict.fromkeys([*copy.manifest.entries, *copy.keys] if copy else ())
                yield state.model_partition, (tombstones | manifest).items()
