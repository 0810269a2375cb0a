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
        before = sum(self.new_counts)
        refits = (before + len(labelled)) // _REFIT_EVERY
        cells = np.arange(before, before + len(labelled)) // _REFIT_EVERY * _BINS + _bins(labelled)
        counts, residuals = (
            np.bincount(cells, weights, (refits + 1) * _BINS).astype(np.int64).reshape(-1, _BINS)
            for weights in (None, CERTAIN * hits - labelled)
        )
        counts[0] += self.new_counts
        residuals[0] += self.new_residuals
        *whole, (self.new_counts, self.new_residuals) = zip(counts.tolist(), residuals.tolist(), strict=True)
        corrections = self._corrections()
        for new in whole:
            self._refit(*new)
            corrections += self._corrections()
        refitted_at = positions[_REFIT_EVERY - before - 1 :: _REFIT_EVERY]
        fits = refitted_at.searchsorted(np.arange(len(confidences)), side="right")
        corrected: _Integers = confidences + np.array(corrections)[fits * _BINS + _bins(confidences)]
        return np.minimum(np.maximum(corrected, 0), CERTAIN)

    def _corrections(self) -> list[int]:
        by_bin = zip(self.residuals, self.weights, strict=True)
        return [round(residual / (weight + _PRIOR_EXAMPLES)) for residual, weight in by_bin]

    def _refit(self, counts: list[int], residuals: list[int]) -> None:
        self.weights = [_DECAY * old + new for old, new in zip(self.weights, counts, strict=True)]
        self.residuals = [_DECAY * old + new for old, new in zip(self.residuals, residuals, strict=True)]


def _bins(confidences: _Integers) -> _Integers:
    return confidences * _BINS // (CERTAIN + 1)
