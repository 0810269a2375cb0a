"""The geometry of two square plots: precision against recall, and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10, sqrt
from typing import NamedTuple, TypeAlias

from driftwake.replay.alert_figures import ModelThresholds, score
from driftwake.replay.formatting import percent
from driftwake.replay.threshold_counts import CalibrationBin, as_decimal

_RARE = 0.1
"""Nearly all scores of a class with a smaller share of the labels are near 0, so its calibration has log axes."""
_MOST_DECADES = 5
_Z = 1.96

Point: TypeAlias = tuple[float, float]


class Dot(NamedTuple):
    """A marked point with its hover text. `whisker` has the two y of its interval."""

    x: float
    y: float
    title: str
    whisker: tuple[float, float] | None = None


class Series(NamedTuple):
    """One model's line, its dots, and the point at which it ran."""

    style: str
    points: list[Point]
    dots: list[Dot]
    run: Dot | None = None


@dataclass(frozen=True)
class Axes:
    """Two axes up to 1, in SVG units: linear from 0, or logarithmic over so many `decades`."""

    decades: int = 0
    width, height, left, right, top, bottom = 400, 330, 62, 380, 12, 282

    def x(self, share: float) -> float:
        return round(self.left + (self.right - self.left) * self._position(share), 1)

    def y(self, share: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * self._position(share), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """The value and the text of each gridline."""
        shares = [10.0**-power for power in range(self.decades + 1)] if self.decades else [n / 5 for n in range(6)]
        return [(share, f"{100 * share:g}%") for share in shares]

    def line(self, points: Sequence[Point]) -> list[Point]:
        return [(self.x(x), self.y(y)) for x, y in points]

    def _position(self, share: float) -> float:
        """What is below a logarithmic axis lies on its end."""
        return 1 + log10(max(share, 10**-self.decades)) / self.decades if self.decades else share


class Plot(NamedTuple):
    """`reference` is a dashed line to judge the series by."""

    axes: Axes
    reference: list[Point]
    series: list[Series]


def precision_recall_plot(models: Sequence[ModelThresholds]) -> Plot | None:
    """The dots are the table's rows, and the reference is the precision of guessing. None with no true alert."""
    if not any(model.thresholds.curve for model in models):
        return None
    axes, first, series = Axes(), models[0].thresholds, []
    for name, style, own, run in models:
        listed = {row.threshold for row in own.table}
        dots = [
            _point(axes, f"{name}, threshold {as_decimal(point.threshold)}", point.precision, point.recall)
            for point in own.curve
            if point.threshold in listed
        ]
        ran = None
        if run and run.precision is not None and run.recall is not None:
            ran = _point(axes, f"{name}, this run", run.precision, run.recall)
        series.append(Series(style, axes.line([(point.recall, point.precision) for point in own.curve]), dots, ran))
    guessing = first.positives / first.labelled
    return Plot(axes, axes.line([(0, guessing), (1, guessing)]), series)


def calibration_plot(models: Sequence[ModelThresholds]) -> Plot | None:
    """Each bin's share of positives against its mean score. The reference is the diagonal. None with no labels."""
    if not (bins := [one for model in models for one in model.thresholds.calibration]):
        return None
    axes, first, series = Axes(), models[0].thresholds, []
    if first.positives < _RARE * first.labelled:
        least = min(share for one in bins for share in (one.mean_score, one.positive_rate, 0.01) if share)
        axes = Axes(min(-floor(log10(least)), _MOST_DECADES))
    for name, style, own, _ in models:
        line = axes.line([(one.mean_score, one.positive_rate) for one in own.calibration])
        series.append(Series(style, line, [_bin(axes, name, one) for one in own.calibration]))
    return Plot(axes, axes.line([(0, 0), (1, 1)]), series)


def _point(axes: Axes, name: str, precision: float, recall: float) -> Dot:
    return Dot(axes.x(recall), axes.y(precision), f"{name}: precision {percent(precision)}, recall {percent(recall)}")


def _bin(axes: Axes, name: str, one: CalibrationBin) -> Dot:
    low, high = _wilson_interval(one.positives, one.examples)
    title = (
        f"{name}, scores from {one.low:g} to {one.high:g}, with a mean of {score(one.mean_score)}: "
        f"{one.positives:,} of {one.examples:,} were positive ({percent(one.positive_rate)})"
    )
    return Dot(axes.x(one.mean_score), axes.y(one.positive_rate), title, (axes.y(low), axes.y(high)))


def _wilson_interval(positives: int, examples: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a share.

    >>> [round(end, 3) for end in _wilson_interval(5, 50)]
    [0.043, 0.214]
    """
    middle, spread = positives + _Z**2 / 2, _Z * sqrt(positives * (examples - positives) / examples + _Z**2 / 4)
    return (middle - spread) / (examples + _Z**2), (middle + spread) / (examples + _Z**2)
