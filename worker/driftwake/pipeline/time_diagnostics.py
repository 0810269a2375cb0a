"""Warnings about stream time, the producers' clocks, and a timeout that would empty the join."""

from collections.abc import Iterator
from datetime import UTC, datetime

from driftwake.config import format_duration
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join import JoinStage
from driftwake.pipeline.join_stores import MOST_COUNTED
from driftwake.pipeline.output import Notice
from driftwake.pipeline.stream_time import FIRST_DATE, IN_SECONDS, NEVER, STALLED
from driftwake.records import LAST_DATE

_FEW = 10
_MANY = 100


def describe_timestamp(timestamp: int) -> str:
    """A date and time in UTC, or the bare number where it cannot be one."""
    if FIRST_DATE <= timestamp < LAST_DATE:
        return f"{datetime.fromtimestamp(timestamp // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"{timestamp:,}"


def unit_hint(config: JoinConfig) -> str:
    """A sentence to append where `label_timeout` is so short that its unit was probably left out; else empty."""
    return " A bare number is milliseconds: write 30d for 30 days." * (config.label_timeout < 1000)


def describe_mass_timeout(join: JoinStage, config: JoinConfig) -> str | None:
    """What a restored join is about to lose, if `label_timeout` is now so short that most of what waits is overdue."""
    if join.state.overdue:
        return None
    return mass_timeout_message(join.count_due(), len(join.features), config)


def mass_timeout_message(due: int, waiting: int, config: JoinConfig) -> str | None:
    """The warning that so many of the waiting features are overdue. None unless they are most, of more than a few."""
    if waiting < _FEW or 2 * due <= waiting:
        return None
    return (
        f"{'About ' * (due > MOST_COUNTED)}{due:,} of {waiting:,} waiting features have waited for longer than "
        f"label_timeout = {format_duration(config.label_timeout)}, and time out with the next record: {_fate(config)}."
        f"{unit_hint(config)}"
    )


def _fate(config: JoinConfig) -> str:
    if config.default_label is None:
        return "labels that come for them later are lost"
    return f"those with no label yet are learned as the default_label {config.default_label!r}"


class TimeDiagnostics:
    """Warns each time that stream time stops, jumps or goes back. A repeated warning waits for ten times its count."""

    def __init__(self, config: JoinConfig, join: JoinStage) -> None:
        self._config, self._join, self._time = config, join, join.state.stream_time
        self._stall_to_tell, self._skew_to_tell = STALLED, join.state.skewed_labels + _FEW
        self._skewed_before = join.state.skewed_labels
        self._last_jump, self._rewound, self._timestamp = self._time.last_jump, self._time.rewound, self._time.timestamp
        self._waiting, self._unit_told = len(join.features), False

    def notices(self) -> Iterator[Notice]:
        """The warnings after a batch."""
        yield from self._about_a_stall()
        yield from self._about_jumps()
        yield from self._about_skew()
        yield from self._about_the_unit()

    def _about_a_stall(self) -> Iterator[Notice]:
        time = self._time
        if time.stalled_for < self._stall_to_tell or not self._join.features:
            return
        # Timestamps that are only dates stop every day, so the next stall must be far longer to be news.
        self._stall_to_tell = 10 * time.stalled_for
        at = "has not begun" if time.now == NEVER else f"has stopped at {describe_timestamp(time.timestamp)}"
        latest = f" A recent one is {describe_timestamp(time.run[-1])}." if time.run else ""
        yield Notice(
            "stream_time_stopped",
            f"Stream time {at}: the timestamps of the last {time.stalled_for:,} features have not moved it.{latest} "
            f"Until they do, none of the {len(self._join.features):,} that wait times out"
            f"{', so nothing is learned' * self._config.holds}. Check the producers' clocks, feature_time_field and "
            "label_time_field.",
        )

    def _about_jumps(self) -> Iterator[Notice]:
        time, before = self._time, self._timestamp
        moved = f"from {describe_timestamp(before)} to {describe_timestamp(time.timestamp)}"
        if time.rewound > self._rewound:
            yield Notice(
                "stream_time_went_back",
                f"The features' timestamps have gone back {moved}, and stream time follows them. What waits keeps "
                "the time that it has left. Check the producers' clocks.",
            )
        elif time.last_jump != self._last_jump and self._waiting >= _MANY and self._jump_empties_the_join():
            yield Notice(
                "stream_time_jumped",
                f"Stream time has jumped {moved}, and most of the {self._waiting:,} features that waited time out: "
                f"{_fate(self._config)}. Unless the stream had such a gap, check the producers' clocks.",
            )
        self._last_jump, self._rewound, self._timestamp = time.last_jump, time.rewound, time.timestamp
        self._waiting = len(self._join.features)

    def _jump_empties_the_join(self) -> bool:
        return 2 * self._time.last_gap > self._config.label_timeout

    def _about_skew(self) -> Iterator[Notice]:
        if (count := self._join.state.skewed_labels) >= self._skew_to_tell:
            self._skew_to_tell = count + 9 * (count - self._skewed_before)
            yield Notice(
                "clock_skew",
                f"{count:,} labels found their feature although they are stamped long before it, or more than "
                "label_timeout after it. The inputs' clocks or units of time disagree, or the timeout is too short.",
            )

    def _about_the_unit(self) -> Iterator[Notice]:
        time = self._time
        if (
            not self._unit_told
            and self._waiting >= STALLED
            and time.start in IN_SECONDS
            and time.timestamp in IN_SECONDS
        ):
            self._unit_told = True
            yield Notice(
                "timestamps_in_seconds",
                f"Timestamps such as {time.timestamp} look like seconds. Read as milliseconds, they make every timeout "
                "1,000 times as long. Mend the producers, or set event_time_unit for a time field.",
            )
