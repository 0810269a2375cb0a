"""How many records will wait in the join, by Little's law: the rate times the mean wait."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from driftwake.pipeline.config import JoinConfig
from driftwake.records import NO_TIME, Feature, Label
from driftwake.runtime.sample import Sample

_MIN_RECORDS = 50


class JoinLoad(NamedTuple):
    """The join once a whole `label_timeout` has passed, in all partitions together and with no `max_pending`."""

    rate: float
    """Features per millisecond."""
    features: float
    closed_ids: float
    """Those of examples that took the default_label, which are kept for another timeout."""


def estimate_load(sample: Sample, join: JoinConfig) -> JoinLoad | None:
    """None if the sample does not show the features' rate."""
    if (rate := _rate(sample.features, sample.sizes[0])) is None:
        return None
    timeout = join.label_timeout
    delay, labelled = _labelling(sample, rate, timeout)
    wait = timeout if join.holds else labelled * delay + (1 - labelled) * timeout
    features = rate * wait * join.join_sample
    return JoinLoad(rate, features, 0 if join.default_label is None else features * (1 - labelled))


def _rate(records: Sequence[tuple[int, Feature | Label]], size: int) -> float | None:
    """Records per millisecond, if the sample shows it."""
    times = [record.timestamp for _, record in records if record.timestamp != NO_TIME]
    return size / (max(times) - min(times)) if len(times) >= _MIN_RECORDS and max(times) > min(times) else None


def _labelling(sample: Sample, rate: float, timeout: int) -> tuple[float, float]:
    """A label's usual delay, and the share of the features that get one.

    With no pair in the sample, labels may come after the features' retention, so the delay is taken to be the longest.
    """
    times = {feature.id: feature.timestamp for _, feature in sample.features}
    delays = [label.timestamp - times[label.id] for _, label in sample.labels if label.id in times]
    delay = min(max(median(delays), 0), timeout) if delays else timeout
    # The newest features have had no time to get a label, and the oldest labels may have lost their features.
    share = max(
        sample.sizes[1] / max(sample.sizes[0] - rate * delay, 1), (_rate(sample.labels, sample.sizes[1]) or 0) / rate
    )
    return delay, min(share, 1)
