"""The compiled region test behind `confirmed` flags.

Each arriving example hits or misses the nearest-neighbour balls of the instances of its class, and then gets balls of
its own. `thresholds.py` derives how many misses in a row are significant if arrivals are independent. A silence that
long is then compared with the ball's own past, which may delay it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import BLOCK, DOUBLING, INFINITE_RADIUS, INITIAL_RADIUS, find_radius
from driftwake.drift.regions import absences
from driftwake.drift.regions.gaps import Gaps, update_gaps
from driftwake.drift.regions.metric import (
    CURRENT,
    PROBE,
    STORED,
    Metric,
    measure_arrival,
    measure_instance,
    set_arrival,
    store_arrival,
    update_multipliers,
    uses_serial_number,
)
from driftwake.drift.regions.recurring import Remembered, remember, visit
from driftwake.drift.regions.serial import compare
from driftwake.drift.regions.thresholds import CONFIRMED, N_BALLS, NEVER, PHIS, UNFLAGGED, Thresholds, log_p_value
from driftwake.drift.regions.windows import Windows
from driftwake.learning.jit import inlined_kernel, inner_kernel, noalloc_kernel
from driftwake.learning.scaling import Scales, observe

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
_RANK_TOLERANCE = 32
"""A ball may hold one instance in so many more than its rank, which is safe and shortens the search for its radius."""
_MAX_SHARE = 0.9
_LEAST_MISSED = 0.8
"""A ball must have missed this share of the hits that its limit stands for, also at its rate among all arrivals."""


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
    """One element: whether `update_gaps` found a stop at the last arrival."""


def new_workspace(limits: NDArray[np.int16]) -> Workspace:
    """A workspace for the windows whose silence limits these are."""
    length = limits.shape[2]
    scratch = np.zeros(N_BALLS, absences.ABSENCE), np.zeros(length, np.int64)
    return Workspace(limits, *scratch, np.zeros(3 * length, SILENCE), np.zeros(1, np.int64), np.zeros(1, np.bool_))


@noalloc_kernel
def update(
    state: Detector, thresholds: Thresholds, metric: Metric, work: Workspace, arrivals: Arrivals, first: int, stop: int
) -> int:
    """Test and insert the arrivals from index `first` up to `stop`, and return the index of the next one.

    It returns early after an arrival that may start an episode, or when `work.silences` may overflow.
    """
    windows, scales, totals = state.windows, state.scales, state.windows.totals
    work.n_silences[0] = 0
    for step in range(first, stop):
        label, row = int(np.int64(arrivals.labels[step])), arrivals.rows[step]
        any_serial = set_arrival(windows, scales, metric, label, row)
        measure_arrival(windows, scales, metric, label, row)
        size, at_limit = windows.classes[label]["size"], 0
        for ball in range(N_BALLS):
            radii, silences = windows.radii[label, ball], windows.silences[label, ball]
            at_limit |= _count_misses(radii, silences, work.limits[label, ball], metric.quantized[STORED], size) << ball
        compare(windows, label, row)
        update_multipliers(windows, scales, metric, label)
        windows.arrivals[label] += 1
        required = visit(state.remembered, metric, label, row, windows.arrivals[label])
        slot = _insert(windows, thresholds, metric, label, arrivals.widths[step])
        store_arrival(windows, scales, metric, label, slot, row)
        _set_first_limits(windows, thresholds, work, label, slot, required, any_serial)
        observe(scales, metric.point)
        pause = update_gaps(state.gaps, scales, windows.signs, label, row, totals["seen"], thresholds.absence_log_p)
        work.stopped[0], earlier = pause, work.n_silences[0]
        for ball in range(N_BALLS - 1, -1, -1):
            if at_limit >> ball & 1:
                _test_balls(state, thresholds, metric, work, label, ball, arrivals.timestamps[step])
        totals["seen"] += 1
        totals["scored"] += arrivals.predicted[step] >= 0
        totals["correct"] += arrivals.predicted[step] == label
        for index in range(earlier, work.n_silences[0]):
            pause |= work.silences[index]["stage"] > CONFIRMED
        if pause or work.n_silences[0] > work.limits.shape[2]:
            return step + 1
    return stop


@inner_kernel
def _count_misses(
    radii: NDArray[np.int16],
    silences: NDArray[np.int16],
    limits: NDArray[np.int16],
    quantized: NDArray[np.int16],
    size: int,
) -> bool:
    """Lengthen or end the silence of one ball of each instance, and tell whether any has reached its limit."""
    max_excess = np.int16(-1)
    for slot in range(size):
        # Loaded outside the condition, or the loop is vectorised only with AVX-512, which has masked 16-bit loads.
        longer = np.int16(silences[slot] + 1)
        silence = longer if quantized[slot] > radii[slot] else np.int16(0)
        silences[slot] = silence
        max_excess = max(max_excess, np.int16(silence - limits[slot]))
    return bool(max_excess >= 0)


@inner_kernel
def _insert(windows: Windows, thresholds: Thresholds, metric: Metric, label: int, width: int) -> int:
    """Give the arrival a slot, which is that of the oldest instance if the window is full, and size its balls."""
    window, length, quantized = windows.classes[label], windows.instances.shape[1], metric.quantized[CURRENT]
    size, slot = window["size"], window["next_slot"]
    radius, guess = INFINITE_RADIUS - 1, INITIAL_RADIUS
    for ball in range(N_BALLS - 1, -1, -1):
        rank = thresholds.ranks[size, ball]
        if rank:
            larger = radius
            radius = find_radius(quantized, size, rank, rank + 1 + rank // _RANK_TOLERANCE, larger, guess)
            guess = radius - (DOUBLING // 4 if ball == N_BALLS - 1 else (larger - radius) * 5 // 4 + 1)
        windows.radii[label, ball, slot] = radius if rank else INFINITE_RADIUS
        windows.silences[label, ball, slot] = 0
    instance, totals = windows.instances[label, slot], windows.totals
    instance["arrival_index"], instance["sample_size"], instance["n_columns"] = totals["seen"], size, width
    instance["scored_before"], instance["correct_before"] = totals["scored"], totals["correct"]
    instance["stage"], instance["flag_index"], instance["flag_timestamp"] = UNFLAGGED, 0, 0
    window["size"], window["next_slot"] = min(size + 1, length), (slot + 1) % length
    return int(slot)


@inlined_kernel
def _set_first_limits(
    windows: Windows, thresholds: Thresholds, work: Workspace, label: int, slot: int, required: float, any_serial: bool
) -> None:
    """Delay a new instance's balls to the silence `required`.

    Where one column follows the clock, the others mostly do a little, so there it takes the evidence of an episode.
    """
    size = windows.instances[label, slot]["sample_size"]
    for ball in range(N_BALLS):
        usual = thresholds.limits[UNFLAGGED, size, ball]
        least = thresholds.limits[CONFIRMED, size, ball] if any_serial else usual
        work.limits[label, ball, slot] = max(least, required) if required < NEVER else NEVER
        windows.delays[label, ball, slot] = work.limits[label, ball, slot] - usual


@inner_kernel
def _test_balls(
    state: Detector, thresholds: Thresholds, metric: Metric, work: Workspace, label: int, ball: int, timestamp: int
) -> None:
    """Test each instance of a class whose silence in this ball has reached its limit."""
    windows = state.windows
    size, silences, limits = windows.classes[label]["size"], windows.silences[label, ball], work.limits[label, ball]
    for start in range(0, size, BLOCK):
        if start + BLOCK <= size and not _any_at_limit(silences, limits, start):
            continue
        for slot in range(start, min(start + BLOCK, size)):
            if silences[slot] >= limits[slot]:
                _test_ball(state, thresholds, metric, work, label, slot, ball, timestamp)
                _refresh_limits(windows, thresholds, work, label, slot)


@inlined_kernel
def _test_ball(
    state: Detector,
    thresholds: Thresholds,
    metric: Metric,
    work: Workspace,
    label: int,
    slot: int,
    ball: int,
    timestamp: int,
) -> None:
    """Take an instance to its next stage for a silence at its limit, or else delay that limit."""
    windows, silence = state.windows, int(np.int64(state.windows.silences[label, ball, slot]))
    if uses_serial_number(windows, state.scales, label, slot, silence):
        windows.delays[label, :, slot] = NEVER
        return
    usual = np.int64(work.limits[label, ball, slot]) - windows.delays[label, ball, slot]
    hits = _scan_past(windows, thresholds, metric, work, label, slot, ball)
    delayed = silence < usual + windows.delays[label, ball, slot]
    if delayed or windows.instances[label, slot]["stage"] == CONFIRMED:
        remember(state.remembered, windows, metric, label, slot, ball, work.absences[ball])
    if delayed:
        return
    shortfall = _LEAST_MISSED * PHIS[ball] * usual / _missed_hits(windows, label, silence, hits)
    if shortfall > 1:
        windows.delays[label, ball, slot] = min(silence * min(shortfall, 2) + 1 - usual, NEVER)
        return
    absent = absences.current_length(work.absences[ball], work.ages[:hits], windows.classes[label]["size"])
    _advance(windows, thresholds, work, label, slot, ball, absent, timestamp)


@inner_kernel
def _any_at_limit(silences: NDArray[np.int16], limits: NDArray[np.int16], start: int) -> bool:
    """Whether a silence in the block from `start` has reached its limit."""
    found = False
    for offset in range(BLOCK):
        slot = np.uint64(start + offset)
        found |= silences[slot] >= limits[slot]
    return found


@inner_kernel
def _scan_past(
    windows: Windows, thresholds: Thresholds, metric: Metric, work: Workspace, label: int, slot: int, smallest: int
) -> int:
    """Look for absences that ended in the window, in an instance's balls from the `smallest` up, and delay them.

    A ball was absent whenever a larger one was, even if it is too small to show that. Returns the hits of the
    smallest, which are left in `work.ages`.
    """
    window, length, now = windows.classes[label], windows.instances.shape[1], windows.arrivals[label]
    size, sample_size = window["size"], min(windows.instances[label, slot]["sample_size"], length)
    measure_instance(windows, metric, label, slot, label)
    quantized, required = metric.quantized[PROBE], 0.0
    largest = N_BALLS - 1 if windows.instances[label, slot]["stage"] == UNFLAGGED else smallest
    n_hits, oldest = size, window["next_slot"] % size
    for age in range(size):
        work.ages[age] = age
    for ball in range(largest, -1, -1):
        if ball >= smallest:
            n_hits = _keep_hits(work.ages, n_hits, quantized[:size], oldest, windows.radii[label, ball, slot])
            absence = work.absences[ball]
            absences.watch(absence, min(max(PHIS[ball], n_hits / size), _MAX_SHARE), length, now - size)
            absences.observe_all(absence, work.ages[:n_hits], now - size, now)
            required = max(required, absences.required_silence(absence["longest"], now))
        delay = min(required, NEVER) - thresholds.limits[UNFLAGGED, sample_size, ball]
        windows.delays[label, ball, slot] = max(windows.delays[label, ball, slot], delay)
    return int(n_hits)


@inlined_kernel
def _keep_hits(ages: NDArray[np.int64], count: int, quantized: NDArray[np.int16], oldest: int, radius: int) -> int:
    """Keep those of the first `count` ages, from the slot `oldest`, that lie in a ball. Returns how many."""
    kept = 0
    for index in range(count):
        age = ages[index]
        slot = oldest + age
        ages[kept] = age
        kept += quantized[np.uint64(slot - len(quantized) if slot >= len(quantized) else slot)] <= radius
    return kept


@inner_kernel
def _missed_hits(windows: Windows, label: int, silence: int, hits: int) -> float:
    """The hits that a ball with `hits` in the window has missed in its silence, at its rate among all arrivals.

    They are few if the ball is silent only because its class now comes far more often elsewhere.
    """
    window, instances = windows.classes[label], windows.instances[label]
    size = window["size"]
    if silence >= size:
        return np.inf
    first = instances[window["next_slot"] % size]["arrival_index"]
    last = instances[(window["next_slot"] - 1 - silence) % size]["arrival_index"]
    return float((windows.totals["seen"] - last) * hits / max(last - first, 1))


@inlined_kernel
def _refresh_limits(windows: Windows, thresholds: Thresholds, work: Workspace, label: int, slot: int) -> None:
    instance = windows.instances[label, slot]
    usual = thresholds.limits[instance["stage"], min(instance["sample_size"], windows.instances.shape[1])]
    for ball in range(N_BALLS):
        work.limits[label, ball, slot] = min(np.int64(usual[ball]) + windows.delays[label, ball, slot], NEVER)


@inner_kernel
def _advance(
    windows: Windows,
    thresholds: Thresholds,
    work: Workspace,
    label: int,
    slot: int,
    ball: int,
    absent: int,
    timestamp: int,
) -> None:
    """Take an instance to its next stage, and report the silence. Its region has been `absent` for so many arrivals."""
    window, instances, seen = windows.classes[label], windows.instances[label], windows.totals["seen"]
    instance, length = instances[slot], windows.silences[label, ball, slot]
    if instance["stage"] == UNFLAGGED:
        instance["flag_index"], instance["flag_timestamp"] = seen, timestamp
    instance["stage"] += 1
    sample_size = min(instance["sample_size"], len(instances))
    absent = max(absent, 1)
    onset = instances[(window["next_slot"] - absent) % len(instances)]["arrival_index"]

    found = work.silences[work.n_silences[0]]
    work.n_silences[0] += 1
    found["stream_index"], found["label"], found["stage"] = instance["arrival_index"], label, instance["stage"]
    found["raised_at"], found["timestamp"] = seen, timestamp
    found["length"], found["phi"] = length, PHIS[ball]
    found["log_p"] = log_p_value(float(sample_size), float(thresholds.ranks[sample_size, ball]), float(length))
    found["onset"], found["rate"] = onset, PHIS[ball] * absent / max(seen + 1 - onset, 1)
