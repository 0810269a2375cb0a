"""Logs dead letters without flooding the log."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import structlog

from driftwake.records import Rejection

log = structlog.get_logger()

_INTERVAL_SECONDS = 60.0
_MAX_DETAIL = 500


@dataclass
class _Unlogged:
    """The dead letters of one reason that no line has covered yet."""

    first: Rejection
    partition: int
    count: int = 0


class DeadLetterLog:
    """Gives each reason a line at once, and then at most one a minute, with one example and the number left out.

    Only committed dead letters count, so that work which is done again is not logged twice.
    """

    def __init__(self, topics: tuple[str, str], clock: Callable[[], float]) -> None:
        """`topics` are the inputs, indexed by `Side`."""
        self._topics, self._clock = topics, clock
        self._staged: dict[str, _Unlogged] = {}
        self._committed: dict[str, _Unlogged] = {}
        self._quiet_until: dict[str, float] = {}

    def stage(self, partition: int, rejections: Iterable[Rejection]) -> None:
        """Take the dead letters that a task has sent in the open transaction."""
        for one in rejections:
            if one.reason not in self._staged:
                self._staged[one.reason] = _Unlogged(one, partition if one.partition is None else one.partition)
            self._staged[one.reason].count += 1

    def committed(self) -> None:
        for reason, staged in self._staged.items():
            self._committed.setdefault(reason, _Unlogged(staged.first, staged.partition)).count += staged.count
        self._staged = {}

    def dropped(self) -> None:
        self._staged = {}

    def write(self, *, last: bool = False) -> None:
        """Write the lines that are due or, for the `last` time, all."""
        now = self._clock()
        for reason in [one for one in self._committed if last or now >= self._quiet_until.get(one, now)]:
            unlogged, self._quiet_until[reason] = self._committed.pop(reason), now + _INTERVAL_SECONDS
            log.warning(
                "dead letter",
                reason=reason,
                detail=unlogged.first.detail[:_MAX_DETAIL],
                topic=self._topics[unlogged.first.side],
                partition=unlogged.partition,
                offset=unlogged.first.offset,
                left_out=unlogged.count - 1,
            )
