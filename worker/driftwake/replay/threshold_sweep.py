"""Follows a replay's predictions and labels, to tell what other thresholds would have given."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from msgspec import Struct

from driftwake.batches import FEATURE, PredictionBatch, RoutedBatch
from driftwake.pipeline.alert_rate import scores_of
from driftwake.pipeline.batches import ScoredBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.scores import ratio
from driftwake.probabilities import Probabilities, blocks
from driftwake.replay.evaluation import ClassScores
from driftwake.replay.threshold_counts import OperatingPoint, ThresholdCounts, Thresholds


class ComparedThresholds(Struct):
    """Both models' thresholds, on the rows that have a value of `score_field`."""

    driftwake: Thresholds
    user: Thresholds


class ThresholdSweep:
    """Counts the scores of `positive_class`, or else of each class while there are at most two.

    A threshold changes nothing that a model learns, so one replay serves for all of them.
    """

    def __init__(self, config: TaskConfig) -> None:
        self._positive, self._threshold = config.decision.positive_class, config.decision.threshold
        self._by_class = {} if self._positive is None else {self._positive: ThresholdCounts()}
        self._finds_classes = self._positive is None
        self._alerts = Counter[str]()
        self._labelled = self._compared = 0
        self.compares = self._positive is not None and config.score_field is not None
        """Whether it needs `add_inputs`."""
        self._ours, self._theirs = ThresholdCounts(), ThresholdCounts()
        self._unpredicted: dict[tuple[int, int], float | None] = {}
        """The user's scores by partition and offset, from when a row is read until it is predicted."""

    def add_inputs(self, batch: RoutedBatch) -> None:
        """Note the user's scores of the rows that are about to be predicted, since a prediction does not hold one."""
        features, partitions = (
            batch.inputs.features,
            compress(batch.partitions, map(FEATURE.__eq__, batch.inputs.kinds)),
        )
        self._unpredicted.update(zip(zip(partitions, features.offsets, strict=True), features.scores, strict=True))

    def add_predictions(self, predictions: PredictionBatch) -> None:
        self._find_classes([], predictions.probabilities)
        times = np.array(predictions.timestamps, np.int64)
        for name, counts in self._by_class.items():
            counts.add_predictions(ours := scores_of(predictions.probabilities, name), times)
            self._alerts[name] += predictions.labels.count(name)
            if self.compares:
                rows = zip(predictions.partitions, predictions.offsets, strict=True)
                theirs = np.array([self._unpredicted.pop(row, None) for row in rows], np.float64)
                self._ours.add_predictions(np.where(np.isnan(theirs), np.nan, ours), times)
                self._theirs.add_predictions(theirs, times)

    def add_labels(self, scored: ScoredBatch) -> None:
        self._find_classes(scored.labels, [])
        self._labelled += len(scored)
        for name, counts in self._by_class.items():
            truth = np.fromiter(map(name.__eq__, scored.labels), np.bool_, len(scored))
            counts.add_labels(ours := scores_of(scored.probabilities, name), truth)
            if self.compares:
                theirs = np.array(scored.scores, np.float64)
                both = ~np.isnan(theirs)
                self._compared += int(both.sum())
                self._ours.add_labels(ours[both], truth[both])
                self._theirs.add_labels(theirs[both], truth[both])

    def thresholds(self, name: str | None, classes: dict[str, ClassScores], timed: bool) -> Thresholds | None:
        """Those of a class on all rows, or None if it was not counted. `classes` has the run's own scores."""
        if name not in self._by_class:
            return None
        result, alerts, own = (
            self._by_class[name].summary(name, self._labelled, timed),
            self._alerts[name],
            classes.get(name),
        )
        result.operating_point = OperatingPoint(
            threshold=self._threshold,
            alerts=alerts,
            share=ratio(alerts, result.predictions),
            alerts_per_day=ratio(alerts, result.days or 0),
            precision=own.precision if own else None,
            recall=own.recall if own else None,
        )
        return result

    def compared(self, timed: bool) -> ComparedThresholds | None:
        """None if no row has a score."""
        if self._positive is None or not self.compares:
            return None
        ours, theirs = (counts.summary(self._positive, self._compared, timed) for counts in (self._ours, self._theirs))
        return ComparedThresholds(ours, theirs) if theirs.predictions else None

    def _find_classes(self, labels: list[str], probabilities: Sequence[Probabilities]) -> None:
        """A class that is found late has had no score and no label before, so its counts are whole."""
        if not self._finds_classes:
            return
        names = {*self._by_class, *labels, *(name for block in blocks(probabilities) for name in block.classes.names)}
        self._finds_classes = len(names) <= 2
        self._by_class = {
            name: self._by_class.get(name) or ThresholdCounts() for name in (names if self._finds_classes else ())
        }
