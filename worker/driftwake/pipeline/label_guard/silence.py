"""The test for a silence: a gap between labels that is longer than any usual one, and in which many were due."""

from msgspec import Struct, field

from driftwake.pipeline.label_guard.baseline import Peak

_LEAST_MISSING = 12
"""The labels that must have been due. Independent arrivals leave such a gap once in 160,000."""
FEW_MISSING = 3
"""A gap in which fewer were due is explained by the traffic, and says nothing of the feed."""
_GAP_RATIO = 1.5


class SilenceTest(Struct, array_like=True):
    """The present gap of all labels, or of one class."""

    since: int | None = None
    """The stream time of the latest label."""
    due_before: float | None = None
    """Where the count stood then by which labels fall due: of features that are old enough, or of all labels."""
    silent: bool = False
    peak: Peak = field(default_factory=Peak)

    def longest_gap(self, least: float, timeout: int) -> float:
        """The longest that the present gap may be. No gap of a whole timeout is usual."""
        return max(least, min(_GAP_RATIO * self.peak.usual(self.since or 0), timeout))

    def starts(self, missing: float) -> bool:
        """Whether the present gap, which has become too long, turns out to be a silence."""
        self.silent = missing >= _LEAST_MISSING
        return self.silent

    def end_gap(self, onset: int, now: int, missing: float) -> None:
        if self.silent:
            self.peak.alarm = onset, now - onset
        elif missing >= FEW_MISSING:
            self.peak.add(now - onset)
        self.silent = False
