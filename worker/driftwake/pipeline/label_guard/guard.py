"""The label guard of one join: it counts the labels as they find their features, and raises and ends alarms."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct, field

from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join_state import JoinState
from driftwake.pipeline.label_guard.alarms import OPEN, Alarm, Report, event_of, flood_report, silence_report
from driftwake.pipeline.label_guard.baseline import DAY, History, Traffic
from driftwake.pipeline.label_guard.flood import FloodTest, Progress, Step
from driftwake.pipeline.label_guard.silence import SilenceTest
from driftwake.pipeline.pending import PendingFeature, PendingLabel
from driftwake.pipeline.stream_time import NEVER
from driftwake.pipeline.withdrawal import TimeSpan, is_withdrawn
from driftwake.records import Cause, DriftEvent
from driftwake.state.manifest import Section

STEP_LABELS = 8
"""Floods are tested after so many labels, counted from the first."""
_FEWEST_LABELS = 2 * STEP_LABELS
_MOST_CLASSES = 32
_KNOWN_CLASS = 3
"""A class that has had fewer labels is new, and cannot flood unless it is `positive_class`."""
_FLOOD_RATIO, _YOUNG_FLOOD_RATIO = 3, 6
"""The second holds until the history has had two days in which to show its cycle."""
_EPOCH, _EPOCH_LABELS = 35 * DAY, 200
"""The history is halved, and the older peaks are forgotten, once it has both this length and so many labels."""
_LONGEST_ALARM = 3 * DAY
"""A flood or a class's silence that lasts longer than this and than `label_timeout` becomes the usual state."""
_LEAST_SILENCE = 300_000
"""A shorter gap is no silence, unless it is a twentieth of `label_timeout`."""
_MOST_ALARMS = 64
_POINTS_PER_DELAY = 32
_SPREADS = 3
"""Delays are taken to lie within so many standard deviations of their mean."""


class _Arrival(Struct, array_like=True, gc=False):
    label: str
    timestamp: int
    time: int
    delay: int
    order: int


class GuardState(Struct):
    """The guard's section of the manifest. Times are stream times, but for timestamps."""

    next_check: int = NEVER
    traffic: Traffic = field(default_factory=Traffic)
    history: History = field(default_factory=History)
    latest: list[_Arrival] = field(default_factory=list)
    """The labels since the last step."""
    labels: int = 0
    frontier: int = 0
    """The order of the latest feature that has had a label."""
    counted: tuple[int, int] | None = None
    """The time and the frontier up to which the history reaches."""
    floods: dict[str, FloodTest] = field(default_factory=dict)
    feed: SilenceTest = field(default_factory=SilenceTest)
    positive_class: str | None = None
    positives: SilenceTest = field(default_factory=SilenceTest)
    alarms: list[Alarm] = field(default_factory=list)
    raised: int = 0


LABEL_GUARD = Section("label_guard", GuardState)


class LabelGuard:
    """Watches the labels for a flood of a class, a silence of all, and a silence of `positive_class` among others.

    It always notes which examples an alarm leaves in doubt, so `skip_suspect_labels` also serves for those that wait
    when it is switched on.
    """

    def __init__(
        self, config: JoinConfig, positive_class: str | None, partition: int, state: GuardState, join: JoinState
    ) -> None:
        self.state, self._time, self._counts, self._partition = state, join.stream_time, join.counts, partition
        self._skips, self._has_default = config.skip_suspect_labels, config.default_label is not None
        self._timeout, self._jump, self._positive = config.label_timeout, config.jump, positive_class
        self._least_silence = min(self._timeout // 20, _LEAST_SILENCE)
        self.skipping = self._skips and bool(state.alarms)
        """Whether any example may have to pass unlearned."""
        self._events: list[DriftEvent] = []
        self._trigger = ""

    def doubts(self, example: PendingFeature) -> bool:
        """Whether its label came in a flood, or may have been lost in a silence.

        A silence also puts the examples that have a label in doubt, or the model would learn from those alone.
        """
        waits_from = self._time.waits_from(example.since, example.timestamp)
        return any(
            is_withdrawn(example.label_time if alarm.cause == "label_flood" else waits_from, [alarm.span])
            for alarm in self.state.alarms
            if self._has_default or alarm.label is not None
        )

    def check(self, trigger_id: str) -> list[DriftEvent]:
        """Test for a silence of all labels. To be called when stream time has reached `state.next_check`."""
        state, feed, now = self.state, self.state.feed, self._time.now
        if now == NEVER:
            return []
        self._events, self._trigger = [], trigger_id
        delay, interval = state.history.delay if state.history.labels else self._age, self._least_silence // 5 + 1
        jumped = now > state.next_check + self._jump
        state.traffic.add(now, self._counts.predicted, max(int(delay) // _POINTS_PER_DELAY, interval), jumped)
        state.next_check = now + interval
        if feed.since is not None and now > feed.since + self._least_silence // 2:
            missing = self._missing(feed.since, now)
            if state.labels >= _FEWEST_LABELS and feed.starts(now - feed.since, self._longest_gap(feed), missing):
                self._start_silence(None, feed.since, missing)
        state.traffic.forget_before(now - 1.25 * delay - self._least_silence)
        if state.alarms:
            state.alarms = [one for one in state.alarms if one.ended_at is None or now - one.ended_at <= self._timeout]
            self.skipping = self._skips and bool(state.alarms)
        return self._events

    def count(self, label: PendingLabel, feature: PendingFeature) -> list[DriftEvent]:
        """Count a label that has found its feature."""
        state, feed, time = self.state, self.state.feed, self._time
        if (now := time.now) == NEVER:
            return []
        self._events, self._trigger, waits_from = [], label.id, feature.since
        # Stream time stands still for a while after a pause of the features, and the records' own times do not.
        if label.timestamp + time.shift > now:
            now = min(label.timestamp + time.shift, now + self._timeout)
        if waits_from < feature.timestamp + time.shift or waits_from < time.start:
            waits_from = time.waits_from(waits_from, feature.timestamp)
        if feed.since is not None and (now - feed.since > feed.peak.latest or feed.silent):
            self._end_gap(feed.since, now)
        feed.since, feed.due_before = now, None
        state.labels += 1
        if label.label == self._positive:
            self._count_positive(now)
        state.latest.append(_Arrival(label.label, label.timestamp, now, max(now - waits_from, 0), feature.order))
        if feature.order > state.frontier:
            state.frontier = feature.order
        if len(state.latest) == STEP_LABELS:
            self._step()
        return self._events

    @property
    def _age(self) -> int:
        """For how long the guard has seen features."""
        return self._time.now - next(iter(self.state.traffic.times), self._time.now)

    def _missing(self, since: int, now: int) -> float:
        """The labels that have fallen due since the latest one, going by the features that are a mean delay old."""
        state, history, present = self.state, self.state.history, (self._time.now, self._counts.predicted)
        if state.feed.due_before is None:
            state.feed.due_before = state.traffic.count_at(since - history.delay, *present, at_least=state.frontier + 1)
        due = state.traffic.count_at(now - history.delay, *present) - state.feed.due_before
        return max(due, 0) * self._label_share

    def _longest_gap(self, test: SilenceTest) -> float:
        history = self.state.history
        # Labels that span much less time than their delays do are one batch, and the next may be as far away.
        between_batches = history.delay + 4 * history.spread if history.time < 2.5 * history.spread else 0
        return test.longest_gap(max(self._least_silence, between_batches), self._timeout)

    def _end_gap(self, since: int, now: int) -> None:
        state, missing = self.state, self._missing(since, now)
        if state.feed.silent:
            self._end_silence(None, since, missing, "ended")
            # Its labels may be lost, so the gap is no part of the history.
            if state.counted:
                state.counted = state.counted[0] + now - since, state.counted[1] + int(missing / self._label_share)
            if state.positives.since is not None and not state.positives.silent:
                state.positives.since += now - since
        state.feed.end_gap(since, now, missing)

    @property
    def _label_share(self) -> float:
        history = self.state.history
        return min(max(history.labels, 1) / max(history.features, 1), 1)

    def _count_positive(self, now: int) -> None:
        state, test = self.state, self.state.positives
        if test.since is not None and state.positive_class == self._positive:
            if test.silent:
                self._end_silence(self._positive, test.since, self._missing_positives(), "ended")
            if test.silent or now - test.since > test.peak.latest:
                test.end_gap(test.since, now, self._missing_positives())
            test.since, test.due_before = now, state.labels
        else:
            self._restart_positives()
            state.positives.since, state.positives.due_before = now, state.labels

    def _missing_positives(self) -> float:
        """The labels of `positive_class` that are due among the others since the latest."""
        state, test = self.state, self.state.floods.get(self.state.positive_class or "")
        share = test.labels / max(state.history.labels, 1) if test and test.labels >= _FEWEST_LABELS else 0
        return min(share, 1) * (state.labels - (state.positives.due_before or 0))

    def _restart_positives(self) -> None:
        state, test = self.state, self.state.positives
        if test.silent and test.since is not None:
            self._end_silence(state.positive_class, test.since, self._missing_positives(), "accepted")
        state.positive_class, state.positives = self._positive, SilenceTest()

    def _check_positives(self) -> None:
        test, now = self.state.positives, self._time.now
        if test.since is None:
            return
        if self.state.positive_class != self._positive or (test.silent and self._has_lasted(test.since)):
            self._restart_positives()
        elif test.starts(now - test.since, self._longest_gap(test), missing := self._missing_positives()):
            self._start_silence(self._positive, test.since, missing)

    def _has_lasted(self, since: int) -> bool:
        return self._time.now - since > max(self._timeout, _LONGEST_ALARM)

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
        flooding = [one.label or "" for one in state.alarms if one.cause == "label_flood" and one.ended_at is None]
        ratio = self._flood_ratio()
        for label in dict.fromkeys([*timestamps, *flooding]):
            self._test_flood(label, Step(progress, timestamps.get(label, [])), ratio)
        if not flooding:
            history.time += progress.time - since
            history.features += max(state.frontier - frontier, 0)
            history.add([one.delay for one in latest])
        state.counted = progress.time, state.frontier
        self._check_positives()
        if history.time > 2 * _EPOCH and history.labels > _EPOCH_LABELS:
            self._next_epoch()

    def _flood_ratio(self) -> float | None:
        """None while the labels' rate is still rising, since the first features have yet to get the slowest labels."""
        history = self.state.history
        if not history.labels or self._age - history.delay < 2.5 * history.spread:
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
            span = TimeSpan(flood.first_timestamp, OPEN)
            self._start("label_flood", label, span, flood_report(label, flood, "started"))
        elif flood and (change or self._has_lasted(flood.onset)):
            test.accept(state.history)
            self._end("label_flood", label, flood.last_timestamp, flood_report(label, flood, change or "accepted"))

    def _next_epoch(self) -> None:
        state = self.state
        state.history = state.history.halved()
        state.floods = {label: test for label, test in state.floods.items() if test.labels >= 1 or test.burst}
        for test in state.floods.values():
            test.labels /= 2
        for peak in state.feed.peak, state.positives.peak, *(test.peak for test in state.floods.values()):
            peak.next_epoch()

    def _start_silence(self, label: str | None, since: int, missing: float) -> None:
        history = self.state.history
        span = TimeSpan(since - int(history.delay + _SPREADS * history.spread), OPEN)
        self._start("label_silence", label, span, silence_report(label, self._gap(since), missing, "started"))

    def _end_silence(self, label: str | None, since: int, missing: float, kind: Literal["ended", "accepted"]) -> None:
        history = self.state.history
        last = self._time.now - max(int(history.delay - _SPREADS * history.spread), 0)
        if self._time.now - since < history.spread / 4:  # It took at most a tenth of any feature's chance of a label.
            last = NEVER
        self._end("label_silence", label, last, silence_report(label, self._gap(since), missing, kind))

    def _gap(self, since: int) -> TimeSpan:
        """From a stream time until now, as the records write it."""
        return TimeSpan(since - self._time.shift, self._time.timestamp)

    def _start(self, cause: Cause, label: str | None, span: TimeSpan, report: Report) -> None:
        state = self.state
        state.raised += 1
        if len(state.alarms) >= _MOST_ALARMS:
            state.alarms.remove(next(one for one in state.alarms if one.ended_at is not None))
        state.alarms.append(alarm := Alarm(state.raised, cause, label, span))
        self.skipping = self._skips
        self._events.append(event_of(alarm, report, self._partition, self._trigger, self._time.timestamp))

    def _end(self, cause: Cause, label: str | None, last: int, report: Report) -> None:
        alarm = next(one for one in self.state.alarms if (one.cause, one.label, one.ended_at) == (cause, label, None))
        alarm.span, alarm.ended_at = TimeSpan(alarm.span.start, last + 1), self._time.now
        self._events.append(event_of(alarm, report, self._partition, self._trigger, self._time.timestamp))
