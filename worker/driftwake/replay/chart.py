"""The geometry of the report's SVG charts: a lane of episodes for each cause, accuracy, and flags below."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import floor
from typing import NamedTuple

from driftwake.records import ALL_CAUSES, CAUSES, Cause
from driftwake.replay.episodes import Episode
from driftwake.replay.formatting import format_time, percent
from driftwake.replay.history import round_size
from driftwake.replay.summary import Summary

_MAX_TICKS = 8
_ENOUGH_RECORDS = 100
_BETWEEN_EXAMPLES = "input_changed", "label_flood", "label_silence"
"""The causes of episodes that can be raised while no example is scored."""
_MARKER_WIDTH = _LANE_HEIGHT = 22
_ACCURACY_HEIGHT, _FLAGS_HEIGHT, _GAP, _AXIS_HEIGHT = 252, 72, 44, 44


@dataclass(frozen=True)
class Span:
    """A horizontal extent, in SVG units."""

    x: float
    width: float


@dataclass(frozen=True)
class Column:
    """One window of a chart: its place on the horizontal axis, its times, and its flags by level or cause."""

    start: int
    size: int
    first_timestamp: int
    last_timestamp: int
    flags: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Line:
    """A series of accuracies, with one for each column or else None. `style` is its CSS class."""

    name: str
    style: str
    accuracies: Sequence[float | None]


class Extent(NamedTuple):
    """An episode's start and end on a chart's axis. `position` counts the summary's episodes from 1."""

    position: int
    episode: Episode
    start: int
    end: int | None


@dataclass(frozen=True)
class Band:
    """An episode's extent. `index` counts the summary's episodes from 1, and `number` is None with no room for it."""

    index: int
    number: int | None
    cause: Cause
    span: Span
    y: int
    """The middle of its cause's lane."""


class Chart:
    """Computes a chart's coordinates, in SVG units. Its axis counts records, so a quiet weekend takes no room."""

    width, left, right = 1000, 48, 984

    def __init__(self, columns: list[Column], lines: list[Line], episodes: list[Extent], timed: bool) -> None:
        """A later line lies beneath an earlier one."""
        self.columns = columns
        self.lines = [line for line in lines if any(accuracy is not None for accuracy in line.accuracies)]
        self.causes = [cause for cause in ALL_CAUSES if any(one.episode.cause == cause for one in episodes)]
        self.has_flags = bool(columns[0].flags)
        self._episodes, self._timed = episodes, timed
        self._length = columns[-1].start + columns[-1].size
        lowest = min((one for line in self.lines for one in line.accuracies if one is not None), default=0)
        self._lowest_tenth = min(floor(10 * lowest), 9)
        tallest = max(max(column.flags.get("below_alpha", 0), _confirmed(column)) for column in columns)
        self.most_flags = round_size(tallest or columns[0].size)
        self.top = 12 + _LANE_HEIGHT * len(self.causes)
        self.bottom = self.top + _ACCURACY_HEIGHT * bool(self.lines)
        self.flags_top = self.bottom + _GAP
        self.axis = self.flags_top + _FLAGS_HEIGHT if self.has_flags else self.bottom
        self.height = self.axis + _AXIS_HEIGHT

    def polylines(self, line: Line) -> Iterator[str]:
        """SVG points for each run of columns in which the line has a value."""
        spans = zip(map(self.span, self.columns), line.accuracies, strict=True)
        for _, run in groupby(spans, lambda pair: pair[1] is None):
            if known := [(span, self._y(accuracy)) for span, accuracy in run if accuracy is not None]:
                (first, first_y), (last, last_y) = known[0], known[-1]
                middles = [(span.x + span.width / 2, y) for span, y in known]
                yield " ".join(f"{x:.1f},{y}" for x, y in [(first.x, first_y), *middles, (last.x + last.width, last_y)])

    def levels(self) -> list[tuple[float, str]]:
        """The y and the text of each gridline."""
        tenths = range(10, self._lowest_tenth - 1, -2 if self._lowest_tenth < 4 else -1) if self.lines else ()
        levels: list[tuple[float, str]] = [(self._y(tenth / 10), f"{10 * tenth}%") for tenth in tenths]
        return levels + ([(self.flags_top, f"{self.most_flags:,}"), (self.axis, "0")] if self.has_flags else [])

    def ticks(self) -> list[tuple[float, str, str]]:
        """The x of each tick, its count of records, and the time of its window where there are times."""
        starts = [column.start for column in self.columns]
        ticks = []
        for position in range(0, self._length, round_size(self._length / _MAX_TICKS)):
            column = self.columns[bisect_right(starts, position) - 1]
            when = format_time(column.first_timestamp, True) if self._timed else ""
            ticks.append((self._x(position), f"{position:,}", when[:16]))
        return ticks

    def span(self, column: Column) -> Span:
        """The extent of one window."""
        return self._between(column.start, column.start + column.size)

    def bars(self, column: Column) -> Iterator[tuple[str, float, float]]:
        """The style, y and height of each bar. The causes are stacked, in front of `below_alpha`."""
        base = float(self.axis)
        for kind, flags in column.flags.items():
            if flags:
                height = max(round(_FLAGS_HEIGHT * flags / self.most_flags, 1), 1)  # a single one still shows
                yield kind, round(base - height, 1), height
                base -= height * (kind in CAUSES)

    def bands(self) -> Iterator[Band]:
        next_free_x = dict.fromkeys(self.causes, 0.0)
        for index, episode, start, end in self._episodes:
            span, cause = self._between(start, self._length if end is None else end), episode.cause
            number = episode.event.episode if span.x >= next_free_x[cause] else None
            if number is not None:
                next_free_x[cause] = span.x + _MARKER_WIDTH
            y = _LANE_HEIGHT * self.causes.index(cause) + _LANE_HEIGHT // 2 + 2
            yield Band(index, number, cause, Span(span.x, max(span.width, 2)), y)

    def tooltip(self, number: int) -> str:
        """The hover text of the window with this index."""
        column = self.columns[number]
        return "\n".join(
            [
                " to ".join(format_time(end, self._timed) for end in (column.first_timestamp, column.last_timestamp)),
                *(f"{line.name}: {percent(line.accuracies[number])}" for line in self.lines),
                *(f"{kind} flags: {count:,}" for kind, count in column.flags.items()),
            ]
        )

    def _between(self, start: int, end: int) -> Span:
        return Span(self._x(start), round(self._x(end) - self._x(start), 1))

    def _x(self, records: int) -> float:
        return round(self.left + (self.right - self.left) * records / self._length, 1)

    def _y(self, accuracy: float) -> float:
        return round(self.top + _ACCURACY_HEIGHT * (1 - accuracy) / (1 - self._lowest_tenth / 10), 1)


def chart_of_examples(summaries: Sequence[Summary], timed: bool, *, all_episodes: bool) -> Chart:
    """The chart over labelled examples. All but the learners' own lines are of the first summary.

    With `all_episodes`, those that were raised after the last label are drawn at the right edge.
    """
    first = summaries[0]
    scores = [window.scores for window in first.windows]
    lines = [Line(one.learner, one.learner, [window.scores.accuracy for window in one.windows]) for one in summaries]
    lines.append(Line(f"expected of {first.learner}", "expected", [one.expected_accuracy for one in scores]))
    if len(first.classes) <= 2:  # else the user's model answers an easier question than the other lines
        users = [one.comparison.user.accuracy if one.comparison else None for one in scores]
        lines.append(Line("your model", "user", users))
    lines.append(Line("last label", "last-label", [one.last_label_accuracy for one in scores]))
    lines.append(Line("majority class", "majority", [one.majority_accuracy for one in scores]))
    columns = [
        Column(
            window.start,
            window.scores.labelled,
            window.first_timestamp,
            window.last_timestamp,
            {"below_alpha": window.flags["below_alpha"], **window.confirmed},
        )
        for window in first.windows
    ]
    episodes = [
        Extent(position, one, one.start, one.end)
        for position, one in enumerate(first.episodes, 1)
        if all_episodes or one.cause not in _BETWEEN_EXAMPLES or one.raised <= columns[-1].last_timestamp
    ]
    sizes = [column.size for column in columns]
    return Chart(columns, [_without_small_samples(line, sizes) for line in lines], episodes, timed)


def chart_of_predictions(summary: Summary, timed: bool) -> Chart:
    """The chart over all predictions, labelled or not."""
    windows = summary.prediction_windows
    real = Line(f"{summary.learner}, where labelled", summary.learner, [window.accuracy for window in windows])
    expected = Line(f"expected of {summary.learner}", "expected", [window.expected_accuracy for window in windows])
    lines = [
        _without_small_samples(real, [window.labelled for window in windows]),
        _without_small_samples(expected, [window.size for window in windows]),
    ]
    columns = [Column(one.start, one.size, one.first_timestamp, one.last_timestamp) for one in windows]
    episodes = [
        Extent(position, one, one.predictions_at_start, one.predictions_at_end)
        for position, one in enumerate(summary.episodes, 1)
    ]
    return Chart(columns, lines, episodes, timed)


def _without_small_samples(line: Line, sizes: list[int]) -> Line:
    """A line without the points of the windows with very few records, whose 0% or 100% would look like a change."""
    least = min(_ENOUGH_RECORDS, max(sizes) / 4)
    kept = [accuracy if size >= least else None for accuracy, size in zip(line.accuracies, sizes, strict=True)]
    return Line(line.name, line.style, kept)


def _confirmed(column: Column) -> int:
    return sum(column.flags.get(cause, 0) for cause in CAUSES)
