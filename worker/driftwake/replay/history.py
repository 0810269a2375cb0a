"""The history of a replay: scores by window, alerts, flags, episodes and the join's delays."""

from collections import Counter
from collections.abc import Mapping
from itertools import count

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from driftwake.batches import PredictionBatch
from driftwake.drift.flags import LABEL_CHANGED, STOPPED_ARRIVING, FlagBatch
from driftwake.pipeline.batches import ScoredBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.local import Step
from driftwake.records import ALL_CAUSES, CAUSES, Cause, DriftEvent
from driftwake.replay.alerts import AlertLog
from driftwake.replay.evaluation import Evaluation, Tally
from driftwake.replay.prediction_windows import Placed, PredictionWindows
from driftwake.replay.threshold_sweep import ThresholdSweep

MAX_WINDOWS = 200
MAX_EPISODES = 100
_SMALLEST_WINDOW = 100
_STEPS_PER_DOUBLING = 64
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


class Episode(Struct):
    """An episode of drift or of the label guard, placed among the scored examples and among the predictions."""

    start: int
    """How many examples had been scored when it was raised."""
    end: int | None
    """None if it had not ended by the end of the stream."""
    raised: int
    """The time of its `started` event."""
    event: DriftEvent
    """Its latest event."""
    predictions_at_start: int
    """How many predictions had been made when it was raised."""
    predictions_at_end: int | None
    started_summary: str
    """The summary of its `started` event."""

    @property
    def ending(self) -> str:
        """The summary of its `ended` event, without a repetition of `started_summary`."""
        return self.event.summary.removesuffix(f": {self.started_summary}")

    @property
    def cause(self) -> Cause:
        return self.event.cause or "stopped_arriving"


class CauseCounts(Struct):
    """The episodes and the confirmed flags of one cause."""

    episodes: int = 0
    open: int = 0
    """The episodes that had not ended by the end of the stream."""
    flags: int = 0


class Delays(Struct):
    """From feature to label, in milliseconds. The median and the 95th percentile are good to about 1%."""

    median: int
    p95: int
    longest: int


class Rejected(Struct):
    """The dead letters of one reason."""

    count: int
    first: str
    """The detail of the first."""


class History:
    """Collects what the summary and the report need from the tasks' outputs, in bounded memory."""

    def __init__(self, config: TaskConfig, examples: float, rows: int) -> None:
        """`examples` is about the most that can be scored, and `rows` predicted. They fix the sizes of windows."""
        self.window_size = _window_size(examples)
        self.windows: list[Window] = []
        self.predictions = PredictionWindows(_window_size(rows), rows)
        self.total = Tally(config.decision)
        self.sweep = ThresholdSweep(config, _window_size(rows), rows)
        self.alerts = None if config.decision.alert_class is None else AlertLog(config.decision.alert_class)
        self.causes = {cause: CauseCounts() for cause in ALL_CAUSES}
        self.rejections: dict[str, Rejected] = {}
        self.notices: dict[str, str] = {}
        """The latest message of each code."""
        self._episodes: dict[tuple[int, int], Episode] = {}
        self._held_for = config.join.label_timeout if config.join.holds else None
        self._open = Tally(config.decision)
        self._span = (0, 0)
        self._flags: Counter[tuple[int, str]] = Counter()
        """By window, and by cause or else `below_alpha`."""
        self._delays: Counter[int] = Counter()
        self._longest_delay = 0

    @property
    def episodes(self) -> list[Episode]:
        """The largest episodes of each cause, in order of their start."""
        return sorted(self._episodes.values(), key=lambda episode: (episode.predictions_at_start, episode.start))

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
        delays = np.array([delay for delay in scored.delays if delay is not None], np.int64).clip(0)
        times = np.array(scored.timestamps, np.int64)
        waits = [delay or 0 for delay in scored.delays] if self._held_for is None else self._held_for
        times += np.array(waits, np.int64).clip(0)
        if len(outputs) > 1:
            order = times.argsort(kind="stable")
            scored, times = scored.take(order.tolist()), times[order]

        before = self.total.size + self._open.size
        last = max(before + len(scored) - 1, 0)
        for output in outputs:
            self._add_flags(output.flags, times, before, last)
            for event in output.events:
                examples = min(before + int(times.searchsorted(event.timestamp)), last)
                self._add_event(event, examples, predicted_before + int(predicted_at.searchsorted(event.timestamp)))
            for rejection in output.rejections:
                self.rejections.setdefault(rejection.reason, Rejected(0, rejection.detail)).count += 1
            self.notices |= {notice.code: notice.message for notice in output.notices}

        if len(delays):
            steps, counts = np.unique(np.rint(np.log2(delays + 1) * _STEPS_PER_DOUBLING), return_counts=True)
            self._delays.update(dict(zip(steps.astype(int).tolist(), counts.tolist(), strict=True)))
            self._longest_delay = max(self._longest_delay, int(delays.max()))
        self._add_scored(scored, times)

    def finish(self) -> None:
        if self._open.size:
            self._close_window()
        for (number, kind), flags in self._flags.items():
            window = self.windows[number]
            window.flags["confirmed" if kind in CAUSES else kind] += flags
            if kind in CAUSES:
                window.confirmed[kind] = flags
                self.causes[kind].flags += flags

    def delays(self) -> Delays | None:
        if not self._delays:
            return None
        steps = sorted(self._delays)
        reached = np.cumsum([self._delays[step] for step in steps])
        median, p95 = (
            min(
                round(2 ** (steps[reached.searchsorted(share * reached[-1])] / _STEPS_PER_DOUBLING)) - 1,
                self._longest_delay,
            )
            for share in (0.5, 0.95)
        )
        return Delays(median, p95, self._longest_delay)

    def _add_flags(self, flags: FlagBatch, times: NDArray[np.int64], before: int, last: int) -> None:
        """Count each flag in the window of the example that was scored at its time."""
        windows = (before + times.searchsorted(flags.timestamps)).clip(max=last) // self.window_size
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

    def _add_event(self, event: DriftEvent, examples: int, predictions: int) -> None:
        key = (event.partition, event.episode)
        episode = Episode(examples, None, event.timestamp, event, predictions, None, event.summary)
        counts = self.causes[episode.cause]
        if event.kind == "started":
            counts.episodes += 1
            counts.open += 1
            self._episodes[key] = episode
        else:
            counts.open -= 1
            if started := self._episodes.get(key):
                self._episodes[key] = structs.replace(
                    started, end=examples, predictions_at_end=predictions, event=event
                )
        if len(self._episodes) > MAX_EPISODES:
            self._drop_an_episode()

    def _drop_an_episode(self) -> None:
        """Drop the smallest of the commonest cause, since sizes mean different things for different causes."""
        [(cause, _)] = Counter(one.cause for one in self._episodes.values()).most_common(1)
        # One that has not ended may yet grow.
        sizes = {key: (one.end is None, one.event.count) for key, one in self._episodes.items() if one.cause == cause}
        del self._episodes[min(sizes, key=sizes.__getitem__)]


def _window_size(records: float) -> int:
    return round_size(max(records / MAX_WINDOWS, _SMALLEST_WINDOW))
