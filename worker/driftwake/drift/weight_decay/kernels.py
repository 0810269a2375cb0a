"""The compiled rule behind `below_alpha` flags: DiwE's region-based instance weighting.

An arrival inside an instance's region sets its weight to 1, and any other multiplies it by 1 − φ. These DiwE members
never vote, and so keep only what the rule needs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import (
    BLOCK,
    INFINITE_RADIUS,
    INITIAL_RADIUS,
    find_radius,
    is_complete,
    padded_length,
    quantize,
    squared_diff,
    squared_diff_with_missing,
)
from driftwake.learning.intrinsics import lowest_bit, mask_at_most
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.scaling import FACTOR, Scales, observe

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
    """Members × columns × slots: the features."""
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
    """Scratch and output arrays, since the kernels allocate nothing. None of it is stored."""

    point: NDArray[np.float64]
    """The features of the instance whose radius is being rebuilt."""
    distances: NDArray[np.float32]
    """The squared distance to each slot of one member."""
    quantized: NDArray[np.int16]
    dropped: NDArray[np.void]
    """Room for the instances that fall below α, of DROPPED."""


def new_workspace(members: Members, batch_size: int) -> Workspace:
    """A workspace for one batch of examples."""
    count, columns, slots = members.values.shape
    dropped = np.empty(count * (slots + batch_size), DROPPED)
    return Workspace(np.zeros(columns), np.zeros(slots, np.float32), np.zeros(slots, np.int16), dropped)


def new_members(parameters: Parameters, columns: int) -> Members:
    """Empty members, with a spare slot for the arrival that overfills one."""
    members, slots = len(parameters.limits), padded_length(parameters.capacity + 1)
    return Members(
        np.zeros((members, columns, slots), np.float32),
        np.zeros((members, slots), np.int16),
        np.zeros((members, slots), np.int16),
        np.zeros((members, slots), np.int64),
        np.zeros(members, COUNTERS),
    )


@noalloc_kernel
def update(
    members: Members, parameters: Parameters, scales: Scales, rows: NDArray[np.float64], seen: int, work: Workspace
) -> int:
    """Decay the weights by each of `rows` (examples × columns) and insert it. They follow `seen` other examples.

    Returns how many instances were dropped, which are the first of `work.dropped`.
    """
    distances, quantized, count = work.distances, work.quantized, 0
    for step in range(len(rows)):
        row = rows[step]
        for member in range(len(parameters.limits)):
            values, radii, silences = members.values[member], members.radii[member], members.silences[member]
            indices, size = members.stream_indices[member], members.counters[member]["size"]
            _compute_distances(values, scales, seen + step, row, size, distances, quantized)
            longest = _count_misses(radii, silences, quantized, size)
            slot = _oldest_at_least(silences, indices, size, longest) if longest >= parameters.limits[member] else -1
            while slot >= 0:
                dropped = work.dropped[count]
                dropped["step"], dropped["stream_index"], dropped["member"] = step, indices[slot], member
                count, size = count + 1, size - 1
                _remove(values, radii, silences, indices, slot, size)
                quantized[slot], quantized[size] = quantized[size], INFINITE_RADIUS
                slot = _oldest_at_least(silences, indices, size, longest)

            for column in range(len(row)):
                values[column, size] = row[column]
            radii[size] = _radius(quantized, size, np.int64(0), parameters.phi_millionths[member])
            indices[size] = seen + step
            if size == parameters.capacity:
                _remove(values, radii, silences, indices, _oldest_at_least(silences, indices, size, longest), size)
            else:
                size += 1
            members.counters[member]["size"] = size
        observe(scales, row)
        for member in range(len(parameters.limits)):
            _rebuild_radius(members, member, parameters.phi_millionths[member], scales, seen + step + 1, work)
    return count


@noalloc_kernel
def _rebuild_radius(
    members: Members, member: int, phi_millionths: int, scales: Scales, seen: int, work: Workspace
) -> None:
    """Size a region that is still unbounded, if there is one. Otherwise rebuild one every few arrivals, round-robin."""
    counters, radii = members.counters[member], members.radii[member]
    size = counters["size"]
    if _too_few(size - 1, phi_millionths):
        return
    slot = _oldest_at_least(radii, members.stream_indices[member], size, np.int16(INFINITE_RADIUS))
    if slot < 0:
        if seen % _REBUILD_EVERY:
            return
        slot = counters["rebuild_cursor"] % size
        counters["rebuild_cursor"] = slot + 1
    for column in range(len(work.point)):
        work.point[column] = members.values[member, column, slot]
    _compute_distances(members.values[member], scales, seen, work.point, size, work.distances, work.quantized)
    radii[slot] = _radius(work.quantized, size, np.int64(1), phi_millionths)


@noalloc_kernel
def _compute_distances(
    values: NDArray[np.float32],
    scales: Scales,
    seen: int,
    point: NDArray[np.float64],
    size: int,
    distances: NDArray[np.float32],
    quantized: NDArray[np.int16],
) -> None:
    """Fill `quantized` with the point's standardised distance to each instance."""
    for column in range(len(point)):
        stored, centre, factor = values[column], np.float32(point[column]), np.float32(scales[FACTOR, column])
        if is_complete(scales, column, centre, seen):
            for slot in range(size):
                distances[slot] += squared_diff(stored[slot], centre, factor)
        else:
            for slot in range(size):
                distances[slot] += squared_diff_with_missing(stored[slot], centre, factor)
    quantize(distances, size, quantized)


@noalloc_kernel
def _count_misses(
    radii: NDArray[np.int16], silences: NDArray[np.int16], quantized: NDArray[np.int16], size: int
) -> np.int16:
    """Lengthen or end each silence, and return the longest."""
    longest = np.int16(0)
    for slot in range(size):
        longer = np.int16(silences[slot] + 1)  # outside the condition, so that the loop is vectorised
        silence = longer if quantized[slot] > radii[slot] else np.int16(0)
        silences[slot] = silence
        longest = max(longest, silence)
    return longest


@noalloc_kernel
def _oldest_at_least(numbers: NDArray[np.int16], indices: NDArray[np.int64], size: int, least: np.int16) -> int:
    """The slot of the oldest instance whose number, a silence or a radius, is at least `least`; else -1."""
    oldest = np.int64(-1)
    for start in range(0, size, BLOCK):
        matches = ~mask_at_most(numbers, start, np.int16(least - 1))
        while matches:
            slot = start + lowest_bit(matches)
            if slot < size and (oldest < 0 or indices[slot] < indices[oldest]):
                oldest = np.int64(slot)
            matches &= matches - 1  # clears the lowest bit
    return int(oldest)


@noalloc_kernel
def _remove(
    values: NDArray[np.float32],
    radii: NDArray[np.int16],
    silences: NDArray[np.int16],
    indices: NDArray[np.int64],
    slot: int,
    last: int,
) -> None:
    """Remove the instance in `slot` by moving the last one over it."""
    for column in range(len(values)):
        values[column, slot] = values[column, last]
    radii[slot], silences[slot], indices[slot] = radii[last], silences[last], indices[last]
    radii[last] = silences[last] = 0


@noalloc_kernel
def _radius(quantized: NDArray[np.int16], size: int, itself: np.int64, phi_millionths: int) -> int:
    """The radius to the ⌈φ·size⌉-th nearest of the others. `itself` is 1 if the instance is among the distances."""
    others = int(size - itself)
    if _too_few(others, phi_millionths):
        return INFINITE_RADIUS
    rank = (phi_millionths * others + MILLION - 1) // MILLION + int(itself)
    return find_radius(quantized, size, rank, rank, int(np.int64(INFINITE_RADIUS - 1)), int(np.int64(INITIAL_RADIUS)))


@noalloc_kernel
def _too_few(others: int, phi_millionths: int) -> bool:
    """Whether fewer than ten instances would lie inside a region, or outside it."""
    return others * min(phi_millionths, MILLION - phi_millionths) < 10 * MILLION
