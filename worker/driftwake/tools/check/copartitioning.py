"""Checks that the inputs are co-partitioned: a label must reach the partition in which its feature waits."""

from collections.abc import Sequence

from driftwake.formats.partitioners import fitting_partitioners
from driftwake.records import Feature, Label, Side
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, failure, ok, warning

_DESCRIPTIONS = {
    "murmur2": "murmur2, as Java clients do",
    "crc32": "CRC-32, as librdkafka does by default",
    "fnv1a": "FNV-1a, as Sarama does",
}
_ENOUGH_KEYS = 10
_SAME_HASH = "Have both producers hash alike: in librdkafka and its clients, set partitioner=murmur2_random"
_OR_SHARED = "Or set --topology shared, which pairs by id across partitions"


def check_copartitioning(sample: Sample) -> Finding | None:
    """Compare the partitions of sampled features and labels that share an id, or else the inputs' partitioners.

    None if neither tells anything.
    """
    features = {feature.id: (partition, feature) for partition, feature in sample.features}
    feature_partitions = {(feature.id, partition) for partition, feature in sample.features}
    pairs = [(partition, label) for partition, label in sample.labels if label.id in features]
    misplaced = [(partition, label) for partition, label in pairs if (label.id, partition) not in feature_partitions]
    if misplaced:
        partition, label = misplaced[0]
        feature_partition, feature = features[label.id]
        message = (
            f"{len(misplaced):,} of {len(pairs):,} sampled labels are not in their feature's partition, and would be "
            f"orphans: the id {label.id!r} is in partition {feature_partition}, and its label in {partition}. "
            f"{_cause(sample, feature, label)}. {_OR_SHARED}."
        )
        return (failure if len(misplaced) > len(pairs) / 20 else warning)("pairing", message)
    if pairs:
        return ok("pairing", f"All {len(pairs):,} sampled labels whose feature was sampled too are in its partition.")
    return failure("pairing", f"{difference}. {_OR_SHARED}") if (difference := _hashes_differ(sample)) else None


def _cause(sample: Sample, feature: Feature, label: Label) -> str:
    if feature.key is None or label.key is None:
        return "A record with no key goes to any partition. Give a label and its feature the same key"
    if feature.key != label.key:
        return f"Their keys are {feature.key[:60]!r} and {label.key[:60]!r}. Give a label the key of its feature"
    return _hashes_differ(sample) or f"Their keys are equal. {_SAME_HASH}"


def _hashes_differ(sample: Sample) -> str | None:
    features = _partitioner(sample.features, sample.partitions[Side.FEATURES])
    labels = _partitioner(sample.labels, sample.partitions[Side.LABELS])
    if features is None or labels is None or features == labels:
        return None
    return f"Features are placed by {features}, and labels by {labels}. {_SAME_HASH}"


def _partitioner(records: Sequence[tuple[int, Feature | Label]], partitions: int) -> str | None:
    """The name of the partitioner that fits the records, or None if there are too few keys to tell."""
    partition_of = {record.key: partition for partition, record in records if record.key}
    if partitions == 1 or len(partition_of) < _ENOUGH_KEYS:
        return None
    fitting = fitting_partitioners(partition_of.items(), partitions)
    return _DESCRIPTIONS[fitting[0]] if fitting else "a rule of their producer's own"
