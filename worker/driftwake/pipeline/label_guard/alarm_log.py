"""The alarms of one label guard: those that are open, and those that still leave waiting examples in doubt."""

from driftwake.durations import DAY
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join_state import JoinState
from driftwake.pipeline.label_guard.alarms import OPEN, Alarm, Report, event_of
from driftwake.pipeline.label_guard.state import GuardState
from driftwake.pipeline.pending import PendingFeature
from driftwake.pipeline.withdrawal import TimeSpan, is_withdrawn
from driftwake.records import Cause, DriftEvent

_MOST_ALARMS = 64
_LONGEST_ALARM = 3 * DAY


class AlarmLog:
    """Starts and ends alarms, and makes their events.

    It always notes which examples an alarm leaves in doubt, so `skip_suspect_labels` also serves for those that wait
    when it is switched on.
    """

    def __init__(self, config: JoinConfig, partition: int, state: GuardState, join: JoinState) -> None:
        self._state, self._time, self._partition = state, join.stream_time, partition
        self._timeout, self._skips = config.label_timeout, config.skip_suspect_labels
        self._has_default = config.default_label is not None
        self.skipping = self._skips and bool(state.alarms)
        """Whether any example may have to pass unlearned."""
        self.events: list[DriftEvent] = []
        """Those that were raised since `take_events`."""
        self.trigger_id = ""

    def take_events(self) -> list[DriftEvent]:
        events, self.events = self.events, []
        return events

    def doubts(self, example: PendingFeature) -> bool:
        """Whether its label came in a flood, or may have been lost in a silence.

        A silence also puts the examples that have a label in doubt, or the model would learn from those alone.
        """
        waits_from = self._time.waits_from(example.since, example.timestamp)
        return any(
            is_withdrawn(example.labelled_at if alarm.cause == "label_flood" else waits_from, [alarm.span])
            for alarm in self._state.alarms
            if self._has_default or alarm.label is not None
        )

    def flooding(self) -> list[str]:
        """The classes that have an open flood."""
        return [one.label or "" for one in self._state.alarms if one.cause == "label_flood" and one.ended_at is None]

    def is_usual_by_now(self, onset: int) -> bool:
        """Whether a flood or a class's silence that began then has lasted so long that it is the usual state."""
        return self._time.now - onset > max(self._timeout, _LONGEST_ALARM)

    def start(self, cause: Cause, label: str | None, first: int, report: Report) -> None:
        state = self._state
        state.raised += 1
        if len(state.alarms) >= _MOST_ALARMS:
            state.alarms.remove(next(one for one in state.alarms if one.ended_at is not None))
        state.alarms.append(alarm := Alarm(state.raised, cause, label, TimeSpan(first, OPEN)))
        self.skipping = self._skips
        alarm.started = self._tell(alarm, report)

    def end(self, cause: Cause, label: str | None, last: int, report: Report) -> None:
        alarm = next(one for one in self._state.alarms if (one.cause, one.label, one.ended_at) == (cause, label, None))
        alarm.span, alarm.started, alarm.ended_at = TimeSpan(alarm.span.start, last + 1), None, self._time.now
        self._tell(alarm, report)

    def forget_past(self, now: int) -> None:
        """Drop the alarms that ended a timeout before a time up to which the join has timed its examples out."""
        state = self._state
        state.alarms = [one for one in state.alarms if one.ended_at is None or now - one.ended_at <= self._timeout]
        self.skipping = self._skips and bool(state.alarms)

    def _tell(self, alarm: Alarm, report: Report) -> DriftEvent:
        self.events.append(event := event_of(alarm, report, self._partition, self.trigger_id, self._time.timestamp))
        return event
