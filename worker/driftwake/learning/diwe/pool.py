"""The instance pool: the training instances of all members, each stored once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.config import MAX_MEMBERS
from driftwake.learning.intrinsics import BLOCK, aligned_zeros
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import DROPPED, Arrays, Kept

_HEADER = np.dtype(
    [
        ("used", np.int64),  # slots in use, empty ones included
        ("empty", np.int64),  # used slots that no member holds any longer
        ("cursor", np.int64),  # the slot whose radii are rebuilt next
        ("voters", np.int64),  # a bit for each member that votes
        ("arrivals", np.int64),  # examples ever added
    ]
)
_HEADER_KEY = "marks"
"""The header's key in a snapshot, where it is a plain int64 array in the order of its fields."""
_SLOT_KEYS = {"values": "values", "labels": "labels", "membership": "holders", "radii": "radii", "misses": "silences"}
"""The fields of `Pool` that are indexed by slot, each with its key in a snapshot."""


class Pool(NamedTuple):
    """The stored instances and each member's view of them: all of a DiwE ensemble's state.

    Slots are in order of age, and are the last axis of an array so that loops over them vectorise. The capacity is a
    multiple of BLOCK, so that a search may read whole blocks.
    """

    values: NDArray[np.float32]
    """Columns × slots. NaN is missing."""
    labels: NDArray[np.int32]
    membership: NDArray[np.uint32]
    """By slot: a bit for each member that holds the instance. A slot with none is empty, as are all unused ones."""
    radii: NDArray[np.float32]
    """Members × slots, squared. Infinite where the member does not hold the instance, so that it counts no misses."""
    misses: NDArray[np.int16]
    """Members × slots: consecutive examples outside the instance's region. Its weight is (1 − φ) to this power."""
    overlap: NDArray[np.int32]
    """Members × members: the number of instances that both hold. The diagonal has the members' sizes."""
    header: np.record
    """One record of the dtype `_HEADER`. Kernels change it in place."""


def new_pool(members: int, voting_size: int) -> Pool:
    """An empty pool with no columns, in which the first `voting_size` members vote."""
    header = _new_header([0] * len(_HEADER.descr))
    header.voters = (1 << voting_size) - 1
    return Pool(
        np.zeros((0, BLOCK), np.float32),
        np.zeros(BLOCK, np.int32),
        np.zeros(BLOCK, np.uint32),
        np.zeros((members, BLOCK), np.float32),
        np.zeros((members, BLOCK), np.int16),
        np.zeros((members, members), np.int32),
        header,
    )


def _new_header(values: list[int]) -> np.record:
    header: np.record = np.rec.array([tuple(values)], _HEADER)[0]
    return header


def with_columns(pool: Pool, defaults: list[float]) -> Pool:
    """The pool with one column for each of `defaults`, the value that older instances get in a new column."""
    known, capacity = pool.values.shape
    if len(defaults) == known:
        return pool
    added = np.repeat(np.array(defaults[known:], np.float32)[:, None], capacity, axis=1)
    return pool._replace(values=np.concatenate([pool.values, added]))


def with_only(pool: Pool, kept: Kept, outdated: NDArray[np.bool_]) -> Pool:
    """The pool with these columns and classes. Empties the `outdated` slots and those of other classes, in place."""
    used = int(pool.header.used)
    labels = kept.class_numbers[pool.labels[:used]]
    gone = np.flatnonzero(((labels == DROPPED) | outdated) & (pool.membership[:used] != 0))
    held = (pool.membership[gone] >> np.arange(len(pool.overlap), dtype=np.uint32)[:, None] & 1).astype(np.int32)
    pool.overlap[:] -= held @ held.T
    pool.membership[gone], pool.radii[:, gone], pool.misses[:, gone] = 0, np.inf, 0
    pool.header.empty += len(gone)
    pool.labels[:used] = np.maximum(labels, 0)
    return pool._replace(values=pool.values[kept.columns])


def with_capacity(pool: Pool, arrivals: int) -> Pool:
    """The pool with free slots for `arrivals` more instances. Results never depend on the capacity."""
    used = int(pool.header.used)
    if used + arrivals < len(pool.labels):
        return pool
    # An odd number of blocks keeps the rows from competing for the same cache lines.
    capacity = BLOCK * ((used + arrivals) * 5 // 4 // BLOCK + 1 | 1)
    resized: dict[str, Any] = {}
    for name in _SLOT_KEYS:
        array = getattr(pool, name)
        resized[name] = aligned_zeros((*array.shape[:-1], capacity), array.dtype)
        resized[name][..., :used] = array[..., :used]
    return pool._replace(**resized)


def pool_state(pool: Pool) -> Arrays:
    """The used slots and the header as plain arrays, under their stored keys."""
    used = pool.header.used
    by_slot = {key: getattr(pool, name)[..., :used] for name, key in _SLOT_KEYS.items()}
    return by_slot | {_HEADER_KEY: np.array(pool.header.item(), np.int64)}


def load_pool(state: Arrays, like: Pool, classes: int, miss_limits: NDArray[np.int64], buffer_size: int) -> Pool:
    """Rebuild a pool from `pool_state`. Raises ValueError for any state that would be unsafe in a kernel."""
    by_slot = {name: state[key] for name, key in _SLOT_KEYS.items()}
    members, used = len(like.overlap), len(by_slot["labels"])
    if state[_HEADER_KEY].shape != (len(_HEADER.descr),) or any(
        array.shape != (*getattr(like, name).shape[:-1], used) for name, array in by_slot.items()
    ):
        raise ValueError("the arrays of the instance pool differ in size")
    held = (by_slot["membership"] >> np.arange(MAX_MEMBERS, dtype=np.uint32)[:, None] & 1).astype(np.int32)
    pool = Pool(overlap=held[:members] @ held[:members].T, header=_new_header(state[_HEADER_KEY].tolist()), **by_slot)
    voters, outside = int(pool.header.voters), held[:members] == 0
    valid = (
        pool.header.used == used
        and pool.header.empty == np.count_nonzero(pool.membership == 0)
        and 0 <= pool.header.cursor <= used
        and 0 < voters < 1 << members
        and voters.bit_count() == int(like.header.voters).bit_count()
        and not held[members:].any()
        and pool.overlap.max() <= buffer_size
        and not (np.abs(pool.values) > 2e15).any()
        and ((pool.labels >= 0) & (pool.labels < classes)).all()
        and ((pool.misses >= 0) & (pool.misses < miss_limits[:, None])).all()
        and (pool.radii >= 0).all()
        and np.isinf(pool.radii[outside]).all()
        and not pool.misses[outside].any()
    )
    if not valid:
        raise ValueError("the instance pool contradicts itself")
    return with_capacity(pool, 1)


@noalloc_kernel
def add_instance(pool: Pool, row: NDArray[np.float64], label: np.int64) -> int:
    """Add an instance to every member, with weight 1 and an infinite radius. Returns its slot."""
    slot: int = pool.header.used
    pool.header.used = slot + 1
    pool.header.arrivals += 1
    members = len(pool.overlap)
    for column in range(len(row)):
        pool.values[column, slot] = row[column]
    pool.labels[slot] = label
    pool.membership[slot] = (1 << members) - 1
    for member in range(members):
        pool.radii[member, slot] = np.inf
        pool.misses[member, slot] = 0
        for other in range(members):
            pool.overlap[member, other] += 1
    return slot


@inline_kernel
def remove_instance(pool: Pool, member: int, slot: int) -> None:
    """Remove an instance from one member."""
    membership = np.int64(pool.membership[slot]) & ~(1 << member)
    pool.membership[slot] = membership
    pool.radii[member, slot] = np.inf
    pool.misses[member, slot] = 0
    pool.header.empty += membership == 0
    overlap = pool.overlap
    overlap[member, member] -= 1
    for other in range(len(overlap)):
        both = membership >> other & 1
        overlap[member, other] -= both
        overlap[other, member] -= both


@noalloc_kernel
def compact(pool: Pool) -> None:
    """Once a noticeable share of the slots is empty, move the instances together, keeping their order."""
    used, membership = pool.header.used, pool.membership
    if pool.header.empty < 16 + used // 8:
        return
    for column in range(len(pool.values)):
        _compact_row(pool.values[column], membership, used)
    for member in range(len(pool.overlap)):
        _compact_row(pool.radii[member], membership, used)
        _compact_row(pool.misses[member], membership, used)
    _compact_row(pool.labels, membership, used)
    for slot in range(pool.header.cursor):
        pool.header.cursor -= membership[slot] == 0
    _compact_row(membership, membership, used)
    pool.header.used -= pool.header.empty
    for slot in range(pool.header.used, used):
        membership[slot] = 0
    pool.header.empty = 0


@noalloc_kernel
def _compact_row(row: NDArray[np.generic], membership: NDArray[np.uint32], used: int) -> None:
    kept = np.uint64(0)
    for slot in range(used):
        step = np.uint64(membership[slot] != 0)
        row[kept] = row[slot]
        kept += step
