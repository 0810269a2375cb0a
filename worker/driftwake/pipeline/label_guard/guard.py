"""The label guard of one join: it counts the labels as they find their features, and tests them step by step."""

from collections.abc import Sequence

from driftwake.durations import DAY
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join_state import JoinState
from driftwake.pipeline.label_guard.alarm_log import AlarmLog
from driftwake.pipeline.label_guard.alarms import flood_report
from driftwake.pipeline.label_guard.flood import NO_LABELS, FloodTest, Progress, Step
from driftwake.pipeline.label_guard.silence_watch import SilenceWatch
from driftwake.pipeline.label_guard.state import GuardState
from driftwake.pipeline.pending import PendingFeature
from driftwake.pipeline.stream_time import NEVER

STEP_LABELS = 8
"""Floods are tested after so many labels, counted from the first."""
_MOST_CLASSES = 32
_STRAY = 4
"""A step's first or last timestamp is a stray if it lies further from the others than so many times their range."""
_FLOOD_RATIO, _YOUNG_FLOOD_RATIO = 3, 6
"""The second holds until the history has had two days in which to show its cycle."""
_EPOCH, _EPOCH_LABELS = 35 * DAY, 200
"""The history is halved, and the older peaks are forgotten, once it has both twice this length and so many labels."""


class LabelGuard:
    """Watches the labels for a flood of a class, a silence of all, and a silence of `positive_class` among others.

    What `check` and `count` find waits in `alarms.events`.
    """

    def __init__(
        self, config: JoinConfig, positive_class: str | None, partition: int, state: GuardState, join: JoinState
    ) -> None:
        self.state, self.alarms = state, AlarmLog(config, partition, state, join)
        self._silences = SilenceWatch(config, positive_class, state, join, self.alarms)
        self._time, self._counts = join.stream_time, join.counts
        self._timeout, self._positive = config.label_timeout, positive_class
        self._join_sample = config.join_sample

    def check(self, trigger_id: str) -> None:
        """Test for a silence of all labels. To be called when stream time has reached `state.next_check`."""
        if self._time.now == NEVER:
            return
        self.alarms.trigger_id = trigger_id
        if self.state.join_sample != self._join_sample:
            self._follow_sample()
        if self.state.alarms:  # Stream time may just have jumped, and what that times out has yet to leave.
            self.alarms.forget_past(min(self.state.traffic.seen[0], self._time.now))
        self._silences.check_feed()

    def count(self, label: str, timestamp: int, feature: PendingFeature) -> None:
        """Count a label that has found its feature."""
        state, time, order = self.state, self._time, feature.order
        if (stream_time := time.now) == NEVER or order < state.first_order:
            return
        self.alarms.trigger_id, feed, waits_from = feature.id, state.feed, feature.since
        # Stream time stands still for a while after a pause of the features, and the records' own times do not.
        own_time = timestamp + time.shift
        now = min(own_time, stream_time + self._timeout) if own_time > stream_time else stream_time
        if waits_from < feature.timestamp + time.shift or waits_from < time.start:
            waits_from = time.waits_from(waits_from, feature.timestamp)
        if feed.since is not None and (stream_time - feed.since > feed.peak.latest or feed.silent):
            self._silences.end_gap(feed.since)
        feed.since, feed.due_before = now, None
        state.labels += 1
        if label == self._positive:
            self._silences.count_positive(now)
        delay = now - waits_from if now > waits_from else 0
        state.latest.append((label, timestamp, stream_time, now, delay, order))
        if order > state.frontier:
            state.frontier = order
        if len(state.latest) == STEP_LABELS:
            self._step()

    def _follow_sample(self) -> None:
        """Start again if `join_sample` has changed, since another share of the labels will find their features."""
        state = self.state
        if state.join_sample is not None:
            self._silences.end_all()
            for label, test in state.floods.items():
                if flood := test.flood:
                    self.alarms.end("label_flood", label, flood.last_arrival, flood_report(label, flood, "unwatched"))
            state.start_again(self._counts.predicted)
        state.join_sample = self._join_sample

    def _step(self) -> None:
        state, history = self.state, self.state.history
        labels, timestamps, arrivals, times, delays, orders = zip(*state.latest)  # noqa: B905 - a keyword is slow
        state.latest, rising = [], sorted(times)
        since, frontier = state.counted or (rising[0], min(orders))
        median = rising[STEP_LABELS // 2]  # One label's time may be far off.
        progress = Progress(median if median > since else since, self._counts.predicted, state.frontier)
        steps = _by_class(labels, self._without_strays(timestamps, progress.time), arrivals)
        flooding, ratio = self.alarms.flooding() if state.alarms else (), self._flood_ratio()
        for label in flooding:
            steps.setdefault(label, NO_LABELS)
        for label, step in steps.items():
            self._test_flood(label, step, progress, ratio)
        if not flooding:
            history.time += progress.time - since
            history.features += state.frontier - frontier if state.frontier > frontier else 0
            if rising[-1] > self._time.now:
                now = max(self._time.now, progress.time)
                history.add([max(delay - max(time - now, 0), 0) for delay, time in zip(delays, times, strict=True)])
            else:
                history.add(delays)
        state.counted = progress.time, state.frontier
        self._silences.check_positives()
        if history.time > 2 * _EPOCH and history.labels > _EPOCH_LABELS:
            self._next_epoch()

    def _without_strays(self, timestamps: Sequence[int], now: int) -> Sequence[int]:
        """A step's timestamps, none of which may stretch the span that a flood's events give."""
        time, rising = self._time, sorted(timestamps)
        earliest, last = time.now - time.shift - self._timeout, now - time.shift + self._timeout // 4
        low, high = rising[1], rising[-2]
        reach = _STRAY * (high - low)
        if earliest <= rising[0] >= low - reach and last >= rising[-1] <= high + reach:
            return timestamps
        near = (low if one < low - reach else high if one > high + reach else one for one in timestamps)
        return [min(max(one, earliest), last) for one in near]

    def _flood_ratio(self) -> float | None:
        """None while the labels' rate is still rising, since the first features have yet to get the slowest labels."""
        history = self.state.history
        if not history.labels or self._silences.age - history.delay < 2.5 * (spread := history.spread):
            return None
        return _FLOOD_RATIO if history.time >= 2 * DAY and history.time >= 6 * spread else _YOUNG_FLOOD_RATIO

    def _test_flood(self, label: str, step: Step, progress: Progress, ratio: float | None) -> None:
        state = self.state
        if (test := state.floods.get(label)) is None:
            if len(state.floods) >= _MOST_CLASSES and label != self._positive:
                return
            test = state.floods[label] = FloodTest(progress)
            if label != self._positive:  # Another class is usual at the rate at which it appears.
                test.absent = state.history.time, state.history.features
        flood, change = test.burst and test.flood, test.add(step, progress, state.history, ratio)
        if change == "started" and (flood := test.flood):
            self.alarms.start("label_flood", label, flood.first_arrival, flood_report(label, flood, "started"))
        elif flood and (change or self.alarms.is_usual_by_now(flood.onset)):
            test.accept(state.history)
            report = flood_report(label, flood, change or "accepted")
            self.alarms.end("label_flood", label, flood.last_arrival, report)

    def _next_epoch(self) -> None:
        state = self.state
        state.history = state.history.halved()
        state.floods = {label: test for label, test in state.floods.items() if test.labels >= 1 or test.burst}
        for test in state.floods.values():
            test.next_epoch()
        state.feed.peak.next_epoch()
        state.positives.peak.next_epoch()


def _by_class(labels: Sequence[str], timestamps: Sequence[int], arrivals: Sequence[int]) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    for row, label in enumerate(labels):
        timestamp = timestamps[row]
        if label not in steps:
            steps[label] = Step(1, timestamp, timestamp, timestamp, arrivals[row], arrivals[row])
            continue
        step = steps[label]
        step.labels += 1
        step.last_arrival = arrivals[row]
        if timestamp > step.latest:
            step.latest = timestamp
        elif timestamp < step.earliest:
            step.earliest = timestamp
    return steps
