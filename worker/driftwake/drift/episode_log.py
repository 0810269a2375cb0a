"""The log that merges the findings of several detectors into numbered episodes, one for each change."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field, structs

from driftwake.drift.findings import Finding
from driftwake.drift.inputs.summary import PREDICTIONS
from driftwake.drift.segments import Segment
from driftwake.records import CAUSES, Cause, DriftEvent

_ONSET_SLACK = 250
"""Two estimates of one change's onset may lie so many records apart."""
_LEARNING = 2500
"""The records in which a model's predictions follow a change that was found."""
_GRADUAL, _SLOWLY_FOUND = 1000, 500
_ENDED_KEPT = 8
"""A slower detector may find a change whose episode has ended."""


class OpenEpisode(NamedTuple):
    """An episode that has started and not ended, as its `started` event told of it."""

    episode: int
    cause: Cause
    summary: str
    timestamp: int


class _Entry(Struct):
    """An episode, and the detector's finding that it came from."""

    source: str
    source_number: int
    episode: int
    cause: Cause
    summary: str
    timestamp: int
    names: list[str]
    """The features that it names."""
    onset: int
    found_at: int
    segments: list[Segment]


class EpisodeLog(Struct):
    """The open episodes and the last that ended. It numbers new ones, and drops a second report of one change."""

    count: int = 0
    open: list[_Entry] = field(default_factory=list)
    ended: list[_Entry] = field(default_factory=list)

    def admit(self, source: str, finding: Finding) -> Finding | None:
        """The finding with its episode's number in this log, or None if it is not to be published."""
        event = finding.event
        if event is not None and event.kind == "started":
            entry = _entry(source, finding, event, self.count + 1)
            is_known = any(_explains(other, entry) for other in (*self.open, *self.ended))
            if (is_known and not finding.is_fault) or any(_goes_on_in(other, entry) for other in self.open):
                return None
            self.count += 1
            self.open.append(entry)
        else:
            matches = [one for one in self.open if (one.source, one.source_number) == (source, finding.number)]
            if not matches:
                return None
            [entry] = matches
            entry.segments = finding.segments
            if event is not None:
                self.open.remove(entry)
                self.ended = [*self.ended, structs.replace(entry, summary="", segments=[])][-_ENDED_KEPT:]
        return finding._replace(number=entry.episode, event=event and structs.replace(event, episode=entry.episode))

    def load(self, other: "EpisodeLog") -> None:
        self.count, self.open, self.ended = other.count, other.open, other.ended

    def adopt(self, source: str, events: Iterable[DriftEvent]) -> None:
        """Take over the open episodes of a detector that published them by its own numbers."""
        self.open = [_entry(source, Finding(0, one.episode, one, [], -1, -1), one, one.episode) for one in events]

    def continue_from(self, source: str, other: "EpisodeLog", published: int) -> None:
        """Go on from a log that was the only one, and whose episodes up to the number `published` are known."""
        self.count = published
        known = [entry for entry in other.open if entry.episode <= published]
        self.open = [structs.replace(entry, source=source, source_number=entry.episode) for entry in known]

    def forget(self, *sources: str) -> None:
        """Drop the open episodes of detectors that have lost their state."""
        self.open = [entry for entry in self.open if entry.source not in sources]

    def open_episodes(self) -> list[OpenEpisode]:
        return [OpenEpisode(one.episode, one.cause, one.summary, one.timestamp) for one in self.open]

    def segments(self) -> list[tuple[int, Segment]]:
        """The open episodes' numbers and segments. A record in several belongs to the first."""
        ranked = sorted(self.open, key=lambda entry: (CAUSES.index(entry.cause), -entry.episode))
        return [(entry.episode, segment) for entry in ranked for segment in entry.segments]


def _entry(source: str, finding: Finding, event: DriftEvent, episode: int) -> _Entry:
    names = sorted({feature.name for feature in event.features})
    told = event.cause or "stopped_arriving", event.summary, event.timestamp, names
    return _Entry(source, finding.number, episode, *told, finding.onset, finding.order, finding.segments)


def _explains(earlier: _Entry, later: _Entry) -> bool:
    """Whether two detectors have found one change: it began at about one time, and in the same features.

    A change of label is news even so, unless it was reported as one, or is so slight that it was found much later:
    that is an error of the reference model, which the other change has brought out.
    """
    if earlier.source == later.source or earlier.found_at < 0:
        return False
    if later.names == [PREDICTIONS]:
        return earlier.onset - _ONSET_SLACK <= later.found_at and later.onset <= earlier.found_at + _LEARNING
    if later.onset > earlier.found_at + _ONSET_SLACK or earlier.onset > later.found_at + _ONSET_SLACK:
        return False
    shared = not set(earlier.names).isdisjoint(later.names)
    if earlier.cause == "label_changed":
        return later.cause != "input_changed" and (shared or not earlier.names or not later.names)
    return shared and (later.cause != "label_changed" or later.found_at > earlier.found_at + _SLOWLY_FOUND)


def _goes_on_in(earlier: _Entry, later: _Entry) -> bool:
    """Whether another detector has found an open change of label in the same features, as it may if that is gradual."""
    is_label = earlier.cause == later.cause == "label_changed"
    is_open_to_it = earlier.source != later.source and earlier.found_at >= 0
    return (
        is_label
        and is_open_to_it
        and later.onset <= earlier.found_at + _GRADUAL
        and not set(earlier.names).isdisjoint(later.names)
    )
