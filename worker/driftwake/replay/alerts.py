"""A replay's recent alerts with their reasons and labels, and the features that are most often a reason."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import compress
from typing import TypeVar

from msgspec import Struct

from driftwake.batches import PredictionBatch
from driftwake.pipeline.batches import ScoredBatch
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.local import Step
from driftwake.records import Reason

T = TypeVar("T")

RECENT_ALERTS = 6
_NEWEST = 2
"""So many of the recent alerts are the very last. Labels come late, so the rest are the last that have one."""
MOST_WAITING = 20_000
"""An alert whose label comes after so many further alerts is not shown."""
_COMMON_REASONS = 20
_MOST_NAMES = 10_000
"""A model retires features, so a file can have any number. Past this, only the commonest half keep their counts."""


class Alert(Struct, gc=False):
    """A prediction of `positive_class`, with the label on which it was scored."""

    id: str
    partition: int
    offset: int
    timestamp: int
    score: float
    threshold: float | None
    reasons: list[Reason]
    label: str | None = None
    defaulted: bool = False
    """Whether the label is `default_label`, given since none came."""


class ReasonCount(Struct):
    """How many alerts have a feature among their reasons, and how many as their first."""

    name: str
    alerts: int
    first: int


class Alerts(Struct):
    """The alerts of a replay under `threshold` or `alert_rate`."""

    count: int
    recent: list[Alert]
    """The newest first."""
    reasons: list[ReasonCount]
    """The commonest first."""


class AlertLog:
    """Keeps the latest alerts until their labels come. A scored example is known only by its task and its order."""

    def __init__(self, positive_class: str) -> None:
        self._positive = positive_class
        self._count = 0
        self._among, self._first = Counter[str](), Counter[str]()
        self._newest: list[Alert] = []
        self._labelled: list[Alert] = []
        self._waiting = OrderedDict[tuple[int, int], Alert]()
        self._taken = Counter[int]()
        """The features that each task has taken."""
        self._published = OrderedDict[int, Alert]()
        """For the shared topology: the alerts that the task has yet to take, by the number of their prediction."""
        self._predictions = 0

    def add(self, partition: int, output: Output) -> None:
        """Take an output of a partition's task."""
        for order, alert in self._raise(output.predictions, self._taken[partition]):
            self._waiting[partition, order] = alert
        self._taken[partition] += len(output.predictions)
        self._label(partition, output.scored)

    def add_step(self, step: Step) -> None:
        """`add`, for the shared topology, whose task takes features later than they are predicted, or never."""
        self._published.update(self._raise(step.output.predictions, self._predictions))
        self._predictions += len(step.output.predictions)
        for order, number in self._of_positives(enumerate(step.numbers, self._taken[0]), step.predicted):
            if alert := self._published.pop(number, None):
                self._waiting[0, order] = alert
        self._taken[0] += len(step.numbers)
        self._label(0, step.output.scored)

    def summary(self) -> Alerts:
        recent: list[Alert] = []
        for alert in *self._newest[:_NEWEST], *self._labelled, *self._newest:
            if alert not in recent:
                recent.append(alert)
        names = sorted(self._among, key=lambda name: (-self._among[name], name))[:_COMMON_REASONS]
        reasons = [ReasonCount(name, self._among[name], self._first[name]) for name in names]
        return Alerts(self._count, _latest(recent[:RECENT_ALERTS]), reasons)

    def _raise(self, predictions: PredictionBatch, first: int) -> list[tuple[int, Alert]]:
        """Count the alerts among these predictions. Gives each with its number, where the first row has `first`."""
        raised = [
            (
                first + row,
                Alert(
                    id=id,
                    partition=predictions.partitions[row],
                    offset=predictions.offsets[row],
                    timestamp=predictions.timestamps[row],
                    score=predictions.probabilities[row][self._positive],
                    threshold=predictions.thresholds[row],
                    reasons=predictions.reasons[row] or [],
                ),
            )
            for row, id in self._of_positives(enumerate(predictions.ids), predictions.labels)
        ]
        alerts = [alert for _, alert in raised]
        self._count += len(alerts)
        self._newest = _latest([*self._newest, *alerts])
        self._among.update(reason.name for alert in alerts for reason in alert.reasons)
        self._first.update(alert.reasons[0].name for alert in alerts if alert.reasons)
        if len(self._among) > _MOST_NAMES:
            self._among = Counter(dict(self._among.most_common(_MOST_NAMES // 2)))
            self._first &= self._among
        return raised

    def _label(self, task: int, scored: ScoredBatch) -> None:
        for row, order in self._of_positives(enumerate(scored.orders), scored.predicted):
            if alert := self._waiting.pop((task, order), None):
                alert.label, alert.defaulted = scored.labels[row], scored.delays[row] is None
                self._labelled.append(alert)
        self._labelled = _latest(self._labelled)
        for kept in self._waiting, self._published:
            while len(kept) > MOST_WAITING:
                kept.popitem(last=False)

    def _of_positives(self, rows: Iterable[T], predicted: list[str | None]) -> Iterator[T]:
        return compress(rows, [name == self._positive for name in predicted])


def _latest(alerts: list[Alert]) -> list[Alert]:
    return nlargest(RECENT_ALERTS, alerts, key=lambda alert: (alert.timestamp, alert.offset, alert.partition))
