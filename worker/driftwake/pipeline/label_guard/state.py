"""The label guard's section of the manifest."""

from typing import TypeAlias

from msgspec import Struct, field

from driftwake.pipeline.label_guard.alarms import Alarm
from driftwake.pipeline.label_guard.baseline import History, Traffic
from driftwake.pipeline.label_guard.flood import FloodTest
from driftwake.pipeline.label_guard.silence import SilenceTest
from driftwake.pipeline.stream_time import NEVER
from driftwake.state.manifest import Section, overwrite

Arrival: TypeAlias = tuple[str, int, int, int, int, int]
"""A label that has found its feature: its class, its timestamp, the stream time, the same or, where stream time stands
still, the label's own time, its delay, and its feature's order."""


class GuardState(Struct):
    """All that the guard remembers. Times are stream times, but for timestamps."""

    next_check: int = NEVER
    traffic: Traffic = field(default_factory=Traffic)
    history: History = field(default_factory=History)
    latest: list[Arrival] = field(default_factory=list)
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
    join_sample: float | None = None
    first_order: int = 0
    """That of the first feature under this `join_sample`. The labels of earlier ones come at another rate."""

    def start_again(self, first_order: int) -> None:
        """Forget the past, and keep the alarms."""
        overwrite(self, GuardState(alarms=self.alarms, raised=self.raised, first_order=first_order))


LABEL_GUARD = Section("label_guard", GuardState)
