"""A rollback of one task's stored state: to a past snapshot of its model, and without the labels of a span of time."""

from collections.abc import Iterable
from zlib import crc32

from driftwake.errors import StateError
from driftwake.pipeline.join_state import JOIN
from driftwake.pipeline.learn import HISTORY_STORE, LEARN, MODEL_STORE
from driftwake.pipeline.shared.state import SHARED
from driftwake.pipeline.snapshots import SNAPSHOTS, PastSnapshot, SavedModel
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.state.changelog import ChangelogBatch, ChangelogRecord, Digest, store_key, unpack
from driftwake.state.manifest import MANIFEST_KEY, Manifest
from driftwake.state.migrations import FORMAT_VERSION

MODEL_STORES = MODEL_STORE, HISTORY_STORE
"""The stores that a rollback replaces. The drift detectors and the scores describe the stream as it came, and stay."""
_REMEDY = "roll back to another time"


def last_snapshot_before(manifest: Manifest, timestamp: int) -> PastSnapshot | None:
    """The latest past snapshot that was taken no later than this event time."""
    return next((one for one in reversed(manifest.section(SNAPSHOTS).complete) if one.timestamp <= timestamp), None)


class StateEdit:
    """Changes a manifest in place, and collects the changelog records that go with that."""

    def __init__(self, manifest: Manifest, manifest_keys: Iterable[bytes]) -> None:
        self._manifest, self._manifest_keys, self._changes = manifest, list(manifest_keys), ChangelogBatch()

    def withdraw(self, span: TimeSpan) -> None:
        """Have the join drop the labels of a span: those that wait as they leave, and those that come later."""
        join = self._manifest.sections[JOIN.name] = self._manifest.section(JOIN)
        if span not in join.withdrawn:
            join.withdrawn.append(span)

    def restore(self, snapshot: PastSnapshot, value: bytes, model_keys: Iterable[bytes]) -> None:
        """Replace the model by a past snapshot, and delete the later ones. `model_keys` are those of `MODEL_STORES`."""
        manifest, changes = self._manifest, self._changes
        if (len(value), crc32(value)) != (snapshot.size, snapshot.checksum):
            raise StateError(f"The snapshot of partition {manifest.partition} is damaged or lost: {_REMEDY}.")
        saved = unpack(value, SavedModel, _REMEDY)
        changes.values |= dict.fromkeys(model_keys)
        changes.put(store_key(MODEL_STORE, 0), saved.model)
        manifest.stores[MODEL_STORE] = Digest.of([saved.model])
        manifest.stores.pop(HISTORY_STORE, None)

        learn = manifest.sections[LEARN.name] = manifest.section(LEARN)
        learn.version, learn.classes, learn.baselines = snapshot.version, saved.classes, saved.baselines
        learn.undone = [orders for orders in learn.undone if orders[0] < snapshot.next_order]
        learn.undone.append((snapshot.next_order, manifest.section(JOIN).counts.predicted))

        index = manifest.sections[SNAPSHOTS.name] = manifest.section(SNAPSHOTS)
        for later in index.complete[index.complete.index(snapshot) + 1 :]:
            changes.delete(later.key, later.size)
            index.complete.remove(later)

        if manifest.topology == "shared":
            # As after a reset, the gaps set the old model's replicas and predictions apart from the new one's.
            shared = manifest.sections[SHARED.name] = manifest.section(SHARED)
            shared.updates, shared.position = shared.updates + 1, shared.position + 1
            shared.model_since = shared.position

    def records(self) -> list[ChangelogRecord]:
        """What to write, all or nothing. The manifest comes last, as in a task's commit."""
        self._manifest.format = FORMAT_VERSION
        manifest = ChangelogBatch()
        manifest.values = dict.fromkeys(self._manifest_keys)
        manifest.put(MANIFEST_KEY, self._manifest.to_bytes())
        return self._changes.records() + manifest.records()
