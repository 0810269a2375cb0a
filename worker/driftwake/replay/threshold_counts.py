"""What every threshold would give for one model and one class: a table, a precision-recall curve and calibration.

Scores are counted in bins whose edges are decimals of a few digits. An edge is thus a threshold that a user can type,
the counts at it are exact, and memory does not grow with the stream.
"""

from collections import Counter
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.pipeline.scores import ratio
from driftwake.replay.covered_time import CoveredTime

_THREE_DIGITS = [digits / 10**places for places in range(3, 11) for digits in range(100, 1000)]
_NEAR_ONE = [(10**places - digits) / 10**places for places in range(4, 11) for digits in range(10, 100)]
_EDGES = np.unique([0, *_THREE_DIGITS, *_NEAR_ONE, 1])
"""The lower edge of each bin. A quotient of integers is the very float that its decimal is read as."""

_SHARES = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2
_SHARES_OF_A_COMMON_CLASS = 0.3, 0.4, 0.5, 0.6, 0.7, 0.8
"""The table goes on through these, up to twice the class's share of the labels."""
_ROUNDING = 1.05
"""A row's alerts may be off its share by this factor, for a threshold with fewer digits."""
_RECALL_STEPS = 100
_CALIBRATION_EDGES = 0, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1
_FEWEST_IN_BIN = 30
_UNITS = 10**9
"""Scores are summed as integers, so that batching cannot alter the sums."""


class OperatingPoint(Struct):
    """What one threshold gives. Alerts are of all predictions, and precision and recall of the labelled ones."""

    threshold: float | None
    """None for a run that had no fixed one."""
    alerts: int
    share: float | None
    alerts_per_day: float | None
    precision: float | None
    recall: float | None


class CurvePoint(Struct):
    """A point of a precision-recall curve."""

    threshold: float
    precision: float
    recall: float


class CalibrationBin(Struct):
    """The labelled examples with a score from `low` up to `high`. The highest bin includes 1."""

    low: float
    high: float
    examples: int
    positives: int
    mean_score: float

    @property
    def positive_rate(self) -> float:
        return self.positives / self.examples


class ThresholdSummary(Struct):
    """One model's scores for one class, under every threshold. The lists begin with the highest scores."""

    positive_class: str
    left_out: int
    """The first so many of all predictions are the model's start. Nothing else here counts them, but `whole_run`."""
    predictions: int
    """Those that gave the class a score, labelled or not."""
    days: float | None
    """The time that those cover. None if the source has no times."""
    labelled: int
    positives: int
    """Among `labelled`. One that had no score is a miss at any threshold."""
    table: list[OperatingPoint]
    curve: list[CurvePoint]
    calibration: list[CalibrationBin]
    operating_point: OperatingPoint | None = None
    """What the run itself gave. None in a comparison, as is the next."""
    whole_run: OperatingPoint | None = None
    """The same with the model's start."""


class RunScores(Struct):
    """The precision and recall of a model's decisions, as it ran."""

    precision: float | None
    recall: float | None


class ThresholdCounts:
    """The histograms of one model's scores for one class. A score of NaN is none, and meets no threshold.

    The argument `alerts` has what the run itself decided.
    """

    def __init__(self) -> None:
        self._histograms = np.zeros((4, len(_EDGES)), np.int64)
        self._predictions, self._labelled, self._positives, self._score_sums = self._histograms
        self._totals = Counter[str]()
        self._time, self._time_before = CoveredTime(), CoveredTime()

    @property
    def labelled_with_a_score(self) -> int:
        return int(self._labelled.sum())

    def add_predictions(
        self, scores: NDArray[np.float64], timestamps: NDArray[np.int64] | None, alerts: NDArray[np.bool_]
    ) -> None:
        """Without `timestamps`, nothing is given by the day."""
        known = ~np.isnan(scores)
        np.add.at(self._predictions, _bins(scores[known]), 1)
        if timestamps is not None:
            self._time.add(timestamps[known])
        self._totals["alerts"] += int(np.count_nonzero(alerts))

    def add_labels(self, scores: NDArray[np.float64], truth: NDArray[np.bool_], alerts: NDArray[np.bool_]) -> None:
        known = ~np.isnan(scores)
        bins = _bins(scores[known])
        np.add.at(self._labelled, bins, 1)
        np.add.at(self._positives, bins[truth[known]], 1)
        np.add.at(self._score_sums, bins, np.rint(scores[known] * _UNITS).astype(np.int64))
        self._totals["labelled"] += len(truth)
        for name, rows in ("positives", truth), ("labelled_alerts", alerts), ("true_alerts", alerts & truth):
            self._totals[name] += int(np.count_nonzero(rows))

    def merge(self, other: "ThresholdCounts") -> None:
        self._histograms += other._histograms
        self._totals.update(other._totals)
        self._time.merge(other._time)

    def leave_out(self, earlier: "ThresholdCounts") -> None:
        """Note rows that do not count, since they may share a date with those that do."""
        self._time_before.merge(earlier._time)

    def run_scores(self) -> RunScores:
        hits = self._totals["true_alerts"]
        return RunScores(ratio(hits, self._totals["labelled_alerts"]), ratio(hits, self._totals["positives"]))

    def operating_point(self, threshold: float | None) -> OperatingPoint:
        """What the run itself gave."""
        alerts, run = self._totals["alerts"], self.run_scores()
        share, per_day = ratio(alerts, int(self._predictions.sum())), ratio(alerts, self._days() or 0)
        return OperatingPoint(threshold, alerts, share, per_day, run.precision, run.recall)

    def summary(self, positive_class: str, left_out: int) -> ThresholdSummary:
        alerts, judged, found = (_from_top(counts) for counts in (self._predictions, self._labelled, self._positives))
        predictions, days = int(alerts[0]), self._days()
        labelled, positives = self._totals["labelled"], self._totals["positives"]
        shares = [*_SHARES, *(share for share in _SHARES_OF_A_COMMON_CLASS if share * labelled < 2 * positives)]
        edges = _table_edges(alerts, shares)
        table = [
            OperatingPoint(
                threshold=float(_EDGES[edge]),
                alerts=int(alerts[edge]),
                share=int(alerts[edge]) / predictions,
                alerts_per_day=ratio(int(alerts[edge]), days or 0),
                precision=ratio(int(found[edge]), int(judged[edge])),
                recall=ratio(int(found[edge]), positives),
            )
            for edge in edges
        ]
        curve = [
            CurvePoint(float(_EDGES[edge]), int(found[edge]) / int(judged[edge]), int(found[edge]) / positives)
            for edge in sorted({*edges, *_curve_edges(found)}, reverse=True)
            if found[edge]
        ]
        return ThresholdSummary(
            positive_class, left_out, predictions, days, labelled, positives, table, curve, self._calibration()
        )

    def _days(self) -> float | None:
        return self._time.days(self._time_before)

    def _calibration(self) -> list[CalibrationBin]:
        """A bin with few examples is joined with the next lower, and the lowest with the next higher."""
        starts = _EDGES.searchsorted(_CALIBRATION_EDGES[:-1])
        sums = np.add.reduceat([self._labelled, self._positives, self._score_sums], starts, axis=1)
        examples, cuts = sums[0], [len(starts)]
        for start in range(len(starts) - 1, 0, -1):
            if min(examples[start : cuts[-1]].sum(), examples[:start].sum()) >= _FEWEST_IN_BIN:
                cuts.append(start)
        bins = []
        for stop, start in pairwise([*cuts, 0]):
            count, positives, total = sums[:, start:stop].sum(axis=1).tolist()
            if count:
                low, high = float(_CALIBRATION_EDGES[start]), float(_CALIBRATION_EDGES[stop])
                bins.append(CalibrationBin(low, high, count, positives, total / _UNITS / count))
        return bins


def as_decimal(threshold: float) -> str:
    """A threshold as it is to be typed.

    >>> as_decimal(0.00002), as_decimal(1.0)
    ('0.00002', '1')
    """
    return np.format_float_positional(threshold, trim="-")


def _bins(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    return _EDGES.searchsorted(scores, side="right") - 1


def _from_top(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each edge, the count at or above it."""
    return counts[::-1].cumsum()[::-1]


def _table_edges(alerts: NDArray[np.int64], shares: list[float]) -> list[int]:
    """For each share, the roundest edge that gives about as many alerts. With ties, several shares may have one."""
    usable = np.flatnonzero(alerts[1:]) + 1  # 0 is not allowed as a threshold
    by_alerts: dict[int, int] = {}
    for share in shares if len(usable) else ():
        error = np.abs(np.log(alerts[usable] / (share * alerts[0])))
        near = np.flatnonzero(error <= max(error.min(), np.log(_ROUNDING)))
        digits = [len(as_decimal(edge).lstrip("0.")) for edge in _EDGES[usable[near]].tolist()]
        edge = int(usable[near[np.lexsort((-near, error[near], np.array(digits)))[0]]])
        by_alerts.setdefault(int(alerts[edge]), edge)
    return sorted(by_alerts.values(), reverse=True)


def _curve_edges(found: NDArray[np.int64]) -> list[int]:
    """The highest edge that finds a positive, and the highest that reaches each step of recall."""
    wanted = np.ceil(np.arange(_RECALL_STEPS + 1) * found[0] / _RECALL_STEPS).clip(1)
    edges: list[int] = ((-found).searchsorted(-wanted, side="right") - 1).clip(0).tolist()
    return edges
