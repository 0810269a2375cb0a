"""Checks that labels find their features."""

from collections import defaultdict
from collections.abc import Iterator

from driftwake.runtime.sample import Sample
from driftwake.tools.check.copartitioning import check_copartitioning
from driftwake.tools.check.findings import Finding, failure, ok, warning

_ENOUGH_LABELS = 10


def check_pairing(sample: Sample) -> Iterator[Finding]:
    """Pair the sampled labels with the sampled features: by id and, unless the topology is shared, by partition."""
    if sample.shared:
        yield from _check_ids_across_partitions(sample)
    if sample.features and sample.labels:
        yield (_by_id(sample) if sample.shared else check_copartitioning(sample)) or _without_pairs(sample)


def _check_ids_across_partitions(sample: Sample) -> Iterator[Finding]:
    partitions: dict[str, set[int]] = defaultdict(set)
    for partition, feature in sample.features:
        partitions[feature.id].add(partition)
    if spread := [id for id, found in partitions.items() if len(found) > 1]:
        first, second, *_ = sorted(partitions[spread[0]])
        yield warning(
            "ids_across_partitions",
            f"{len(spread):,} of {len(partitions):,} sampled ids come in several partitions of the features, such as "
            f"{spread[0]!r} in {first} and {second}. The shared topology has one join, so each replaces the other, "
            "and a label may meet the wrong feature. Set feature_id_field and label_id_field to an id that is unique "
            "in the whole topic.",
        )


def _by_id(sample: Sample) -> Finding | None:
    ids = {feature.id for _, feature in sample.features}
    if not (pairs := sum(label.id in ids for _, label in sample.labels)):
        return None
    return ok("pairing", f"{pairs:,} of {len(sample.labels):,} sampled labels have the id of a sampled feature.")


def _without_pairs(sample: Sample) -> Finding:
    # The features of a snapshot's labels are usually skipped.
    fresh = sum(not label.from_snapshot for _, label in sample.labels)
    complete = len(sample.features) >= sample.sizes[0] and fresh >= _ENOUGH_LABELS
    ids = sample.features[0][1].id, sample.labels[0][1].id
    message = (
        f"No sampled label has the id of a {'' if complete else 'sampled '}feature. Features have ids such as "
        f"{ids[0]!r}, and labels such as {ids[1]!r}. Check feature_id_field and "
        f"label_id_field{'' if complete else ' or, if labels come long after their features, raise --sample'}."
    )
    if not fresh:
        message += " All sampled labels are snapshot reads, which need no feature."
    if any(id.startswith(("{", '"')) for id in ids):
        message += " To take the id from inside a key in JSON, set key_format to json."
    return (failure if complete else warning)("pairing", message)
