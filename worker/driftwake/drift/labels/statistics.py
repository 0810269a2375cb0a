"""The statistics of a change of label: its significance, and the label transition matrix that describes it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SMALLEST = 1e-6
_OFFSET_PRIOR = 0.1
"""The precision of a log-odds offset's prior, which keeps it finite when all outcomes are alike."""
_MIN_BLOCKS, _SHORTEST_BLOCK = 12, 32
BURST = 64
"""A rare event within so many rows of the stream may be one burst."""
_RARE = 0.1
_TRANSITION_PRIOR = 1.0
"""The pseudo-examples of each class that keep their label."""


def logit(p: NDArray[Any]) -> NDArray[np.float64]:
    clipped = p.astype(np.float64).clip(_SMALLEST, 1 - _SMALLEST)
    return np.asarray(np.log(clipped / (1 - clipped)))


def expit(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-50, 50))))


class Sample(NamedTuple):
    """Rows of a segment: their positions in the window, whether an event happened, and its expected probability."""

    rows: NDArray[np.intp]
    outcomes: NDArray[np.bool_]
    expected: NDArray[np.float64]

    def where(self, mask: NDArray[np.bool_]) -> "Sample":
        return Sample(self.rows[mask], self.outcomes[mask], self.expected[mask])

    def shifted(self, offset: float) -> NDArray[np.float64]:
        """The probabilities after adding `offset` to their log-odds."""
        raised = self.expected * float(np.exp(offset))
        return raised / (1 - self.expected + raised)

    def fit(self) -> tuple[float, float]:
        """The likeliest offset of the log-odds, and its log-likelihood ratio against none."""
        offset, count = 0.0, int(self.outcomes.sum())
        for _ in range(12):
            fitted = self.shifted(offset)
            total = fitted.sum()
            step = (count - total - _OFFSET_PRIOR * offset) / (total - (fitted * fitted).sum() + _OFFSET_PRIOR)
            offset += min(max(float(step), -1.5), 1.5)
            if abs(step) < 0.02:
                break
        return offset, offset * count - float(np.log1p(self.expected * np.expm1(offset)).sum())


class Comparison(NamedTuple):
    """An event in a segment since an onset, against the reference and against the same segment before."""

    evidence: float
    """The smaller of the two log-likelihood ratios, over the dispersion."""
    effect: float
    """The smaller of the two rises of the log-odds."""
    bias: float
    """The log-likelihood ratio for the reference having been too low before the onset as well."""
    is_burst: bool


def compare(sample: Sample, onset: int, tolerance: float) -> Comparison:
    """Test for a rise of the log-odds, by more than `tolerance`, at the row `onset`. The sample has rows on both sides of it.

    The test against the segment's own past cancels whatever the reference gets wrong there all the time.
    """
    is_since = sample.rows >= onset
    sample = sample._replace(expected=np.where(is_since, sample.shifted(tolerance), sample.expected))
    before, since = sample.where(~is_since), sample.where(is_since)
    (old, old_ratio), (new, new_ratio), (_, pooled_ratio) = before.fit(), since.fit(), sample.fit()
    rise = min(new, new - old)
    ratio = min(new_ratio, old_ratio + new_ratio - pooled_ratio) if rise > 0 else 0.0
    evidence = ratio / _dispersion(before, old, int(since.rows[-1] - since.rows[0]))
    is_burst = since.expected.mean() < _RARE and _is_burst(since, max(old, 0.0))
    return Comparison(evidence, rise + tolerance, old_ratio if old > 0 else 0.0, bool(is_burst))


def _dispersion(before: Sample, offset: float, span: int) -> float:
    """A low estimate of how much more the residuals of `span` rows vary than those of independent labels would.

    Real labels come in spells, such as a day of bad weather, and a change has to stand out from those.
    """
    length = max(min(span, int(before.rows[-1] - before.rows[0]) // _MIN_BLOCKS), _SHORTEST_BLOCK)
    fitted, blocks = before.shifted(offset), before.rows // length
    residuals, variances = np.bincount(blocks, before.outcomes - fitted), np.bincount(blocks, fitted * (1 - fitted))
    ratio = (residuals**2).sum() / (variances.sum() + 1)
    return max(float(ratio / (1 + np.sqrt(2 / np.count_nonzero(variances)))), 1.0)


def _is_burst(since: Sample, offset: float) -> bool:
    """Whether a rare event is no more common than it was, apart from runs of adjacent rows and its densest stretch."""
    events = since.rows[since.outcomes]
    if not len(events):
        return False
    run_starts = np.maximum.accumulate(np.where(np.diff(events, prepend=-2) > 1, events, 0))
    repeats = events[(events > run_starts) & (events - run_starts < BURST)]
    densest = events[(events.searchsorted(events + BURST) - np.arange(len(events))).argmax()]
    rest = since.where(~np.isin(since.rows, repeats) & ((since.rows < densest) | (since.rows >= densest + BURST)))
    rise, ratio = rest._replace(expected=rest.shifted(offset)).fit()
    return rise <= 0 or ratio < 6


def fit_transition(proba: NDArray[np.float32], labels: NDArray[np.int16]) -> NDArray[np.float64]:
    """The matrix T for which `proba` times T best predicts the labels, by expectation maximisation.

    T[a, b] is the probability that an example which would have had class a now has b. That covers a class that grew or
    shrank, classes that swapped, and a new class.
    """
    classes = proba.shape[1]
    cells = (labels[:, None] + np.arange(classes) * classes).ravel()
    matrix: NDArray[np.float64] = (np.eye(classes) + 1) / (classes + 1)
    for _ in range(25):
        joint = (proba + _SMALLEST) * matrix.T[labels]
        joint /= joint.sum(axis=1, keepdims=True)
        counts = np.bincount(cells, joint.ravel(), classes * classes).reshape(classes, classes)
        counts = counts + _TRANSITION_PRIOR * np.eye(classes) + 0.1 / classes
        matrix = counts / counts.sum(axis=1, keepdims=True)
    return matrix


def transformed(proba: NDArray[np.float32], matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """`proba` times the matrix. BLAS would round a row differently by the number of rows, so it is not used."""
    result = np.zeros(proba.shape)
    for column, row in zip(proba.T, matrix, strict=True):
        result += column[:, None] * row
    return result


def label_probabilities(
    proba: NDArray[np.float32], labels: NDArray[np.int16], matrix: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The probability of each row's own label, before and after the transition. Neither is taken to be near 0."""
    old = proba[np.arange(len(labels)), labels].astype(np.float64)
    floor = 0.01 / proba.shape[1]
    return np.maximum(old, floor), np.maximum((proba * matrix.T[labels]).sum(axis=1), floor)
