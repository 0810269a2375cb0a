"""The compiled rule behind `below_alpha` flags: DiwE's region-based instance weighting.

An arrival inside an instance's region sets its weight to 1, and any other multiplies it by 1 − φ. These DiwE members
never vote, and so keep only what the rule needs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.by_reference import by_reference
from driftwake.drift.distances import (
    INFINITE_RADIUS,
    INITIAL_RADIUS,
    Blocks,
    copy_row,
    count_misses,
    find_radius,
    measure,
    new_blocks,
    padded_length,
    put,
    put_all,
)
from driftwake.learning import simd
from driftwake.learning.intrinsics import BLOCK, aligned_zeros, lowest_bit
from driftwake.learning.jit import compact_kernel, inline_kernel
from driftwake.learning.scaling import FACTOR, IS_CATEGORY, Scales, observe

# A snapshot holds this as plain integers, so the order of its fields is part of the format.
COUNTERS = np.dtype(
    [
        ("size", np.int64),  # the instances in the member
        ("rebuild_cursor", np.int64),  # the slot whose radius is rebuilt next
    ]
)
DROPPED = np.dtype(
    [
        ("step", np.int64),  # the index in the batch of the example that took the weight below α
        ("stream_index", np.int64),  # of the dropped instance
        ("member", np.int64),
    ]
)
MILLION = 1_000_000
_REBUILD_EVERY = 8


class Members(NamedTuple):
    """The instance buffers of all members. Slots are in no order, and a free one has a silence of 0."""

    values: NDArray[np.float32]
    """Members × slots × columns: the features."""
    radii: NDArray[np.int16]
    """Members × slots, as quantized squared distances."""
    silences: NDArray[np.int16]
    """Members × slots: the misses since the last hit. An instance's weight is (1 − φ) to this power."""
    stream_indices: NDArray[np.int64]
    """Members × slots: each instance's index in the stream of examples."""
    counters: NDArray[np.void]
    """One record of COUNTERS for each member."""


class Parameters(NamedTuple):
    """The members' settings, in the form that the kernels use."""

    phi_millionths: NDArray[np.int64]
    """Each member's φ, so that ⌈φ·size⌉ is computed in integers."""
    limits: NDArray[np.int64]
    """For each member, the silence at which a weight is below α."""
    capacity: int
    """The most instances in a member."""


class Workspace(NamedTuple):
    """What is derived from the members, and scratch arrays, since the kernels allocate nothing. None is stored."""

    blocks: Blocks
    """A set for each member."""
    point: NDArray[np.float32]
    factors: NDArray[np.float32]
    quantized: NDArray[np.int16]
    """The squared distance to each slot of one member."""
    zeros: NDArray[np.int16]
    """Members × slots: the limits against which `count_misses` gives the longest silence."""


def new_members(parameters: Parameters, columns: int) -> Members:
    """Empty members, with a spare slot for the arrival that overfills one."""
    members, slots = len(parameters.limits), padded_length(parameters.capacity + 1)
    return Members(
        np.zeros((members, slots, columns), np.float32),
        aligned_zeros((members, slots), np.int16),
        aligned_zeros((members, slots), np.int16),
        np.zeros((members, slots), np.int64),
        np.zeros(members, COUNTERS),
    )


def new_workspace(members: Members, scales: Scales) -> Workspace:
    """The workspace of these members."""
    count, slots, columns = members.values.shape
    blocks = new_blocks(count, slots, columns, np.flatnonzero(scales[IS_CATEGORY] == 0))
    put_all(by_reference(blocks), members.values)
    quantized, zeros = aligned_zeros((slots,), np.int16), aligned_zeros((count, slots), np.int16)
    return Workspace(blocks, np.zeros(columns, np.float32), np.zeros(columns, np.float32), quantized, zeros)


@compact_kernel
def update(
    members: Members,
    parameters: Parameters,
    scales: Scales,
    work: Workspace,
    rows: NDArray[np.float64],
    seen: int,
    dropped: NDArray[np.void],
) -> int:
    """Decay the weights by each of `rows` (examples × columns) and insert it. They follow `seen` other examples.

    Returns how many instances fell below α, which are the first of `dropped`.
    """
    blocks, point, factors, quantized, zeros = work.blocks, work.point, work.factors, work.quantized, work.zeros
    count = 0
    for step in range(len(rows)):
        for column in range(len(point)):
            point[column], factors[column] = rows[step, column], scales[FACTOR, column]
        observe(scales, rows[step])
        for member in range(len(parameters.limits)):
            radii, silences, indices = members.radii[member], members.silences[member], members.stream_indices[member]
            size = members.counters[member]["size"]
            measure(blocks, member, size, point, factors, quantized)
            longest = count_misses(members.radii, members.silences, zeros, (member, member + 1), quantized, size)
            while longest >= parameters.limits[member]:
                slot = _oldest_at_least(silences, indices, size, longest)
                if slot < 0:
                    break
                one = dropped[count]
                one["step"], one["stream_index"], one["member"] = step, indices[slot], member
                count, size = count + 1, size - 1
                _move(members, member, size, slot)
                put(blocks, member, slot, members.values[member, slot])
                quantized[slot], quantized[size] = quantized[size], INFINITE_RADIUS

            slot = size
            copy_row(point, members.values[member, slot])
            radii[slot], indices[slot] = _radius(quantized, size, size, parameters.phi_millionths[member]), seen + step
            if size == parameters.capacity:
                slot = _oldest_at_least(silences, indices, size, longest)
                _move(members, member, size, slot)
            put(blocks, member, slot, point)
            members.counters[member]["size"] = min(size + 1, parameters.capacity)

        for member in range(len(parameters.limits)):
            size, phi_millionths = members.counters[member]["size"], parameters.phi_millionths[member]
            slot = _slot_to_rebuild(members, member, phi_millionths, seen + step + 1)
            if slot >= 0:
                for column in range(len(factors)):
                    factors[column] = scales[FACTOR, column]
                measure(blocks, member, size, members.values[member, slot], factors, quantized)
                members.radii[member, slot] = _radius(quantized, size, size - 1, phi_millionths)
    return count


@inline_kernel
def _slot_to_rebuild(members: Members, member: int, phi_millionths: int, seen: int) -> int:
    """The slot of a region that is still unbounded; else, every few arrivals, the next in turn; else -1."""
    counters = members.counters[member]
    size = counters["size"]
    if _too_few(size - 1, phi_millionths):
        return -1
    slot = _oldest_at_least(members.radii[member], members.stream_indices[member], size, INFINITE_RADIUS)
    if slot < 0 and seen % _REBUILD_EVERY == 0:
        slot = counters["rebuild_cursor"] % size
        counters["rebuild_cursor"] = slot + 1
    return slot


@compact_kernel
def _oldest_at_least(numbers: NDArray[np.int16], indices: NDArray[np.int64], size: int, least: int) -> int:
    """The slot of the oldest instance whose number, a silence or a radius, is at least `least`; else -1."""
    oldest = -1
    for start in range(0, size, BLOCK):
        matches = simd.bits(simd.load(numbers, start, BLOCK) >= least)
        while matches:
            slot = start + lowest_bit(matches)
            if slot < size and (oldest < 0 or indices[slot] < indices[oldest]):
                oldest = slot
            matches &= matches - 1  # clears the lowest bit
    return oldest


@compact_kernel
def _move(members: Members, member: int, last: int, slot: int) -> None:
    """Remove the instance in `slot` by moving the last one over it."""
    radii, silences, indices = members.radii[member], members.silences[member], members.stream_indices[member]
    copy_row(members.values[member, last], members.values[member, slot])
    radii[slot], silences[slot], indices[slot] = radii[last], silences[last], indices[last]
    radii[last] = silences[last] = 0


@compact_kernel
def _radius(quantized: NDArray[np.int16], size: int, others: int, phi_millionths: int) -> int:
    """The radius to the ⌈φ·others⌉-th nearest of the `others` among `size` distances. One may be the instance's own."""
    if _too_few(others, phi_millionths):
        return INFINITE_RADIUS
    rank = (phi_millionths * others + MILLION - 1) // MILLION + size - others
    return find_radius(quantized, size, rank, rank, INFINITE_RADIUS - 1, INITIAL_RADIUS)


@inline_kernel
def _too_few(others: int, phi_millionths: int) -> bool:
    """Whether fewer than ten instances would lie inside a region, or outside it."""
    return others * min(phi_millionths, MILLION - phi_millionths) < 10 * MILLION
