"""The two baselines that every score is set against: the majority class, and the last label."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from driftwake.batches import gather
from driftwake.pipeline.class_arrivals import ClassArrivals


class BaselinePredictions(NamedTuple):
    last_labels: list[str | None]
    majorities: list[str | None]


class Baselines(Struct):
    """Two predictors that ignore the features. They know only the labels that the model knows."""

    last_label: str | None = None
    majority: str | None = None
    seen: dict[str, int] = field(default_factory=dict)
    """The labels of this partition's own stream, by class."""
    warm_start: dict[str, int] = field(default_factory=dict)
    """The labels of its warm start. They count towards the majority, but say nothing of the stream's health."""
    arrivals: ClassArrivals = field(default_factory=ClassArrivals)

    def __post_init__(self) -> None:
        self.arrivals.adopt(self.seen)

    def as_warm_start(self) -> "Baselines":
        """A copy that predicts the same, for a stream of which nothing has been seen."""
        return Baselines(self.last_label, self.majority, warm_start=dict(self.seen))

    def apply(self, predictions: int, labels: list[str], positions: list[int]) -> BaselinePredictions:
        """Make so many predictions and learn `labels`, each of which comes after `positions` of the predictions."""
        learned_before = gather(np.searchsorted(positions, np.arange(predictions), side="right").tolist())
        last_labels = [self.last_label, *labels]
        self.last_label = last_labels[-1]
        return BaselinePredictions(learned_before(last_labels), learned_before(self._count(labels)))

    def _count(self, labels: list[str]) -> list[str | None]:
        """The majority before the labels, and after each."""
        majorities, seen = [self.majority], self.seen
        while part := labels[len(majorities) - 1 : len(majorities) - 1 + self.arrivals.until_review]:
            tally = Counter(part)
            majorities += self._majorities(part, tally)
            for label, count in tally.items():
                seen[label] = seen.get(label, 0) + count
            self.majority = majorities[-1]
            self.arrivals.add_all(part, tally, seen, self.majority)
        return majorities

    def _majorities(self, labels: list[str], tally: Counter[str]) -> list[str | None]:
        """The majority after each of these labels, which are yet to be counted. On a tie it stays."""
        majority, seen, before = self.majority, self.seen, self.warm_start
        counts = {label: seen.get(label, 0) + before.get(label, 0) for label in tally}
        lead = 0 if majority is None else seen.get(majority, 0) + before.get(majority, 0)
        if all(label == majority or counts[label] + more <= lead for label, more in tally.items()):
            return [majority] * len(labels)
        majorities = []
        for label in labels:
            counts[label] = count = counts[label] + 1
            if count > lead:
                majority, lead = label, count
            majorities.append(majority)
        return majorities
