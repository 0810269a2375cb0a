"""The interface of the blend's base learners, and the array helpers that they share."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import Derived
from driftwake.learning.intrinsics import aligned_zeros, never_inline
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import DROPPED, Arrays, Column, Kept, Ranges, load_in_place
from driftwake.learning.scaling import StandardizedBatch
from driftwake.learning.simd import broadcast, load, store

Votes: TypeAlias = NDArray[np.float64]
"""Votes × steps × classes. A vote is a probability for each class; all zeros abstains."""

MAX_WINDOW_VALUES = 1 << 20
"""The most values in a window of examples, so a wide stream gets a shorter one."""
_LANES = 8


class BaseLearner(ABC):
    """An online classifier whose votes, one or more for each step, are the stacker's inputs."""

    smoothing: tuple[float, ...]
    """For each of its votes: what is added to a probability before its logarithm is taken."""

    @abstractmethod
    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""

    @abstractmethod
    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes, as `RetiringLearner.drop` does. `grow` is always called next."""

    @abstractmethod
    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the predict and learn steps in order, and fill `votes`, given zeroed, for at least the predictions.

        `rows` holds the raw values, steps × columns, and `inputs` the same steps standardized.
        """

    @abstractmethod
    def state(self) -> Arrays:
        """The arrays that a snapshot stores. They must be the live arrays, not copies, unless `load` is overridden."""

    def ranges(self, classes: int) -> Ranges:
        """The valid values of its integer arrays, which `load` checks."""
        return {}

    def load(self, state: Arrays, classes: int) -> None:
        """Restore a stored state. Raises ValueError if it is invalid."""
        load_in_place(self.state(), state, self.ranges(classes))


class DerivedLearner(ABC):
    """A base learner that also reads the derived features: hashed categories, text and history."""

    smoothing: tuple[float, ...]

    @abstractmethod
    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""

    @abstractmethod
    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes. `grow` is always called next."""

    @abstractmethod
    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, derived: Derived, votes: Votes) -> None:
        """As `BaseLearner.vote`. A history feature that is left off must count the same as one that is missing."""

    @abstractmethod
    def state(self) -> Arrays:
        """The arrays that a snapshot stores."""

    @abstractmethod
    def load(self, state: Arrays, classes: int) -> None:
        """Restore a stored state. Raises ValueError if it is invalid."""


def zero_pad(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """A copy of the array, padded with zeros at the end of each axis to `shape`."""
    padded = aligned_zeros(shape, array.dtype)
    padded[tuple(slice(size) for size in array.shape)] = array
    return padded


def window_length(longest: int, columns: int) -> int:
    """The length of a sliding window: `longest`, halved until it fits MAX_WINDOW_VALUES or is down to 256."""
    length = longest
    while length * columns > MAX_WINDOW_VALUES and length > 256:
        length //= 2
    return length


def shrink_ring_buffer(ring: NDArray[Any], count: int, length: int) -> NDArray[Any]:
    """A ring buffer with the newest `length` of `count` examples.

    Example n lies at n modulo the length of the last axis, both before and after.
    """
    kept = np.arange(max(count - length, 0), max(count, length))
    shorter = np.empty((*ring.shape[:-1], length), ring.dtype)
    shorter[..., kept % length] = ring[..., kept % ring.shape[-1]]
    return shorter


def kept_examples(labels: NDArray[np.int32], count: int, kept: Kept, length: int) -> NDArray[np.intp]:
    """The positions in a ring buffer of `count` examples of the newest `length` whose class is kept, oldest first.

    Copied to the start of a new ring buffer, they are its examples from 0 on.
    """
    positions = np.arange(max(count - len(labels), 0), count) % len(labels)
    newest: NDArray[np.intp] = positions[kept.class_numbers[labels[positions]] != DROPPED][-length:]
    return newest


@noalloc_kernel
def softmax(values: NDArray[np.float64]) -> None:
    """Replace logits by their softmax, in place."""
    never_inline()
    largest, total = -np.inf, 0.0
    for index in range(len(values)):
        largest = values[index] if values[index] > largest else largest
    for index in range(len(values)):
        values[index] = np.exp(values[index] - largest)
        total += values[index]
    for index in range(len(values)):
        values[index] /= total


@noalloc_kernel
def vector_matrix_product(
    matrix: NDArray[np.float64], vector: NDArray[np.float64], product: NDArray[np.float64]
) -> None:
    """product = vector · matrix, each element summed in the order of the rows."""
    never_inline()
    last = len(product) - _LANES
    if last < 0:
        for column in range(len(product)):
            total = 0.0
            for index in range(len(vector)):
                total += vector[index] * matrix[index, column]
            product[column] = total
        return
    for start in range(0, len(product), _LANES):
        column, totals = min(start, last), broadcast(0.0, _LANES)  # The last lanes overlap those before.
        for index in range(len(vector)):
            totals += vector[index] * load(matrix, (index, column), _LANES)
        store(product, column, totals)


@noalloc_kernel
def add_outer(
    matrix: NDArray[np.float64], left: NDArray[np.float64], right: NDArray[np.float64], factor: float
) -> None:
    """Rank-one update: matrix += factor · left rightᵀ. A symmetric matrix stays exactly so if left is right."""
    never_inline()
    last = len(right) - _LANES
    if last < 0:
        for column in range(len(right)):
            value = right[column]
            for index in range(len(left)):
                matrix[index, column] += factor * (left[index] * value)
        return
    for index in range(len(left)):
        # The last lanes overlap those before, so they are read first and written last.
        value = left[index]
        tail = load(matrix, (index, last), _LANES) + factor * (value * load(right, last, _LANES))
        for column in range(0, last, _LANES):
            added = factor * (value * load(right, column, _LANES))
            store(matrix, (index, column), load(matrix, (index, column), _LANES) + added)
        store(matrix, (index, last), tail)
