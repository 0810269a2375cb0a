"""The reference model: the probability of each class, by the concept that held some time ago.

It is refitted seldom and without the latest examples, since a model that adapts at once hides the evidence of a change.
"""

from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.drift.labels import forest
from driftwake.drift.labels.bins import OTHER, Binner, FeatureBins, fit_bins
from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.statistics import expit, logit
from driftwake.drift.labels.window import ExampleWindow
from driftwake.drift.segments import Segment
from driftwake.learning.snapshot import StoredArray, read_arrays, store_arrays

MAX_CLASSES = 63
"""The commonest classes have a column each, and the rest share one more."""
_CALIBRATION_PRIOR = 4.0
"""The precision with which a user's score is believed to be calibrated already."""


class Expected(NamedTuple):
    """What the reference makes of the window's rows."""

    codes: NDArray[np.uint8]
    """Rows × binned features."""
    labels: NDArray[np.int16]
    """The column of each row's class."""
    proba: NDArray[np.float32]
    """Rows × columns."""
    known: NDArray[np.bool_]
    """False where it abstains: the features are novel, or the user's score is missing."""
    by_forest: NDArray[np.float64]
    """The forest's probability of the first class, which tells if the user's score has moved. NaN if novel."""


class Learned(NamedTuple):
    """The segment of a past change, which the forest gets as a feature so that it learns it from few examples."""

    segment: Segment
    onset: int


class ReferenceState(Struct):
    learned: list[Learned]
    bins: list[FeatureBins]
    classes: list[str]
    calibration: tuple[float, float] | None
    arrays: dict[str, StoredArray]


class Reference:
    """A random forest or, where records carry the user's own score, that score after Platt scaling."""

    def __init__(
        self,
        binner: Binner,
        classes: list[str],
        calibration: tuple[float, float] | None,
        learned: list[Learned],
        trees: forest.Forest,
    ) -> None:
        self.bins, self.is_category, self.learned = binner.bins, binner.is_category, learned
        self.classes = classes
        """The classes that have a column. The last column is for all others."""
        self._calibration = calibration
        """The slope and intercept for the log-odds of the user's score. None if the forest is used."""
        self._binner, self._forest = binner, trees
        self._predictor = forest.Predictor(trees, len(self.bins) + len(learned))

    @property
    def is_score(self) -> bool:
        return self._calibration is not None

    @classmethod
    def fit(
        cls,
        window: ExampleWindow,
        held_out: int,
        valid: NDArray[np.bool_],
        changed: NDArray[np.bool_],
        learned: list[Learned],
        positive_class: str | None,
    ) -> tuple[Self, Expected]:
        """A reference for the `valid` rows before the last `held_out`, and what it expects of the whole window.

        A user's score is not calibrated on the rows whose concept has `changed`, since it does not follow them.
        """
        trained = len(window) - held_out
        rows, binner = np.flatnonzero(valid[:trained]), Binner(fit_bins(window, trained))
        scores, calibration = window.examples["score"], None
        if positive_class is not None and 2 * np.isfinite(scores[trained:]).sum() > held_out:
            scored, classes = rows[np.isfinite(scores[rows]) & ~changed[rows]], [positive_class]
            is_positive = np.array([name == positive_class for name in window.classes])[
                window.examples["label"][scored]
            ]
            calibration = _platt_scaling(logit(scores[scored]), is_positive)
        else:
            counts = np.bincount(window.examples["label"])
            common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_CLASSES)]
            classes = [window.classes[number] for number in common.tolist()]
        (codes, known), labels = binner.apply(window, 0), _columns(classes, window, 0)
        is_category = np.append(binner.is_category, np.zeros(len(learned), np.bool_))
        inputs = _with_segments(codes, learned, window, 0)
        trees = forest.fit(inputs, is_category, labels, len(classes) + 1, rows, window.first)
        reference = cls(binner, classes, calibration, learned, trees)
        return reference, reference._predict(codes, known, window, 0)

    def expect(self, window: ExampleWindow, start: int) -> Expected:
        """What it expects of the window's rows from `start` on."""
        return self._predict(*self._binner.apply(window, start), window, start)

    def _predict(
        self, codes: NDArray[np.uint8], known: NDArray[np.bool_], window: ExampleWindow, start: int
    ) -> Expected:
        proba = self._predictor.predict(_with_segments(codes, self.learned, window, start), window.first + start)
        by_forest = np.where(known, proba[:, 0], np.float64(np.nan))
        if self._calibration is not None:
            scores, (slope, intercept) = window.examples["score"][start:], self._calibration
            positive = expit(slope * logit(np.nan_to_num(scores, nan=0.5)) + intercept)
            proba[:, 0], proba[:, 1], known = positive, 1 - positive, np.isfinite(scores)
        return Expected(codes, _columns(self.classes, window, start), proba, known, by_forest)

    def state(self) -> ReferenceState:
        return ReferenceState(
            self.learned, self.bins, self.classes, self._calibration, store_arrays(self._forest._asdict())
        )

    @classmethod
    def restore(cls, state: ReferenceState, window: ExampleWindow) -> Self:
        """Raises ValueError for state that is unsafe for the kernels, which check no index."""
        like = forest.new_forest(len(state.classes) + 1)._asdict()
        trees = forest.Forest(**read_arrays(state.arrays, like))
        if any(array.shape != like[name].shape for name, array in trees._asdict().items()):
            raise ValueError("the arrays of the reference model differ in size")
        inner = trees.children != 0
        valid = (
            ((trees.children > np.arange(forest.MAX_NODES)) & (trees.children < forest.MAX_NODES - 1))[inner].all()
            and np.isin(trees.features[inner], range(len(state.bins) + len(state.learned))).all()
            and ((trees.proba >= 0) & (trees.proba <= 1)).all()
            and 0 < len(state.classes) <= MAX_CLASSES
            and all(0 <= bins.feature < len(window.features) and bins.size < OTHER for bins in state.bins)
        )
        if not valid:
            raise ValueError("the reference model contradicts itself")
        return cls(Binner(state.bins), state.classes, state.calibration, state.learned, trees)


def _columns(classes: list[str], window: ExampleWindow, start: int) -> NDArray[np.int16]:
    """The column of each row's class."""
    columns = {name: column for column, name in enumerate(classes)}
    by_number = np.array([columns.get(name, len(columns)) for name in window.classes], np.int16)
    return by_number.take(window.examples["label"][start:])


def _with_segments(
    codes: NDArray[np.uint8], learned: list[Learned], window: ExampleWindow, start: int
) -> NDArray[np.uint8]:
    columns = [members(window, one.segment, slice(start, None)) for one in learned]
    return np.ascontiguousarray(np.column_stack([codes, *columns])) if learned else codes


def _platt_scaling(log_odds: NDArray[np.float64], outcomes: NDArray[np.bool_]) -> tuple[float, float]:
    """The slope and intercept of a logistic regression on the log-odds, by Newton's method with bounded steps."""
    design, identity = np.stack([log_odds, np.ones(len(log_odds))]), np.array([1.0, 0.0])
    weights = identity.copy()
    for _ in range(20):
        fitted = expit(weights[0] * log_odds + weights[1])
        gradient = (design * (outcomes - fitted)).sum(axis=1) - _CALIBRATION_PRIOR * (weights - identity)
        hessian = (design[:, None] * design * fitted * (1 - fitted)).sum(axis=2) + _CALIBRATION_PRIOR * np.eye(2)
        step = np.linalg.solve(hessian, gradient)
        weights += step / max(1.0, 2 * abs(step[0]), abs(step[1]))
        if np.abs(step).max() < 1e-3:
            break
    return float(weights[0]), float(weights[1])
