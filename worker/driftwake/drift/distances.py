"""Squared Euclidean distances from one point to many instances, and the radius that holds the k nearest.

Distances are quantized to 16-bit integers before they are compared, so that SIMD loops take many at a time. The
quantization keeps three significant digits and is monotonic: rounding only makes ties. Radii are in the same unit.
"""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.intrinsics import mask_at_most, popcount
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.scaling import COUNT, IS_CATEGORY, Scales

BLOCK = 64
"""Arrays of quantized distances are padded to a multiple of this, so that loops over them have no remainder."""
INFINITE_RADIUS = 32_767
"""A radius above every quantized distance."""
_EMPTY_RADIUS = -32_768
"""A radius below every quantized distance."""
DOUBLING = 1 << 10
"""What doubling a squared distance adds to its quantized value."""
_QUANTIZED_ONE = 12 * DOUBLING
INITIAL_RADIUS = _QUANTIZED_ONE + DOUBLING
"""The first guess at a radius."""
_SECANT_STEPS = 6
_MAX_SQUARED_DIFF, _ONE_MISSING_PENALTY = np.float32(100), np.float32(2)
"""What a column adds to a squared distance: at most, and when just one of two instances lacks it."""


def padded_length(length: int) -> int:
    """`length`, rounded up to a multiple of BLOCK."""
    return -(-length // BLOCK) * BLOCK


@noalloc_kernel
def is_complete(scales: Scales, column: int, centre: np.float32, seen: int) -> bool:
    """Whether the point and all `seen` examples have a value in this column, so that `squared_diff` will do."""
    complete: bool = centre == centre and (scales[IS_CATEGORY, column] > 0 or scales[COUNT, column] == seen)
    return complete


@noalloc_kernel
def squared_diff(value: np.float32, centre: np.float32, factor: np.float32) -> np.float32:
    """One column's part of a squared distance, after scaling by `factor`. It is capped, to limit outliers."""
    diff = (value - centre) * factor
    square = diff * diff
    return square if square < _MAX_SQUARED_DIFF else _MAX_SQUARED_DIFF


@noalloc_kernel
def squared_diff_with_missing(value: np.float32, centre: np.float32, factor: np.float32) -> np.float32:
    """`squared_diff` for values that may be NaN: a fixed penalty if one is missing, and 0 if both are."""
    penalty = _ONE_MISSING_PENALTY if (factor > 0) & ((value == value) | (centre == centre)) else np.float32(0)
    return squared_diff(value, centre, factor) if (value == value) & (centre == centre) else penalty


@noalloc_kernel
def quantize(distances: NDArray[np.float32], size: int, quantized: NDArray[np.int16]) -> None:
    """Quantize the first `size` squared distances, by their exponent and top ten bits, and reset them to zero.

    The last block of `quantized` is padded with values that no ball holds.
    """
    bits = distances.view(np.int32)
    for slot in range(size):
        value = np.int32((bits[slot] >> 13) - 127 * DOUBLING + _QUANTIZED_ONE)
        quantized[slot] = min(max(value, np.int32(_EMPTY_RADIUS + 1)), np.int32(INFINITE_RADIUS - 1))
        bits[slot] = 0
    quantized[size : (size + BLOCK - 1) // BLOCK * BLOCK] = INFINITE_RADIUS


@noalloc_kernel
def find_radius(quantized: NDArray[np.int16], size: int, fewest: int, most: int, upper_bound: int, guess: int) -> int:
    """A radius that holds from `fewest` to `most` of `size` distances, or, among ties, the least that holds `fewest`.

    `upper_bound` is known to hold that many. A ball's count grows about as a power of its radius, so a few steps of the
    secant method from `guess` mostly find it. Where they do not, the search goes on by bisection.
    """
    padded, low, high = (size + BLOCK - 1) // BLOCK * BLOCK, _EMPTY_RADIUS, upper_bound
    last, last_excess, slope, tries = guess, 0.0, float(DOUBLING), 0
    while high - low > 1:
        probe = guess if low < guess < high and tries < _SECANT_STEPS else (low + high) >> 1
        radius, within = np.int16(probe), 0
        for start in range(0, padded, BLOCK):
            within += popcount(mask_at_most(quantized, start, radius))
        if within < fewest:
            low = probe
        elif within > most:
            high = probe
        else:
            return probe
        excess = (2.0 * within - fewest - most) / (within + (fewest + most) / 2)  # near the log of their ratio
        if tries:
            slope = (probe - last) / (excess - last_excess) if excess != last_excess else 3 * slope
        last, last_excess, tries = probe, excess, tries + 1
        guess = probe - int(min(max(slope * excess, -8.0 * DOUBLING), 8.0 * DOUBLING)) - (1 if excess > 0 else -1)
    return high
