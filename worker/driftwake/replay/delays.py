"""The delays from feature to label in a replay, in memory that does not grow with the stream."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

_STEPS_PER_DOUBLING = 64


class Delays(Struct):
    """From feature to label, in milliseconds. The median and the 95th percentile are good to about 1%."""

    median: int
    p95: int
    longest: int


class DelayHistogram:
    """Counts delays by their logarithm."""

    def __init__(self) -> None:
        self._counts = np.zeros(64 * _STEPS_PER_DOUBLING, np.int64)
        self._longest = 0

    def add(self, delays: list[int | None]) -> NDArray[np.int64]:
        """Count those of labels that came. Returns all as an array, with 0 for a default label or an early one."""
        if None in delays:
            came = np.array([delay for delay in delays if delay is not None], np.int64).clip(0)
            every = np.array([delay or 0 for delay in delays], np.int64).clip(0)
        else:
            came = every = np.fromiter(delays, np.int64, len(delays)).clip(0)
        steps = np.rint(np.log2(came + 1.0) * _STEPS_PER_DOUBLING).astype(np.intp)
        self._counts += np.bincount(steps, minlength=len(self._counts))
        self._longest = int(came.max(initial=self._longest))
        return every

    def summary(self) -> Delays | None:
        reached = self._counts.cumsum()
        if not reached[-1]:
            return None
        steps = reached.searchsorted([0.5 * reached[-1], 0.95 * reached[-1]]).tolist()
        median, p95 = (min(round(2 ** (step / _STEPS_PER_DOUBLING)) - 1, self._longest) for step in steps)
        return Delays(median, p95, self._longest)
