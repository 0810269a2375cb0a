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
_KNOWN_CLASS = 3
"""A class that has had fewer labels is new, and cannot flood unless it is `positive_class`."""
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

    def check(self, trigger_id: str) -> list[DriftEvent]:
        """Test for a silence of all labels. To be called when stream time has reached `state.next_check`."""
        if self._time.now == NEVER:
            return []
        self.alarms.events, self.alarms.trigger_id = [], trigger_id
        self._silences.check_feed()
        if self.state.alarms:
            self.alarms.forget_past()
        return self.alarms.events

    def count(self, label: PendingLabel, feature: PendingFeature) -> list[DriftEvent]:
        """Count a label that has found its feature."""
        state, feed, time = self.state, self.state.feed, self._time
        if (now := time.now) == NEVER:
            return []
        self.alarms.events, self.alarms.trigger_id, waits_from = [], label.id, feature.since
        # Stream time stands still for a while after a pause of the features, and the records' own times do not.
        if label.timestamp + time.shift > now:
            now = min(label.timestamp + time.shift, now + self._timeout)
        if waits_from < feature.timestamp + time.shift or waits_from < time.start:
            waits_from = time.waits_from(waits_from, feature.timestamp)
        if feed.since is not None and (now - feed.since > feed.peak.latest or feed.silent):
            self._silences.end_gap(feed.since, now)
        feed.since, feed.due_before = now, None
        state.labels += 1
        if label.label == self._positive:
            self._silences.count_positive(now)
        state.latest.append(Arrival(label.label, label.timestamp, now, max(now - waits_from, 0), feature.order))
        if feature.order > state.frontier:
            state.frontier = feature.order
        if len(state.latest) == STEP_LABELS:
            self._step()
        return self.alarms.events

    def _step(self) -> None:
        state, history = self.state, self.state.history
        latest, state.latest = state.latest, []
        times = sorted(one.time for one in latest)
        since, frontier = state.counted or (times[0], min(one.order for one in latest))
        # The median, since one label's time may be far off.
        progress = Progress(max(times[len(times) // 2], since), self._counts.predicted, state.frontier)
        timestamps = defaultdict[str, list[int]](list)
        # A stray timestamp must not stretch a flood's span.
        earliest, last = self._time.timestamp - self._timeout, progress.time - self._time.shift + self._timeout // 4
        for one in latest:
            timestamps[one.label].append(min(max(one.timestamp, earliest), last))
        flooding, ratio = self.alarms.flooding(), self._flood_ratio()
        for label in dict.fromkeys([*timestamps, *flooding]):
            self._test_flood(label, Step(progress, timestamps.get(label, [])), ratio)
        if not flooding:
            history.time += progress.time - since
            history.features += max(state.frontier - frontier, 0)
            history.add([one.delay for one in latest])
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
        flood, is_known = test.flood, test.labels >= _KNOWN_CLASS or label == self._positive
        change = test.add(step, state.history, ratio if is_known else None)
        if change == "started" and (flood := test.flood):
            self.alarms.start("label_flood", label, flood.first_timestamp, flood_report(label, flood, "started"))
        elif flood and (change or self.alarms.is_usual_by_now(flood.onset)):
            test.accept(state.history)
            report = flood_report(label, flood, change or "accepted")
            self.alarms.end("label_flood", label, flood.last_timestamp, report)

    def _next_epoch(self) -> None:
        state = self.state
        state.history = state.history.halved()
        state.floods = {label: test for label, test in state.floods.items() if test.labels >= 1 or test.burst}
        for test in state.floods.values():
            test.labels /= 2
        for peak in state.feed.peak, state.positives.peak, *(test.peak for test in state.floods.values()):
            peak.next_epoch()
