"""Stream time: the event time that a task has reached, by which its records time out."""

from collections.abc import Sequence, Sized

from msgspec import Struct, field

from driftwake.records import LAST_DATE, NO_TIME

NEVER = -(2**63)
"""Stream time before any is known; earlier than every timestamp."""
FIRST_DATE = 10**11
"""A timestamp before this one, in 1973, is a row number, or seconds where milliseconds were meant."""
IN_SECONDS = range(10**9, 4 * 10**9)
"""Dates from 2001 to 2096 in seconds, which as milliseconds fall in the first weeks of 1970."""
STALLED = 1000
"""Stream time has stopped when so many features have not moved it."""
_SHORTEST_RUN, _LONGEST_RUN = 3, 200
_TIMEOUTS_PER_RECORD = 4
"""A jump needs one record in a row for so many of the waiting features that it would time out."""
_SHORTEST_RUN_BACK, _LONGEST_RUN_BACK = 100, 400
_FEW_WAITING = (_SHORTEST_RUN + 1) * _TIMEOUTS_PER_RECORD
_SLOW_RUN = 8
_END_OF_RUN = 20


def lower_tercile(times: Sequence[int]) -> int:
    """The time that two thirds of these have reached. It is lower than the median, since too late is the safe error."""
    return sorted(times)[(len(times) - 1) // 3]


def _outlasts(run: list[int], timeout: int) -> bool:
    """Whether a run's latest records rise steadily over more than the timeout, as in a stream that has become slow."""
    latest = run[-_SLOW_RUN:]
    return len(latest) == _SLOW_RUN and latest[-2] - latest[1] > timeout and latest == sorted(latest)


class StreamTime(Struct):
    """Event time by one rule: it steps to each later timestamp that is within a jump of it, and when a run of records
    has failed to move it, it goes to their lower tercile. The more that would time out, the longer the run must be.

    So one good producer keeps the time, whatever the others write. `now` never goes back, since every waiting record
    holds a time read from it. To go back, the timestamps that follow are shifted instead.
    """

    now: int = NEVER
    start: int = NEVER
    """The first time accepted. Records that came before it, with no time of their own, wait from here."""
    shift: int = 0
    run: list[int] = field(default_factory=list)
    """The timestamps since time last moved, from the first one that was more than a jump away."""
    last_jump: tuple[int, int] = (NEVER, 0)
    """The timestamp at which the latest jump forward ended, and `shift` at that time."""
    last_gap: int = 0
    """The time that passed in that jump."""
    rewound: int = 0
    """How far timestamps have gone back. That time has passed once, and does not count when they jump over it again."""
    last_label: int = NO_TIME
    """The timestamp of the latest label."""
    labels_lead: bool = False
    """Whether the labels alone keep the time: the latest feature had none, or no date while the labels had one."""
    stalled_for: int = 0
    """The features since time last moved forward."""

    @property
    def timestamp(self) -> int:
        """Now, as the records write it."""
        return self.now - self.shift

    def observe(self, timestamp: int, is_label: int, jump: int, timeout: int, waiting: Sized) -> None:
        """Take in a record's timestamp, while the `waiting` features wait for `timeout`."""
        timed = 0 <= timestamp < LAST_DATE
        if not is_label:
            self.stalled_for += 1
            self.labels_lead = not timed or timestamp < FIRST_DATE <= self.last_label
            if self.labels_lead:
                return
        elif timed:
            self.last_label = timestamp
        else:
            return
        step = timestamp + self.shift - self.now
        if 0 < step <= jump:
            self.now += step
            self.stalled_for = 0
            if self.run:
                self.run = []
        elif self.run or (step and not -jump <= step <= 0):
            if is_label:
                self._observe_distant_label(timestamp, jump, timeout, len(waiting))
            else:
                self._extend_run(timestamp, jump, timeout, len(waiting))

    def waits_from(self, since: int, timestamp: int) -> int:
        """When the wait began, for a record with this timestamp that was taken at the stream time `since`.

        The first records after a real gap are taken before time follows them, and wait from their own timestamps.
        """
        since, (end, shift) = since if since > self.start else self.start, self.last_jump
        if 0 <= timestamp <= end and since < timestamp + shift:
            return timestamp + shift
        if self.run and since < timestamp + self.shift and 0 <= timestamp <= max(self.run):
            return timestamp + self.shift
        return since

    def advance(self, timestamp: int) -> None:
        """Accept this timestamp with no confirmation."""
        if self.start == NEVER:
            self.start = min([timestamp, *self.run])
        self._skip(self._passed_before(timestamp - self.timestamp))
        self.now, self.run = max(self.now, timestamp + self.shift), []
        self.last_jump, self.last_gap, self.stalled_for = (self.timestamp, self.shift), 0, 0

    def _observe_distant_label(self, timestamp: int, jump: int, timeout: int, waiting: int) -> None:
        """Labels come in bursts, so a run of them says little. They join one only if little waits, or if they lead."""
        if timestamp <= self.timestamp:
            return
        run = self.run
        if (
            self.now != NEVER
            and len(run) >= self._run_needed(timestamp, timeout, waiting)
            and timestamp < lower_tercile(run) - jump
        ):
            self.advance(timestamp)  # Both inputs have passed this time, and the features claim far more.
        elif waiting < _FEW_WAITING or self.labels_lead:
            self._extend_run(timestamp, jump, timeout, waiting)

    def _extend_run(self, timestamp: int, jump: int, timeout: int, waiting: int) -> None:
        run = self.run
        run.append(timestamp)
        if len(run) < _SHORTEST_RUN or (len(run) > 20 and len(run) % 10):  # Sorting at every record would be slow.
            return
        target = lower_tercile(run)
        if target > self.timestamp:  # The clock may have been mended before the run was long enough.
            target = min(target, max(lower_tercile(run[-_END_OF_RUN:]), self.timestamp))
        distance = target - self.timestamp
        length = max(len(run), self.stalled_for) if self.labels_lead else len(run)
        if distance > 0 and (length >= self._run_needed(target, timeout, waiting) or _outlasts(run, timeout)):
            self._jump_forward(target, jump)
        elif distance < -jump and self._may_go_back(target, waiting):
            self.shift, self.rewound, self.run = self.shift - distance, self.rewound - distance, []
        elif len(run) >= _LONGEST_RUN_BACK:
            del run[:_LONGEST_RUN]

    def _may_go_back(self, target: int, waiting: int) -> bool:
        """Whether the run shows a clock that was mended. Old features that are sent again must spare what waits."""
        earlier = waiting - self.stalled_for
        if len(self.run) < min(max(earlier, _SHORTEST_RUN_BACK), _LONGEST_RUN_BACK):
            return False
        undoes_jump = abs(self.timestamp - self.last_gap - target) < self.last_gap // 4
        if undoes_jump or earlier < _FEW_WAITING or self.last_label == NO_TIME:
            return True
        return abs(self.last_label - target) <= abs(self.last_label - self.timestamp)

    def _run_needed(self, target: int, timeout: int, waiting: int) -> int:
        due = waiting * min(1.0, self._elapsed_until(target) / max(timeout, 1))
        return min(max(int(due) // _TIMEOUTS_PER_RECORD, _SHORTEST_RUN), _LONGEST_RUN)

    def _elapsed_until(self, target: int) -> int:
        """The time that passes in a jump to this timestamp."""
        if self.now == NEVER or self.timestamp < FIRST_DATE <= target - FIRST_DATE:
            return 0
        return target - self.timestamp - self._passed_before(target - self.timestamp)

    def _passed_before(self, distance: int) -> int:
        """How much of a jump only returns to where the timestamps were before they went back."""
        return min(distance, self.rewound) if distance > self.rewound // 2 else 0

    def _skip(self, span: int) -> None:
        """Let the timestamps move on by this much with no time passing."""
        self.shift, self.rewound = self.shift - span, max(self.rewound - span, 0)

    def _jump_forward(self, target: int, jump: int) -> None:
        run, self.last_gap, self.stalled_for = self.run, self._elapsed_until(target), 0
        if self.now == NEVER:
            self.start = target
        else:
            self._skip(target - self.timestamp - self.last_gap)
        for timestamp in sorted(run):
            if target < timestamp <= target + jump:
                target = timestamp
        self.now, self.last_jump = target + self.shift, (target, self.shift)
        self.run = [timestamp for timestamp in run if timestamp > target]
