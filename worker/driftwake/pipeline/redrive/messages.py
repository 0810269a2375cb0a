"""What the re-drive topic carries, and what tells one dead letter from another. The fields are a format."""

from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from driftwake.records import Feature, Label, Rejection

ORPHAN_LABEL, TOO_MANY_CLASSES = "orphan_label", "too_many_classes"
"""The reasons for which the join rejects a label that was decoded."""
_COMPARED_BYTES = 4096
_COMPARED_DETAIL = 200
"""Both are less than a dead letter that is cut keeps."""


def letter_id(rejection: Rejection, partition: int) -> int:
    """A dead letter's identity, in 64 signed bits. It does not depend on where or how often the letter was written.

    The content is part of it, since a recreated input uses the same offsets again. A label that was re-driven and then
    orphaned is another letter than before.
    """
    orphaned_as = rejection.detail[:_COMPARED_DETAIL] if rejection.reason == ORPHAN_LABEL else ""
    digest = blake2b(digest_size=8)
    digest.update(f"{rejection.side:d} {partition} {rejection.offset} {orphaned_as}".encode(errors="backslashreplace"))
    for part in rejection.key or b"", rejection.value or b"":
        digest.update(b"\0" + part[:_COMPARED_BYTES])
    return int.from_bytes(digest.digest(), signed=True)


class LabelLetter(NamedTuple):
    """A dead letter, decoded. In the shared topology, its offset is packed with its partition."""

    id: int
    label: Label


class FeatureLetter(NamedTuple):
    """As `LabelLetter`, with the dead letters that are its labels."""

    id: int
    feature: Feature
    labels: list[LabelLetter]
    label_may_be_lost: bool = False
    """Whether a label of it may be among dead letters that were deleted or cannot be read."""


class RedriveRequest(Struct):
    """Dead letters that one task is to take in one step."""

    run: str
    """The task's run, which ends with a `reset`."""
    orphans_seen: int
    """The task's count of orphaned labels before the dead letters were read. Later orphans may be missing here."""
    features: list[FeatureLetter] = []
    labels: list[LabelLetter] = []
    """Labels whose feature is not re-driven with them."""
    written_at: int = 0
    oldest_letter: int = 0
    """The Kafka timestamp of the oldest record that the dead-letter topic then held."""

    def letter_ids(self) -> list[int]:
        labels = [*self.labels, *(label for one in self.features for label in one.labels)]
        return [one.id for one in self.features] + [one.id for one in labels]
