"""The history of a replay: scores by window, alerts, flags, episodes and the join's delays."""

from collections import Counter
from collections.abc import Mapping
from itertools import count

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.batches import PredictionBatch
from driftwake.drift.flags import LABEL_CHANGED, STOPPED_ARRIVING, FlagBatch
from driftwake.pipeline.batches import ScoredBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.local import Step
from driftwake.records import CAUSES
from driftwake.replay.alerts import AlertLog
from driftwake.replay.delays import DelayHistogram
from driftwake.replay.episodes import EpisodeLog
from driftwake.replay.evaluation import Evaluation, Tally
from driftwake.replay.prediction_windows import Placed, PredictionWindows
from driftwake.replay.threshold_sweep import ThresholdSweep

MAX_WINDOWS = 200
_SMALLEST_WINDOW = 100
_FLAG_CAUSES = {"label_changed": LABEL_CHANGED, "stopped_arriving": STOPPED_ARRIVING}


def round_size(least: float) -> int:
    """The first of 1, 2, 5, 10, 20 and so on that is at least so large.

    >>> [round_size(least) for least in (0.3, 100, 101, 227)]
    [1, 100, 200, 500]
    """
    sizes = (int(digit * 10**power) for power in count() for digit in (1, 2, 5))
    return next(size for size in sizes if size >= least)


class Window(Struct):
    """A run of labelled examples, in the order in which they were scored."""

    start: int
    """How many were scored before it."""
    first_timestamp: int
    last_timestamp: int
    scores: Evaluation
    flags: dict[str, int]
    """By level."""
    confirmed: dict[str, int]
    """The confirmed flags, by cause."""


class Rejected(Struct):
    """The dead letters of one reason."""

    count: int
    first: str
    """The detail of the first."""


class History:
    """Collects what the summary and the report need from the tasks' outputs, in bounded memory."""

    def __init__(self, config: TaskConfig, examples: float, rows: int, timed: bool = True) -> None:
        """`examples` is about the most that can be scored, and `rows` predicted. They fix the sizes of windows.

        `timed` tells whether timestamps are real times.
        """
        self.window_size = _window_size(examples)
        self.windows: list[Window] = []
        self.predictions = PredictionWindows(_window_size(rows), rows)
        self.total = Tally(config.decision)
        self.sweep = ThresholdSweep(config, _window_size(rows), rows, timed)
        self.alerts = None if config.decision.alert_class is None else AlertLog(config.decision.alert_class)
        self.episodes = EpisodeLog()
        self.delays = DelayHistogram()
        self.rejections: dict[str, Rejected] = {}
        self.notices: dict[str, str] = {}
        """The latest message of each code."""
        self._held_for = config.join.label_timeout if config.join.holds else None
        self._open = Tally(config.decision)
        self._span = (0, 0)
        self._flags: Counter[tuple[int, str]] = Counter()
        """By window, and by cause or else `below_alpha`."""

    def add(self, by_partition: Mapping[int, Output]) -> None:
        """Take what the partitions made of one chunk of the stream."""
        if self.alerts:
            for partition, output in by_partition.items():
                self.alerts.add(partition, output)
        self._add(by_partition, self.predictions.add(by_partition))

    def add_step(self, step: Step) -> None:
        """`add`, for the shared topology."""
        if self.alerts:
            self.alerts.add_step(step)
        self._add({0: step.output}, self.predictions.add_step(step))

    def _add(self, by_task: Mapping[int, Output], placed: Placed) -> None:
        """Their predictions are counted already."""
        predicted_at = placed.times
        outputs, predicted_before = by_task.values(), self.predictions.count - len(predicted_at)
        scored = ScoredBatch.concat(output.scored for output in outputs)
        self.sweep.add_predictions(PredictionBatch.concat(output.predictions for output in outputs), placed.predictions)
        self.sweep.add_labels(scored, placed.scored)
        delays = self.delays.add(scored.delays)
        times = np.fromiter(scored.timestamps, np.int64, len(scored))
        times += delays if self._held_for is None else self._held_for
        if len(outputs) > 1:
            order = times.argsort(kind="stable")
            scored, times = scored.take(order.tolist()), times[order]

        before = self.total.size + self._open.size
        for output in outputs:
            self._add_flags(output.flags, times, before)
            for event in output.events:
                examples = before + int(times.searchsorted(event.timestamp))
                self.episodes.add(event, examples, predicted_before + int(predicted_at.searchsorted(event.timestamp)))
            for rejection in output.rejections:
                self.rejections.setdefault(rejection.reason, Rejected(0, rejection.detail)).count += 1
            self.notices |= {notice.code: notice.message for notice in output.notices}

        self._add_scored(scored, times)

    def finish(self) -> None:
        if self._open.size:
            self._close_window()
        for (number, kind), flags in self._flags.items():
            window = self.windows[min(number, len(self.windows) - 1)]
            window.flags["confirmed" if kind in CAUSES else kind] += flags
            if kind in CAUSES:
                window.confirmed[kind] += flags
                self.episodes.causes[kind].flags += flags

    def _add_flags(self, flags: FlagBatch, times: NDArray[np.int64], before: int) -> None:
        """Count each flag in the window of the example that was scored at its time."""
        windows = (before + times.searchsorted(flags.timestamps)) // self.window_size
        by_cause = [(cause, flags.causes == code) for cause, code in _FLAG_CAUSES.items()]
        for kind, of_kind in ("below_alpha", ~flags.confirmed), *by_cause:
            counts = np.bincount(windows[of_kind])
            self._flags.update({(window, kind): int(counts[window]) for window in counts.nonzero()[0].tolist()})

    def _add_scored(self, scored: ScoredBatch, times: NDArray[np.int64]) -> None:
        start = 0
        while start < len(scored):
            stop = min(start + self.window_size - self._open.size, len(scored))
            self._span = (self._span[0] if self._open.size else int(times[start]), int(times[stop - 1]))
            self._open.add(scored.slice(start, stop))
            if self._open.size == self.window_size:
                self._close_window()
            start = stop

    def _close_window(self) -> None:
        flags = {"below_alpha": 0, "confirmed": 0}, dict.fromkeys(_FLAG_CAUSES, 0)
        self.windows.append(Window(self.total.size, *self._span, self._open.evaluate(), *flags))
        self.total.merge(self._open)
        self._open.clear()


def _window_size(records: float) -> int:
    return round_size(max(records / MAX_WINDOWS, _SMALLEST_WINDOW))
