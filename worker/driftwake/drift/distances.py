"""Squared Euclidean distances from one point to many instances, and the radius that holds the k nearest.

Distances are quantized to 16-bit integers before they are compared, so that SIMD loops take many at a time. The
quantization keeps three significant digits and is monotonic: rounding only makes ties. Radii are in the same unit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift import lanes
from driftwake.drift.lanes import DOUBLING, EMPTY_RADIUS, INFINITE_RADIUS, QUANTIZED_ONE
from driftwake.learning.intrinsics import BLOCK, aligned_zeros, mask_at_most, popcount
from driftwake.learning.jit import inlined_kernel, inner_kernel

INITIAL_RADIUS = QUANTIZED_ONE + DOUBLING
"""The first guess at a radius."""
_SECANT_STEPS = 6
_LOG_BLOCK = BLOCK.bit_length() - 1

COLUMN = np.dtype(
    [
        ("offset", np.int64),  # of a number's lanes in a block, or -1 for a category
        ("incomplete", np.int64),  # whether any instance has lacked it
    ]
)


class Blocks(NamedTuple):
    """Sets of instances in blocks of BLOCK slots, laid out for SIMD. They are derived from rows, and never stored.

    A category takes one bit in each instance, and a distance visits only the point's own categories.
    """

    numbers: NDArray[np.float32]
    """Sets × blocks × (numeric columns · BLOCK)."""
    nonzero: NDArray[np.int64]
    """Sets × blocks × columns: a bit for each slot."""
    counted: NDArray[np.int8]
    """Sets × columns: 1 for the categories that the latest distances measured."""
    counts: NDArray[np.float32]
    """Sets × slots: how many of those each instance has, which is its distance to a point with none."""
    numeric: NDArray[np.int64]
    """The numeric columns, in the order in which they are summed."""
    columns: NDArray[np.void]
    """One COLUMN for each."""
    categories: NDArray[np.int64]
    """Starts with the columns of the categories of the latest point."""


def padded_length(length: int) -> int:
    """`length`, rounded up to a multiple of BLOCK."""
    return -(-length // BLOCK) * BLOCK


def new_blocks(sets: int, slots: int, width: int, numeric: Sequence[int] | NDArray[np.intp]) -> Blocks:
    """Empty sets of instances with `width` columns, of which all but the `numeric` are 0 or 1."""
    blocks, columns = padded_length(slots) // BLOCK, np.zeros(width, COLUMN)
    columns["offset"] = -1
    columns["offset"][numeric] = np.arange(len(numeric)) * BLOCK
    return Blocks(
        aligned_zeros((sets, blocks, len(numeric) * BLOCK), np.float32),
        np.zeros((sets, blocks, width), np.int64),
        np.zeros((sets, width), np.int8),
        aligned_zeros((sets, blocks * BLOCK), np.float32),
        np.array(numeric, np.int64),
        columns,
        np.zeros(width + 1, np.int64),
    )


@inlined_kernel
def locate(slot: int) -> tuple[int, int]:
    """A slot's block, and its lane in that."""
    return slot >> _LOG_BLOCK, slot & BLOCK - 1


@inner_kernel
def put(blocks: Blocks, group: int, slot: int, point: NDArray[np.float32]) -> None:
    """Write a point to a slot of the set `group`."""
    block, lane = locate(slot)
    numbers, nonzero, counted = blocks.numbers[group, block], blocks.nonzero[group, block], blocks.counted[group]
    bit, count = 1 << lane, 0
    for column in range(len(point)):
        present = -np.int64(point[column] != 0)
        nonzero[column] = nonzero[column] & ~bit | present & bit
        count += present & counted[column]
    blocks.counts[group, slot] = count
    for column in blocks.numeric:
        one, value = blocks.columns[column], point[column]
        numbers[one["offset"] + lane] = value
        one["incomplete"] |= value != value


def put_all(blocks: Blocks, rows: NDArray[np.float32]) -> None:
    """`put` for every slot of new blocks, from sets × slots × columns."""
    sets, slots, width = rows.shape
    padded = np.zeros((sets, padded_length(slots), width), np.float32)
    padded[:, :slots] = rows
    by_block = padded.reshape(sets, padded.shape[1] // BLOCK, BLOCK, width).swapaxes(2, 3)
    numbers = by_block[:, :, blocks.numeric]
    blocks.numbers[:] = numbers.reshape(blocks.numbers.shape)
    bits = np.packbits(np.ascontiguousarray(by_block != 0), axis=3, bitorder="little")
    blocks.nonzero[:] = bits.view("<i8")[..., 0]
    blocks.columns["incomplete"][blocks.numeric] |= np.isnan(numbers).any(axis=(0, 1, 3))


@inner_kernel
def copy_row(source: NDArray[np.float32], target: NDArray[np.float32]) -> None:
    """Copy a row to the start of another. numba takes long to compile an assignment to a slice."""
    for column in range(len(source)):
        target[column] = source[column]


@inner_kernel
def measure(
    blocks: Blocks,
    group: int,
    size: int,
    point: NDArray[np.float32],
    factors: NDArray[np.float32],
    quantized: NDArray[np.int16],
) -> int:
    """Fill `quantized` with a point's distances to the first `size` instances of a set, in whole blocks.

    `factors` scale the columns, and are 0 or 1 for categories. Returns how many `blocks.categories` the point has.
    """
    counts, counted, categories, found = blocks.counts[group], blocks.counted[group], blocks.categories, 0
    for column in range(len(point) if len(blocks.numeric) < len(point) else 0):
        is_category = blocks.columns[column]["offset"] < 0
        categories[np.uint64(found)] = column
        found += is_category & (point[column] != 0)
        change = (is_category & (factors[column] != 0)) - counted[column]
        if change:
            counted[column] += change
            for slot in range(size):
                block, lane = locate(slot)
                counts[slot] += change * (blocks.nonzero[group, block, column] >> lane & 1)
    for block in range(locate(size + BLOCK - 1)[0]):
        numbers, nonzero = blocks.numbers[group, block], blocks.nonzero[group, block]
        sums = lanes.load(counts, block * BLOCK)
        for index in range(found):
            own = np.uint64(categories[index])
            sums = lanes.add_where(lanes.add_where(sums, -1, factors[own]), nonzero[own], -2 * factors[own])
        for index in range(len(blocks.numeric)):
            own = np.uint64(blocks.numeric[index])
            if factors[own] != 0:
                values, centre, factor = lanes.load(numbers, index * BLOCK), point[own], factors[own]
                if blocks.columns[own]["incomplete"] or centre != centre:
                    sums = lanes.add_squares_with_missing(sums, values, centre, factor)
                else:
                    sums = lanes.add_squares(sums, values, centre, factor)
        lanes.store_quantized(quantized, block * BLOCK, sums, size)
    return found


@inner_kernel
def count_misses(
    radii: NDArray[np.int16],
    silences: NDArray[np.int16],
    limits: NDArray[np.int16],
    quantized: NDArray[np.int16],
    size: int,
) -> int:
    """Lengthen or end the silence of one ball of each instance, and return the most by which any exceeds its limit."""
    max_excess = np.int16(EMPTY_RADIUS)
    for slot in range(size + BLOCK - 1 & -BLOCK):
        # Loaded outside the condition, or the loop is vectorised only with AVX-512, which has masked 16-bit loads.
        longer, distance = np.int16(silences[slot] + 1), quantized[slot]
        silence = longer if (distance > radii[slot]) & (distance != INFINITE_RADIUS) else np.int16(0)
        silences[slot] = silence
        max_excess = max(max_excess, np.int16(silence - limits[slot]))
    return int(max_excess)


@inner_kernel
def find_radius(quantized: NDArray[np.int16], size: int, fewest: int, most: int, upper_bound: int, guess: int) -> int:
    """A radius that holds from `fewest` to `most` of `size` distances, or, among ties, the least that holds `fewest`.

    `upper_bound` is known to hold that many. A ball's count grows about as a power of its radius, so a few steps of the
    secant method from `guess` mostly find it. Where they do not, the search goes on by bisection.
    """
    padded, low, high = size + BLOCK - 1 & -BLOCK, EMPTY_RADIUS, upper_bound
    least, greatest = low, high + 1  # No distance lies between `low` and `least`, or above `greatest` up to `high`.
    last, last_excess, slope, tries = guess, 0.0, 1.0 * DOUBLING, 0
    below = above = -1  # the counts at `low` and at `high`
    while high - low > 1:
        probe = guess if low < guess < high and tries < _SECANT_STEPS else (low + high) >> 1
        if tries >= _SECANT_STEPS and not least <= probe < greatest:
            low, high = (probe, high) if probe < least else (low, probe)
            continue
        radius, within = np.int16(probe), 0
        for start in range(0, padded, BLOCK):
            within += popcount(mask_at_most(quantized, start, radius))
        if fewest <= within <= most:
            return probe
        level = within == (below if within < fewest else above)
        low, below, high, above = (probe, within, high, above) if within < fewest else (low, below, probe, within)
        # A count that does not move is a sign of ties, which bisection alone would narrow down bit by bit.
        if level and above >= 0:
            least, greatest = _extremes(quantized, padded, low, high)
            if least == greatest:
                return least
        excess = (2.0 * within - fewest - most) / (within + (fewest + most) / 2)  # near the log of their ratio
        if tries:
            slope = (probe - last) / (excess - last_excess) if excess != last_excess else 3 * slope
        last, last_excess, tries = probe, excess, tries + 1
        guess = probe - int(min(max(slope * excess, -8.0 * DOUBLING), 8.0 * DOUBLING)) - (1 if excess > 0 else -1)
    return high


@inlined_kernel
def _extremes(quantized: NDArray[np.int16], padded: int, low: int, high: int) -> tuple[int, int]:
    """The least distance above `low`, and the greatest up to `high`."""
    # In unsigned arithmetic, what lies on the wrong side wraps round to a large number.
    over = under = np.uint16(2**16 - 1)
    for slot in range(padded):
        over = min(over, np.uint16(quantized[slot] - (low + 1)))
        under = min(under, np.uint16(high - quantized[slot]))
    return low + 1 + int(over), high - int(under)
