"""The compiled region test behind `confirmed` flags.

Each arriving example hits or misses the nearest-neighbour balls of the instances of its class, and then gets balls of
its own. `thresholds.py` derives how many misses in a row are significant if arrivals are independent. A silence that
long goes to `balls.py`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import DOUBLING, INFINITE_RADIUS, INITIAL_RADIUS, count_misses, find_radius
from driftwake.drift.regions.balls import check_balls
from driftwake.drift.regions.gaps import TEST_INTERVAL, add_hits, find_stops
from driftwake.drift.regions.metric import (
    CURRENT,
    STORED,
    VALUES,
    Metric,
    measure_arrival,
    set_arrival,
    store_arrival,
    update_multipliers,
)
from driftwake.drift.regions.recurring import visit
from driftwake.drift.regions.serial import compare
from driftwake.drift.regions.state import Arrivals, Detector, Workspace
from driftwake.drift.regions.thresholds import CONFIRMED, N_BALLS, NEVER, UNFLAGGED, Thresholds
from driftwake.drift.regions.windows import Windows
from driftwake.learning.jit import compact_kernel, inline_kernel
from driftwake.learning.scaling import observe

_RANK_TOLERANCE = 32
"""A ball may hold one instance in so many more than its rank, which is safe and shortens the search for its radius."""


class Arguments(NamedTuple):
    """What `update` is given in every call."""

    state: Detector
    thresholds: Thresholds
    metric: Metric
    work: Workspace


@compact_kernel
def update(arguments: Arguments, arrivals: Arrivals, first: int, stop: int) -> int:
    """Test and insert the arrivals from index `first` up to `stop`, and return the index of the next one.

    It returns early after an arrival that may start an episode, or when `work.silences` may overflow.
    """
    state, thresholds, metric, work = arguments.state, arguments.thresholds, arguments.metric, arguments.work
    windows, scales, totals = state.windows, state.scales, state.windows.totals
    work.n_silences[0] = 0
    for step in range(first, stop):
        label, row = int(np.int64(arrivals.labels[step])), metric.arrival[VALUES]
        window = windows.classes[label]
        any_serial = set_arrival(windows, scales, metric, label, arrivals.rows[step])
        size = window["size"]
        n_categories = measure_arrival(metric.blocks, label, size, metric.extended, metric.quantized)
        radii, silences = windows.radii[label], windows.silences[label]
        excess = count_misses(radii, silences, work.limits[label], (0, N_BALLS), metric.quantized[STORED], size)
        add_hits(state.gaps, metric.blocks, n_categories, label, row, totals["seen"])
        compare(windows, label, row, metric.serial[label], metric.blocks.categories)
        update_multipliers(windows.scale_multipliers[label], window, metric.blocks, label, metric.extended)
        windows.arrivals[label] += 1
        required = visit(state.remembered, metric, label, windows.arrivals[label])
        slot = _insert(windows, thresholds, metric.quantized[CURRENT], label, arrivals.widths[step])
        store_arrival(windows, metric, label, slot)
        _set_first_limits(windows, thresholds, work, label, slot, required, any_serial)
        observe(scales, metric.point)
        seen = totals["seen"] + 1
        pause = seen % TEST_INTERVAL == 0 and find_stops(
            state.gaps, scales, windows.signs, seen, thresholds.absence_log_p
        )
        work.stopped[0], earlier = pause, work.n_silences[0]
        if excess >= 0:
            check_balls(state, thresholds, metric, work, label, arrivals.timestamps[step])
        totals["seen"] += 1
        totals["scored"] += arrivals.predicted[step] >= 0
        totals["correct"] += arrivals.predicted[step] == label
        for index in range(earlier, work.n_silences[0]):
            pause |= work.silences[index]["stage"] > CONFIRMED
        if pause or work.n_silences[0] > work.limits.shape[2]:
            return step + 1
    return stop


@compact_kernel
def _insert(windows: Windows, thresholds: Thresholds, quantized: NDArray[np.int16], label: int, width: int) -> int:
    """Give the arrival a slot, which is that of the oldest instance if the window is full, and size its balls."""
    window, length = windows.classes[label], windows.instances.shape[1]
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


@inline_kernel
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
