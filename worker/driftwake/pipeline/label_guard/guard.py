"""The label guard of one join: it counts the labels as they find their features, and tests them step by step."""

from collections import defaultdict

from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join_state import JoinState
from driftwake.pipeline.label_guard.alarm_log import AlarmLog
from driftwake.pipeline.label_guard.alarms import flood_report
from driftwake.pipeline.label_guard.baseline import DAY
from driftwake.pipeline.label_guard.flood import FloodTest, Progress, Step
from driftwake.pipeline.label_guard.silence_watch import SilenceWatch
from driftwake.pipeline.label_guard.state import Arrival, GuardState
from driftwake.pipeline.pending import PendingFeature, PendingLabel
from driftwake.pipeline.stream_time import NEVER
from driftwake.records import DriftEvent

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
    """Watches the labels for a flood of a class, a silence of all, and a silence of `positive_class` among others."""

    def __init__(
        self, config: JoinConfig, positive_class: str | None, partition: int, state: GuardState, join: JoinState
    ) -> None:
        self.state, self.alarms = state, AlarmLog(config, partition, state, join)
        self._silences = SilenceWatch(config, positive_class, state, join, self.alarms)
        self._time, self._counts = join.stream_time, join.counts
        self._timeout, self._positive = config.label_timeout, positive_class
        self._join_sample = config.join_sample

    def check(self, trigger_id: str) -> list[DriftEvent]:
        """Test for a silence of all labels. To be called when stream time has reached `state.next_check`."""
        if self._time.now == NEVER:
            return []
        self.alarms.events, self.alarms.trigger_id = [], trigger_id
        if self.state.join_sample != self._join_sample:
            self._follow_sample()
        if self.state.alarms:  # Stream time may just have jumped, and what that times out has yet to leave.
            self.alarms.forget_past(min(self.state.traffic.seen[0], self._time.now))
        self._silences.check_feed()
        return self.alarms.events

    def count(self, label: PendingLabel, feature: PendingFeature) -> list[DriftEvent]:
        """Count a label that has found its feature."""
        state, feed, time = self.state, self.state.feed, self._time
        if (now := time.now) == NEVER or feature.order < state.first_order:
            return []
        self.alarms.events, self.alarms.trigger_id, waits_from = [], label.id, feature.since
        # Stream time stands still for a while after a pause of the features, and the records' own times do not.
        if label.timestamp + time.shift > now:
            now = min(label.timestamp + time.shift, now + self._timeout)
        if waits_from < feature.timestamp + time.shift or waits_from < time.start:
            waits_from = time.waits_from(waits_from, feature.timestamp)
        if feed.since is not None and (time.now - feed.since > feed.peak.latest or feed.silent):
            self._silences.end_gap(feed.since)
        feed.since, feed.due_before = now, None
        state.labels += 1
        if label.label == self._positive:
            self._silences.count_positive(now)
        delay = max(now - waits_from, 0)
        state.latest.append(Arrival(label.label, label.timestamp, time.now, now, delay, feature.order))
        if feature.order > state.frontier:
            state.frontier = feature.order
        if len(state.latest) == STEP_LABELS:
            self._step()
        return self.alarms.events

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
        latest, state.latest = state.latest, []
        times = sorted(one.time for one in latest)
        since, frontier = state.counted or (times[0], min(one.order for one in latest))
        # The median, since one label's time may be far off.
        progress = Progress(max(times[len(times) // 2], since), self._counts.predicted, state.frontier)
        steps = defaultdict[str, Step](lambda: Step(progress, [], []))
        # A stray timestamp must not stretch the span that a flood's events give.
        earliest, last = self._time.timestamp - self._timeout, progress.time - self._time.shift + self._timeout // 4
        _, low, *_, high, _ = sorted(one.timestamp for one in latest)
        for one in latest:
            nearest = min(max(one.timestamp, low), high)
            own = nearest if abs(one.timestamp - nearest) > _STRAY * (high - low) else one.timestamp
            steps[one.label].timestamps.append(min(max(own, earliest), last))
            steps[one.label].arrivals.append(one.stream_time)
        flooding, ratio = self.alarms.flooding(), self._flood_ratio()
        for label in dict.fromkeys([*steps, *flooding]):
            self._test_flood(label, steps[label], ratio)
        if not flooding:
            history.time += progress.time - since
            history.features += max(state.frontier - frontier, 0)
            now = max(self._time.now, progress.time)
            history.add([max(one.delay - max(one.time - now, 0), 0) for one in latest])
        state.counted = progress.time, state.frontier
        self._silences.check_positives()
        if history.time > 2 * _EPOCH and history.labels > _EPOCH_LABELS:
            self._next_epoch()

    def _flood_ratio(self) -> float | None:
        """None while the labels' rate is still rising, since the first features have yet to get the slowest labels."""
        history = self.state.history
        if not history.labels or self._silences.age - history.delay < 2.5 * history.spread:
            return None
        return _FLOOD_RATIO if history.time >= max(2 * DAY, 6 * history.spread) else _YOUNG_FLOOD_RATIO

    def _test_flood(self, label: str, step: Step, ratio: float | None) -> None:
        state = self.state
        if (test := state.floods.get(label)) is None:
            if len(state.floods) >= _MOST_CLASSES and label != self._positive:
                return
            test = state.floods[label] = FloodTest(step.progress)
            if label != self._positive:  # Another class is usual at the rate at which it appears.
                test.absent = state.history.time, state.history.features
        flood, change = test.flood, test.add(step, state.history, ratio)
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
