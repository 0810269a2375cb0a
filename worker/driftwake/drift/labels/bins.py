"""Binning of the window's features, for the reference model and the search: quantiles, or the commonest categories."""

from collections.abc import Collection
from itertools import islice

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.drift.labels.window import ExampleWindow, category_hashes
from driftwake.learning.jit import noalloc_kernel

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


class Binner:
    """Applies the bins of some features to the window."""

    def __init__(self, bins: list[FeatureBins]) -> None:
        self.is_category = np.array([bool(one.categories) for one in bins], np.bool_)
        self.bins, self._tables = bins, np.full((len(bins), N_BINS), np.nan)
        for table, one in zip(self._tables, bins, strict=True):
            bounds = category_hashes(one.categories) if one.categories else one.edges
            table[: len(bounds)] = bounds

    def apply(self, window: ExampleWindow, start: int) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """The bins of the rows from `start` on, rows × features; and which rows have no value that is novel."""
        values = window.values[:, start:]
        codes, known = np.empty((values.shape[1], len(self.bins)), np.uint8), np.ones(values.shape[1], np.bool_)
        for index, one in enumerate(self.bins):
            limits = one.low, one.high, one.ever_missing
            _bin(values[one.feature], self._tables[index], bool(one.categories), *limits, index, codes, known)
        return codes, known


@noalloc_kernel
def _bin(
    values: NDArray[np.float64],
    table: NDArray[np.float64],
    is_category: bool,
    low: float,
    high: float,
    ever_missing: bool,
    index: int,
    codes: NDArray[np.uint8],
    known: NDArray[np.bool_],
) -> None:
    """Fill one column of `codes`, by a binary search without branches in `table`, which NaN pads."""
    for row in range(values.shape[0]):
        value, below = values[row], 0
        for power in range(5, -1, -1):
            below += (table[np.uint64(below + (1 << power) - 1)] <= value) << power
        code = (below if table[below - 1] == value else OTHER) if is_category else below + 1
        codes[row, index] = code if value == value else MISSING
        if (value < low) | (value > high) | ((value != value) & (not ever_missing)):
            known[row] = False


def fit_bins(window: ExampleWindow, trained: int) -> list[FeatureBins]:
    """Bins for the features that can define a segment. The reference is trained on the first `trained` rows."""
    texts = _by_hash(window.categories)
    if len(texts) < len(window.categories):  # Of two texts with one hash, the same must win after a restart.
        texts = _by_hash(sorted(window.categories))
    fitted = []
    for index, (feature, values) in enumerate(zip(window.features, window.values, strict=True)):
        bins = _category_bins(index, values, texts) if feature.is_category else _number_bins(index, values, trained)
        if bins is not None:
            bins.ever_missing = bool(np.isnan(values[:trained]).any())
            fitted.append(bins)
    return fitted


def _by_hash(texts: Collection[str]) -> dict[float, str]:
    return dict(zip(category_hashes(texts).tolist(), texts, strict=True))


def _category_bins(index: int, values: NDArray[np.float64], texts: dict[float, str]) -> FeatureBins | None:
    """None for a feature whose values hardly repeat. The categories are in the order of their hashes."""
    hashes, counts = np.unique(values[values == values].astype(np.uint32), return_counts=True)
    (repeated,) = (counts >= _MIN_CATEGORY_COUNT).nonzero()
    ranked = hashes[repeated[np.argsort(-counts[repeated], kind="stable")]].tolist()
    common = sorted(islice(filter(texts.__contains__, ranked), OTHER - 1))
    return FeatureBins(index, categories=[texts[code] for code in common]) if common else None


def _number_bins(index: int, values: NDArray[np.float64], trained: int) -> FeatureBins | None:
    """None for a counter or a time, in which every segment would be new. One that may be an hour is never novel."""
    (present,) = (values == values).nonzero()
    ordered = np.sort(values if len(present) == len(values) else values[present])
    is_many = np.count_nonzero(ordered[1:] != ordered[:-1]) >= _QUANTILES
    edges = _distinct(ordered[np.arange(_QUANTILES) * len(ordered) // _QUANTILES] if is_many else ordered)
    inner = edges[1:].tolist()
    if len(edges) and ordered[-1] < _LARGEST:
        inner = [float(ordered[0]), *inner, float(np.nextafter(ordered[-1], np.inf))]  # Beyond these is new.
    if len(edges) > 2 and _is_trend(edges, values, present):
        may_cycle = len(values) < _TREND_ROWS or len(edges) <= _QUANTILES // 2
        return FeatureBins(index, edges=inner) if may_cycle else None
    known = values[:trained] if len(present) and present[0] < trained else np.zeros(1)
    low, high = float(np.fmin.reduce(known)), float(np.fmax.reduce(known))
    margin = _RANGE_MARGIN * (high - low)
    return FeatureBins(index, edges=inner, low=low - margin, high=high + margin)


def _distinct(ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def _is_trend(edges: NDArray[np.float64], values: NDArray[np.float64], present: NDArray[np.intp]) -> bool:
    sample = present[:: len(present) // 256 + 1]
    ranks = edges.searchsorted(values[sample])
    ranks, rows = ranks - ranks.mean(), sample - sample.mean()
    return bool((ranks * rows).sum() ** 2 > _TREND_CORRELATION**2 * (ranks**2).sum() * (rows**2).sum())
