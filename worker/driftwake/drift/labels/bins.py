"""Binning of the window's features, for the reference model and the search: quantiles, or the commonest categories."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.drift.labels.window import ExampleWindow, category_hash

N_BINS = 64
"""A set of bins is then one 64-bit mask."""
MISSING, OTHER = 0, N_BINS - 1
"""The bin of a missing value, and that of the categories that have none of their own."""
_QUANTILES = 32
_LARGEST = np.finfo(float).max
_MIN_CATEGORY_COUNT = 4
_RANGE_MARGIN = 0.25
"""A number is novel when it lies further than this share of the training range outside it."""
_TREND_ROWS, _TREND_CORRELATION = 3000, 0.9
"""A number that follows the row number so closely for so long is a counter or a time."""


class FeatureBins(Struct):
    """The bins of one feature. Bin i + 1 holds `categories[i]`, or the numbers from `edges[i - 1]` to `edges[i]`."""

    feature: int
    """Its index in the window."""
    edges: list[float] = []
    categories: list[str] = []
    low: float = -np.inf
    high: float = np.inf
    """Numbers outside these two are novel."""
    ever_missing: bool = True

    @property
    def size(self) -> int:
        """The bins from 1 on that a segment can name."""
        return len(self.categories) or len(self.edges) + 1

    def codes(self, values: NDArray[np.float64]) -> NDArray[np.intp]:
        """The bin of each value."""
        if self.categories:
            hashes = np.array(list(map(category_hash, self.categories)))
            nearest = hashes.searchsorted(values).clip(max=len(hashes) - 1)
            codes = np.where(hashes[nearest] == values, nearest + 1, OTHER)
        else:
            codes = np.array(self.edges).searchsorted(values, side="right") + 1
        codes[np.isnan(values)] = MISSING
        return codes

    def novel(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which values are unlike all that the reference model was trained on."""
        return (values < self.low) | (values > self.high) | (np.isnan(values) & (not self.ever_missing))


def fit_bins(window: ExampleWindow, trained: int) -> list[FeatureBins]:
    """Bins for the features that can define a segment. The reference is trained on the first `trained` rows."""
    texts = {code: text for text, code in sorted(window.categories.items())}
    fitted = []
    for index, (feature, values) in enumerate(zip(window.features, window.values, strict=True)):
        bins = _category_bins(index, values, texts) if feature.is_category else _number_bins(index, values, trained)
        if bins is not None:
            bins.ever_missing = bool(np.isnan(values[:trained]).any())
            fitted.append(bins)
    return fitted


def _category_bins(index: int, values: NDArray[np.float64], texts: dict[float, str]) -> FeatureBins | None:
    """None for a feature whose values hardly repeat. The categories are in the order of their hashes."""
    hashes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ranked = hashes[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= _MIN_CATEGORY_COUNT)]].tolist()
    common = sorted([code for code in ranked if code in texts][: OTHER - 1])
    return FeatureBins(index, categories=[texts[code] for code in common]) if common else None


def _number_bins(index: int, values: NDArray[np.float64], trained: int) -> FeatureBins | None:
    """None for a counter or a time, in which every segment would be new. One that may be an hour is never novel."""
    present = np.flatnonzero(~np.isnan(values))
    ordered = np.sort(values[present])
    edges = np.unique(ordered)
    if len(edges) > _QUANTILES:
        edges = np.unique(ordered[np.arange(_QUANTILES) * len(ordered) // _QUANTILES])
    inner = edges[1:].tolist()
    if len(edges) and ordered[-1] < _LARGEST:
        inner = [float(ordered[0]), *inner, float(np.nextafter(ordered[-1], np.inf))]  # Beyond these is new.
    if len(edges) > 2 and _is_trend(edges, values, present):
        may_cycle = len(values) < _TREND_ROWS or len(edges) <= _QUANTILES // 2
        return FeatureBins(index, edges=inner) if may_cycle else None
    known = values[present[present < trained]]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    margin = _RANGE_MARGIN * (high - low)
    return FeatureBins(index, edges=inner, low=low - margin, high=high + margin)


def _is_trend(edges: NDArray[np.float64], values: NDArray[np.float64], present: NDArray[np.intp]) -> bool:
    sample = present[:: len(present) // 256 + 1]
    ranks = edges.searchsorted(values[sample])
    ranks, rows = ranks - ranks.mean(), sample - sample.mean()
    return bool((ranks * rows).sum() ** 2 > _TREND_CORRELATION**2 * (ranks**2).sum() * (rows**2).sum())
