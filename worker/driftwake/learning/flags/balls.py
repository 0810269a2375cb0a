"""The compiled test behind `confirmed` flags: each arrival hits or misses the balls of its class, then gets its own."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.compiling import lean_kernel
from driftwake.learning.flags.evidence import BALLS, CERTAIN, CONFIRMED, FEWEST, NEVER, PHIS, Evidence, log_chance
from driftwake.learning.flags.windows import (
    ABSENT,
    ALL_RIGHT,
    ALL_SCORED,
    BORN,
    FLAG_TIME,
    FLAGGED,
    FLAGS,
    HEAD,
    HELD,
    LAST_FLAG_TIME,
    OPEN,
    PLACE,
    RIGHT,
    SCORED,
    SIZE,
    STAGE,
    WIDTH,
    Windows,
)
from driftwake.learning.scaling import FACTOR, Scales, observe

GATHERED, SUBSIDED = 10.0, 0.5
"""The heat at which an episode starts, and ends."""
_OWN_FADING, _ANY_FADING = 1 - 1 / 50, 1 - 1 / 2000
_CAP, _HALF_MISSING = np.float32(100), np.float32(2)
"""What a column adds to a squared distance: at most, and when just one of two instances lacks it."""
_BINS = 256
_WIDEST_SPAN = 20 << 23


class Arrivals(NamedTuple):
    rows: NDArray[np.float64]
    labels: NDArray[np.int32]
    predicted: NDArray[np.int32]
    """The class that was predicted, or -1."""
    widths: NDArray[np.int64]
    """The columns that there were when each was learned."""
    times: NDArray[np.int64]


class Desk(NamedTuple):
    """Working space, and the flags that were raised."""

    limits: NDArray[np.int16]
    theirs: NDArray[np.float32]
    """The arrival's squared distance to each instance, by that instance's scales."""
    ours: NDArray[np.float32]
    """The same by today's."""
    histogram: NDArray[np.int32]
    raised: NDArray[np.int64]
    """The step, the instance's place in the stream and its silence."""
    chances: NDArray[np.float64]
    """φ and the p-value."""
    count: NDArray[np.int64]


def new_desk(limits: NDArray[np.int16]) -> Desk:
    classes, _, length = limits.shape
    room = (classes + 1) * length
    distances = np.zeros((2, length), np.float32)
    raised, chances = np.zeros((room, 3), np.int64), np.zeros((room, 2))
    return Desk(limits, distances[0], distances[1], np.zeros(_BINS, np.int32), raised, chances, np.zeros(1, np.int64))


@lean_kernel
def watch(windows: Windows, scales: Scales, evidence: Evidence, desk: Desk, arrivals: Arrivals, first: int) -> int:
    """Take arrivals from `first` until an episode starts or ends, or the desk may overflow. Returns the next one."""
    totals, heat = windows.totals, windows.heat
    desk.count[0] = 0
    for step in range(first, len(arrivals.labels)):
        label, row = np.int64(arrivals.labels[step]), arrivals.rows[step]
        width = _settled_columns(windows, label)
        _measure(windows, scales, desk, label, row, width)
        if _listen(windows, desk, label):
            _judge(windows, evidence, desk, label, step, arrivals.times[step])
        _admit(windows, scales, evidence, desk, label, row, width, arrivals.widths[step])
        observe(scales, row)
        totals[PLACE] += 1
        totals[ALL_SCORED] += arrivals.predicted[step] >= 0
        totals[ALL_RIGHT] += arrivals.predicted[step] == label

        warmth = 0.0
        for other in range(len(heat)):
            _notice_absence(windows, evidence, desk, other, step, arrivals.times[step])
            heat[other] *= _OWN_FADING if other == label or windows.classes[other, ABSENT] else _ANY_FADING
            heat[other] *= heat[other] > 1e-6
            warmth += heat[other]
        if warmth < SUBSIDED if totals[OPEN] else warmth >= GATHERED:
            totals[OPEN] = 1 - totals[OPEN]
            return step + 1
        if desk.count[0] > len(desk.ours):
            return step + 1
    return len(arrivals.labels)


@lean_kernel
def _settled_columns(windows: Windows, label: int) -> int:
    """The columns that nearly all of a class's window had. By a newer one, arrivals would differ from the window."""
    held, length = windows.classes[label, HELD], windows.facts.shape[2]
    width: int = windows.facts[label, WIDTH, (windows.classes[label, HEAD] - held + held // 50) % length]
    return width


@lean_kernel
def _measure(windows: Windows, scales: Scales, desk: Desk, label: int, row: NDArray[np.float64], width: int) -> None:
    held, theirs, ours = windows.classes[label, HELD], desk.theirs, desk.ours
    for slot in range(held):
        theirs[slot] = ours[slot] = 0
    for column in range(len(row)):
        values, factors, centre = windows.values[label, column], windows.factors[label, column], np.float32(row[column])
        today = np.float32(scales[FACTOR, column] if column < width else 0)
        for slot in range(held):
            theirs[slot] += _term(values[slot], centre, factors[slot])
            ours[slot] += _term(values[slot], centre, today)


@lean_kernel
def _term(value: np.float32, centre: np.float32, factor: np.float32) -> np.float32:
    gap = (value - centre) * factor
    square = gap * gap
    missing = _HALF_MISSING if (factor > 0) & ((value == value) | (centre == centre)) else np.float32(0)
    return (square if square < _CAP else _CAP) if gap == gap else missing


@lean_kernel
def _listen(windows: Windows, desk: Desk, label: int) -> bool:
    """Lengthen or end each silence, and tell whether any has reached its limit."""
    held, distances, reached = windows.classes[label, HELD], desk.theirs, False
    for ball in range(BALLS):
        radii, silences, limits = windows.radii[label, ball], windows.silences[label, ball], desk.limits[label, ball]
        for slot in range(held):
            silence = np.int16(silences[slot] + 1) if distances[slot] > radii[slot] else np.int16(0)
            silences[slot] = silence
            reached |= silence >= limits[slot]
    return reached


@lean_kernel
def _judge(windows: Windows, evidence: Evidence, desk: Desk, label: int, step: int, time: int) -> None:
    held, facts = windows.classes[label, HELD], windows.facts[label]
    for ball in range(BALLS - 1, -1, -1):
        silences, limits = windows.silences[label, ball], desk.limits[label, ball]
        for start in range(0, held, 64):
            quiet, bounds, reached = silences[start : min(start + 64, held)], limits[start:], False
            for at in range(len(quiet)):
                reached |= quiet[at] >= bounds[at]
            for slot in range(start, start + len(quiet) * reached):
                if silences[slot] < limits[slot]:
                    continue
                size = min(facts[SIZE, slot], len(limits))
                if facts[STAGE, slot] == CONFIRMED:
                    windows.heat[label] += 1
                else:
                    chance = log_chance(size, evidence.ranks[size, ball], np.int64(silences[slot]))
                    _raise(windows, desk, label, slot, step, time, np.int64(silences[slot]), PHIS[ball], chance)
                facts[STAGE, slot] += 1
                for other in range(BALLS):
                    desk.limits[label, other, slot] = evidence.limits[facts[STAGE, slot], size, other]


@lean_kernel
def _notice_absence(windows: Windows, evidence: Evidence, desk: Desk, label: int, step: int, time: int) -> None:
    """Only arrivals of a class test its balls, so the class as a whole is one more ball, among all arrivals."""
    held, head, facts = windows.classes[label, HELD], windows.classes[label, HEAD], windows.facts[label]
    if held <= FEWEST or windows.classes[label, ABSENT]:
        return
    length = facts.shape[1]
    newest = facts[BORN, (head - 1) % length]
    size, silence = newest - facts[BORN, (head - held) % length], windows.totals[PLACE] - 1 - newest
    if silence * held < 2 * size:
        return
    chance = log_chance(size, held - 1, silence)
    if chance >= evidence.absence:
        return
    windows.classes[label, ABSENT] = 1
    for slot in range(held):
        if facts[STAGE, slot] < CONFIRMED:
            _raise(windows, desk, label, slot, step, time, silence, (held - 1) / (size + 1), chance)
        windows.heat[label] += facts[STAGE, slot] < CERTAIN
        facts[STAGE, slot] = CERTAIN
        for ball in range(BALLS):
            desk.limits[label, ball, slot] = NEVER


@lean_kernel
def _raise(
    windows: Windows, desk: Desk, label: int, slot: int, step: int, time: int, silence: int, phi: float, chance: float
) -> None:
    facts, flag = windows.facts[label], desk.count[0]
    facts[FLAGGED, slot], facts[FLAG_TIME, slot] = windows.totals[PLACE], time
    windows.classes[label, FLAGS] += 1
    windows.totals[LAST_FLAG_TIME] = time
    desk.raised[flag, 0], desk.raised[flag, 1], desk.raised[flag, 2] = step, facts[BORN, slot], silence
    desk.chances[flag, 0], desk.chances[flag, 1] = phi, np.exp(chance)
    desk.count[0] = flag + 1


@lean_kernel
def _admit(
    windows: Windows,
    scales: Scales,
    evidence: Evidence,
    desk: Desk,
    label: int,
    row: NDArray[np.float64],
    settled: int,
    width: int,
) -> None:
    held, slot, facts = windows.classes[label, HELD], windows.classes[label, HEAD], windows.facts[label]
    _size_balls(desk.ours[:held].view(np.int32), desk.histogram, evidence.ranks[held], windows.radii[label], slot)
    for ball in range(BALLS):
        windows.silences[label, ball, slot] = 0
        desk.limits[label, ball, slot] = evidence.limits[0, held, ball]
    for column in range(len(row)):
        windows.values[label, column, slot] = row[column]
        windows.factors[label, column, slot] = scales[FACTOR, column] if column < settled else 0
    totals = windows.totals
    facts[BORN, slot], facts[SCORED, slot], facts[RIGHT, slot] = totals[PLACE], totals[ALL_SCORED], totals[ALL_RIGHT]
    facts[SIZE, slot], facts[WIDTH, slot] = held, width
    facts[STAGE, slot] = facts[FLAGGED, slot] = facts[FLAG_TIME, slot] = 0
    windows.classes[label, HELD] = min(held + 1, facts.shape[1])
    windows.classes[label, HEAD] = (slot + 1) % facts.shape[1]
    windows.classes[label, ABSENT] = 0


@lean_kernel
def _size_balls(
    keys: NDArray[np.int32],
    histogram: NDArray[np.int32],
    ranks: NDArray[np.int64],
    radii: NDArray[np.float32],
    slot: int,
) -> None:
    """Bin the distances by their bits, and round each radius up to the end of its bin: a larger ball is safe."""
    high, low = np.int32(0), np.int32(2**31 - 1)
    for at in range(len(keys)):
        high = max(high, keys[at])
        low = min(low, keys[at] if keys[at] > 0 else np.int32(2**31 - 1))
    low = np.int32(min(max(low, high - _WIDEST_SPAN), high))
    shift = 0
    while (high - low) >> shift >= _BINS - 1:
        shift += 1
    for place in range(_BINS):
        histogram[place] = 0
    for at in range(len(keys)):
        # The first bin is for exact copies alone.
        keys[at] = np.int32((np.int32(max(keys[at], low) - low) >> np.int32(shift & 31)) + (keys[at] > 0))
    for key in keys:
        histogram[np.uint32(key)] += 1
    place, within = 0, histogram[0]
    for ball in range(BALLS):
        while within < ranks[ball]:
            place += 1
            within += histogram[place]
        radii[ball].view(np.int32)[slot] = low + (place << shift) - 1 if place else 0
        if not ranks[ball]:
            radii[ball, slot] = np.inf
