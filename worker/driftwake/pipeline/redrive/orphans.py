"""The latest orphaned labels, for a feature that is re-driven just after its label has given up on it."""

from hashlib import blake2b

from driftwake.pipeline.pending import PendingLabel
from driftwake.pipeline.redrive.messages import LabelLetter
from driftwake.records import Feature, Label, other_id
from driftwake.state.registry import StoreRegistry
from driftwake.state.store import Keyed, Serde

KEPT_ORPHANS = 1000


class _Orphan(Keyed):
    """`id` is a hash of the label's, `order` counts the task's orphans, and `since` is the label's timestamp."""

    letter_id: int
    label: str
    offset: int


class RecentOrphans:
    """A request has the orphans that `redrive` found. These are the ones that may have come since.

    They stay until others push them out, which may take long, so they hold no key and no id.
    """

    def __init__(self, stores: StoreRegistry) -> None:
        self._store = stores.keyed("orphan", Serde(_Orphan))

    def add(self, label: PendingLabel, letter_id: int, number: int) -> None:
        """Keep the task's orphan of this number."""
        store = self._store
        store.add(_Orphan(_hashed(label.id), number, label.timestamp, letter_id, label.label, label.offset))
        while (oldest := store.oldest) is not None and oldest.order <= number - KEPT_ORPHANS:
            store.pop(oldest.id)

    def of(self, feature: Feature, after: int) -> list[LabelLetter]:
        """The feature's labels among the orphans with a later number."""
        found = (self._store.get(_hashed(id)) for id in (feature.id, other_id(feature.id, feature.key)) if id)
        return [
            LabelLetter(one.letter_id, Label(feature.id, one.label, feature.key, one.offset, one.since))
            for one in found
            if one is not None and one.order > after
        ]


def _hashed(id: str) -> str:
    return blake2b(id.encode(), digest_size=8).hexdigest()
