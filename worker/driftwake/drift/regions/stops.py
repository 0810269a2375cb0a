"""Confirms all the instances of a class, a category or a range of a number that has stopped arriving."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.regions.gaps import JUST_STOPPED, STOPPED
from driftwake.drift.regions.state import SILENCE, Detector
from driftwake.drift.regions.thresholds import CONFIRMED, UNFLAGGED, log_p_value
from driftwake.drift.regions.windows import Windows
from driftwake.learning.learner import Column


class Stop(NamedTuple):
    """A class, by its `label`, or a category or a range, by its `column`, that has stopped arriving."""

    label: int | None
    column: int | None
    onset: int
    """The stream index after that of its last arrival."""
    share: float
    """Of all arrivals, before."""
    members: NDArray[np.bool_]
    """Classes × slots: its instances."""
    silences: NDArray[np.void]
    """One SILENCE for each of them that had no flag."""


def confirm_stops(state: Detector, columns: list[Column], timestamp: int) -> Iterator[Stop]:
    """Confirm the stops that the last arrival found, the commonest first."""
    windows, gaps = state.windows, state.gaps
    found: list[tuple[np.void, int | None, int | None, int]]
    found = [(gaps.classes[label], label, None, 0) for (label,) in _just_stopped(gaps.classes)]
    found += [(gaps.columns[column, part], None, column, part) for column, part in _just_stopped(gaps.columns)]
    for one, label, column, part in sorted(found, key=lambda stop: -_share(stop[0])):
        onset, members = int(one["next"]), windows.filled
        if column is None:
            members &= np.arange(len(members))[:, None] == label
        elif columns[column].category is None:
            members &= _in_empty_range(windows, column, np.r_[-np.inf, gaps.edges[column]][part], onset)
        elif is_named(columns[column]):
            members &= windows.values[..., column] == 1
        else:
            continue
        if column is None or columns[column].category is not None or members.any():
            length = int(windows.totals["seen"]) - onset
            log_p = log_p_value(one["span"], one["hits"], float(length))
            silences = confirm(windows, members, length, _share(one), log_p, timestamp)
            silences["onset"], silences["rate"] = onset, _share(one)
            yield Stop(label, column, onset, _share(one), members, silences)


def confirm(
    windows: Windows, members: NDArray[np.bool_], length: int, phi: float, log_p: float, timestamp: int
) -> NDArray[np.void]:
    """Flag the `members`, classes × slots, that have no flag, for a silence that they share. Returns a SILENCE each."""
    instances = windows.instances
    new = members & (instances["stage"] == UNFLAGGED)
    instances["stage"][new] = CONFIRMED
    instances["flag_index"][new], instances["flag_timestamp"][new] = windows.totals["seen"] - 1, timestamp
    silences = np.zeros(new.sum(), SILENCE)
    silences["stream_index"], silences["label"] = instances["arrival_index"][new], new.nonzero()[0]
    silences["raised_at"], silences["timestamp"] = windows.totals["seen"] - 1, timestamp
    silences["stage"], silences["length"], silences["phi"], silences["log_p"] = CONFIRMED, length, phi, log_p
    return silences[silences["stream_index"].argsort()]


def is_named(column: Column) -> bool:
    """Whether a column is a number or one category, and not a group of hashed ones, which means nothing to a user."""
    return not (column.category or "").startswith("(others, group ")


def _just_stopped(gaps: NDArray[np.void]) -> list[list[int]]:
    found = gaps["stopped"] == JUST_STOPPED
    gaps["stopped"][found] = STOPPED
    indices: list[list[int]] = np.argwhere(found).tolist()
    return indices


def _share(one: np.void) -> float:
    return float(one["hits"] / (one["span"] + 1))


def _in_empty_range(windows: Windows, column: int, value: float, onset: int) -> NDArray[np.bool_]:
    """Which instances lie in the widest range around a value that has had no arrival since the onset.

    None do if the number has mostly been missing, which says nothing of any range.
    """
    values = windows.values[..., column]
    # The bin may have been silent by chance for a while before its neighbours stopped.
    first = onset + (windows.totals["seen"] - onset) // 4
    since = values[windows.filled & (windows.instances["arrival_index"] >= first)]
    if 2 * np.isnan(since).sum() > len(since):
        return np.zeros(values.shape, np.bool_)
    low, high = since[since < value].max(initial=-np.inf), since[since >= value].min(initial=np.inf)
    inside: NDArray[np.bool_] = (values > low) & (values < high)
    return inside
