"""The log that merges the findings of several detectors into numbered episodes, one for each change."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from msgspec import Struct, field, structs

from driftwake.drift.findings import LABELS, REGIONS, Finding
from driftwake.drift.inputs.summary import PREDICTIONS
from driftwake.drift.segments import Segment
from driftwake.records import ALL_CAUSES, Cause, DriftEvent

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
    dropped: list[_Entry] = field(default_factory=list)
    """Second reports of a change, which are still open in their detectors."""

    def admit(self, source: str, finding: Finding) -> Finding | None:
        """The finding with its episode's number in this log, or None if it is not to be published."""
        event = finding.event
        if event is not None and event.kind == "started":
            entry = _entry(source, finding, event, self.count + 1)
            is_known = any(_explains(other, entry) for other in (*self.open, *self.ended))
            if (is_known and not finding.is_fault) or any(_goes_on_in(other, entry) for other in self.open):
                self.dropped.append(structs.replace(entry, summary="", segments=[]))
                return None
            self.count += 1
            self.open.append(entry)
        else:
            matches = [one for one in self.open if (one.source, one.source_number) == (source, finding.number)]
            if not matches:
                if event is not None:
                    self.dropped = [
                        one for one in self.dropped if (one.source, one.source_number) != (source, finding.number)
                    ]
                return None
            [entry] = matches
            entry.segments = finding.segments
            if event is not None:
                self.open.remove(entry)
                self.ended = [*self.ended, structs.replace(entry, summary="", segments=[])][-_ENDED_KEPT:]
        return finding._replace(number=entry.episode, event=event and structs.replace(event, episode=entry.episode))

    def load(self, other: "EpisodeLog") -> None:
        self.count, self.open, self.ended, self.dropped = other.count, other.open, other.ended, other.dropped

    def adopt(self, source: str, events: Iterable[DriftEvent]) -> None:
        """Take over the open episodes of a detector that published them by its own numbers."""
        self.open = [_entry(source, Finding(0, one.episode, one, [], -1, -1), one, one.episode) for one in events]

    def continue_from(self, source: str, other: "EpisodeLog", published: int, stored: int) -> None:
        """Go on from format 1, whose one detector had `published` so many episodes, `stored` of them by its snapshot.

        Only the last can be open. It is known if the snapshot had it, or if `other` has found just as many since.
        """
        self.count = published
        for entry in other.open:
            known = structs.replace(entry, source=source, source_number=entry.episode)
            if entry.source == REGIONS and entry.episode == published and published in (stored, other.count):
                self.open.append(known)
            elif entry.episode <= stored:
                self.dropped.append(known)

    def reconcile(self, source: str, other: "EpisodeLog", found: list[Finding], partition: int) -> list[DriftEvent]:
        """The events that bring this log into line with a restored detector's, which has `found` these in its journal.

        There are none unless settings have changed, so that the journal gave other episodes than the first time.
        """
        open_there = {(one.episode, one.timestamp): one for one in other.open}
        events = self.forget(source, partition, keep=open_there)
        known = {(one.source_number, one.timestamp) for one in (*self.open, *self.dropped) if one.source == source}
        for finding in found:
            if finding.event is None or finding.event.kind != "started":
                continue
            if (key := (finding.number, finding.event.timestamp)) in open_there and key not in known:
                admitted = self.admit(source, finding._replace(segments=open_there[key].segments))
                events += [admitted.event] if admitted and admitted.event else []
        return events

    def forget(self, source: str, partition: int, keep: Container[tuple[int, int]] = ()) -> list[DriftEvent]:
        """End the episodes that a detector has lost. `keep` has the numbers and start times of those that it has."""
        lost = [
            one
            for one in (*self.open, *self.dropped)
            if one.source == source and (one.source_number, one.timestamp) not in keep
        ]
        events = [_unwatched(one, partition) for one in self.open if one in lost]
        self.open, self.dropped = ([one for one in entries if one not in lost] for entries in (self.open, self.dropped))
        return events

    def open_episodes(self) -> list[OpenEpisode]:
        return [OpenEpisode(one.episode, one.cause, one.summary, one.timestamp) for one in self.open]

    def segments(self) -> list[tuple[int, Segment]]:
        """The open episodes' numbers and segments. A record in several belongs to the first."""
        ranked = sorted(self.open, key=lambda entry: (ALL_CAUSES.index(entry.cause), -entry.episode))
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
    """Whether another detector has found more effects of an open episode's change.

    A change of label may be gradual, and a broken column empties regions both as it breaks and as it is repaired.
    """
    if earlier.source == later.source or earlier.found_at < 0:
        return False
    shared = not set(earlier.names).isdisjoint(later.names)
    if (earlier.cause, later.cause) == ("input_changed", "stopped_arriving"):
        return earlier.names != [PREDICTIONS] and (shared or not later.names)
    is_label = earlier.cause == later.cause == "label_changed"
    return is_label and later.onset <= earlier.found_at + _GRADUAL and (shared or earlier.source == LABELS)


def _unwatched(entry: _Entry, partition: int) -> DriftEvent:
    """The end of an episode that its detector no longer has. Its time is yet to be set."""
    summary, began = f"no longer watched, after a change of settings: {entry.summary}", entry.timestamp
    return DriftEvent(
        "ended", partition, entry.episode, summary, began, began, 0, {}, [], None, None, [], "", began, entry.cause
    )
