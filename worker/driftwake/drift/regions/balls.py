"""The test of a ball whose silence has reached its limit: a comparison with its own past, which may delay the limit."""

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.regions import absences
from driftwake.drift.regions.metric import (
    PROBE,
    Metric,
    measure_instance,
    uses_serial_number,
)
from driftwake.drift.regions.recurring import remember
from driftwake.drift.regions.state import Detector, Workspace
from driftwake.drift.regions.thresholds import CONFIRMED, N_BALLS, NEVER, PHIS, UNFLAGGED, Thresholds, log_p_value
from driftwake.drift.regions.windows import Windows
from driftwake.learning import simd
from driftwake.learning.intrinsics import BLOCK, lowest_bit
from driftwake.learning.jit import compact_kernel, inline_kernel

_MAX_SHARE = 0.9
_LEAST_MISSED = 0.8
"""A ball must have missed this share of the hits that its limit stands for, also at its rate among all arrivals."""


@compact_kernel
def check_balls(
    state: Detector, thresholds: Thresholds, metric: Metric, work: Workspace, label: int, timestamp: int
) -> None:
    """Test each ball of a class whose silence has reached its limit, the largest balls first."""
    windows = state.windows
    for ball in range(N_BALLS - 1, -1, -1):
        for start in range(0, windows.classes[label]["size"], BLOCK):
            at = label, ball, start
            due = simd.bits(simd.load(windows.silences, at, BLOCK) >= simd.load(work.limits, at, BLOCK))
            while due:
                slot = start + lowest_bit(due)
                _check_ball(state, thresholds, metric, work, label, slot, ball, timestamp)
                _refresh_limits(windows, thresholds, work, label, slot)
                due &= due - 1  # clears the lowest bit


@inline_kernel
def _check_ball(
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


@compact_kernel
def _scan_past(
    windows: Windows, thresholds: Thresholds, metric: Metric, work: Workspace, label: int, slot: int, smallest: int
) -> int:
    """Look for absences that ended in the window, in an instance's balls from the `smallest` up, and delay them.

    A ball was absent whenever a larger one was, even if it is too small to show that. Returns the hits of the
    smallest, which are left in `work.ages`.
    """
    window, length, now = windows.classes[label], windows.instances.shape[1], windows.arrivals[label]
    size, sample_size = window["size"], min(windows.instances[label, slot]["sample_size"], length)
    measure_instance(metric.blocks, len(metric.point), label, slot, label, size, metric.quantized[PROBE])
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


@inline_kernel
def _keep_hits(ages: NDArray[np.int64], count: int, quantized: NDArray[np.int16], oldest: int, radius: int) -> int:
    """Keep those of the first `count` ages, from the slot `oldest`, that lie in a ball. Returns how many."""
    kept = 0
    for index in range(count):
        age = ages[index]
        slot = oldest + age
        ages[kept] = age
        kept += quantized[np.uint64(slot - len(quantized) if slot >= len(quantized) else slot)] <= radius
    return kept


@compact_kernel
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


@inline_kernel
def _refresh_limits(windows: Windows, thresholds: Thresholds, work: Workspace, label: int, slot: int) -> None:
    instance = windows.instances[label, slot]
    usual = thresholds.limits[instance["stage"], min(instance["sample_size"], windows.instances.shape[1])]
    for ball in range(N_BALLS):
        work.limits[label, ball, slot] = min(np.int64(usual[ball]) + windows.delays[label, ball, slot], NEVER)


@compact_kernel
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
