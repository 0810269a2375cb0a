"""The interface between `Model` and an online learner: batches of encoded rows in, class probabilities out."""

from typing import Any, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = dict[str, NDArray[Any]]
"""A learner's state as named arrays. The names are keys of the stored snapshot."""
Ranges: TypeAlias = dict[str, range]
"""For each named integer array, the values that it may hold."""

COUNTER = range(1 << 62)
"""The valid values of a stored counter."""
PREDICT = -1
"""In `Batch.labels`: the step is a prediction."""
NO_CONTEXT = -1
"""In `Batch.context_rows`: the example comes with no prediction context."""
DROPPED = -1
"""In `Kept.class_numbers`: the class is retired."""


class Column(NamedTuple):
    """One column of the encoded feature matrix. New columns are appended, and old ones keep their order."""

    name: str
    category: str | None
    """None for a number; else the column is one-hot: 1 where the feature has this category and 0 elsewhere."""
    origin: float
    """Subtracted from a number before it enters a row, so that float32 keeps its detail."""


class Kept(NamedTuple):
    """The columns and classes that stay when others are retired. They keep their order and are numbered from 0."""

    columns: NDArray[np.intp]
    """The old numbers of the columns that stay, ascending. There may be none."""
    classes: NDArray[np.intp]
    """The same for the classes. That of the last example is among them."""
    class_numbers: NDArray[np.intp]
    """By old class number: the new one, or `DROPPED`."""

    @classmethod
    def without(cls, columns: NDArray[np.bool_], classes: NDArray[np.bool_]) -> Self:
        """All but the columns and classes that these masks mark."""
        numbers = np.where(classes, DROPPED, np.cumsum(~classes) - 1)
        return cls(np.flatnonzero(~columns), np.flatnonzero(~classes), numbers)


class Batch(NamedTuple):
    """A sequence of predict and learn steps, as arrays.

    All steps have the same columns and classes. Every array is C-contiguous. A prediction context is what a learner
    saves at prediction time, to learn from when the delayed label arrives.
    """

    rows: NDArray[np.float64]
    """Steps × columns. NaN marks a missing number; everything else is finite and within ±1e15."""
    labels: NDArray[np.int32]
    """The class to learn, or `PREDICT`. Classes are numbered as first seen."""
    probabilities: NDArray[np.float64]
    """Steps × classes, zeroed. A prediction fills its row."""
    contexts: NDArray[np.float32]
    """Steps × `context_size`. A prediction fills its row; one of an earlier batch is put in its example's row."""
    context_rows: NDArray[np.int32]
    """For an example: the row of `contexts` that holds its context, or `NO_CONTEXT`."""


class Learner(Protocol):
    """An online classifier. It is built from a `LearnerConfig`, with no columns and no classes."""

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes. Called just before the example that brought them is learned."""

    @property
    def context_size(self) -> int:
        """The length of a prediction context.

        It may grow with the classes; older contexts are then padded with NaN at the end.
        """

    def apply(self, batch: Batch) -> None:
        """Run the batch's predict and learn steps in order. Never called before the first `grow`."""

    def state(self) -> Arrays:
        """The arrays that `load` needs to continue bit for bit."""

    def load(self, state: Arrays) -> None:
        """Restore a stored state. Called after one `grow` to the columns and classes that it was stored with."""


@runtime_checkable
class RetiringLearner(Learner, Protocol):
    """A learner that can give up columns and classes. For any other, the model retires none."""

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes, and the examples of those classes. `grow` is always called next.

        After both, every array must have the shape that one `grow` gives a new learner, or `load` could not restore it.
        """

    def renumber_context(self, context: NDArray[np.float32], class_numbers: NDArray[np.intp]) -> NDArray[np.float32]:
        """A context from before classes were retired, in the present numbers and no longer than `context_size`.

        `class_numbers` has, for each class of that time, its present number or `DROPPED`.
        """


def load_in_place(arrays: Arrays, state: Arrays, ranges: Ranges | None = None) -> None:
    """Validate a stored state and copy it into the arrays of a learner that has grown to its size.

    Kernels do not check bounds, so `ranges` must name every array whose values serve as indices. Raises ValueError.
    """
    for name, array in arrays.items():
        if state[name].shape != array.shape:
            raise ValueError(f"the array {name} has the wrong size")
        if not np.isfinite(state[name]).all():
            raise ValueError(f"the array {name} holds what is not a number")
        array[...] = state[name]
    for name, allowed in (ranges or {}).items():
        if ((arrays[name] < allowed.start) | (arrays[name] >= allowed.stop)).any():
            raise ValueError(f"the array {name} holds a value out of range")
