"""The predict stage: from feature records and the model's estimates to predictions."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import FeatureBatch, PredictionBatch
from driftwake.learning.batches import Estimates
from driftwake.pipeline.baselines import BaselinePredictions
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import DecisionConfig
from driftwake.probabilities import Probabilities, blocks, probability_of


class Thresholds:
    """The thresholds of one batch. It is the model's `AlertTest`, since each may depend on the scores before it."""

    def __init__(
        self,
        config: DecisionConfig,
        features: FeatureBatch,
        following: Callable[[list[str], NDArray[np.float64], list[int]], list[float]],
        published: Sequence[Probabilities | None] = (),
    ) -> None:
        """`following` gives those of `alert_rate`. A record may have been `published` by another worker already."""
        self._config, self._features, self._following, self._published = config, features, following, published
        self.values: list[float] = []

    def __call__(self, probabilities: list[Probabilities]) -> list[bool]:
        rows = slice(len(self.values), len(self.values) + len(probabilities))
        if published := self._published[rows]:
            probabilities = [
                own if given is None else given for given, own in zip(published, probabilities, strict=True)
            ]
        scores, fixed = probability_of(probabilities, self._config.positive_class or "", np.nan), self._config.threshold
        if fixed is None:
            self.values += self._following(self._features.ids[rows], scores, self._features.timestamps[rows])
        else:
            self.values += [fixed] * len(scores)
        is_alert: list[bool] = (scores >= self.values[rows]).tolist()
        return (
            [alert and given is None for alert, given in zip(is_alert, published, strict=True)]
            if published
            else is_alert
        )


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
        thresholds: Sequence[float] = (),
    ) -> tuple[PredictionBatch, PendingBatch]:
        """The predictions to publish, and what waits in the join with each feature. All columns are by feature.

        With no `thresholds`, the likeliest class is predicted.
        """
        labels, probabilities = estimates.likeliest, estimates.probabilities
        if thresholds:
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
            thresholds=[*thresholds] if thresholds else [None] * len(features),
            reasons=estimates.reasons,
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
