"""One episode of the region test: the silences that it explains, and the events that report its start and its end."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field, structs

from driftwake.drift.instances import InstanceRef
from driftwake.drift.regions.changes import Change
from driftwake.drift.regions.windows import Windows
from driftwake.drift.segments import Segment
from driftwake.learning.learner import DROPPED
from driftwake.records import DriftEvent, RegionFeature

_EXAMPLE_IDS = 5
_BASELINE_EXAMPLES = 500
"""Accuracy before an episode covers the time of so many examples of its leading class."""
_CHANCE_HITS = 7.0
"""A region may miss so many expected arrivals by chance, just before a change empties it."""
_SAME_TIME = 100
"""Regions that empty within so many arrivals of each other do so with one change."""


class Trigger(NamedTuple):
    """The example that starts or ends an episode, and the time at which it was learned."""

    id: str
    timestamp: int


class Period(Struct, array_like=True):
    """When a change was under way, as stream indices: from its estimated onset until it was found."""

    onset: int
    """-1 if it is not known."""
    found_at: int

    def explains(self, onset: int, rate: float) -> bool:
        """Whether a region that would get `rate` of all arrivals, and emptied at `onset`, did so with this change."""
        if self.onset < 0:
            return onset <= self.found_at
        if onset <= self.onset:
            return (self.onset - onset) * rate <= _CHANCE_HITS
        late = onset - self.onset
        return onset <= self.found_at and (late <= _SAME_TIME or late * rate <= _CHANCE_HITS)


class Flag(Struct, array_like=True):
    """A confirmed flag that no episode explains yet."""

    stream_index: int
    label: int
    raised_at: int
    """The stream index of its trigger."""
    timestamp: int
    onset: int
    rate: float
    """These two are those of its silence."""
    counted_in: int
    """The episode that was open, and that counts it unless a later one explains it; or 0."""


class Episode(Struct):
    """An open episode, as it is stored. Format 1 had only the first four fields."""

    started: DriftEvent
    description: str = field(name="what")
    scored_before: int = field(name="scored")
    """The predictions scored before its onset."""
    correct_before: int = field(name="right")
    """Those of them that were correct."""
    onset: int = 0
    """The stream index at which its change began."""
    onset_order: int = -1
    segments: list[Segment] = []
    latest_features: list[RegionFeature] = []
    """Those of the region that a gradual change has reached."""
    flags: dict[int, int] = {}
    """Its confirmed flags, by class."""
    last_timestamp: int = 0
    lead: int = 0
    """The class with the most flags at the start."""
    lead_arrivals: int = 0
    """The arrivals of that class, when an instance last counted towards the episode."""
    seen: int = 0
    """All arrivals at that time."""
    retired_flags: dict[str, int] = {}
    """Its confirmed flags of classes that have been retired since, by name."""

    def count(self, label: int, timestamp: int) -> None:
        self.flags[label] = self.flags.get(label, 0) + 1
        self.last_timestamp = timestamp

    def prolong(self, windows: Windows) -> None:
        self.lead_arrivals, self.seen = int(windows.arrivals[self.lead]), int(windows.totals["seen"])

    def renumber(self, numbers: list[int], classes: list[str], windows: Windows) -> None:
        """Take new class numbers. A retired class's flags still count, and the commonest class leads in its place."""
        retired = {classes[label]: count for label, count in self.flags.items() if numbers[label] == DROPPED}
        self.retired_flags = dict(Counter(self.retired_flags) + Counter(retired))
        self.flags = {numbers[label]: count for label, count in self.flags.items() if numbers[label] != DROPPED}
        self.lead = numbers[self.lead]
        if self.lead == DROPPED:
            self.lead = int(windows.arrivals.argmax())
            self.lead_arrivals = int(windows.arrivals[self.lead])

    def event(self, windows: Windows, classes: list[str], trigger: Trigger) -> DriftEvent:
        """The `started` event, with its counts, accuracy and summary brought up to date."""
        totals, before = windows.totals, self.started.accuracy_before
        counts = {classes[label]: count for label, count in sorted(self.flags.items()) if count}
        counts = dict(Counter(counts) + Counter(self.retired_flags))
        since = _ratio(int(totals["correct"]) - self.correct_before, int(totals["scored"]) - self.scored_before)
        accuracy = f"; accuracy was {before:.0%} before and {since:.0%} since" if None not in (before, since) else ""
        return structs.replace(
            self.started,
            summary=f"{self.description} ({sum(counts.values()):,} instances confirmed{accuracy})",
            last_timestamp=self.last_timestamp,
            count=sum(counts.values()),
            classes=counts,
            accuracy_since=since,
            trigger_id=trigger.id,
            timestamp=trigger.timestamp,
        )


def new_episode(
    windows: Windows,
    refs: Mapping[int, InstanceRef],
    change: Change,
    onset: int,
    flags: list[Flag],
    started: DriftEvent,
) -> Episode:
    """An episode of a change that began at the stream index `onset`. `started` gives its number and its trigger."""
    lead = int(np.bincount([flag.label for flag in flags] or [windows.classes["size"].argmax()]).argmax())
    filled = windows.instances[windows.filled]
    at_onset = filled[np.abs(filled["arrival_index"] - onset).argmin()]
    of_lead = windows.instances[lead, windows.slots_by_age(lead)]
    baseline = of_lead[max(int(np.searchsorted(of_lead["arrival_index"], onset)) - _BASELINE_EXAMPLES, 0)]
    scored, correct = int(at_onset["scored_before"]), int(at_onset["correct_before"])
    timestamps = [flag.timestamp for flag in flags] or [started.timestamp]
    started = structs.replace(
        started,
        first_timestamp=min(timestamps),
        example_ids=[refs[index].id for index in sorted(flag.stream_index for flag in flags)[-_EXAMPLE_IDS:]],
        accuracy_before=_ratio(correct - int(baseline["correct_before"]), scored - int(baseline["scored_before"])),
        features=change.features,
        cause=change.cause,
        label=change.label,
        rate_before=change.rate_before,
        rate_since=change.rate_since,
    )
    order = refs[int(at_onset["arrival_index"])].order
    episode = Episode(started, change.description, scored, correct, onset, order, change.segments, lead=lead)
    for flag in flags:
        episode.count(flag.label, flag.timestamp)
    episode.last_timestamp = max(timestamps)
    episode.prolong(windows)
    return episode


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole > 0 else None
