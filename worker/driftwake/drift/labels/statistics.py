"""The significance of a change of label: likelihood ratio tests for a rise in the odds of an event."""

from math import exp, log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import compact_kernel

_SMALLEST = 1e-6
_OFFSET_PRIOR = 0.1
"""The precision of a log-odds offset's prior, which keeps it finite when all outcomes are alike."""
_MIN_BLOCKS, _SHORTEST_BLOCK = 12, 32
BURST = 64
"""A rare event within so many rows of the stream may be one burst."""
RARE = 0.1
_EARLIER_ONSET = 2.0
_LEAST_EFFECT = 0.7
"""The odds must have about doubled."""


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

    def where(self, mask: NDArray[np.bool_] | slice) -> "Sample":
        return Sample(self.rows[mask], self.outcomes[mask], self.expected[mask])

    def split(self, onset: int) -> tuple["Sample", "Sample"]:
        """The rows before `onset`, and the rest."""
        middle = self.rows.searchsorted(onset)
        return self.where(slice(middle)), self.where(slice(middle, None))

    def shifted(self, offset: float) -> NDArray[np.float64]:
        """The probabilities after adding `offset` to their log-odds."""
        raised = self.expected * float(np.exp(offset))
        return raised / (1 - self.expected + raised)

    def fit(self) -> tuple[float, float]:
        """The likeliest offset of the log-odds, and its log-likelihood ratio against none."""
        return _fit_offset(int(np.count_nonzero(self.outcomes)), self.expected)


@compact_kernel
def _fit_offset(count: int, expected: NDArray[np.float64]) -> tuple[float, float]:
    """`Sample.fit` for `count` events, by Newton's method."""
    offset = 0.0
    for _ in range(12):
        factor, total, variance = exp(offset), 0.0, _OFFSET_PRIOR
        for p in expected:
            fitted = p * factor / (1 - p + p * factor)
            total, variance = total + fitted, variance + fitted * (1 - fitted)
        step = (count - total - _OFFSET_PRIOR * offset) / variance
        offset += -1.5 if step < -1.5 else 1.5 if step > 1.5 else step
        if abs(step) < 0.02:
            break
    factor, ratio, product = exp(offset), offset * count, 1.0
    for p in expected:
        product *= 1 - p + p * factor
        if not 1e-200 < product < 1e200:
            ratio, product = ratio - log(product), 1.0
    return offset, ratio - log(product)


def earliest_onset(sample: Sample, onset: int) -> int:
    """The row from which a rise like that since `onset` is likeliest, by a CUSUM. A scan sees only its own rows."""
    before, since = sample.split(onset)
    offset = 0.7 * max(since.fit()[0], 0.0)
    sums = (offset * before.outcomes - np.log1p(before.expected * np.expm1(offset)))[::-1].cumsum()
    return int(before.rows[-1 - sums.argmax()]) if sums.max(initial=0) > _EARLIER_ONSET else onset


class Comparison(NamedTuple):
    """An event in a segment since an onset, against the reference and against the same segment before."""

    ratio: float
    """The smaller of the two log-likelihood ratios, or 0 if the rise is not significant."""
    bias: float
    """The log-likelihood ratio for the reference having been too low before the onset as well."""


def compare(before: Sample, since: Sample, tolerance: float, least: float) -> Comparison:
    """Test for a rise of the log-odds by more than `tolerance`, with a ratio of `least` over the dispersion.

    The test against the segment's own past cancels whatever the reference gets wrong there all the time.
    """
    since = since._replace(expected=since.shifted(tolerance))
    (old, old_ratio), (new, ratio) = before.fit(), since.fit()
    rise, unchanged = min(new, new - old), Comparison(0.0, old_ratio if old > 0 else 0.0)
    if rise <= 0 or rise + tolerance < _LEAST_EFFECT or ratio < least:
        return unchanged
    _, pooled_ratio = Sample._make(map(np.concatenate, zip(before, since, strict=True))).fit()
    ratio = min(ratio, old_ratio + ratio - pooled_ratio)
    if ratio < least or ratio / _dispersion(before, old, int(since.rows[-1] - since.rows[0])) < least:
        return unchanged
    is_burst = since.expected.mean() < RARE and _is_burst(since, max(old, 0.0))
    return unchanged if is_burst else unchanged._replace(ratio=ratio)


def _dispersion(before: Sample, offset: float, span: int) -> float:
    """A low estimate of how much more the residuals of `span` rows vary than those of independent labels would.

    Real labels come in spells, such as a day of bad weather, and a change has to stand out from those.
    """
    length = max(min(span, int(before.rows[-1] - before.rows[0]) // _MIN_BLOCKS), _SHORTEST_BLOCK)
    fitted, blocks = before.shifted(offset), before.rows // length
    residuals, variances = np.bincount(blocks, before.outcomes - fitted), np.bincount(blocks, fitted * (1 - fitted))
    ratio = (residuals**2).sum() / (variances.sum() + 1)
    return max(float(ratio / (1 + np.sqrt(2 / np.count_nonzero(variances)))), 1.0)


def burstiness(sample: Sample) -> float:
    """The dispersion of a whole stream's events over short stretches. A segment's own past may have had no burst."""
    return _dispersion(sample, sample.fit()[0], BURST)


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
