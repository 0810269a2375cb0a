"""The alerts of a task, which are its predictions of `positive_class`, and what their labels have made of them."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.pipeline.batches import ExampleBatch, ScoredBatch, is_class
from driftwake.pipeline.config import DecisionConfig
from driftwake.pipeline.recent_sums import BLOCK, RecentSums
from driftwake.pipeline.scores import ratio
from driftwake.state.manifest import Section, overwrite

RECENT_CASES = 100
"""Recent precision is over so many labelled alerts, and recent recall over so many positives, however rare they are."""
_PREDICTIONS_IN_BLOCK = 1000
"""The recent share of alerts is over ten such blocks, which the partitions share."""

_Case: TypeAlias = tuple[int, bool]
"""The second at which an example was scored, and whether it was a true positive."""


class Confusion(NamedTuple):
    """Labelled examples by prediction and label, for one class against the rest. No prediction is no alert."""

    true_positive: int = 0
    false_positive: int = 0
    miss: int = 0
    true_negative: int = 0


def confusion_of(scored: ScoredBatch, positive: str) -> Confusion:
    """The confusion matrix of a batch."""
    return _confusion(is_class(scored.predicted, positive), is_class(scored.labels, positive))


def _confusion(is_alert: NDArray[np.bool_], is_positive: NDArray[np.bool_]) -> Confusion:
    true_negatives, misses, false_positives, hits = np.bincount(2 * is_alert + is_positive, minlength=4).tolist()
    return Confusion(hits, false_positives, misses, true_negatives)


class Share(Struct):
    """A ratio with the counts behind it."""

    count: int
    of: int
    ratio: float | None
    """None where it is undefined."""
    since: int | None = None
    """For recent precision and recall, when the first of those examples was scored, if the records have times."""


class AlertScores(Struct):
    """The share of the predictions that were alerts, and the precision and recall of those that have a label."""

    alerts: Share
    precision: Share
    recall: Share


class AlertSummary(Struct):
    """The alerts of one partition, or of several together."""

    positive_class: str
    overall: AlertScores
    recent: AlertScores


class AlertCounts(Struct):
    """A task's section of the manifest. It counts nothing without `positive_class`."""

    positive_class: str | None = None
    threshold: float | None = None
    """The fixed one."""
    predictions: int = 0
    alerts: int = 0
    true_positives: int = 0
    false_positives: int = 0
    misses: int = 0
    latest_predictions: RecentSums = field(default_factory=RecentSums)
    latest_alerts: list[_Case] = field(default_factory=list)
    latest_positives: list[_Case] = field(default_factory=list)

    def configure(self, config: DecisionConfig) -> None:
        """Follow the settings. The counts start again for another class."""
        if config.positive_class != self.positive_class:
            overwrite(self, AlertCounts(config.positive_class))
        self.threshold = config.threshold

    def add_predictions(self, predicted: list[str | None], partitions: int) -> None:
        """Count the predictions of a task that is one of so many."""
        if self.positive_class is None or not predicted:
            return
        is_alert = is_class(predicted, self.positive_class)
        self.predictions += len(predicted)
        self.alerts += int(np.count_nonzero(is_alert))
        self.latest_predictions.add(is_alert, block=max(_PREDICTIONS_IN_BLOCK // partitions, BLOCK))

    def add_scored(self, scored: ScoredBatch, examples: ExampleBatch) -> None:
        """Count those of the examples that were scored."""
        if (positive := self.positive_class) is None or not (positive in scored.labels or positive in scored.predicted):
            return
        is_alert, is_positive = is_class(scored.predicted, positive), is_class(scored.labels, positive)
        confusion, times = _confusion(is_alert, is_positive), examples.timestamps
        self.true_positives += confusion.true_positive
        self.false_positives += confusion.false_positive
        self.misses += confusion.miss
        if len(scored) < len(examples):
            times = list(compress(times, map(set(scored.orders).__contains__, examples.orders)))
        for cases, is_case in (self.latest_alerts, is_alert), (self.latest_positives, is_positive):
            rows = is_case.nonzero()[0][-RECENT_CASES:]
            hits = (is_alert & is_positive)[rows].tolist()
            cases += [(times[row] // 1000, hit) for row, hit in zip(rows.tolist(), hits, strict=True)]
            del cases[:-RECENT_CASES]


ALERT_COUNTS = Section("alert_counts", AlertCounts, of_model=True)


def summarise_alerts(tasks: Sequence[AlertCounts]) -> AlertSummary | None:
    """The alerts of these tasks together. None unless they have one `positive_class`."""
    classes = {one.positive_class for one in tasks} - {None}
    if len(classes) != 1 or (positive := classes.pop()) is None:
        return None
    hits = sum(one.true_positives for one in tasks)
    overall = AlertScores(
        alerts=_share(sum(one.alerts for one in tasks), sum(one.predictions for one in tasks)),
        precision=_share(hits, hits + sum(one.false_positives for one in tasks)),
        recall=_share(hits, hits + sum(one.misses for one in tasks)),
    )
    predictions, alerts = map(sum, zip(*(one.latest_predictions.totals(1) for one in tasks), strict=True))
    recent = AlertScores(
        alerts=_share(alerts, predictions),
        precision=_latest([one.latest_alerts for one in tasks]),
        recall=_latest([one.latest_positives for one in tasks]),
    )
    return AlertSummary(positive, overall, recent)


def _latest(tasks: list[list[_Case]]) -> Share:
    """The true positives among the latest cases of all tasks. Within one second, the tasks take turns."""
    cases = sorted(
        ((time, hit, age) for own in tasks for age, (time, hit) in enumerate(reversed(own))),
        key=lambda case: (-case[0], case[2]),
    )[:RECENT_CASES]
    since = 1000 * cases[-1][0] if cases and cases[-1][0] >= 0 else None
    return _share(sum(hit for _, hit, _ in cases), len(cases), since)


def _share(count: int, of: int, since: int | None = None) -> Share:
    return Share(count, of, ratio(count, of), since)
