"""Quantile bins, from which the forest and the boosted trees build their histograms."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.intrinsics import popcount
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.simd import bits, load

N_BINS = 64
"""A column has one edge fewer. A set of bins fits the bits of an integer."""
_HALF = N_BINS // 2


@inline_kernel
def bin_of(edges: NDArray[np.float32], value: np.float32) -> int:
    """A value's bin: the number of edges below it."""
    low, high = bits(load(edges, 0, _HALF) < value), bits(load(edges, _HALF - 1, _HALF) < value)
    return popcount(low | high << _HALF - 1)  # type: ignore[no-any-return]


@noalloc_kernel
def bin_column(edges: NDArray[np.float32], values: NDArray[np.float32], bins: NDArray[np.uint8]) -> None:
    """Write each value's bin."""
    for index in range(len(values)):
        bins[index] = bin_of(edges, values[index])
