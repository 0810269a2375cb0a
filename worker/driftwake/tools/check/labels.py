"""Checks that the labels can train a model."""

from collections import Counter
from collections.abc import Iterator

from driftwake.pipeline.circuit_breaker import describe_distinct, labels_all_differ
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, failure, ok, warning

_MIN_RECORDS = 50
_FEW_LABELS = 200
_SHOWN_CLASSES = 5


def check_labels(sample: Sample, task: TaskConfig) -> Iterator[Finding]:
    """Check the classes, the number of labels and the ids."""
    if sample.labels:
        yield from _check_classes(sample, task)
        yield from _check_labels_per_model(sample, task.join)
    if sample.features:
        yield from _check_ids(sample)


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
