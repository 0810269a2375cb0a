"""What one detector reports of its own episodes, before they are merged with those of the others and numbered."""

from typing import NamedTuple

from driftwake.drift.segments import Segment
from driftwake.records import DriftEvent

REGIONS, LABELS = "regions", "labels"
"""The names in the episode log of the two detectors that need labels."""


class Finding(NamedTuple):
    """The start or the end of one detector's episode, or a new estimate of its segments."""

    row: int
    """The row of the batch that triggered it."""
    number: int
    """The detector's own number for the episode, which it never uses again."""
    event: DriftEvent | None
    """None if only the segments have changed."""
    segments: list[Segment]
    """The episode holds a record that lies in any of them."""
    onset: int
    """About where the change began, as an order: a position among the partition's features."""
    order: int
    """The order of the latest record that the detector had seen."""
    is_fault: bool = False
    """Whether it says what broke in a column, which is news even if another detector has reported its effects."""
