"""Telling whether an input is the topic that a task's state was read from, whatever its id is now.

An upgrade of the brokers and a move to a mirror change a topic's id and keep its offsets. Recreating it changes both.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from driftwake.kafka.protocols import NO_TOPIC_ID
from driftwake.runtime.fingerprints import Fingerprint

Identity: TypeAlias = Literal["same", "recreated", "shifted", "restamped", "short", "unknown"]
"""What an input is, to a task's state. Only a `recreated` one can be read from its start with no repeated output.

- `shifted`: on another cluster, with some records that were read or are of their time, but not all at their offsets.
- `restamped`: the same keys and values at the same offsets, with other timestamps.
- `short`: a copy, for all that shows, which ends before the stored offset.
"""


class TopicIds(NamedTuple):
    """A topic's id in the stored state, and from the brokers now. Either may be `NO_TOPIC_ID`."""

    stored: str
    now: str

    @property
    def same(self) -> bool:
        return self.stored == self.now != NO_TOPIC_ID

    @property
    def different(self) -> bool:
        return self.stored != self.now and NO_TOPIC_ID not in self

    @property
    def new(self) -> bool:
        """Whether the brokers give an id that the state does not have, as after an upgrade or a move."""
        return self.now not in (self.stored, NO_TOPIC_ID)

    @property
    def to_store(self) -> str:
        """A broker that is not upgraded yet must not erase the id that another has given."""
        return self.stored if self.now == NO_TOPIC_ID else self.now


class Changelog(NamedTuple):
    """What the changelog that a task was restored from shows of a move."""

    ids: TopicIds
    committed_at: int | None
    """The time of its last record. None if no transaction's marker follows that, as in a copy with new timestamps."""


class StoredInput(NamedTuple):
    """One input partition of a restored task: what its state says, and what the brokers say."""

    ids: TopicIds
    offset: int
    """The next offset that the state has not taken in."""
    fingerprints: list[Fingerprint]
    committed: int | None
    first: int
    end: int

    def offsets_to_read(self) -> list[int]:
        """Where to read records back: to compare their fingerprints or, for state that has none, to take some."""
        stop = min(self.offset, self.end)
        if not self.fingerprints:
            offsets = {self.first, stop - 2, stop - 1}  # the last may be a transaction's marker
        else:
            offsets = set() if self.ids.same else {one.offset for one in self.fingerprints}
        return sorted(offset for offset in offsets if self.first <= offset < stop)

    def identity(self, found: list[Fingerprint], other_input: TopicIds, changelog: Changelog) -> Identity:
        """What the evidence shows, strongest first. `found` has what was read back at `offsets_to_read`."""
        if self.ids.same or self.offset <= self.first:  # in the second case, nothing that was read is there to repeat
            return "same"
        pairs = [(stored, now) for stored in self.fingerprints for now in found if stored.offset == now.offset]
        if any(stored.checksum != now.checksum for stored, now in pairs):
            overlaps = min(now.timestamp for now in found) <= max(stored.timestamp for stored in self.fingerprints)
            alike = any(stored.checksum == now.checksum for stored, now in pairs)
            return "shifted" if changelog.ids.new and (overlaps or alike) else "recreated"
        if (
            self.ids.different
            and self.committed is None
            and not self.fingerprints
            and self._filled_since(found, changelog)
        ):
            return "recreated"
        if self.offset > self.end:
            return self._identity_of_shorter(bool(pairs), other_input, changelog.ids)
        if self.committed == self.offset:  # Kafka deletes a group's offsets with their topic
            return "same"
        if pairs:
            # Where the changelog has stayed, a file may have been sent again, for a user who expects new output.
            return "same" if changelog.ids.different or all(stored == now for stored, now in pairs) else "restamped"
        if self.ids.stored == self.ids.now:
            return "same"
        # An upgrade or a move changes the ids of both inputs.
        return "recreated" if self.ids.different and other_input.same else "unknown"

    def _filled_since(self, found: list[Fingerprint], changelog: Changelog) -> bool:
        """Whether records that the state would have read are newer than the state."""
        # In a shorter input the last decides, since `publish` dates the others back.
        deciding = found[-1:] if self.offset > self.end else found
        if not deciding or changelog.committed_at is None:
            return False
        return min(one.timestamp for one in deciding) > changelog.committed_at

    def _identity_of_shorter(self, alike: bool, other_input: TopicIds, changelog: TopicIds) -> Identity:
        """The identity of an input that ends before the stored offset. `alike`: it has records that were read."""
        if alike or self.committed == self.offset:
            return "short" if self.ids.new else "same"
        # State of format 1 has no id of its changelog, so there a move cannot be ruled out while the input has records.
        may_have_moved = changelog.different or (changelog.new and not other_input.same and self.end > self.first)
        return "short" if self.ids.new and may_have_moved else "recreated"


def identities(
    inputs: Sequence[StoredInput], found: Sequence[list[Fingerprint]], changelog: Changelog
) -> list[Identity]:
    """What each of a task's two inputs is. The sequences are indexed by `Side`."""
    each = [source.identity(found[side], inputs[1 - side].ids, changelog) for side, source in enumerate(inputs)]
    if "recreated" in each and not changelog.ids.new:
        # That settles a doubt about the other input: the labels of two files are often alike, row for row.
        return ["same" if one == "same" else "recreated" for one in each]
    return each
