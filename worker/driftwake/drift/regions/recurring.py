"""The long memory of the region test: balls that fell silent, watched after their instances have left the window.

When such a ball is hit again, its region is known to empty for that long, and new instances in it are given more time.
This is how a weekend is recognised, although the last one is no longer in any window.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import add_squares, quantize
from driftwake.drift.regions.absences import ABSENCE, MEMORY, observe, required_silence
from driftwake.drift.regions.metric import PROBE, VALUES, Metric, extend
from driftwake.drift.regions.windows import Windows
from driftwake.learning import simd
from driftwake.learning.jit import compact_kernel, inline_kernel

CAPACITY = 32
"""The balls that are remembered for each class."""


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


@inline_kernel
def visit(remembered: Remembered, metric: Metric, label: int, now: int) -> float:
    """Show an arrival to the balls of its class, and return the silence that those it hits require of it."""
    if not remembered.sizes[label]:
        return 0.0
    _measure(remembered, label, metric.arrival[VALUES], metric.extended[VALUES], metric.quantized[PROBE])
    longest, place = 0.0, remembered.sizes[label]
    while place:
        place -= 1
        absence, hit = (
            remembered.absences[label, place],
            metric.quantized[PROBE, place] <= remembered.radii[label, place],
        )
        observe(absence, 1 - hit, hit, 1.0 * now)
        if hit:
            absent = absence["peak"] >= absence["significant"]
            longest = max(longest, absence["longest"], absence["peak_at"] - absence["start"] if absent else 0.0)
            if not absent and now - absence["longest_end"] > MEMORY * absence["longest"]:
                _forget(remembered, label, place)
    return required_silence(longest, now)


@inline_kernel
def remember(
    remembered: Remembered, windows: Windows, metric: Metric, label: int, slot: int, ball: int, absence: np.void
) -> None:
    """Go on watching an instance's ball from the state `absence`, unless a remembered ball holds the instance."""
    row, factors, point = windows.values[label, slot], windows.factors[label, slot], metric.extended[VALUES]
    extend(metric.skewed, row, factors, metric.extended)
    _measure(remembered, label, row, point, metric.quantized[PROBE])
    for place in range(remembered.sizes[label]):
        other = remembered.absences[label, place]
        inside = metric.quantized[PROBE, place] <= remembered.radii[label, place]
        if inside and other["peak"] > other["significant"] / 2:
            return
    if remembered.sizes[label] == CAPACITY:
        _forget(remembered, label, _stalest(remembered.absences[label]))
    place = remembered.sizes[label]
    remembered.sizes[label] += 1
    for column in range(len(row)):
        remembered.factors[label, column, place] = factors[column]
        remembered.centres[label, column, place] = point[column] if factors[column] < 0 else row[column]
    remembered.radii[label, place], remembered.absences[label, place] = windows.radii[label, ball, slot], absence


@compact_kernel
def _measure(
    remembered: Remembered,
    label: int,
    row: NDArray[np.float32],
    point: NDArray[np.float32],
    quantized: NDArray[np.int16],
) -> None:
    """Fill `quantized` with an example's distance to each ball. `point` has its log scales."""
    sums = simd.broadcast(np.float32(0), CAPACITY)
    for column in range(len(row)):
        centres = simd.load(remembered.centres, (label, column, 0), CAPACITY)
        factors = simd.load(remembered.factors, (label, column, 0), CAPACITY)
        values = simd.where(factors < 0, simd.broadcast(point[column], CAPACITY), row[column])
        sums = add_squares(sums, values, centres, factors, False)
    simd.store(quantized, 0, quantize(sums))


@inline_kernel
def _stalest(absences: NDArray[np.void]) -> int:
    """The place of the ball that would be forgotten first. One that never came back goes before all that did."""
    stalest, earliest = 0, np.inf
    for place in range(len(absences)):
        expiry = absences[place]["longest_end"] + MEMORY * absences[place]["longest"]
        if expiry < earliest:
            stalest, earliest = place, expiry
    return stalest


@compact_kernel
def _forget(remembered: Remembered, label: int, place: int) -> None:
    """Free a place, by moving the last ball there."""
    last = remembered.sizes[label] = remembered.sizes[label] - 1
    for column in range(remembered.centres.shape[1]):
        remembered.centres[label, column, place] = remembered.centres[label, column, last]
        remembered.factors[label, column, place] = remembered.factors[label, column, last]
    remembered.radii[label, place] = remembered.radii[label, last]
    remembered.absences[label, place] = remembered.absences[label, last]
