"""`alert_rate`: a threshold that follows the recent scores, so that a fixed share of the predictions are alerts.

It is a quantile of a histogram of the scores, with exponential decay. A quantile lags a trend, so the share that it
aims at is corrected by how far the alerts have been over or under their budget.
"""

from collections.abc import Sequence
from math import exp
from operator import ge

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.durations import DAY, HOUR
from driftwake.pipeline.config import DecisionConfig
from driftwake.pipeline.id_hash import draw
from driftwake.state.manifest import Section

STEP = 32
"""The threshold moves after so many scores, counted from the first, so batching changes nothing."""
LEAST_MEMORY = 30
_YOUNG_SHARE = 0.1
"""The memory is at most this share of all alerts so far, since a young model's scores change quickly."""
_USUAL_EXCESS = 0.27
"""As a share of the memory. Beyond it, either way, the histogram is stale and so decays faster."""

_EDGES = np.array([0, *(1 / (1 + np.exp(-np.arange(-320, 321) / 16))), 1, np.nextafter(1, 2)])
"""The edges of the bins, a 16th apart in log-odds. No probability reaches the last."""
_BINS = len(_EDGES) - 1
_NO_SCORE = -1
_WEIGHT = np.dtype("<f4")


class Cutoff(Struct, array_like=True, frozen=True):
    """Where the budget runs out: every score above one bin is an alert, and a share of those in it.

    Many scores can be equal, as those of a vote are. So within the bin a hash of the id decides.
    """

    bin: int = _BINS - 1
    share: float = 0.0

    @property
    def threshold(self) -> float:
        """The edge of the bin that is nearer to the cutoff."""
        return float(_EDGES[self.bin + (self.share < 0.5)])

    def thresholds(self, ids: Sequence[str], scores: NDArray[np.float64], timestamps: Sequence[int]) -> list[float]:
        """`AlertBudget.take`, for a cutoff that does not move."""
        return self.of_bins(ids, _bins(scores).tolist())

    def of_bins(self, ids: Sequence[str], bins: list[int]) -> list[float]:
        low, high = _EDGES[self.bin : self.bin + 2].tolist()
        if self.bin not in bins:
            return [low] * len(ids)
        rows = zip(ids, bins, strict=True)
        return [high if bin == self.bin and draw(id, b"alert_rate") >= self.share else low for id, bin in rows]


class AlertBudget(Struct):
    """The recent scores of a model, and the cutoff that follows from them."""

    positive_class: str | None = None
    rate: float = 0.0
    """0 without `alert_rate`."""
    histogram: bytes = b""
    """The decayed count of each bin."""
    latest: list[int] = field(default_factory=list)
    """The bins of the scores since the last step."""
    latest_alerts: int = 0
    excess: float = 0.0
    """The alerts beyond the budget that are yet to be made up for. Negative if there were too few."""
    cutoff: Cutoff = Cutoff()
    scores: int = 0
    daily_scores: float = 0.0
    """Those of about the last day, up to `timestamp`."""
    timestamp: int = 0

    @property
    def memory(self) -> float:
        """The time constant of the histogram's decay and the largest excess, in alerts that the budget allows.

        It is a day's, so that the hours with the highest scores get the most alerts.
        """
        return max(self.rate * min(self.daily_scores, _YOUNG_SHARE * self.scores), LEAST_MEMORY)

    @property
    def applied(self) -> Cutoff:
        """The cutoff of the next prediction. While scores keep rising, no quantile of past ones holds the alerts."""
        return self.cutoff if self.excess < self.memory else Cutoff()

    def configure(self, config: DecisionConfig) -> None:
        """Follow the settings. The scores stay through a change of the rate."""
        if config.alert_rate is None or config.positive_class != self.positive_class:
            self.histogram, self.latest, self.latest_alerts, self.cutoff = b"", [], 0, Cutoff()
            self.scores, self.daily_scores, self.timestamp = 0, 0.0, 0
        if (wanted := (config.alert_rate or 0.0, config.positive_class)) != (self.rate, self.positive_class):
            (self.rate, self.positive_class), self.excess = wanted, 0.0
            if self.histogram:
                self.cutoff = _cutoff(np.frombuffer(self.histogram, _WEIGHT), self.rate)

    def take(self, ids: Sequence[str], scores: NDArray[np.float64], timestamps: Sequence[int]) -> list[float]:
        """Count the next predictions, and give the threshold from which each is an alert. NaN is no score."""
        binned, thresholds = _bins(scores), list[float]()
        ends = (np.flatnonzero(binned != _NO_SCORE)[STEP - len(self.latest) - 1 :: STEP] + 1).tolist()
        bins, listed = binned.tolist(), scores.tolist()
        for start, stop in zip([0, *ends], [*ends, len(ids)], strict=True):
            part = bins[start:stop]
            thresholds += (own := self.applied.of_bins(ids[start:stop], part))
            self.latest_alerts += sum(map(ge, listed[start:stop], own))
            self.latest += [one for one in part if one != _NO_SCORE]
            if len(self.latest) == STEP:
                self._pass_time(timestamps[stop - 1])
                self._step()
        return thresholds

    def _pass_time(self, timestamp: int) -> None:
        """A step counts for an hour at most, so neither a pause nor a stray timestamp cuts the memory short."""
        elapsed = min(max(timestamp - self.timestamp, 0), HOUR)
        self.scores, self.daily_scores = self.scores + STEP, self.daily_scores * exp(-elapsed / DAY) + STEP
        if not self.timestamp - DAY < timestamp < self.timestamp:
            self.timestamp = timestamp

    def _step(self) -> None:
        rate, memory = self.rate, self.memory
        weights = np.bincount(self.latest, minlength=_BINS).astype(_WEIGHT)
        if self.histogram:
            decay = STEP * rate / memory * (1 + (min(self.excess / memory, 1) / _USUAL_EXCESS) ** 2)
            weights += np.frombuffer(self.histogram, _WEIGHT) * np.float32(exp(-decay))
        self.excess = max(self.excess + self.latest_alerts - STEP * rate, -memory)
        self.histogram, self.latest, self.latest_alerts = weights.tobytes(), [], 0
        self.cutoff = _cutoff(weights, rate * exp(-min(self.excess / memory, 1)))


ALERT_BUDGET = Section("alert_budget", AlertBudget, of_model=True)


def _bins(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.where(np.isnan(scores), _NO_SCORE, _EDGES.searchsorted(scores, side="right") - 1)


def _cutoff(weights: NDArray[np.float32], share: float) -> Cutoff:
    """The cutoff above which this share of a histogram lies."""
    from_top = weights[::-1].astype(np.float64).cumsum()
    wanted = min(share, 1) * from_top[-1]
    above = int(from_top.searchsorted(wanted))
    weight = float(weights[-1 - above])
    return Cutoff(_BINS - 1 - above, 1 - float(from_top[above] - wanted) / weight if weight else 0.0)
