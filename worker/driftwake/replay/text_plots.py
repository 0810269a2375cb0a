"""Draws the report's precision-recall curve and calibration plot in characters, side by side, for a terminal."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from driftwake.replay.alert_figures import ModelThresholds
from driftwake.replay.plots import Plot, Point, calibration_plot, precision_recall_plot

_COLUMNS, _ROWS, _MARGIN = 31, 11, 7
_MARKS, _USER, _RUN, _REFERENCE = "*+x#", "o", "@", "."


def text_plots(models: Sequence[ModelThresholds]) -> list[str]:
    """The lines of both plots and of their legend, within 80 columns. Empty if there is no curve."""
    curve, calibration = precision_recall_plot(models), calibration_plot(models)
    if not (curve and calibration):
        return []
    marks = [_USER if model.style == "user" else _MARKS[number] for number, model in enumerate(models)]
    both = _draw(curve, marks, "precision, by recall"), _draw(calibration, marks, "positives, by mean score")
    legend = [f"{mark} {model.name}" for mark, model in zip(marks, models, strict=True)]
    legend += f"{_RUN} this run", f"{_REFERENCE} guessing; calibrated"
    lines = [f"{left:<{_MARGIN + _COLUMNS + 2}}{right}".rstrip() for left, right in zip(*both, strict=True)]
    return [*lines, " " * _MARGIN + "  ".join(legend)]


def _draw(plot: Plot, marks: list[str], title: str) -> list[str]:
    axes, grid = plot.axes, np.full((_ROWS, _COLUMNS), " ")

    def cell(x: float, y: float) -> tuple[int, int]:
        across, down = (x - axes.left) / (axes.right - axes.left), (y - axes.top) / (axes.bottom - axes.top)
        return round(down * (_ROWS - 1)), round(across * (_COLUMNS - 1))

    def trace(points: list[Point], mark: str) -> None:
        for start, end in pairwise([*points[:1], *points]):
            for x, y in np.linspace(start, end, _COLUMNS).tolist():
                grid[cell(x, y)] = mark

    trace(plot.reference, _REFERENCE)
    for series, mark in reversed(list(zip(plot.series, marks, strict=True))):
        trace(series.points, mark)
    for run in filter(None, (series.run for series in plot.series)):
        grid[cell(run.x, run.y)] = _RUN
    levels, ticks = [""] * _ROWS, ""
    for share, name in sorted(axes.ticks()):
        row, column = cell(axes.x(share), axes.y(share))
        levels[row] = name
        ticks = f"{ticks} ".ljust(_MARGIN + min(column - len(name) // 2, _COLUMNS - len(name))) + name
    rows = [f"{level:>{_MARGIN - 1}}|{''.join(row)}" for level, row in zip(levels, grid, strict=True)]
    return [" " * _MARGIN + title, *rows, ticks]
