"""The significance thresholds of the region test: how long a ball must be silent before that is evidence of drift.

A ball holds the k nearest of n examples, and a silence is a run of arrivals that miss it. If arrivals are exchangeable
with those examples, τ of them in a row miss it with probability ∏ (1 − k / (n + 1 + i)) over i = 0 … τ − 1, whatever
their distribution. Ties can only make a ball larger.
"""

from functools import lru_cache
from math import lgamma
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import compact_kernel

PHIS = np.array([0.025, 0.05, 0.1, 0.2, 0.3, 0.4])
"""The share of its class that each of an instance's balls holds."""
N_BALLS = len(PHIS)
MIN_BALL_SIZE = 10
"""A ball of fewer examples says too little of its own probability mass."""
NEVER = 32_000
"""A silence that is not reached."""
EPISODE_P_FACTOR = 1e-3
"""A confirmed instance counts towards an episode once its p-value has fallen by this factor again."""
UNFLAGGED, CONFIRMED, STRONGLY_CONFIRMED = range(3)
"""An instance's stages. At the last one it has counted towards an episode."""


class Thresholds(NamedTuple):
    """Lookup tables by n, the size of the class's window when an instance arrived."""

    ranks: NDArray[np.int64]
    """n × balls: k, or 0 where there is no such ball."""
    limits: NDArray[np.int16]
    """Stages × n × balls: the silence that takes an instance to its next stage."""
    absence_log_p: float
    """The log p-value below which a class or a category has stopped arriving."""


@lru_cache(maxsize=32)
def compute_thresholds(window: int, alpha: float) -> Thresholds:
    """The thresholds for windows of up to `window` instances, with a Bonferroni correction.

    α is shared among an instance's balls, and among the 1 + φ · window silences that each starts in its life.
    """
    sizes = np.arange(window + 1)[:, None]
    ranks = -(-sizes * np.rint(PHIS * 1000).astype(np.int64) // 1000)
    ranks[ranks < MIN_BALL_SIZE] = 0
    balls = np.maximum(np.count_nonzero(ranks, axis=1), 1)[:, None]
    log_level = np.log(alpha * (1 - EPISODE_P_FACTOR) / (balls * (1 + PHIS * window)))
    log_factorials = np.concatenate([[0], np.log(np.arange(1, window + NEVER + 2)).cumsum()])

    def shortest_silence(log_level: NDArray[np.float64]) -> NDArray[np.int64]:
        low, high = np.zeros_like(ranks), np.full_like(ranks, NEVER)
        while (high - low > 1).any():
            middle = (low + high) // 2
            log_numerator = log_factorials[sizes - ranks + middle] - log_factorials[sizes - ranks]
            significant = log_numerator - log_factorials[sizes + middle] + log_factorials[sizes] < log_level
            low, high = np.where(significant, low, middle), np.where(significant, middle, high)
        return np.asarray(high)

    confirming, strongly = shortest_silence(log_level), shortest_silence(log_level + np.log(EPISODE_P_FACTOR))
    limits = np.array([confirming, strongly, np.full_like(ranks, NEVER)], np.int16)
    return Thresholds(ranks, limits, float(np.log(alpha * EPISODE_P_FACTOR**2 / window)))


@compact_kernel
def log_p_value(size: float, rank: float, silence: float) -> float:
    """The log-probability of `silence` misses in a row, for a ball that holds `rank` of `size` examples."""
    outside = size + 1.0 - rank
    return lgamma(outside + silence) - lgamma(outside) - lgamma(size + 1.0 + silence) + lgamma(size + 1.0)
