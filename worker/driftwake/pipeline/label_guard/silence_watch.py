"""The guard's watch for silences: how many labels are due, of all classes and of `positive_class` among the others."""

from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join_state import JoinState
from driftwake.pipeline.label_guard.alarm_log import AlarmLog
from driftwake.pipeline.label_guard.alarms import Kind, silence_report
from driftwake.pipeline.label_guard.silence import FEW_MISSING, SilenceTest
from driftwake.pipeline.label_guard.state import GuardState
from driftwake.pipeline.stream_time import NEVER
from driftwake.pipeline.withdrawal import TimeSpan

_FEWEST_LABELS = 16
_LEAST_SILENCE = 300_000
"""A shorter gap is no silence, unless it is a twentieth of `label_timeout`."""
_POINTS_PER_DELAY = 32
_SURELY_FEW = FEW_MISSING - 0.01
"""Leaves room for rounding."""
_SPREADS = 3
"""Delays are taken to lie within so many standard deviations of their mean."""


class SilenceWatch:
    """Follows the features' traffic and the gaps between labels, and raises the alarms of silences."""

    def __init__(
        self, config: JoinConfig, positive_class: str | None, state: GuardState, join: JoinState, alarms: AlarmLog
    ) -> None:
        self._state, self._time, self._counts, self._alarms = state, join.stream_time, join.counts, alarms
        self._timeout, self._jump, self._positive = config.label_timeout, config.jump, positive_class
        self._least_silence = min(self._timeout // 20, _LEAST_SILENCE)
        self._interval, self._slack = self._least_silence // 5 + 1, self._least_silence // 2

    @property
    def age(self) -> int:
        """For how long the guard has seen features."""
        times = self._state.traffic.times
        return self._time.now - times[0] if times else 0

    def check_feed(self) -> None:
        """Note the traffic, and test for a silence of all labels."""
        state, feed, now = self._state, self._state.feed, self._time.now
        delay, interval, slack = state.history.delay if state.history.labels else self.age, self._interval, self._slack
        jumped, step = now > state.next_check + self._jump, int(delay) // _POINTS_PER_DELAY
        state.traffic.add(now, self._counts.predicted, step if step > interval else interval, slack, jumped)
        state.next_check = now + interval
        if jumped and feed.since is not None and not feed.silent:  # Labels may have come while stream time stood still.
            feed.since, feed.due_before = max(feed.since, min(self._time.last_label + self._time.shift, now)), None
        if (since := feed.since) is not None and now > since + slack:
            self._due_before(since)
            tested = state.labels >= _FEWEST_LABELS and self._is_too_long(feed, now - since)
            # Features that came in one burst fall due together, so a label is missing only a little after it is due.
            if tested and feed.starts(self._missing(since, now - slack)):
                self._start(None, since, self._missing(since, now))
        state.traffic.forget_before(now - 1.25 * delay - self._least_silence)

    def end_gap(self, since: int) -> None:
        """Take a label that ends a long gap of all labels. It ends at stream time, which one label cannot move far."""
        state, now = self._state, self._time.now
        if not state.feed.silent and state.feed.due_before is None:
            # At an even pace no gap is ever noted as usual, so every label comes here.
            delay = state.history.delay
            if state.traffic.between(since - delay, now - delay, now, self._counts.predicted) < _SURELY_FEW:
                return
        missing = self._missing(since, now)
        if state.feed.silent:
            self._end(None, since, missing, "ended")
            # Its labels may be lost, so the gap is no part of the history.
            if state.counted:
                state.counted = state.counted[0] + now - since, state.counted[1] + int(missing / self._label_share)
            if state.positives.since is not None and not state.positives.silent:
                state.positives.since += now - since
        if state.labels >= _FEWEST_LABELS:  # An earlier gap was not tested, so it need not be usual.
            state.feed.end_gap(since, now, missing)

    def count_positive(self, now: int) -> None:
        state, test = self._state, self._state.positives
        if test.since is None or state.positive_class != self._positive:
            self._restart_positives()
        else:
            if test.silent:
                self._end(self._positive, test.since, self._missing_positives(), "ended")
            if test.silent or self._time.now - test.since > test.peak.latest:
                test.end_gap(test.since, self._time.now, self._missing_positives())
        state.positives.since, state.positives.due_before = now, state.labels

    def check_positives(self) -> None:
        """Test for a silence of `positive_class` while other labels come."""
        test, now = self._state.positives, self._time.now
        if test.since is None:
            return
        if self._state.positive_class != self._positive:
            self._restart_positives()
        elif test.silent and self._alarms.is_usual_by_now(test.since):
            self._restart_positives("accepted")
        elif self._is_too_long(test, now - test.since) and test.starts(missing := self._missing_positives()):
            self._start(self._positive, test.since, missing)

    def end_all(self) -> None:
        """End the open silences, since what was usual no longer holds."""
        self._restart_positives()
        if self._state.feed.silent and (since := self._state.feed.since) is not None:
            self._end(None, since, self._missing(since, self._time.now), "unwatched")

    def _missing(self, since: int, until: int) -> float:
        """The labels that have fallen due since the latest one, going by the features that are a mean delay old."""
        state, before = self._state, self._due_before(since)
        due = state.traffic.count_at(until - state.history.delay, self._time.now, self._counts.predicted) - before
        return max(due, 0) * self._label_share

    def _due_before(self, since: int) -> float:
        """The features that were old enough at the latest label. The first answer holds until the next label."""
        state = self._state
        if state.feed.due_before is None:
            time, features = since - state.history.delay, self._counts.predicted
            state.feed.due_before = state.traffic.count_at(time, self._time.now, features, state.frontier + 1)
        return state.feed.due_before

    @property
    def _label_share(self) -> float:
        history = self._state.history
        return min(max(history.labels, 1) / max(history.features, 1), 1)

    def _missing_positives(self) -> float:
        """The labels of `positive_class` that are due among the others since the latest."""
        state, test = self._state, self._state.floods.get(self._state.positive_class or "")
        share = test.labels / max(state.history.labels, 1) if test and test.labels >= _FEWEST_LABELS else 0
        return min(share, 1) * (state.labels - (state.positives.due_before or 0))

    def _is_too_long(self, test: SilenceTest, gap: int) -> bool:
        """Whether a gap that is not yet a silence is longer than it may be."""
        if test.silent or gap <= self._least_silence or gap <= test.peak.latest <= self._timeout:
            return False
        history = self._state.history
        # Labels that span much less time than their delays do are one batch, and the next may be as far away.
        between_batches = history.delay + 4 * history.spread if history.time < 2.5 * history.spread else 0
        return gap > test.longest_gap(max(self._least_silence, between_batches), self._timeout)

    def _restart_positives(self, kind: Kind = "unwatched") -> None:
        state, test = self._state, self._state.positives
        if test.silent and test.since is not None:
            self._end(state.positive_class, test.since, self._missing_positives(), kind)
        state.positive_class, state.positives = self._positive, SilenceTest()

    def _start(self, label: str | None, since: int, missing: float) -> None:
        history = self._state.history
        first = since - int(history.delay + _SPREADS * history.spread)
        self._alarms.start("label_silence", label, first, silence_report(label, self._gap(since), missing, "started"))

    def _end(self, label: str | None, since: int, missing: float, kind: Kind) -> None:
        history = self._state.history
        last = self._time.now - max(int(history.delay - _SPREADS * history.spread), 0)
        if self._time.now - since < history.spread / 4:  # It took at most a tenth of any feature's chance of a label.
            last = NEVER
        self._alarms.end("label_silence", label, last, silence_report(label, self._gap(since), missing, kind))

    def _gap(self, since: int) -> TimeSpan:
        """From a stream time until now, as the records write it."""
        return TimeSpan(since - self._time.shift, self._time.timestamp)
