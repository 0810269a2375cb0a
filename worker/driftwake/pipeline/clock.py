"""Stream time: how far the records say that time has come."""

from msgspec import Struct, field

from driftwake.records import NO_TIME

NEVER = -(2**63)
"""Stream time before any is known; earlier than every timestamp."""
_WITNESSES = 3


class StreamClock(Struct):
    """Follows the latest timestamp, but believes a jump only once three records in a row have made it."""

    now: int = NEVER
    start: int = NEVER
    """The first time believed. Records that came before it, with no time of their own, wait from here."""
    ahead: list[int] = field(default_factory=list)
    """The latest timestamps in a row that lie a jump or more ahead."""

    def observe(self, timestamp: int, jump: int) -> int:
        """Take in a record's timestamp, and give the time from which that record waits."""
        if timestamp == NO_TIME:
            return self.now
        if timestamp <= self.now + jump:
            if self.ahead:
                self.ahead = []
            if timestamp < self.now:
                return self.now
            self.now = timestamp
            return timestamp
        self.ahead.append(timestamp)
        if len(self.ahead) == _WITNESSES:
            later = self.ahead[1:]
            agreed, *others = sorted(self.ahead)
            self.advance(agreed)
            for other in others:
                if other <= self.now + jump:
                    self.now = other
            self.ahead = [other for other in later if other > self.now]
        return timestamp

    def advance(self, to: int) -> None:
        """Believe this time without witnesses."""
        self.now = max(self.now, to)
        self.ahead = []
        if self.start == NEVER:
            self.start = self.now
