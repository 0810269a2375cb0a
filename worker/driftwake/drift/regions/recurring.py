"""The long memory of the region test: balls that fell silent, watched after their instances have left the window.

When such a ball is hit again, its region is known to empty for that long, and new instances in it are given more time.
This is how a weekend is recognised, although the last one is no longer in any window.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import quantize, squared_diff_with_missing
from driftwake.drift.regions.absences import ABSENCE, MEMORY, observe, required_silence
from driftwake.drift.regions.metric import PROBE, Metric
from driftwake.drift.regions.windows import Windows
from driftwake.learning.jit import inlined_kernel, inner_kernel

CAPACITY = 32
"""The balls that are remembered for each class."""
_LANES = 8


class Remembered(NamedTuple):
    """The remembered balls of all classes. Each class fills its places from the first."""

    centres: NDArray[np.float32]
    """Classes × columns × places, each on the scale of its factor."""
    factors: NDArray[np.float32]
    radii: NDArray[np.int16]
    """Classes × places."""
    absences: NDArray[np.void]
    """Classes × places, of ABSENCE."""
    sizes: NDArray[np.int64]


def new_remembered(classes: int, columns: int) -> Remembered:
    return Remembered(
        np.zeros((classes, columns, CAPACITY), np.float32),
        np.zeros((classes, columns, CAPACITY), np.float32),
        np.zeros((classes, CAPACITY), np.int16),
        np.zeros((classes, CAPACITY), ABSENCE),
        np.zeros(classes, np.int64),
    )


@inner_kernel
def visit(remembered: Remembered, metric: Metric, label: int, row: NDArray[np.float64], now: int) -> float:
    """Show an arrival to the balls of its class, and return the silence that those it hits require of it."""
    if not remembered.sizes[label]:
        return 0.0
    _measure(remembered, metric, label, row, metric.point)
    longest, place = 0.0, remembered.sizes[label]
    while place:
        place -= 1
        absence, hit = (
            remembered.absences[label, place],
            metric.quantized[PROBE, place] <= remembered.radii[label, place],
        )
        observe(absence, 1 - hit, hit, float(now))
        if hit:
            absent = absence["peak"] >= absence["significant"]
            longest = max(longest, absence["longest"], absence["peak_at"] - absence["start"] if absent else 0.0)
            if not absent and now - absence["longest_end"] > MEMORY * absence["longest"]:
                _forget(remembered, label, place)
    return required_silence(longest, now)


@inner_kernel
def remember(
    remembered: Remembered, windows: Windows, metric: Metric, label: int, slot: int, ball: int, absence: np.void
) -> None:
    """Go on watching an instance's ball from the state `absence`, unless a remembered ball holds the instance."""
    if _is_covered(remembered, windows, metric, label, slot):
        return
    if remembered.sizes[label] == CAPACITY:
        _forget(remembered, label, _stalest(remembered.absences[label]))
    place = remembered.sizes[label]
    remembered.sizes[label] += 1
    for column in range(windows.values.shape[1]):
        factor, centre = windows.factors[label, column, slot], windows.values[label, column, slot]
        remembered.factors[label, column, place] = factor
        remembered.centres[label, column, place] = (
            metric.logs[label, metric.log_rows[column], slot] if factor < 0 else centre
        )
    remembered.radii[label, place], remembered.absences[label, place] = windows.radii[label, ball, slot], absence


@inlined_kernel
def _is_covered(remembered: Remembered, windows: Windows, metric: Metric, label: int, slot: int) -> bool:
    row, point = metric.instance[0], metric.instance[1]
    for column in range(len(row)):
        row[column], log_row = windows.values[label, column, slot], metric.log_rows[column]
        point[column] = row[column] if log_row < 0 else metric.logs[label, log_row, slot]
    _measure(remembered, metric, label, row, point)
    covered = False
    for place in range(remembered.sizes[label]):
        absence = remembered.absences[label, place]
        inside = metric.quantized[PROBE, place] <= remembered.radii[label, place]
        covered |= inside and absence["peak"] > absence["significant"] / 2
    return covered


@inner_kernel
def _measure(
    remembered: Remembered, metric: Metric, label: int, row: NDArray[np.float64], point: NDArray[np.float64]
) -> None:
    """Fill the PROBE row of `metric.quantized` with an example's distance to each ball. `point` has its log scales."""
    centres, factors, distances = remembered.centres[label], remembered.factors[label], metric.distances[PROBE]
    places = (remembered.sizes[label] + _LANES - 1) // _LANES * _LANES
    for column in range(len(row)):
        value, log = np.float32(row[column]), np.float32(point[column])
        for place in range(places):
            factor = factors[column, place]
            distances[place] += squared_diff_with_missing(
                log if factor < 0 else value, centres[column, place], abs(factor)
            )
    quantize(distances, places, metric.quantized[PROBE])


@inlined_kernel
def _stalest(absences: NDArray[np.void]) -> int:
    """The place of the ball that would be forgotten first. One that never came back goes before all that did."""
    stalest, earliest = 0, np.inf
    for place in range(len(absences)):
        expiry = absences[place]["longest_end"] + MEMORY * absences[place]["longest"]
        if expiry < earliest:
            stalest, earliest = place, expiry
    return stalest


@inner_kernel
def _forget(remembered: Remembered, label: int, place: int) -> None:
    """Free a place, by moving the last ball there."""
    last = remembered.sizes[label] = remembered.sizes[label] - 1
    for column in range(remembered.centres.shape[1]):
        remembered.centres[label, column, place] = remembered.centres[label, column, last]
        remembered.factors[label, column, place] = remembered.factors[label, column, last]
    remembered.radii[label, place] = remembered.radii[label, last]
    remembered.absences[label, place] = remembered.absences[label, last]
