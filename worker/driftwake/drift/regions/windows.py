"""The region detector's state: for each class, a sliding window of its latest instances, kept as a ring buffer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import padded_length
from driftwake.drift.regions.thresholds import N_BALLS, NEVER, Thresholds
from driftwake.learning.intrinsics import aligned_zeros
from driftwake.learning.learner import Kept

# A snapshot holds these three as plain integers, so the order of their fields is part of its format.
INSTANCE = np.dtype(
    [
        ("arrival_index", np.int64),  # its index in the stream of examples
        ("scored_before", np.int64),  # the predictions scored before it
        ("correct_before", np.int64),  # those of them that were correct
        ("flag_index", np.int64),  # the stream index of the example that triggered its flag
        ("flag_timestamp", np.int64),
        ("sample_size", np.int64),  # the n of its balls
        ("n_columns", np.int64),  # the columns that there were when it was learned
        ("stage", np.int64),  # UNFLAGGED, CONFIRMED or STRONGLY_CONFIRMED
    ]
)
CLASS = np.dtype(
    [
        ("size", np.int64),  # the instances in its window
        ("next_slot", np.int64),
        ("absent", np.int64),  # only in format 1
        ("episode_flags", np.int64),  # only in format 1: its flags in the open episode
    ]
)
TOTALS = np.dtype(
    [
        ("seen", np.int64),  # the examples so far, which is the stream index of the next
        ("scored", np.int64),  # those that had a prediction
        ("correct", np.int64),
        ("episode_open", np.int64),  # only in format 1
        ("last_flag_timestamp", np.int64),
    ]
)

BY_BALL = "radii", "silences", "delays"
"""The arrays of `Windows` that are classes × balls × slots."""

_MAX_FULL_WINDOWS = 10
_MAX_VALUES = 1 << 21
_MIN_LENGTH = 50


class Windows(NamedTuple):
    """The windows of all classes, as arrays that the kernels change in place."""

    values: NDArray[np.float32]
    """Classes × slots × columns: the features."""
    factors: NDArray[np.float32]
    """The same shape: each column's scale when the instance arrived, which its balls keep. See metric.py."""
    radii: NDArray[np.int16]
    """Classes × balls × slots, as quantized squared distances. The slots are padded to whole blocks."""
    silences: NDArray[np.int16]
    """The same shape: the examples of the class that have missed the ball since the last hit."""
    delays: NDArray[np.int16]
    """The same shape: how much longer than for independent arrivals a silence must be."""
    instances: NDArray[np.void]
    """Classes × slots, of INSTANCE."""
    classes: NDArray[np.void]
    """One CLASS for each."""
    scale_multipliers: NDArray[np.float64]
    """Classes × columns: what multiplies a column's standard scale in new balls."""
    arrivals: NDArray[np.int64]
    """The examples of each class so far."""
    signs: NDArray[np.float64]
    """(1 + classes) × columns × 4: the counts of the tests for serial dependence."""
    log_units: NDArray[np.float64]
    """For each column, the unit of its log scale, or 0 if it has none."""
    totals: np.void
    """One record of TOTALS."""

    @property
    def length(self) -> int:
        """The slots of each class."""
        return int(self.instances.shape[1])

    @property
    def filled(self) -> NDArray[np.bool_]:
        """Classes × slots: which hold an instance."""
        filled: NDArray[np.bool_] = np.arange(self.length) < self.classes["size"][:, None]
        return filled

    def latest(self, count: int) -> NDArray[np.float32]:
        """The features of the latest instances of all classes, as instances × columns."""
        labels, slots = self.filled.nonzero()
        latest = self.instances["arrival_index"][labels, slots].argsort()[-count:]
        return self.values[labels[latest], slots[latest]]

    def slots_by_age(self, label: int) -> NDArray[np.int64]:
        """The filled slots of a class, oldest first."""
        size, next_slot = self.classes["size"][label], self.classes["next_slot"][label]
        return np.arange(next_slot - size, next_slot) % self.length


def new_windows(classes: int, columns: int, length: int) -> Windows:
    """Empty windows of `length` slots each."""
    radii, silences, delays = aligned_zeros((3, classes, N_BALLS, padded_length(length)), np.int16)
    return Windows(
        np.zeros((classes, length, columns), np.float32),
        np.zeros((classes, length, columns), np.float32),
        radii,
        silences,
        delays,
        np.zeros((classes, length), INSTANCE),
        np.zeros(classes, CLASS),
        np.ones((classes, columns)),
        np.zeros(classes, np.int64),
        np.zeros((1 + classes, columns, 4)),
        np.zeros(columns),
        np.zeros(1, TOTALS)[0],
    )


def resized(old: Windows, classes: int, fill_values: NDArray[np.float64], window: int) -> Windows:
    """A copy with room for more classes and columns. `fill_values` has a value for each column, used in the new ones.

    Many classes or columns get shorter windows, which keep their newest instances.
    """
    budget = min(_MAX_FULL_WINDOWS * window, _MAX_VALUES // max(len(fill_values), 1))
    new = new_windows(classes, len(fill_values), min(window, max(budget // classes, _MIN_LENGTH)))
    new.values[:] = fill_values
    for name in "classes", "scale_multipliers", "arrivals", "signs", "log_units":
        copy_into(getattr(new, name), getattr(old, name))
    for label in range(len(old.classes)):
        slots = old.slots_by_age(label)[-new.length :]
        for name in "values", "factors", "instances":
            copy_into(getattr(new, name)[label], getattr(old, name)[label].take(slots, axis=0))
        for name in BY_BALL:
            copy_into(getattr(new, name)[label], getattr(old, name)[label][:, slots])
        new.classes["size"][label], new.classes["next_slot"][label] = len(slots), len(slots) % new.length
    return new._replace(totals=np.array([old.totals])[0])


def with_only(old: Windows, kept: Kept) -> Windows:
    """A copy with only these classes and columns. A ball keeps its radius, so with fewer columns it is hit no less."""
    by_class = *BY_BALL, "instances", "classes", "arrivals"
    new = old._replace(
        **{name: getattr(old, name)[kept.classes] for name in by_class},
        **{
            name: getattr(old, name)[kept.classes][..., kept.columns]
            for name in ("values", "factors", "scale_multipliers")
        },
        signs=old.signs[np.ix_(np.append(0, 1 + kept.classes), kept.columns)],
        log_units=old.log_units[kept.columns],
    )
    new.instances["n_columns"] = kept.columns.searchsorted(new.instances["n_columns"])
    return new


def copy_into(larger: NDArray[Any], smaller: NDArray[Any]) -> None:
    """Copy an array to the start of each axis of another."""
    larger[tuple(map(slice, smaller.shape))] = smaller


def silence_limits(windows: Windows, thresholds: Thresholds) -> NDArray[np.int16]:
    """The silence that takes each instance to its next stage: classes × balls × slots.

    A ball that was built in a longer window than there is now is tested as one of this window.
    """
    sizes = np.minimum(windows.instances["sample_size"], windows.length)
    limits = aligned_zeros(windows.delays.shape, np.int16)
    limits[:] = NEVER
    limits[..., : windows.length] = thresholds.limits[windows.instances["stage"], sizes].swapaxes(1, 2)
    limits += np.minimum(windows.delays, NEVER - limits)
    return limits
