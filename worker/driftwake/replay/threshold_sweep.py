"""Follows a replay's predictions and labels, to tell what other thresholds would have given."""

from collections.abc import Iterable
from math import ceil

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.batches import FEATURE, PredictionBatch, RoutedBatch
from driftwake.pipeline.batches import ScoredBatch, is_class
from driftwake.pipeline.config import TaskConfig
from driftwake.probabilities import blocks, probability_in
from driftwake.replay.threshold_counts import RunScores, ThresholdSummary
from driftwake.replay.threshold_parts import MOST_PARTS, ThresholdParts


class ComparedThresholds(Struct):
    """Both models' thresholds, on the rows that have a value of `score_field`."""

    driftwake: ThresholdSummary
    user: ThresholdSummary
    runs: dict[str, RunScores]
    """What each of the two gave as it ran, on the same rows."""


class ThresholdSweep:
    """Counts the scores of `positive_class`, or else of each class while there are at most two.

    A threshold changes nothing that a model learns, so one replay serves for all of them.
    """

    def __init__(self, config: TaskConfig, window_size: int, rows: int, timed: bool) -> None:
        """`window_size` and `rows` are those of the `PredictionWindows`. A part is a run of its windows."""
        self._timed = timed
        self._windows_in_part = ceil(max(rows, 1) / window_size / MOST_PARTS)
        self._part_size = self._windows_in_part * window_size
        self._positive, self._threshold = config.decision.positive_class, config.decision.threshold
        self._by_class = {} if self._positive is None else {self._positive: ThresholdParts()}
        self._finds_classes = self._positive is None
        self._unseen = ThresholdParts()
        """The counts of a class that has had no score and no label yet."""
        self.compares = self._positive is not None and config.score_field is not None
        """Whether it needs `add_inputs`."""
        self._ours, self._theirs = ThresholdParts(), ThresholdParts()
        self._unpredicted: dict[tuple[int, int], float | None] = {}
        """The user's scores by partition and offset, from when a row is read until it is predicted."""

    def add_inputs(self, batch: RoutedBatch) -> None:
        """Note the user's scores of the rows that are about to be predicted, since a prediction does not hold one."""
        features, partitions = batch.inputs.features, batch.inputs.of_kind(FEATURE, batch.partitions)
        self._unpredicted.update(zip(zip(partitions, features.offsets, strict=True), features.scores, strict=True))

    def add_predictions(self, predictions: PredictionBatch, windows: NDArray[np.int64]) -> None:
        if not (self._by_class or self._finds_classes):
            return
        given, parts = list(blocks(predictions.probabilities)), windows // self._windows_in_part
        self._find_classes(name for block in given for name in block.classes.names)
        times = np.fromiter(predictions.timestamps, np.int64, len(parts)) if self._timed else None
        for name, counts in self._by_class.items():
            ours = probability_in(given, name, np.nan)
            counts.add_predictions(parts, ours, times, is_class(predictions.labels, name))
            if self.compares:
                rows = zip(predictions.partitions, predictions.offsets, strict=True)
                theirs = np.array([self._unpredicted.pop(row, None) for row in rows], np.float64)
                uncounted = np.zeros(len(theirs), np.bool_)  # A comparison judges a run by its labelled rows alone.
                self._ours.add_predictions(parts, np.where(np.isnan(theirs), np.nan, ours), times, uncounted)
                self._theirs.add_predictions(parts, theirs, times, uncounted)

    def add_labels(self, scored: ScoredBatch, windows: NDArray[np.int64]) -> None:
        self._find_classes(scored.labels)
        given, parts = list(blocks(scored.probabilities)) if self._by_class else [], windows // self._windows_in_part
        for name, counts in self._by_class.items():
            truth, we_said = is_class(scored.labels, name), is_class(scored.predicted, name)
            counts.add_labels(parts, ours := probability_in(given, name, np.nan), truth, we_said)
            if self.compares:
                theirs, they_said = np.array(scored.scores, np.float64), np.array(scored.user_alerts, np.bool_)
                both = ~np.isnan(theirs)
                self._ours.add_labels(parts[both], ours[both], truth[both], we_said[both])
                self._theirs.add_labels(parts[both], theirs[both], truth[both], they_said[both])
        if self._finds_classes and len(self._by_class) < 2:
            self._unseen.add_labels(parts, np.full(len(scored), np.nan), *np.zeros((2, len(scored)), np.bool_))

    def thresholds(self, name: str | None) -> ThresholdSummary | None:
        """Those of a class on all rows after the model's start, or None if it was not counted."""
        if name not in self._by_class:
            return None
        parts = self._by_class[name]
        counts = parts.since(first := parts.end_of_start())
        result = counts.summary(name, first * self._part_size)
        result.operating_point = counts.operating_point(self._threshold)
        result.whole_run = parts.since(0).operating_point(self._threshold)
        return result

    def compared(self) -> ComparedThresholds | None:
        """None if no row after the model's start has a score."""
        if self._positive is None or not self.compares:
            return None
        first = self._by_class[self._positive].end_of_start()
        models = {"driftwake": self._ours.since(first), "user": self._theirs.since(first)}
        ours, theirs = (counts.summary(self._positive, first * self._part_size) for counts in models.values())
        runs = {name: counts.run_scores() for name, counts in models.items()}
        return ComparedThresholds(ours, theirs, runs) if theirs.predictions else None

    def _find_classes(self, seen: Iterable[str]) -> None:
        if not self._finds_classes:
            return
        names = {*self._by_class, *seen}
        self._finds_classes = len(names) <= 2
        self._by_class = {
            name: self._by_class.get(name) or self._unseen.copy() for name in (names if self._finds_classes else ())
        }
