"""Squared Euclidean distances from one point to many instances, and the radius that holds the k nearest.

Distances are quantized to 16-bit integers before they are compared, so that SIMD loops take many at a time. The
quantization keeps three significant digits and is monotonic: rounding only makes ties. Radii are in the same unit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.learning import simd
from driftwake.learning.intrinsics import BLOCK, aligned_zeros, lowest_bit, popcount
from driftwake.learning.jit import compact_kernel, inline_kernel
from driftwake.learning.simd import view  # numba takes `simd.view(...)` for the method of an array.

Lanes: TypeAlias = Any
"""A `simd.Vector`, with a lane for each instance of a block."""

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
_MAX_SQUARED_DIFF, _ONE_MISSING_PENALTY = 100.0, 2.0
"""What a column adds to a squared distance: at most, and when just one of two instances lacks it."""
_LOG_BLOCK = BLOCK.bit_length() - 1
_COPIED = 8
"""The values that `copy_row` moves at a time."""
_LANES = np.arange(BLOCK, dtype=np.int16)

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
    """Sets × blocks × padded columns: a bit for each slot."""
    categorical: NDArray[np.int64]
    """A word for each BLOCK of columns, with a bit for those that are categories."""
    counted: NDArray[np.int64]
    """Sets × words: the categories that the latest distances measured."""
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
    is_category = np.zeros(padded_length(width), np.bool_)
    is_category[:width] = columns["offset"] < 0
    return Blocks(
        aligned_zeros((sets, blocks, len(numeric) * BLOCK), np.float32),
        aligned_zeros((sets, blocks, len(is_category)), np.int64),
        np.packbits(is_category, bitorder="little").view("<i8"),
        np.zeros((sets, len(is_category) // BLOCK), np.int64),
        aligned_zeros((sets, blocks * BLOCK), np.float32),
        np.array(numeric, np.int64),
        columns,
        np.zeros(width + 1, np.int64),
    )


@inline_kernel
def locate(slot: int) -> tuple[int, int]:
    """A slot's block, and its lane in that."""
    return slot >> _LOG_BLOCK, slot & BLOCK - 1


@compact_kernel
def nonzero_bits(row: NDArray[np.float32], word: int) -> int:
    """A bit for each value that is not 0, among the BLOCK columns of this word. Nothing beyond the row is read."""
    if len(row) >= BLOCK:
        start = min(word * BLOCK, len(row) - BLOCK)
        present = np.uint64(~simd.bits(simd.load(row, start, BLOCK) == 0))
        return int(np.int64(present >> np.uint64(word * BLOCK - start)))
    bits = 0
    for column in range(len(row)):
        bits |= (row[column] != 0) << column
    return bits


@compact_kernel
def put(blocks: Blocks, group: int, slot: int, point: NDArray[np.float32]) -> None:
    """Write a point to a slot of the set `group`."""
    block, lane = locate(slot)
    count = 0
    for word in range(len(blocks.categorical)):
        at, present = (group, block, word * BLOCK), nonzero_bits(point, word)
        cleared = simd.load(blocks.nonzero, at, BLOCK) & ~(1 << lane)
        simd.store(blocks.nonzero, at, simd.where(simd.mask(present), cleared | 1 << lane, cleared))
        count += popcount(present & blocks.counted[group, word])
    blocks.counts[group, slot] = count
    for column in blocks.numeric:
        one, value = blocks.columns[column], point[column]
        blocks.numbers[group, block, one["offset"] + lane] = value
        one["incomplete"] |= value != value


@compact_kernel
def put_all(blocks: Blocks, rows: NDArray[np.float32]) -> None:
    """`put` for every slot, from sets × slots × columns."""
    for group in range(rows.shape[0]):
        for slot in range(rows.shape[1]):
            put(blocks, group, slot, rows[group, slot])


@compact_kernel
def copy_row(source: NDArray[np.float32], target: NDArray[np.float32]) -> None:
    """Copy a row to the start of another. numba takes long to compile an assignment to a slice."""
    whole = len(source) & -_COPIED
    for start in range(0, whole, _COPIED):
        simd.store(target, start, simd.load(source, start, _COPIED))
    for column in range(whole, len(source)):
        target[column] = source[column]


@inline_kernel
def add_squares(sums: Lanes, values: Lanes, centres: Lanes, factors: Lanes, complete: bool) -> Lanes:
    """Add one column's scaled squared differences, which are capped to limit outliers.

    Unless the column is `complete`, there may be NaN: a pair gets a fixed penalty if one is missing, and 0 if both are.
    """
    diffs = (values - centres) * factors
    squares = diffs * diffs
    added = sums + simd.where(squares < _MAX_SQUARED_DIFF, squares, _MAX_SQUARED_DIFF)
    if complete:
        return added
    has_value, has_centre = values == values, centres == centres
    differ = (has_value | has_centre) & ((factors > 0) | (factors < 0))
    return simd.where(has_value & has_centre, added, simd.where(differ, sums + _ONE_MISSING_PENALTY, sums))


@inline_kernel
def quantize(sums: Lanes) -> Lanes:
    """Squared distances as their exponent and top ten bits."""
    bits = (view(sums, np.int32) >> 13) + (_QUANTIZED_ONE - 127 * DOUBLING)
    bits = simd.where(bits > _EMPTY_RADIUS + 1, bits, _EMPTY_RADIUS + 1)
    return simd.truncate(simd.where(bits < INFINITE_RADIUS - 1, bits, INFINITE_RADIUS - 1), np.int16)


@inline_kernel
def store_block(quantized: NDArray[np.int16], block: int, sums: Lanes, size: int) -> None:
    """Quantize a block's squared distances. The slots from `size` on get a value that no ball holds."""
    filled = simd.load(_LANES, 0, BLOCK) < size - block * BLOCK
    simd.store(quantized, block * BLOCK, simd.where(filled, quantize(sums), INFINITE_RADIUS))


@compact_kernel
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
    for word in range(len(counted) if len(blocks.numeric) < len(point) else 0):
        left = nonzero_bits(point, word) & blocks.categorical[word]
        while left:
            categories[found], found, left = word * BLOCK + lowest_bit(left), found + 1, left & left - 1
        measured = nonzero_bits(factors, word) & blocks.categorical[word]
        left, counted[word] = measured ^ counted[word], measured
        while left:
            column, change = word * BLOCK + lowest_bit(left), 1 if measured & left & -left else -1
            for block in range(blocks.nonzero.shape[1]):
                old, has = simd.load(counts, block * BLOCK, BLOCK), simd.mask(blocks.nonzero[group, block, column])
                simd.store(counts, block * BLOCK, simd.where(has, old + change, old))
            left &= left - 1  # clears the lowest bit
    for block in range(locate(size + BLOCK - 1)[0]):
        sums, nonzero = simd.load(counts, block * BLOCK, BLOCK), blocks.nonzero[group, block]
        for index in range(found):
            own = np.uint64(categories[index])
            sums = simd.where(simd.mask(nonzero[own]), sums - factors[own], sums + factors[own])
        for index in range(len(blocks.numeric)):
            own = np.uint64(blocks.numeric[index])
            if factors[own] != 0:
                values, centre = simd.load(blocks.numbers, (group, block, index * BLOCK), BLOCK), point[own]
                complete = (blocks.columns[own]["incomplete"] == 0) & (centre == centre)
                sums = add_squares(
                    sums, values, simd.broadcast(centre, BLOCK), simd.broadcast(factors[own], BLOCK), complete
                )
        store_block(quantized, block, sums, size)
    return found


@compact_kernel
def count_misses(
    radii: NDArray[np.int16],
    silences: NDArray[np.int16],
    limits: NDArray[np.int16],
    balls: tuple[int, int],
    quantized: NDArray[np.int16],
    size: int,
) -> int:
    """Lengthen or end the silences of a range of `balls`, and return the most by which any exceeds its limit.

    The first three arrays are balls × slots.
    """
    margins = simd.broadcast(np.int16(INFINITE_RADIUS), BLOCK)
    for start in range(0, size, BLOCK):
        distances = simd.load(quantized, start, BLOCK)
        distances = simd.where(distances == INFINITE_RADIUS, _EMPTY_RADIUS, distances)  # A free slot is never silent.
        for ball in range(balls[0], balls[1]):
            missed = distances > simd.load(radii, (ball, start), BLOCK)
            silence = simd.where(missed, simd.load(silences, (ball, start), BLOCK) + 1, 0)
            simd.store(silences, (ball, start), silence)
            margin = simd.load(limits, (ball, start), BLOCK) - silence
            margins = simd.where(margin < margins, margin, margins)
    excess: int = 0 - simd.smallest(margins)
    return excess


@compact_kernel
def find_radius(quantized: NDArray[np.int16], size: int, fewest: int, most: int, upper_bound: int, guess: int) -> int:
    """A radius that holds from `fewest` to `most` of `size` distances, or, among ties, the least that holds `fewest`.

    `upper_bound` is known to hold that many. A ball's count grows about as a power of its radius, so a few steps of the
    secant method from `guess` mostly find it. Where they do not, the search goes on by bisection.
    """
    low, high = _EMPTY_RADIUS, upper_bound
    least, greatest = low, high + 1  # No distance lies between `low` and `least`, or above `greatest` up to `high`.
    last, last_excess, slope, tries = guess, 0.0, 1.0 * DOUBLING, 0
    below = above = -1  # the counts at `low` and at `high`
    while high - low > 1:
        probe = guess if low < guess < high and tries < _SECANT_STEPS else (low + high) >> 1
        if tries >= _SECANT_STEPS and not least <= probe < greatest:
            low, high = (probe, high) if probe < least else (low, probe)
            continue
        within = 0
        for start in range(0, size, BLOCK):
            within += popcount(simd.bits(simd.load(quantized, start, BLOCK) <= probe))
        if fewest <= within <= most:
            return probe
        level = within == (below if within < fewest else above)
        low, below, high, above = (probe, within, high, above) if within < fewest else (low, below, probe, within)
        # A count that does not move is a sign of ties, which bisection alone would narrow down bit by bit.
        if level and above >= 0:
            least, greatest = _extremes(quantized, size, low, high)
            if least == greatest:
                return least
        excess = (2.0 * within - fewest - most) / (within + (fewest + most) / 2)  # near the log of their ratio
        if tries:
            slope = (probe - last) / (excess - last_excess) if excess != last_excess else 3 * slope
        last, last_excess, tries = probe, excess, tries + 1
        guess = probe - int(min(max(slope * excess, -8.0 * DOUBLING), 8.0 * DOUBLING)) - (1 if excess > 0 else -1)
    return high


@inline_kernel
def _extremes(quantized: NDArray[np.int16], size: int, low: int, high: int) -> tuple[int, int]:
    """The least distance above `low`, and the greatest up to `high`."""
    least = negated = simd.broadcast(np.int16(INFINITE_RADIUS), BLOCK)
    for start in range(0, size, BLOCK):
        distances = simd.load(quantized, start, BLOCK)
        least = simd.where((distances > low) & (distances < least), distances, least)
        negated = simd.where((distances <= high) & (0 - distances < negated), 0 - distances, negated)
    return 0 + simd.smallest(least), 0 - simd.smallest(negated)
