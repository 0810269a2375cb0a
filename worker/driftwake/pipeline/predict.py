"""The predict stage: from feature records and the model's estimates to predictions."""

from collections.abc import Sequence

import numpy as np

from driftwake.batches import FeatureBatch, PredictionBatch
from driftwake.learning.batches import Estimates
from driftwake.pipeline.baselines import BaselinePredictions
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import DecisionConfig
from driftwake.probabilities import Probabilities, blocks


class PredictStage:
    """Decides each feature's label. It stores nothing: the model that it reads is the learn stage's."""

    def __init__(self, config: DecisionConfig, partition: int) -> None:
        self._config, self._partition = config, partition

    def run(
        self,
        features: FeatureBatch,
        estimates: Estimates,
        baselines: BaselinePredictions,
        label_offsets: list[int],
        thresholds: list[float] | None = None,
    ) -> tuple[PredictionBatch, PendingBatch]:
        """The predictions to publish, and what waits in the join with each feature. All columns are by feature.

        `thresholds` are those that `alert_rate` gives.
        """
        labels, probabilities = estimates.likeliest, estimates.probabilities
        if self._config.threshold is not None:
            thresholds = [self._config.threshold] * len(features)
        if thresholds is not None:
            labels = decide(probabilities, self._config.positive_class, thresholds)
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
            thresholds=[None] * len(features) if thresholds is None else [*thresholds],
            reasons=[None] * len(features),
        )
        pending = PendingBatch(labels, probabilities, estimates.contexts, baselines.last_labels, baselines.majorities)
        return predictions, pending


def decide(probabilities: list[Probabilities], positive: str | None, thresholds: Sequence[float]) -> list[str | None]:
    """For each prediction, the positive class if it reaches its threshold, else the likeliest of the others."""
    labels, least = np.full(len(probabilities), None), np.array(thresholds)
    for rows, classes, matrix in blocks(probabilities):
        column = classes.columns.get(positive)
        others = np.array([name for name in classes.names if name != positive], object)
        if len(others):
            labels[rows] = others[(matrix if column is None else np.delete(matrix, column, axis=1)).argmax(axis=1)]
        if column is not None:
            labels[rows[matrix[:, column] >= least[rows]]] = np.array(positive, object)
    listed: list[str | None] = labels.tolist()
    return listed
