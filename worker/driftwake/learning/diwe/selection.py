"""Ensemble selection by Max-RDD (maximum region drift disagreement).

The voters are the members whose instance sets differ most, by the sum of their pairwise Jaccard distances. A set of
members is a bit mask.
"""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.intrinsics import lowest_bit
from driftwake.learning.jit import kernel, noalloc_kernel

TOLERANCE = 1e-10
"""Sums closer than this are equal but for rounding."""


@noalloc_kernel
def measure_disagreement(overlap: NDArray[np.int32], disagreement: NDArray[np.float64]) -> None:
    """Write the Jaccard distance of each pair of members, from the sizes of their intersections.

    Both arrays are members × members. No member may be empty.
    """
    for member in range(len(overlap)):
        disagreement[member, member] = 0
        for other in range(member):
            both = overlap[member, other]
            distance = 1 - both / (overlap[member, member] + overlap[other, other] - both)
            disagreement[member, other] = disagreement[other, member] = distance


@noalloc_kernel
def improve_by_swaps(disagreement: NDArray[np.float64], voters: int, sums: NDArray[np.float64]) -> int:
    """Greedy local search: make the best swap of a voter for another member until none helps. Returns the voters.

    `sums` is scratch space, by member.
    """
    members = len(disagreement)
    while True:
        for member in range(members):
            sums[member] = 0
        for voter in range(members):
            if voters >> voter & 1:
                for member in range(members):
                    sums[member] += disagreement[voter, member]
        best, swap = TOLERANCE, 0
        inside = voters
        while inside:
            voter = lowest_bit(inside)
            inside &= inside - 1
            outside = ~voters & (1 << members) - 1
            while outside:
                member = lowest_bit(outside)
                outside &= outside - 1
                gain = sums[member] - disagreement[voter, member] - sums[voter]
                if gain > best:
                    best, swap = gain, 1 << voter | 1 << member
        if not swap:
            return voters
        voters ^= swap


@kernel
def search_all_subsets(disagreement: NDArray[np.float64], voting_size: int) -> int:
    """Exhaustive search for the most diverse subset (Algorithm 2); of equal ones, the first in lexicographic order.

    A subset is a head, from the first half of the members, and a tail. Its sum is the head's own, the tail's own and
    the cross terms, all read from tables, so each costs a few additions.
    """
    members = len(disagreement)
    # With member 0 as the highest bit, lexicographic order is descending order.
    flipped = np.empty((members, members))
    for row in range(members):
        for column in range(members):
            flipped[row, column] = disagreement[members - 1 - row, members - 1 - column]
    split = members // 2
    quarter = split // 2
    head_sums, head_sizes = _sums_within(flipped, split, members)
    tail_sums, tail_sizes = _sums_within(flipped, 0, split)
    tails, starts = _group_by_size(tail_sizes, split)
    to_head, low, high = np.empty(members), np.empty(1 << quarter), np.empty(1 << split - quarter)

    best, winner = -1.0, 0
    for head in range(len(head_sums) - 1, -1, -1):
        wanted = voting_size - head_sizes[head]
        if not 0 <= wanted <= split:
            continue
        for member in range(split):
            to_head[member] = 0
            for voter in range(members - split):
                to_head[member] += flipped[member, split + voter] * (head >> voter & 1)
        _sum_subsets(to_head[:quarter], low)
        _sum_subsets(to_head[quarter:split], high)
        for tail in tails[starts[wanted] : starts[wanted + 1]]:
            total = head_sums[head] + tail_sums[tail] + low[tail & len(low) - 1] + high[tail >> quarter]
            if total > best + TOLERANCE:
                best, winner = total, head << split | tail
    voters = 0
    for member in range(members):
        voters |= (winner >> members - 1 - member & 1) << member
    return voters


@kernel
def _sums_within(
    disagreement: NDArray[np.float64], start: int, end: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """For each subset of the members from `start` to `end`: its sum of pairwise distances, and its size."""
    sums, sizes = np.empty(1 << end - start), np.empty(1 << end - start, np.int64)
    sums[0] = sizes[0] = 0
    for subset in range(1, len(sums)):
        first, rest = lowest_bit(subset), subset & subset - 1
        sums[subset], sizes[subset] = sums[rest], sizes[rest] + 1
        while rest:
            sums[subset] += disagreement[start + first, start + lowest_bit(rest)]
            rest &= rest - 1
    return sums, sizes


@kernel
def _group_by_size(sizes: NDArray[np.int64], largest: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The subsets, descending within each size, and where each size starts."""
    subsets, starts, filled = np.empty(len(sizes), np.int64), np.empty(largest + 2, np.int64), 0
    starts[0] = 0
    for size in range(largest + 1):
        for subset in range(len(sizes) - 1, -1, -1):
            if sizes[subset] == size:
                subsets[filled] = subset
                filled += 1
        starts[size + 1] = filled
    return subsets, starts


@noalloc_kernel
def _sum_subsets(terms: NDArray[np.float64], sums: NDArray[np.float64]) -> None:
    """Write the sum of each subset of `terms`, indexed by its bit mask."""
    sums[0] = 0
    for subset in range(1, len(sums)):
        sums[subset] = sums[subset & subset - 1] + terms[lowest_bit(subset)]
