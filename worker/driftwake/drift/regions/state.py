"""The arguments of the region test's kernels: its input, its state, and its scratch and output arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.regions import absences
from driftwake.drift.regions.gaps import Gaps
from driftwake.drift.regions.recurring import Remembered
from driftwake.drift.regions.thresholds import N_BALLS
from driftwake.drift.regions.windows import Windows
from driftwake.learning.scaling import Scales

SILENCE = np.dtype(
    [
        ("raised_at", np.int64),  # the stream index of the arrival that completed it
        ("timestamp", np.int64),  # of that arrival
        ("stream_index", np.int64),  # of the instance
        ("label", np.int64),
        ("stage", np.int64),  # the one that it has reached
        ("length", np.int64),
        ("phi", np.float64),
        ("log_p", np.float64),
        ("onset", np.int64),  # the stream index from which the region has had few arrivals
        ("rate", np.float64),  # the share of all arrivals that it would have had since
    ]
)
"""A silence that has taken an instance to its next stage."""


class Arrivals(NamedTuple):
    """A batch of labelled examples as columns, in the order of their features."""

    rows: NDArray[np.float64]
    """Examples × columns."""
    labels: NDArray[np.int32]
    predicted: NDArray[np.int32]
    """The class that was predicted, or -1."""
    widths: NDArray[np.int64]
    """The columns that there were when each was learned."""
    timestamps: NDArray[np.int64]
    """For the flags that each triggers, in milliseconds."""


class Detector(NamedTuple):
    """The state that the kernels change in place."""

    windows: Windows
    scales: Scales
    remembered: Remembered
    gaps: Gaps


class Workspace(NamedTuple):
    """Scratch and output arrays, since the kernels allocate nothing. None of it is stored."""

    limits: NDArray[np.int16]
    """Classes × balls × slots: the silence that takes each instance to its next stage."""
    absences: NDArray[np.void]
    """One ABSENCE for each ball of the instance that is being tested."""
    ages: NDArray[np.int64]
    """The hits of one of those balls, as positions in the window from its oldest instance."""
    silences: NDArray[np.void]
    """Room for those of one call of `update`, of SILENCE."""
    n_silences: NDArray[np.int64]
    """One element: how many of them are filled."""
    stopped: NDArray[np.bool_]
    """One element: whether `find_stops` found a stop at the last arrival."""


def new_workspace(limits: NDArray[np.int16]) -> Workspace:
    """A workspace for the windows whose silence limits these are."""
    length = limits.shape[2]
    scratch = np.zeros(N_BALLS, absences.ABSENCE), np.zeros(length, np.int64)
    return Workspace(limits, *scratch, np.zeros(3 * length, SILENCE), np.zeros(1, np.int64), np.zeros(1, np.bool_))
