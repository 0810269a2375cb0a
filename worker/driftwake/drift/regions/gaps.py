"""The silence test for a whole class, category or range of a number, among all arrivals, against its own past gaps.

Balls cannot find these: only arrivals of a class test its balls, and among many features a ball spans much of each.
"""

from math import log, log1p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import Blocks
from driftwake.drift.regions.absences import CHANCE_MARGIN, MEMORY, required_silence
from driftwake.drift.regions.serial import POOLED, is_serial
from driftwake.drift.regions.thresholds import MIN_BALL_SIZE, log_p_value
from driftwake.learning.jit import compact_kernel, inline_kernel
from driftwake.learning.scaling import IS_CATEGORY, Scales

GAPS = np.dtype(
    [
        ("hits", np.float64),  # its recent arrivals after the first
        ("span", np.float64),  # the arrivals of any kind among which they came
        ("gaps", np.float64),  # the gaps that have ended
        ("next", np.float64),  # one more than the stream index of its last arrival, or 0 if it had none
        ("longest", np.float64),  # the longest gap that is remembered
        ("longest_end", np.float64),
        ("longest_since", np.float64),  # the longest gap after that one, which takes over when it is forgotten
        ("stopped", np.float64),  # 0, JUST_STOPPED or STOPPED
    ]
)
JUST_STOPPED, STOPPED = 1, 2
"""The kernel sets the first, and the detector the second once it has raised the flags. An arrival clears them."""
_RATE_HITS = 2000
"""A share is estimated from between half as many arrivals and these."""
_MIN_MEMORY = 20_000
_MIN_SHARE = 0.02
"""Rarer categories come and go as a matter of course, as products and campaigns do."""
_LONGEST_BURST, _DOMINANT_SILENCE = 100, 1000
"""What is common falls silent in any burst of something rare. A silence must be as long as the first, and as the
second times the square of its share."""
TEST_INTERVAL = 16
"""`find_stops` runs after every so many arrivals."""
BINS = 16


class Gaps(NamedTuple):
    """One GAPS for each class, for each category, and for each bin of a number."""

    classes: NDArray[np.void]
    columns: NDArray[np.void]
    """Columns × bins. A category uses only the first."""
    edges: NDArray[np.float32]
    """Columns × (bins − 1): the least value of each bin after the first. NaN until a number has had enough values."""


def new_gaps(classes: int, columns: int) -> Gaps:
    edges = np.full((columns, BINS - 1), np.nan, np.float32)
    return Gaps(np.zeros(classes, GAPS), np.zeros((columns, BINS), GAPS), edges)


def fix_bins(gaps: Gaps, scales: Scales, sample: NDArray[np.float32], seen: int) -> None:
    """Cut each number that has no bins at its quantiles, if `sample`, examples × columns, has enough of its values."""
    for column in np.flatnonzero(np.isnan(gaps.edges[:, 0]) & (scales[IS_CATEGORY] == 0)).tolist():
        values = np.sort(sample[~np.isnan(sample[:, column]), column])
        if len(values) >= BINS * BINS:
            gaps.edges[column] = values[np.arange(1, BINS) * len(values) // BINS]
            gaps.columns["next"][column] = seen


@compact_kernel
def add_hits(gaps: Gaps, blocks: Blocks, n_categories: int, label: int, row: NDArray[np.float32], index: int) -> None:
    """Take in the arrival with this stream index, whose categories are the first of `blocks.categories`."""
    _hit(gaps.classes[label], index)
    for at in range(n_categories):
        _hit(gaps.columns[blocks.categories[at], 0], index)
    for column in blocks.numeric:
        if column < len(row) and not np.isnan(row[column] + gaps.edges[column, 0]):
            edges, below = gaps.edges[column], 0
            for edge in range(BINS - 1):
                below += edges[edge] <= row[column]
            _hit(gaps.columns[column, below], index)


@compact_kernel
def find_stops(gaps: Gaps, scales: Scales, signs: NDArray[np.float64], seen: int, log_level: float) -> bool:
    """Mark each class, category and bin that has stopped after `seen` arrivals, and tell whether there is any."""
    found = False
    for label in range(len(gaps.classes)):
        found |= _test(gaps.classes[label], seen, 0.0, log_level)
    for column in range(len(gaps.columns)):
        for part in range(1 if scales[IS_CATEGORY, column] else 0 if is_serial(signs, POOLED, column) else BINS):
            found |= _test(gaps.columns[column, part], seen, _MIN_SHARE, log_level)
    return found


@inline_kernel
def _hit(one: np.void, index: int) -> None:
    gap = index - one["next"]
    if one["next"]:
        halved = 0.5 if one["hits"] >= _RATE_HITS else 1.0
        one["hits"], one["span"] = halved * one["hits"] + 1, halved * one["span"] + gap + 1
    one["next"], one["stopped"] = index + 1, 0
    one["gaps"] += gap > 0
    one["longest_since"] = max(one["longest_since"], gap)
    if gap >= one["longest"] or index - one["longest_end"] > max(MEMORY * one["longest"], _MIN_MEMORY):
        one["longest"], one["longest_end"], one["longest_since"] = one["longest_since"], index, 0


@inline_kernel
def _test(one: np.void, seen: int, min_share: float, log_level: float) -> bool:
    """Mark it as stopped, and say so, if its silence is too long both for chance and for its own past."""
    silence, hits, span, longest = seen - one["next"], one["hits"], one["span"], one["longest"]
    if silence <= longest or one["stopped"] or one["gaps"] <= MIN_BALL_SIZE or hits < min_share * span:
        return False
    share = hits / (span + 1)
    if (
        silence < max(_LONGEST_BURST, _DOMINANT_SILENCE * (share * share))
        or log_p_value(span, hits, silence) >= log_level
    ):
        return False
    independent = -longest * log1p(-share) < log(one["gaps"]) + CHANCE_MARGIN
    if not independent and silence < required_silence(longest, one["next"]):
        return False
    one["stopped"] = JUST_STOPPED
    return True
