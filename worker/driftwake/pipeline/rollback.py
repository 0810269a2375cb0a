"""A rollback of one task's stored state: to a past snapshot of its model, and without the labels of a span of time.

The drift detectors and the scores describe the stream as it came, and stay.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple
from zlib import crc32

from driftwake.errors import StateError
from driftwake.learning.batches import TrainingBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.envelope import without_votes
from driftwake.learning.model import Model
from driftwake.learning.model_snapshot import decode_model
from driftwake.pipeline.alert_rate import ALERT_BUDGET
from driftwake.pipeline.config import config_of
from driftwake.pipeline.example_log import LoggedExamples, read_examples
from driftwake.pipeline.join_state import JOIN
from driftwake.pipeline.learn import HISTORY_STORE, LEARN, MODEL_STORE, Undone
from driftwake.pipeline.shared.state import SHARED
from driftwake.pipeline.snapshots import SNAPSHOTS, PastSnapshot, SavedModel
from driftwake.pipeline.stream_time import NEVER
from driftwake.pipeline.withdrawal import TimeSpan, is_withdrawn
from driftwake.state.changelog import ChangelogBatch, ChangelogRecord, Digest, Entries, read_value, store_key, unpack
from driftwake.state.manifest import MANIFEST_KEY, Manifest
from driftwake.state.migrations import FORMAT_VERSION


def last_snapshot_before(manifest: Manifest, timestamp: int) -> PastSnapshot | None:
    """The latest past snapshot from before this event time."""
    return next((one for one in reversed(manifest.section(SNAPSHOTS).complete) if one.timestamp < timestamp), None)


class Relearning(NamedTuple):
    """The examples since a snapshot that are to be learned again, and how many of a span the model has learned."""

    examples: TrainingBatch
    withdrawn: int
    same_until: int
    """The version up to which the model will be what it was."""
    covers_span: bool
    """Whether the example log reaches back to the snapshot, or at least to the start of the span."""


class TaskRollback:
    """One task's rollback. It changes the manifest in place, and collects the changelog records that go with that."""

    def __init__(self, manifest: Manifest, archive: Entries) -> None:
        """`archive` has the records of the snapshot to return to, and of the example log."""
        self._manifest, self._archive, self._changes = manifest, archive, ChangelogBatch()
        self._join = manifest.sections[JOIN.name] = manifest.section(JOIN)

    def saved_model(self, snapshot: PastSnapshot) -> SavedModel:
        value = read_value(self._archive.get, snapshot.key) or b""
        if (len(value), crc32(value)) != (snapshot.size, snapshot.checksum):
            raise StateError("its snapshot is damaged or lost")
        return unpack(value, SavedModel, "roll back to another time")

    def relearning(self, snapshot: PastSnapshot, span: TimeSpan) -> Relearning:
        """What the example log has since a snapshot, less the labels of `span` and of those withdrawn before."""
        index = self._manifest.section(SNAPSHOTS).examples
        logged = LoggedExamples.concat(read_examples(index, self._archive.get, snapshot.next_record, index.next_record))
        keep = [not is_withdrawn(time, [span, *self._join.withdrawn]) for time in logged.label_times]
        whole = (index.segments[0].start if index.segments else index.next_record) <= snapshot.next_record
        same_until, kept = snapshot.version + whole * [*keep, False].index(False), logged.where(keep)
        contexts = [without_votes(context, same_until) for context in kept.contexts]
        # The log still has the labels that an earlier rollback took out of the model.
        learned = self._manifest.section(LEARN).version - snapshot.version - len(kept)
        withdrawn = min(sum(is_withdrawn(time, [span]) for time in logged.label_times), learned)
        begins_before = any(one.now - self._join.stream_time.shift < span.start for one in index.segments)
        examples = TrainingBatch(kept.features, kept.labels, contexts)
        return Relearning(examples, withdrawn, same_until, whole or begins_before)

    def has_learned(self, snapshot: PastSnapshot, span: TimeSpan) -> bool:
        """Whether a snapshot may have learned labels of a span. The example log shows those stamped far ahead."""
        logged = read_examples(self._manifest.section(SNAPSHOTS).examples, self._archive.get, 0, snapshot.next_record)
        return snapshot.timestamp >= span.start or any(
            is_withdrawn(time, [span]) for batch in logged for time in batch.label_times
        )

    def withdraw(self, span: TimeSpan) -> None:
        """Have the join drop the labels of a span: those that wait as they leave, and those that come later."""
        if span not in self._join.withdrawn:
            self._join.withdrawn.append(span)

    def restore(
        self,
        snapshot: PastSnapshot,
        model_keys: Iterable[bytes],
        relearning: Relearning | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        """Replace the model by a snapshot, and delete the later ones.

        `model_keys` are those of `MODEL_STORES`. With `relearning`, it then learns those examples under the workers'
        `settings`. Without, no later rollback brings back what it had learned since.
        """
        manifest, changes, saved = self._manifest, self._changes, self.saved_model(snapshot)
        learn = manifest.sections[LEARN.name] = manifest.section(LEARN)
        index = manifest.sections[SNAPSHOTS.name] = manifest.section(SNAPSHOTS)
        index.latest_label = max(index.latest_label, index.complete[-1].timestamp) if relearning else NEVER
        if relearning is None:
            index.examples.undone.append((snapshot.next_record, index.examples.next_record))
        elif relearning.examples:
            saved = self._relearned(saved, relearning.examples, settings or {}, learn.learned_in_format_1)
        changes.values |= dict.fromkeys(model_keys)
        changes.put(store_key(MODEL_STORE, 0), saved.model)
        manifest.stores[MODEL_STORE] = Digest.of([saved.model])
        manifest.stores.pop(HISTORY_STORE, None)
        manifest.sections.pop(ALERT_BUDGET.name, None)  # It holds the scores of the model that is gone.

        learn.version = snapshot.version + (len(relearning.examples) if relearning else 0)
        learn.classes, learn.baselines = saved.classes, saved.baselines
        same_until = relearning.same_until if relearning else snapshot.version
        learn.undone.append(Undone(self._join.counts.predicted, same_until))
        while index.complete[-1] != snapshot:
            later = index.complete.pop()
            changes.delete(later.key, later.size)

        if manifest.topology == "shared":
            shared = manifest.sections[SHARED.name] = manifest.section(SHARED)
            shared.begin_model()

    def release_archive(self) -> None:
        """Free the memory of the snapshot and the examples."""
        self._archive.clear()

    def records(self, manifest_keys: Iterable[bytes]) -> list[ChangelogRecord]:
        """What to write, all or nothing. The manifest comes last, as in a task's commit."""
        self._manifest.format = FORMAT_VERSION
        manifest = ChangelogBatch()
        manifest.values = dict.fromkeys(manifest_keys)
        manifest.put(MANIFEST_KEY, self._manifest.to_bytes())
        return self._changes.records() + manifest.records()

    def _relearned(
        self, saved: SavedModel, examples: TrainingBatch, settings: dict[str, Any], of_format_1: bool
    ) -> SavedModel:
        settings = settings | decode_model(saved.model).settings
        config = config_of(LearnerConfig, settings)
        model = Model.restore(saved.model, config, self._manifest.partition, journal_of_format_1=of_format_1)
        model.learn(examples)
        saved.baselines.apply(0, examples.labels, [0] * len(examples))
        return SavedModel(model.snapshot(), model.classes, saved.baselines)
