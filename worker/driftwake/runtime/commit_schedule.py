"""When a worker commits: often while it keeps up, for latency, and less often while it is behind, for throughput."""

from driftwake.kafka.protocols import Clock

COMMIT_SECONDS = 0.1
_BEHIND_SECONDS = 0.5
"""A worker is behind once it has had no time to spare for so long. It makes up for one long fit sooner than that."""
_WORK_PER_COMMIT = 19
"""A worker that is behind works so many times as long as a commit takes, so that it seldom waits for the broker."""
_MAX_BACKOFF_SECONDS = 0.9
_MAX_BACKOFF_RECORDS = 12_000
"""A commit of so many records is not put off, since each takes a few kilobytes of memory until then."""


class CommitSchedule:
    """Tells when the next commit is due."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.commit_at = 0.0
        """When a worker that keeps up commits."""
        self._polled_at = self._had_time_at = clock.monotonic()
        self._backoff, self._records = 0.0, 0

    def polled(self, had_time: bool) -> None:
        """Note a poll. The worker `had_time` if it had nothing left to do, and waited for records."""
        self._polled_at = self._clock.monotonic()
        if had_time:
            self._had_time_at = self._polled_at

    def processed(self, records: int) -> None:
        """Note records that were added to the transaction."""
        self._records += records

    def is_due(self, grace: float = 0.0) -> bool:
        """Whether a commit has been due for `grace` seconds."""
        now = self._clock.monotonic()
        backs_off = now > self._had_time_at + _BEHIND_SECONDS and self._records < _MAX_BACKOFF_RECORDS
        return now >= self.commit_at + backs_off * self._backoff + grace

    def committed(self, seconds: float) -> None:
        """Note a commit that took so long."""
        self._backoff, self._records = min(_WORK_PER_COMMIT * seconds, _MAX_BACKOFF_SECONDS), 0
        # The next transaction's records have been arriving since the last poll, which a long fit puts well back.
        self.commit_at = max(self._polled_at + COMMIT_SECONDS, self._clock.monotonic() + COMMIT_SECONDS / 2)

    def make_due(self) -> None:
        """Let the next commit wait for nothing."""
        self.commit_at = 0.0
