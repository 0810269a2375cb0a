"""Nearest-neighbour search over the pool, from one pass of distances that serves every member.

Neighbours are found by a bound on their distance, and region radii by a bucket sort.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.config import MAX_MEMBERS
from driftwake.learning.diwe.pool import Pool
from driftwake.learning.intrinsics import BLOCK, add_bits, aligned_zeros, lowest_bit
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.simd import bits, broadcast, load, smallest, store, where

BINS = 256
END = -1
"""Ends a bin's linked list of slots."""
_WIDEST_SPAN = 16 << 23
"""Sixteen octaves, in the bits of a float32. Anything nearer than that shares the first bin."""
_LANES = 16


class Metric(NamedTuple):
    """Euclidean distance over scaled columns."""

    factors: NDArray[np.float32]
    """By column: what a difference is multiplied by."""
    imputed: NDArray[np.float32]
    """By column: the value that replaces a missing one."""
    cap: np.float32
    """The most that one column adds to a squared distance."""


class Ranking(NamedTuple):
    """The pool's distances from one point, and its slots in bins by distance. Scratch space, never stored."""

    distances: NDArray[np.float32]
    """Squared, by slot. Padded with zeros to a whole block."""
    bins: NDArray[np.uint8]
    """By slot; never lower for a greater distance."""
    heads: NDArray[np.int32]
    """The oldest slot in each bin, or END."""
    links: NDArray[np.int32]
    """The next slot in the same bin, or END."""
    counts: NDArray[np.uint16]
    """Bins × MAX_MEMBERS: a member's instances in this bin and all nearer ones."""
    candidates: NDArray[np.float32]
    """The distances among which one of a given rank is sought."""
    nths: NDArray[np.int64]
    """By member: the rank, from 1, of the instance whose distance is wanted; 0 if none is."""
    nth_bins: NDArray[np.int64]
    """By member: the bin that holds that instance."""


class Neighbours(NamedTuple):
    """Each member's nearest instances, nearest first, so that the first few serve any smaller k. Scratch space."""

    slots: NDArray[np.int32]
    """Members × k."""
    found: NDArray[np.int64]
    """By member: how many of its k slots are filled."""
    vote_weights: NDArray[np.float64]
    """By neighbour of one member: what it adds to that member's vote."""


def new_ranking(members: int, capacity: int) -> Ranking:
    """A ranking for a pool of so many members and slots."""
    return Ranking(
        aligned_zeros((capacity,), np.float32),
        np.zeros(capacity, np.uint8),
        np.zeros(BINS, np.int32),
        np.zeros(capacity, np.int32),
        aligned_zeros((BINS, MAX_MEMBERS), np.uint16),
        aligned_zeros((capacity + 1,), np.float32),
        np.zeros(members, np.int64),
        np.zeros(members, np.int64),
    )


def new_neighbours(members: int, k: int) -> Neighbours:
    """Space for the k nearest instances of each member."""
    return Neighbours(np.zeros((members, k), np.int32), np.zeros(members, np.int64), np.zeros(k))


@noalloc_kernel
def rank(pool: Pool, metric: Metric, point: NDArray[np.float64], ranking: Ranking) -> None:
    """Compute the squared distance from the point to every slot."""
    used, distances = pool.header.used, ranking.distances
    for start in range(0, used, BLOCK):
        store(distances, start, broadcast(np.float32(0), BLOCK))
    for column in range(len(point)):
        factor, imputed, cap = metric.factors[column], metric.imputed[column], metric.cap
        centre = imputed if np.isnan(point[column]) else np.float32(point[column])
        for start in range(0, used if factor else 0, BLOCK):
            values = load(pool.values, (column, start), BLOCK)
            diffs = (where(values == values, values, imputed) - centre) * factor
            squares = diffs * diffs
            store(distances, start, load(distances, start, BLOCK) + where(squares < cap, squares, cap))
    for slot in range(used, (used + BLOCK - 1) // BLOCK * BLOCK):
        distances[np.uint64(slot)] = 0


@noalloc_kernel
def _choose_bins(keys: NDArray[np.int32], bins: NDArray[np.uint8]) -> None:
    """Assign each distance, given as its float32 bits, to a bin on a logarithmic scale.

    The bits of a float grow as its logarithm does, which spreads distances well in few dimensions and in many.
    """
    high, low = np.int32(0), np.int32(2**31 - 1)
    for slot in range(len(keys)):
        high = max(high, keys[slot])
        low = min(low, keys[slot] if keys[slot] > 0 else np.int32(2**31 - 1))
    low = np.int32(min(max(low, high - _WIDEST_SPAN), high))
    scale = np.float32((BINS - 0.5) / (high - low + 1))
    for slot in range(len(keys)):
        bins[slot] = np.int32(np.float32(np.int32(max(keys[slot], low) - low)) * scale)


@inline_kernel
def find_neighbours(pool: Pool, ranking: Ranking, members: int, neighbours: Neighbours) -> None:
    """Find the k nearest instances of each of `members` (a bit mask). Of equally near ones, the oldest."""
    distances, membership, used = ranking.distances, pool.membership, pool.header.used
    k = neighbours.slots.shape[1]
    while members:
        member = lowest_bit(members)
        members &= members - 1
        # The kth smallest of the minima of interleaved lanes is a bound that few other instances meet.
        bit, minima = 1 << member, broadcast(np.float32(np.inf), _LANES)
        for start in range(0, used, _LANES):
            held = where(load(membership, start, _LANES) & bit == 0, np.inf, load(distances, start, _LANES))
            minima = where(held < minima, held, minima)
        store(ranking.candidates, 0, minima)
        bound, slots, found = _nth_of_few(ranking.candidates, k), neighbours.slots[member], 0
        for start in range(0, used, BLOCK):
            within = bits((load(membership, start, BLOCK) & bit == bit) & (load(distances, start, BLOCK) <= bound))
            while within:
                slot, at = np.uint64(start + lowest_bit(within)), found
                within &= within - 1
                while at > 0 and distances[slot] < distances[np.uint32(slots[at - 1])]:
                    if at < k:
                        slots[at] = slots[at - 1]
                    at -= 1
                if at < k:
                    slots[at] = slot
                found = min(found + 1, k)
        neighbours.found[member] = found


@inline_kernel
def _nth_of_few(values: NDArray[np.float32], nth: int) -> Any:
    """The nth smallest of the first _LANES values, counting from 1, or infinity if they are fewer."""
    vector, ranks = load(values, 0, _LANES), broadcast(np.int32(0), _LANES)
    for lane in range(_LANES):
        ranks = where(values[lane] <= vector, ranks + 1, ranks)
    return smallest(where(ranks >= nth, vector, np.inf))


@noalloc_kernel
def count_by_bin(pool: Pool, ranking: Ranking) -> None:
    """Sort the slots into bins, and fill each member's cumulative histogram, which `find_nth_bins` needs."""
    counts, bins, heads, links, used = ranking.counts, ranking.bins, ranking.heads, ranking.links, pool.header.used
    # Whole blocks, so that the vectorised loops have no scalar remainder.
    _choose_bins(ranking.distances[: (used + BLOCK - 1) // BLOCK * BLOCK].view(np.int32), bins)
    for bin_index in range(BINS):
        heads[bin_index] = END
        store(counts, (bin_index, 0), broadcast(np.uint16(0), MAX_MEMBERS))
    for back in range(used):
        slot = np.uint64(used - 1 - back)
        own = bins[slot]
        links[slot], heads[own] = heads[own], slot
        add_bits(counts, own, pool.membership[slot])
    totals = broadcast(np.uint16(0), MAX_MEMBERS)
    for bin_index in range(BINS):
        totals += load(counts, (bin_index, 0), MAX_MEMBERS)
        store(counts, (bin_index, 0), totals)


@noalloc_kernel
def find_nth_bins(ranking: Ranking) -> None:
    """Fill `ranking.nth_bins` from `ranking.nths`, by binary search of each member's cumulative histogram.

    The searches advance together, so that the processor overlaps their loads.
    """
    counts, nths, nth_bins = ranking.counts, ranking.nths, ranking.nth_bins
    for member in range(len(nths)):
        nth_bins[member] = 0
    step = BINS // 2
    while step:
        for member in range(len(nths)):
            nth_bins[member] += step * (counts[np.uint64(nth_bins[member] + step - 1), member] < nths[member])
        step //= 2


@inline_kernel
def nth_distance(membership: NDArray[np.uint32], ranking: Ranking, member: int) -> Any:
    """The squared distance to the member's nth nearest instance, after `find_nth_bins`. It must have that many."""
    counts, candidates = ranking.counts, ranking.candidates
    nth, bin_index = ranking.nths[member], ranking.nth_bins[member]
    if bin_index:
        nth -= counts[bin_index - 1, member]
    size, slot = np.uint64(0), ranking.heads[bin_index]
    store(candidates, 0, broadcast(np.float32(np.inf), _LANES))
    while slot != END:
        at = np.uint32(slot)
        candidates[size] = ranking.distances[at]
        size += np.uint64(membership[at] >> member & 1)
        slot = ranking.links[at]
    candidates[size] = np.inf
    return _nth_of_few(candidates, nth) if size <= _LANES else _quickselect(candidates, np.int64(size), nth)  # type: ignore[arg-type]


@inline_kernel
def _quickselect(values: NDArray[np.float32], size: int, nth: int) -> np.float32:
    """The nth smallest of the first `size` values, counting from 1. Overwrites them.

    Each round counts and then keeps one side, so that nothing branches on a single value.
    """
    while True:
        pivot: np.float32 = values[size // 2]
        below = above = 0
        for at in range(size):
            below += values[at] < pivot
            above += values[at] > pivot
        if below < nth <= size - above:
            return pivot
        lower, kept = nth <= below, 0
        for at in range(size):
            value = values[at]
            values[np.uint64(kept)] = value
            kept += value < pivot if lower else value > pivot
        if not lower:
            nth -= size - above
        size = kept
