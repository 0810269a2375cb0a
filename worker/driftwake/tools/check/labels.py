"""Checks that the labels can train a model, and that the join store can hold the stream."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from driftwake.config import format_duration
from driftwake.pipeline.circuit_breaker import describe_distinct, labels_all_differ
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.records import NO_TIME, Feature, Label
from driftwake.tools.check.findings import Finding, failure, ok, warning
from driftwake.tools.check.sample import Sample

_MIN_RECORDS = 50
_SHORT_SAMPLE_MS = 60_000
_FEW_LABELS = 200
_SHOWN_CLASSES = 5


def check_labels(sample: Sample, task: TaskConfig) -> Iterator[Finding]:
    """Check the classes, the number of labels, the ids and the size of the join store."""
    if sample.labels:
        yield from _check_classes(sample, task)
        yield from _check_labels_per_model(sample, task.join)
    if sample.features:
        yield from _check_ids(sample)
        yield from _check_store(sample, task.join)


def _check_classes(sample: Sample, task: TaskConfig) -> Iterator[Finding]:
    classes, default = Counter(label.label for _, label in sample.labels), task.join.default_label
    known = {*classes, default} - {None}
    if len(classes) >= _MIN_RECORDS and labels_all_differ(classes):
        yield failure("classes", describe_distinct(classes))
    elif len(known) == 1:
        remedy = "set default_label to" if default is None else "default_label must be"
        yield warning(
            "classes",
            f"Every sampled label is {next(iter(classes))!r}, so the model would learn a single class. "
            f"If labels come only for that class, {remedy} the class of the examples that get none.",
        )
    else:
        shown = ", ".join(f"{name!r} {count:,}" for name, count in classes.most_common(_SHOWN_CLASSES))
        more = f" and {len(classes) - _SHOWN_CLASSES:,} more" if len(classes) > _SHOWN_CLASSES else ""
        rest = "" if default is None else f"; an example with no label is {default!r}"
        yield ok("classes", f"Sampled labels: {shown}{more}{rest}.")
    if (positive := task.decision.positive_class) is not None and positive not in known:
        yield warning("positive_class", f"No sampled label is the positive_class {positive!r}. Check its spelling.")


def _check_labels_per_model(sample: Sample, join: JoinConfig) -> Iterator[Finding]:
    each = sample.sizes[1] * join.join_sample / sample.tasks
    if each < _FEW_LABELS:
        whose = "to a partition so far, and each partition's model learns from its own alone"
        sooner = "Fewer partitions would learn sooner, as would --topology shared"
        yield warning(
            "few_labels",
            f"There are about {each:,.0f} labels {'for the model so far' if sample.shared else whose}. "
            f"{sooner if sample.tasks > 1 else 'Expect little of it at first'}; "
            "warm_start begins from a labelled table.",
        )


def _check_ids(sample: Sample) -> Iterator[Finding]:
    ids = Counter(feature.id for _, feature in sample.features)
    if repeats := len(sample.features) - len(ids):
        id, count = ids.most_common(1)[0]
        yield warning(
            "repeated_ids",
            f"{repeats:,} of {len(sample.features):,} sampled features repeat an id ({id!r} comes {count:,} times), "
            "and each replaces the one that waits. If that is a customer or the like, set feature_id_field and "
            "label_id_field to what names one instance.",
        )


def _check_store(sample: Sample, join: JoinConfig) -> Iterator[Finding]:
    """Estimate the join store's size by Little's law: the rate times the mean wait."""
    if (rate := _rate(sample.features, sample.sizes[0])) is None:
        return
    wait = join.label_timeout if join.holds else _mean_wait(sample, rate, join.label_timeout)
    waiting = rate * sample.busiest * wait * join.join_sample
    per_second = f"{1000 * rate:,.0f}" if rate >= 0.01 else f"{1000 * rate:.2g}"
    where = "the one join, on one worker" if sample.shared else "the busiest partition"
    message = (
        f"With features at {per_second} a second and a label_timeout of {format_duration(join.label_timeout)}, "
        f"about {waiting:,.0f} will wait in {where}; max_pending is {join.max_pending:,}."
    )
    if waiting <= join.max_pending:
        yield ok("store", message)
    else:
        suggested = 0.9 * join.join_sample * join.max_pending / waiting
        duration = sample.sizes[0] / rate
        caveat = f"The features span only {duration / 1000:.2g} s, as after `publish`. If this rate lasts: " * (
            duration < _SHORT_SAMPLE_MS
        )
        yield warning(
            "store", f"{message} {caveat}Raise that, shorten the timeout, or set join_sample to {suggested:.2g}."
        )


def _rate(records: Sequence[tuple[int, Feature | Label]], size: int) -> float | None:
    """Records per millisecond, if the sample shows it."""
    times = [record.timestamp for _, record in records if record.timestamp != NO_TIME]
    return size / (max(times) - min(times)) if len(times) >= _MIN_RECORDS and max(times) > min(times) else None


def _mean_wait(sample: Sample, rate: float, timeout: int) -> float:
    times = {feature.id: feature.timestamp for _, feature in sample.features}
    delays = [label.timestamp - times[label.id] for _, label in sample.labels if label.id in times]
    delay = min(max(median(delays), 0), timeout) if delays else 0
    # The newest features have had no time to get a label, and the oldest labels may have lost their features.
    share = max(
        sample.sizes[1] / max(sample.sizes[0] - rate * delay, 1), (_rate(sample.labels, sample.sizes[1]) or 0) / rate
    )
    return delay if share >= 1 else share * delay + (1 - share) * timeout
