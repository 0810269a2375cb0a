"""The keys and manifests that a deployment has stored, in its state topic and its checkpoint topic."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Literal

from msgspec import structs

from driftwake.errors import RESET, DriftwakeError, StateError, UsageError
from driftwake.kafka.internal_topics import MODEL_PARTITION, SOURCES_PARTITION
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count
from driftwake.pipeline.shared.state import SHARED
from driftwake.pipeline.status import TaskStatus, describe
from driftwake.state.manifest import Manifest, read_manifest
from driftwake.tools.admin import Deployment
from driftwake.tools.changelog_reader import PartitionKeys, read_keys
from driftwake.tools.transaction_writer import TransactionWriter

_MANIFEST_PART = re.compile(rb"head(\+\d+)?")


class StoredState:
    """What `read` finds. It takes the topology from the topics, and not from the settings."""

    def __init__(self, deployment: Deployment, state_partitions: int) -> None:
        self._deployment, self._state_partitions = deployment, state_partitions
        self._state, self._checkpoint = deployment.topics.topic("state"), deployment.topics.topic("checkpoint")
        self._ranges: dict[str, OffsetRanges] = {}
        self._shared_manifest: Manifest | None = None
        self.model_partition = self._checkpoint, MODEL_PARTITION
        self.partitions: dict[TopicPartitionKey, PartitionKeys] = {}
        """Those that hold anything."""
        self.tasks: dict[int, TaskStatus] = {}
        self.unreadable: dict[int, StateError] = {}
        """The partitions of the state topic whose manifest cannot be read."""
        self.shared = False
        """Whether the manifest is of the shared topology or, with no manifest, there is a checkpoint topic."""

    def read(self, advance: Callable[[int], None]) -> None:
        """Read the state topic, and the checkpoint topic if there is one."""
        for (_, partition), found in self._read(self._state, self._state_partitions, advance).items():
            entries = found.manifest.entries
            try:
                self.tasks[partition] = describe(entries)
                if (manifest := read_manifest(entries)).topology == "shared":
                    self._shared_manifest, self.shared = manifest, True
            except StateError as error:
                self.unreadable[partition] = error
        if partitions := self._checkpoint_partitions():
            self._read_checkpoint(partitions, advance)

    @property
    def topics(self) -> list[str]:
        """Those that hold anything."""
        return list(dict.fromkeys(topic for topic, _ in self.partitions))

    @property
    def lost(self) -> Literal["state", "checkpoint"] | None:
        """The topic of a shared deployment that lacks what the other one says it has."""
        if self._shared_manifest is None:
            return "state" if self.shared and self.topics == [self._checkpoint] else None
        has_read = any(one.received for one in self._shared_manifest.section(SHARED).sources)
        has_sources = (self._checkpoint, SOURCES_PARTITION) in self.partitions
        return "checkpoint" if self._checkpoint not in self._ranges or (has_read and not has_sources) else None

    def offsets_read(self, tp: TopicPartitionKey) -> range:
        return self._ranges[tp[0]][tp]

    def writer(self, timeout_ms: int | None = None) -> TransactionWriter:
        """A producer for the tools that rewrite the state. They share one id, so each fences the other."""
        # A worker that joins after the last look at the group finds our records, and waits for the commit.
        deployment = self._deployment
        return TransactionWriter(deployment.connection, f"{deployment.group}-reset", self.refuse_workers, timeout_ms)

    def abort_killed_tool(self) -> None:
        """End the transaction of a `writer` that was killed, which would hold up `read` until it times out."""
        partitions = self._state_partitions
        if self._deployment.offset_ranges([self._state], partitions) != self._offsets(self._state, partitions):
            self.writer().abort_earlier()

    def refuse_workers(self) -> None:
        if workers := self._deployment.workers():
            raise DriftwakeError(
                f"workers of {self._deployment.group} are running: {', '.join(workers)}. Stop them first. "
                "One that was killed counts for 10 s more"
            )

    def require_unchanged(self, otherwise: str) -> None:
        """Raise if a worker is running, or if anything was written since `read`."""
        self.refuse_workers()
        if any(self._offsets(topic, len(ranges)) != ranges for topic, ranges in self._ranges.items()):
            raise DriftwakeError(f"a worker has changed the state since it was shown. {otherwise}; try again")

    def require_whole(self, not_done: str) -> None:
        """Raise if part of the state is unreadable or lost. No worker could start after the model alone was changed."""
        for partition, error in self.unreadable.items():
            raise StateError(f"Partition {partition}: {error}")
        if (kind := self.lost) is not None:
            raise StateError(
                f"The deployment is of the shared topology, but {self._deployment.topics.topic(kind)} lacks its "
                f"state, so nothing was {not_done}. Check {kind}_topic, restore that topic from a copy, or {RESET}."
            )
        self.refuse_foreign_records()

    def refuse_foreign_records(self) -> None:
        """Raise if a partition holds only records of another program's, or very many of them."""
        for (topic, _), found in self.partitions.items():
            if _is_foreign(found):
                key = next(chain(found.keys, found.manifest.entries))
                setting = "state_topic" if topic == self._state else "checkpoint_topic"
                raise UsageError(
                    f"{topic} holds records that Driftwake did not write, such as the key "
                    f"{key[:60]!r}. Check {setting}; if it is right, delete that topic yourself"
                )

    def _checkpoint_partitions(self) -> int | None:
        """A partitioned deployment may have no right to that name, or may use it for another of its topics."""
        deployment, topic = self._deployment, self._checkpoint
        if self.shared:
            return partition_count(deployment.admin, topic, EXPECTED_SECONDS)
        if topic in deployment.topics.topics.values() or not deployment.may_read(topic):
            return None
        return partition_count(deployment.admin, topic, 0) if self.tasks else partition_count(deployment.admin, topic)

    def _read_checkpoint(self, partitions: int, advance: Callable[[int], None]) -> None:
        found = self._read(self._checkpoint, partitions, advance)
        if not self.shared and any(map(_is_foreign, found.values())):
            del self._ranges[self._checkpoint]
            for tp in found:
                del self.partitions[tp]
        elif not self.tasks:
            self.shared = True
            if not self.unreadable and self.model_partition in found:
                with suppress(StateError):  # The records that waited were lost with the state topic.
                    status = describe(found[self.model_partition].manifest.entries)
                    self.tasks[0] = structs.replace(status, waiting_features=0, waiting_labels=0)

    def _read(
        self, topic: str, partitions: int, advance: Callable[[int], None]
    ) -> dict[TopicPartitionKey, PartitionKeys]:
        ranges = self._ranges[topic] = self._offsets(topic, partitions)
        read = read_keys(self._deployment, ranges, advance)
        self.partitions |= (found := {(topic, partition): one for partition, one in read.items()})
        return found

    def _offsets(self, topic: str, partitions: int) -> OffsetRanges:
        # Up to the uncommitted end: a dead worker's open transaction hides what others committed behind it.
        return self._deployment.offset_ranges([topic], partitions, "end")


def _is_foreign(found: PartitionKeys) -> bool:
    has_own = found.keys.has_store_keys or any(map(_MANIFEST_PART.fullmatch, found.manifest.entries))
    return found.keys.overflowed or not has_own
