"""`driftwake inspect`: what a deployment has stored, task by task."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from driftwake.errors import DriftwakeError, StateError
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count, partition_counts
from driftwake.pipeline.alert_quality import ALERT_COUNTS, AlertCounts, AlertSummary, summarise_alerts
from driftwake.pipeline.join_state import FEATURE_STORE, JOIN, LABEL_STORE
from driftwake.pipeline.probability_scores import (
    PROBABILITY_SCORES,
    ProbabilityCounts,
    ProbabilitySummary,
    summarise_counts,
)
from driftwake.pipeline.shared.state import SHARED
from driftwake.pipeline.snapshots import SNAPSHOTS, PastSnapshot
from driftwake.pipeline.status import TaskStatus, describe
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.records import Topology
from driftwake.state.directory import stores_on_disk
from driftwake.state.manifest import Manifest, read_manifest
from driftwake.tools.admin import Deployment
from driftwake.tools.changelog_reader import read_manifests


@dataclass
class PartitionState:
    """One task's stored status, and its consumer lag."""

    status: TaskStatus
    feature_lag: int | None
    """The offsets yet to be read; None if the input partition is gone."""
    label_lag: int | None
    probability_counts: ProbabilityCounts = field(default_factory=ProbabilityCounts)
    waiting_bytes: int = 0
    """The stored size of the waiting features and labels."""
    snapshots: list[PastSnapshot] = field(default_factory=list)
    withdrawn: list[TimeSpan] = field(default_factory=list)
    alert_counts: AlertCounts = field(default_factory=AlertCounts)


@dataclass
class InputState:
    """How far the shared task has taken one input partition."""

    topic: str
    partition: int
    offset: int | None
    """The next offset to take; None before anything was taken."""
    lag: int | None
    """The offsets yet to be taken, forwarded or not; None if the partition is gone."""


@dataclass
class SharedProgress:
    """How far the shared task has come."""

    position: int
    repartition_lag: int | None
    """The offsets of the repartition topic that are yet to be read; None if the topic is gone."""
    inputs: list[InputState]

    def lag(self, topic: str) -> int | None:
        """The lag of all partitions of an input; None if it is gone."""
        lags = [one.lag for one in self.inputs if one.topic == topic and one.lag is not None]
        return sum(lags) if lags else None


@dataclass
class Inspection:
    """A deployment's workers, its partitions' states, and the cause for each state that cannot be read."""

    workers: list[str]
    partitions: list[PartitionState]
    unreadable: dict[int, str]
    shared: SharedProgress | None = None
    """Set if the state is of the shared topology. Its one task is then the only one of `partitions`."""
    local_stores: dict[int, int] | None = None
    """The bytes of this host's stores on disk, by partition; None without `state_dir`."""

    @property
    def topology(self) -> Topology | None:
        """That of the stored state; None if none can be read."""
        return "shared" if self.shared else "partitioned" if self.partitions else None

    def probability_scores(self) -> ProbabilitySummary:
        """ROC AUC, average precision and log loss over the examples of all partitions."""
        return summarise_counts([one.probability_counts for one in self.partitions])

    def alerts(self) -> AlertSummary | None:
        """The alerts of all partitions together. None without `positive_class`, or while they differ in it."""
        return summarise_alerts([one.alert_counts for one in self.partitions])


def changelog_ranges(deployment: Deployment) -> OffsetRanges:
    """The offsets that the changelog topic holds. Raises if there is no such topic."""
    state = deployment.topics.topic("state")
    if (partitions := partition_count(deployment.admin, state, EXPECTED_SECONDS)) is None:
        raise DriftwakeError(f"there is no state topic {state}: no worker has run with --name {deployment.group}")
    return deployment.offset_ranges([state], partitions)


def inspect_state(
    deployment: Deployment, ranges: OffsetRanges, advance: Callable[[int], None], state_dir: Path | None = None
) -> Inspection:
    """Read each partition's manifest from the changelog, and work out its lag."""
    inspection = Inspection(deployment.workers(), [], {})
    if state_dir is not None:
        inspection.local_stores = stores_on_disk(state_dir, deployment.group)
    manifests, inputs = read_manifests(deployment, ranges, advance), deployment.topics.inputs
    ends = _ends(deployment, inputs)
    for partition, entries in sorted(manifests.items()):
        try:
            status, manifest = describe(entries), read_manifest(entries)
        except StateError as error:
            inspection.unreadable[partition] = str(error)
            continue
        if manifest.topology == "shared":
            inspection.shared = _shared_progress(deployment, manifest, ends)
            feature_lag, label_lag = map(inspection.shared.lag, inputs)
        else:
            feature_lag = _lag(ends, (inputs[0], partition), status.feature_offset)
            label_lag = _lag(ends, (inputs[1], partition), status.label_offset)
        counts = manifest.section(PROBABILITY_SCORES)
        waiting_bytes = sum(one.size for name, one in manifest.stores.items() if name in (FEATURE_STORE, LABEL_STORE))
        past = manifest.section(SNAPSHOTS).complete, manifest.section(JOIN).withdrawn
        inspection.partitions.append(
            PartitionState(status, feature_lag, label_lag, counts, waiting_bytes, *past, manifest.section(ALERT_COUNTS))
        )
    return inspection


def _shared_progress(deployment: Deployment, manifest: Manifest, ends: dict[TopicPartitionKey, int]) -> SharedProgress:
    inputs, repartition = deployment.topics.inputs, deployment.topics.topic("repartition")
    state = manifest.section(SHARED)
    offsets = {
        (inputs[one.source.side], one.source.partition): one.taken.offset for one in state.sources if one.taken.batches
    }
    partitions = sorted({*ends, *offsets}, key=lambda tp: (inputs.index(tp[0]), tp[1]))
    return SharedProgress(
        state.position,
        _lag(_ends(deployment, [repartition]), (repartition, 0), state.repartition_offset),
        [InputState(*tp, offsets.get(tp), _lag(ends, tp, offsets.get(tp))) for tp in partitions],
    )


def _ends(deployment: Deployment, topics: Collection[str]) -> dict[TopicPartitionKey, int]:
    ranges = deployment.ranges_of(partition_counts(deployment.admin, topics, EXPECTED_SECONDS))
    return {tp: offset_range.stop for tp, offset_range in ranges.items()}


def _lag(ends: dict[TopicPartitionKey, int], tp: TopicPartitionKey, offset: int | None) -> int | None:
    return max(0, ends[tp] - (offset or 0)) if tp in ends else None
