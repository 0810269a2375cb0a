"""Where things go in the report's chart: accuracy above, flags below, and episodes across both."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import floor

from driftwake.replay.figures import moment, percent
from driftwake.replay.history import Window, round_size
from driftwake.replay.summary import Summary

_MOST_TICKS = 8
_MARKER_WIDTH = 22


@dataclass(frozen=True)
class Span:
    x: float
    width: float


class Chart:
    """The horizontal axis counts labelled examples, so a quiet weekend takes no room."""

    width, height = 1000, 440
    left, right = 48, 984
    top, bottom = 28, 280
    flags_top, flags_bottom = 324, 396

    def __init__(self, summaries: Sequence[Summary], timed: bool) -> None:
        self._first = summaries[0]
        self._timed = timed
        windows = self._first.windows
        self._shares = {
            "majority": [window.scores.majority_accuracy or 0 for window in windows],
            "last-label": [window.scores.last_label_accuracy or 0 for window in windows],
            **{one.learner: [window.scores.accuracy or 0 for window in one.windows] for one in summaries},
        }
        self._lowest_tenth = min(floor(10 * min(map(min, self._shares.values()))), 9)
        size = windows[0].scores.labelled
        self.most_flags = round_size(max(max(window.flags.values()) for window in windows) or size)

    def lines(self) -> dict[str, str]:
        """SVG points by predictor, the baselines first so that they lie beneath."""
        xs = [span.x + span.width / 2 for span in map(self.span, self._first.windows)]
        lines = {}
        for name, shares in self._shares.items():
            points = [(self.left, shares[0]), *zip(xs, shares, strict=True), (self.right, shares[-1])]
            lines[name] = " ".join(f"{x:.1f},{self._y(share)}" for x, share in points)
        return lines

    def levels(self) -> list[tuple[float, str]]:
        step = 2 if self._lowest_tenth < 4 else 1
        return [(self._y(tenth / 10), f"{10 * tenth}%") for tenth in range(10, self._lowest_tenth - 1, -step)]

    def ticks(self) -> list[tuple[float, str, str]]:
        """A count of examples, with the time of its window where there are times."""
        windows = self._first.windows
        starts = [window.start for window in windows]
        ticks = []
        for place in range(0, self._first.labelled, round_size(self._first.labelled / _MOST_TICKS)):
            when = moment(windows[bisect_right(starts, place) - 1].first_timestamp, True) if self._timed else ""
            ticks.append((self._x(place), f"{place:,}", when[:16]))
        return ticks

    def span(self, window: Window) -> Span:
        return self._between(window.start, window.start + window.scores.labelled)

    def bar(self, flags: int) -> float:
        """The height for so many flags. A single one still shows."""
        return flags and max(round((self.flags_bottom - self.flags_top) * flags / self.most_flags, 1), 1)

    def bands(self) -> list[tuple[int, Span, bool]]:
        """Each episode's number and extent, and whether there is room to write the number."""
        bands, free_from = [], 0.0
        for number, episode in enumerate(self._first.episodes, 1):
            span = self._between(episode.start, self._first.labelled if episode.end is None else episode.end)
            numbered = span.x >= free_from
            if numbered:
                free_from = span.x + _MARKER_WIDTH
            bands.append((number, Span(span.x, max(span.width, 2)), numbered))
        return bands

    def tooltip(self, number: int) -> str:
        window = self._first.windows[number]
        return "\n".join(
            [
                f"{moment(window.first_timestamp, self._timed)} to {moment(window.last_timestamp, self._timed)}",
                *(f"{name}: {percent(shares[number])}" for name, shares in reversed(self._shares.items())),
                *(f"{level} flags: {count:,}" for level, count in window.flags.items()),
            ]
        )

    def _between(self, start: int, end: int) -> Span:
        return Span(self._x(start), round(self._x(end) - self._x(start), 1))

    def _x(self, examples: int) -> float:
        return round(self.left + (self.right - self.left) * examples / self._first.labelled, 1)

    def _y(self, share: float) -> float:
        return round(self.top + (self.bottom - self.top) * (1 - share) / (1 - self._lowest_tenth / 10), 1)
