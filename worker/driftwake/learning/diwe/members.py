"""The operations of one DiwE member: weight decay by region, eviction, region radii and the weighted kNN vote."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.pool import Pool, remove_instance
from driftwake.learning.diwe.ranking import Metric, Neighbours, Ranking, count_by_bin, find_nth_bins, nth_distance, rank
from driftwake.learning.intrinsics import BLOCK, lowest_bit
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.simd import bits, load, store, where

_MILLION = 1_000_000
_EPSILON = 1e-5
"""Added to a distance before it divides a weight."""


class Params(NamedTuple):
    """The hyperparameters of the members, as lookup tables."""

    phi_millionths: NDArray[np.int64]
    """By member: φ in millionths, so that ⌈φ·size⌉ is computed in integers."""
    weights: NDArray[np.float64]
    """Members × miss counts: an instance's weight, (1 − φ) to the power of its misses."""
    miss_limits: NDArray[np.int64]
    """By member: the miss count at which a weight falls below α."""
    buffer_size: int


def new_params(config: LearnerConfig) -> Params:
    """Build the lookup tables from the settings."""
    phis = np.array(config.phis)
    length = int(np.log(config.alpha) / np.log1p(-phis.min())) + 3
    factors = np.repeat(1 - phis[:, None], length, axis=1)
    factors[:, 0] = 1
    weights = np.cumprod(factors, axis=1)
    miss_limits = (weights >= config.alpha).sum(axis=1)
    return Params(np.rint(phis * _MILLION).astype(np.int64), weights, miss_limits, config.buffer_size)


@inline_kernel
def decay_weights(pool: Pool, params: Params, distances: NDArray[np.float32]) -> None:
    """Update every instance's weight for an example at these squared distances (equation 6).

    Instances whose weight falls below α are removed. `distances` must be padded with zeros to a whole block.
    """
    for start in range(0, pool.header.used, BLOCK):
        # Members of a high φ tend to hold only recent instances, so a block skips the members that have none in it.
        membership, present = pool.membership[start:], np.uint32(0)
        for offset in range(BLOCK):
            present = np.uint32(present | membership[offset])
        members, block = np.int64(present), load(distances, start, BLOCK)
        while members:
            member = lowest_bit(members)
            members &= members - 1
            outside = block > load(pool.radii, (member, start), BLOCK)
            misses = where(outside, load(pool.misses, (member, start), BLOCK) + 1, 0)
            store(pool.misses, (member, start), misses)
            expired = bits(misses == params.miss_limits[member])
            while expired:
                remove_instance(pool, member, start + lowest_bit(expired))
                expired &= expired - 1


@inline_kernel
def evict(pool: Pool, params: Params) -> None:
    """Remove the instance of the lowest weight from each member that is over capacity; on a tie, the oldest."""
    for member in range(len(pool.overlap)):
        if pool.overlap[member, member] > params.buffer_size:
            remove_instance(pool, member, _lightest_slot(pool, member))


@noalloc_kernel
def _lightest_slot(pool: Pool, member: int) -> int:
    """The oldest of the member's instances that have the most misses."""
    misses, highest, slot = pool.misses[member], np.int16(0), np.int64(0)
    for other in range(pool.header.used):
        highest = max(highest, misses[other])
    if highest:
        while not bits(load(misses, slot, BLOCK) == highest):
            slot += BLOCK
        return slot + lowest_bit(bits(load(misses, slot, BLOCK) == highest))  # type: ignore[no-any-return]
    while not pool.membership[slot] >> member & 1:
        slot += 1
    return int(slot)


@noalloc_kernel
def set_radii(pool: Pool, params: Params, ranking: Ranking, slot: int, members: int | np.int64, ranked: int) -> None:
    """Set an instance's region radius in each of `members` (a bit mask), from a ranking around that instance.

    `count_by_bin` must have run on the ranking. `ranked` is 1 if the instance is itself in the ranking, and 0 if it was
    added since.
    """
    nths = ranking.nths
    for member in range(len(nths)):
        others, phi = pool.overlap[member, member] - 1, params.phi_millionths[member]
        finite = others * min(phi, _MILLION - phi) >= 10 * _MILLION
        nths[member] = (phi * others + _MILLION - 1) // _MILLION + ranked if finite else 0
    find_nth_bins(ranking)
    while members:
        member = lowest_bit(members)
        members &= members - 1
        pool.radii[member, slot] = nth_distance(pool.membership, ranking, member) if nths[member] else np.inf


@noalloc_kernel
def rebuild_radii(
    pool: Pool,
    params: Params,
    metric: Metric,
    ranking: Ranking,
    point: NDArray[np.float64],
    slot: int,
    members: int | np.int64,
) -> None:
    """Compute the radii of a stored instance again, in each of `members`. Overwrites `ranking` and `point`."""
    for column in range(len(point)):
        point[column] = pool.values[column, slot]
    rank(pool, metric, point, ranking)
    count_by_bin(pool, ranking)
    set_radii(pool, params, ranking, slot, members, 1)


@inline_kernel
def vote(
    pool: Pool, params: Params, ranking: Ranking, neighbours: Neighbours, k: int, proba: NDArray[np.float64]
) -> None:
    """Add the voters' mean class probabilities to `proba` (equation 10).

    Each voter weights its k nearest `neighbours` by instance weight over distance.
    """
    voters, voting_size = pool.header.voters, 0
    for member in range(len(pool.overlap)):
        voting_size += voters >> member & 1
    vote_weights = neighbours.vote_weights
    while voters:
        member = lowest_bit(voters)
        voters &= voters - 1
        slots = neighbours.slots[member, : min(k, neighbours.found[member])]
        total = 0.0
        for at, slot in enumerate(slots):
            weight = params.weights[member, pool.misses[member, slot]]
            vote_weights[at] = weight / (np.sqrt(np.float64(ranking.distances[slot])) + _EPSILON)
            total += vote_weights[at]
        scale = 1 / (total * voting_size)
        for at, slot in enumerate(slots):
            proba[pool.labels[slot]] += vote_weights[at] * scale
