"""Absences: stretches in which a region gets few of its usual arrivals, found by a Bernoulli CUSUM (Page, 1954).

An absence that ended shows that a region empties with no drift, as at night or between bursts. A later silence there
counts only once it is several times as long.
"""

from math import log, log1p

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel

ABSENCE = np.dtype(
    [
        ("share", np.float64),  # of the arrivals, that the region usually gets
        ("miss_score", np.float64),  # what a miss adds to `score`
        ("significant", np.float64),  # the `peak` that chance seldom reaches
        ("score", np.float64),  # the log-likelihood ratio for an absence since `start`
        ("peak", np.float64),
        ("recovery", np.float64),  # a second CUSUM: the hits beyond those of a region that is still thin
        ("start", np.float64),  # times count the arrivals of the class
        ("peak_at", np.float64),
        ("longest", np.float64),  # the length of the longest significant absence that has ended
        ("longest_end", np.float64),  # when the last one of about that length ended
    ]
)
MEMORY = 40
"""A gap is remembered for so many times its length. A week is 28 nights of six hours."""
_EARLY_MARGIN, _MARGIN = 10, 3
"""The multiple of its longest gap that a silence must reach. A weekend is up to ten nights."""
_ABSENT_RATE = 1 / 8
"""The share of its usual arrivals that an absent region is taken to keep."""
_HIT_SCORE = log(_ABSENT_RATE)
_THIN_RATE, _RECOVERY = 0.7, 6.0
"""An absence ends at so many hits beyond this share of the usual ones. A region that has thinned out stays absent."""
CHANCE_MARGIN = 5.0
"""The log of how unlikely a gap must be, as the longest of many, to show that arrivals are not independent."""


@inline_kernel
def required_silence(longest: float, age: float) -> float:
    """The silence that is evidence where gaps of `longest` have ended, in a stream that was watched for `age`.

    Until a week of such gaps has passed, a longer cycle may still be to come.
    """
    return longest * (_EARLY_MARGIN if age < MEMORY * longest else _MARGIN)


@inline_kernel
def watch(absence: np.void, share: float, window: int, now: float) -> None:
    """Start a CUSUM for a region that usually gets `share` of the arrivals."""
    absence["share"], absence["miss_score"] = share, log1p(-share * _ABSENT_RATE) - log1p(-share)
    absence["significant"] = log1p(share * window) + CHANCE_MARGIN
    absence["score"] = absence["peak"] = absence["recovery"] = absence["longest"] = 0
    absence["start"] = absence["peak_at"] = absence["longest_end"] = now


@inline_kernel
def observe(absence: np.void, misses: int, hit: np.bool_, now: float) -> None:
    """Take in a run of misses, and then perhaps a hit. `now` counts them."""
    score = absence["score"] + misses * absence["miss_score"]
    if score > absence["peak"]:
        absence["peak"], absence["peak_at"] = score, now - hit
    absence["score"] = score + hit * _HIT_SCORE
    if absence["peak"] >= absence["significant"]:
        thin = _THIN_RATE * absence["share"]
        absence["recovery"] = max(absence["recovery"] - misses * thin, 0) + hit * (1 - thin)
        if absence["recovery"] < _RECOVERY:
            return
        length = absence["peak_at"] - absence["start"]
        if 2 * length > absence["longest"]:
            absence["longest"], absence["longest_end"] = max(absence["longest"], length), now
    elif absence["score"] > 0:
        return
    absence["score"] = absence["peak"] = absence["recovery"] = 0
    absence["start"] = absence["peak_at"] = now


@inline_kernel
def observe_all(absence: np.void, hits: NDArray[np.int64], start: int, now: int) -> None:
    """Take in all the arrivals after the time `start`. `hits` are positions among them, from 0."""
    last = -1
    for position in hits:
        observe(absence, position - last - 1, np.bool_(True), float(start + position + 1))
        last = position
    observe(absence, now - start - last - 1, np.bool_(False), float(now))


@inline_kernel
def current_length(absence: np.void, hits: NDArray[np.int64], count: int) -> int:
    """The likeliest length of the absence at the end of `count` arrivals, which may span a few stray `hits`."""
    length, best = count, count * absence["miss_score"] + len(hits) * (_HIT_SCORE - absence["miss_score"])
    for index in range(len(hits)):
        later, strays = count - 1 - hits[index], len(hits) - 1 - index
        score = (later - strays) * absence["miss_score"] + strays * _HIT_SCORE
        if score >= best:
            length, best = later, score
    return length
