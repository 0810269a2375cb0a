"""The shared model as a source sees it: the task's own copy, or a replica that follows the examples topic."""

from hashlib import blake2b
from typing import Self

from msgspec import structs

from driftwake.batches import FeatureBatch, PredictionBatch
from driftwake.pipeline.alert_rate import ALERT_BUDGET
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.detect import EPISODES, EpisodeSegments, episodes_of
from driftwake.pipeline.join_state import JOIN
from driftwake.pipeline.learn import MODEL_STORES, LearnStage
from driftwake.pipeline.predict import PredictStage, Thresholds
from driftwake.pipeline.shared.messages import ModelUpdate
from driftwake.pipeline.shared.state import SHARED, Progress, SourceId
from driftwake.state.changelog import ChangelogRecord, Entries, store_of
from driftwake.state.manifest import MANIFEST_KEY, Manifest
from driftwake.state.registry import StoreRegistry


def in_checkpoint(key: bytes) -> bool:
    """Whether a record of the shared task's changelog is one that a replica restores from."""
    return key.startswith(MANIFEST_KEY) or store_of(key) in MODEL_STORES


def split_changes(changes: list[ChangelogRecord]) -> tuple[list[ChangelogRecord], list[ChangelogRecord]]:
    """The records for the checkpoint topic, and those for the state topic. Both get the manifest."""
    model, rest = list[ChangelogRecord](), list[ChangelogRecord]()
    for change in changes:
        (model if in_checkpoint(change[0]) else rest).append(change)
    return model, rest + [change for change in model if change[0].startswith(MANIFEST_KEY)]


class ModelReplica:
    """The model at one position of the shared task, with the open episodes and the sources' progress at that moment.

    A prediction changes nothing, so it is a function of its record and of the position.
    """

    def __init__(self, config: TaskConfig, learn: LearnStage, manifest: Manifest) -> None:
        state = manifest.section(SHARED)
        self._learn, self._predict = learn, PredictStage(config.decision, 0)
        self.number, self.position, self.join_sample = state.updates, state.position, state.join_sample
        self.learner, self.overdue = state.learner, manifest.section(JOIN).overdue
        self._segments: EpisodeSegments = manifest.section(EPISODES).segments()
        self._decision, self._cutoff = config.decision, manifest.section(ALERT_BUDGET).applied
        self.progress = {one.source: one.taken for one in state.sources}
        self.metadata = manifest.metadata
        """That of the shared task, as of the checkpoint from which a replica was restored."""

    @classmethod
    def restore(cls, config: TaskConfig, checkpoint: Entries) -> Self:
        """The replica of the changelog records that are `in_checkpoint`."""
        stores = StoreRegistry.restore(checkpoint, logged=False)
        learn = LearnStage(config.learner, 0, stores, alert_class=config.decision.alert_class)
        return cls(config, learn, stores.manifest)

    @property
    def version(self) -> int:
        """The examples learned."""
        return self._learn.model.version

    def digest(self) -> str:
        """A hash of all that predicts, which is the same in every replica at this position."""
        return blake2b(self._learn.model.snapshot(with_explainer=False), digest_size=8).hexdigest()

    def taken(self, source: SourceId) -> Progress:
        """How far the task has taken a source's batches."""
        return self.progress.get(source) or Progress()

    def apply(self, update: ModelUpdate) -> None:
        """Learn what the task learned in its next step."""
        self._learn.observe(update.examples, update.traffic, update.positions)
        self.note(update)

    def note(self, update: ModelUpdate) -> None:
        """`apply`, for a model that has learned it already."""
        self.number, self.position, self.overdue = update.number, update.position, update.overdue
        self.join_sample, self._segments, self._cutoff = update.join_sample, update.segments, update.cutoff
        self.progress.update(update.progress)

    def predict(self, features: FeatureBatch, partitions: list[int]) -> tuple[PredictionBatch, PendingBatch]:
        """The predictions to publish, and what is to wait with each feature. `partitions` has each one's."""
        thresholds = Thresholds(self._decision, features, self._cutoff.thresholds)
        estimates, baselines = self._learn.read(features.features, thresholds)
        positions = [self.position] * len(features)
        predictions, pending = self._predict.run(features, estimates, baselines, positions, thresholds.values)
        episodes = episodes_of(self._segments, features.features)
        return structs.replace(predictions, partitions=partitions, episodes=episodes), pending
