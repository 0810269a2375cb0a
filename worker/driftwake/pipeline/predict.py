"""The predict stage: from feature records and the model's estimates to predictions."""

from driftwake.batches import FeatureBatch, PredictionBatch
from driftwake.learning.batches import Estimates
from driftwake.pipeline.baselines import BaselinePredictions
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import DecisionConfig


class PredictStage:
    """Decides each feature's label. It stores nothing: the model that it reads is the learn stage's."""

    def __init__(self, config: DecisionConfig, partition: int) -> None:
        self._config, self._partition = config, partition

    def run(
        self, features: FeatureBatch, estimates: Estimates, baselines: BaselinePredictions, label_offsets: list[int]
    ) -> tuple[PredictionBatch, PendingBatch]:
        """The predictions to publish, and what waits in the join with each feature. All columns are by feature."""
        labels, probabilities = estimates.likeliest, estimates.probabilities
        if self._config.threshold is not None:
            labels = list(map(self._config.decide, probabilities))
        predictions = PredictionBatch(
            keys=features.keys,
            ids=features.ids,
            labels=labels,
            probabilities=probabilities,
            partitions=[self._partition] * len(features),
            offsets=features.offsets,
            timestamps=features.timestamps,
            label_offsets=label_offsets,
            model_versions=estimates.model_versions,
            passthrough=features.passthrough,
            episodes=[None] * len(features),
        )
        pending = PendingBatch(labels, probabilities, estimates.contexts, baselines.last_labels, baselines.majorities)
        return predictions, pending
