"""Online calibration of a model's confidence: its probability for the class that it predicts."""

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.pipeline.batches import CERTAIN

_BINS = 5
_REFIT_EVERY = 100
_HALF_LIFE = 1000
_DECAY = 0.5 ** (_REFIT_EVERY / _HALF_LIFE)
_PRIOR_EXAMPLES = 20
"""Each bin starts as if so many examples had shown the model to be calibrated already."""

_Integers = NDArray[np.int64]


def _zeros() -> list[int]:
    return [0] * _BINS


class Calibration(Struct):
    """Histogram binning: a confidence is corrected by the mean residual (hit less confidence) of its bin.

    Residuals have a half-life of 1,000 labels, and the corrections are refitted every 100. Confidences and residuals
    are in basis points, and each list has an item for each bin.
    """

    weights: list[float] = field(default_factory=lambda: [0.0] * _BINS)
    residuals: list[float] = field(default_factory=lambda: [0.0] * _BINS)
    new_counts: list[int] = field(default_factory=_zeros)
    """Of the labels since the last refit, as are the next."""
    new_residuals: list[int] = field(default_factory=_zeros)

    def apply(
        self, confidences: _Integers, labelled: _Integers, hits: NDArray[np.bool_], positions: _Integers
    ) -> _Integers:
        """Calibrate `confidences`, and learn from the `labelled` ones, each of which follows `positions` of them."""
        bins, residuals = _bins(labelled), CERTAIN * hits - labelled
        parts, calibrated, learned = [], 0, 0
        for stop in range(_REFIT_EVERY - sum(self.new_counts), len(labelled) + 1, _REFIT_EVERY):
            parts.append(self._correct(confidences[calibrated : positions[stop - 1]]))
            self._count(bins[learned:stop], residuals[learned:stop])
            self._refit()
            calibrated, learned = positions[stop - 1], stop
        self._count(bins[learned:], residuals[learned:])
        return np.concatenate([*parts, self._correct(confidences[calibrated:])]).clip(0, CERTAIN)

    def _correct(self, confidences: _Integers) -> _Integers:
        by_bin = zip(self.residuals, self.weights, strict=True)
        corrections = np.array([round(residual / (weight + _PRIOR_EXAMPLES)) for residual, weight in by_bin])
        corrected: _Integers = confidences + corrections[_bins(confidences)]
        return corrected

    def _count(self, bins: _Integers, residuals: _Integers) -> None:
        if len(bins):
            self.new_counts = (self.new_counts + np.bincount(bins, minlength=_BINS)).tolist()
            self.new_residuals = (self.new_residuals + np.bincount(bins, residuals, _BINS).astype(np.int64)).tolist()

    def _refit(self) -> None:
        self.weights = [_DECAY * old + new for old, new in zip(self.weights, self.new_counts, strict=True)]
        self.residuals = [_DECAY * old + new for old, new in zip(self.residuals, self.new_residuals, strict=True)]
        self.new_counts, self.new_residuals = _zeros(), _zeros()


def _bins(confidences: _Integers) -> _Integers:
    return confidences * _BINS // (CERTAIN + 1)
