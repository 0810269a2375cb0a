"""Prequential scores: each stored prediction is judged when its label comes, before the model learns from it."""

from collections import Counter
from collections.abc import Iterable
from operator import eq
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.pipeline.batches import ScoredBatch
from driftwake.probabilities import Probabilities
from driftwake.records import MAX_CLASSES
from driftwake.state.manifest import Section

PROBABILITY_FLOOR = 1e-15
"""The least probability that log loss takes, since a class never seen before was given 0."""
UNITS_PER_NAT = 1_000_000
"""Losses are summed as integers, so that batching cannot alter them."""
_RECENT = 1000
_SWEEP_EVERY = 1000
_MOST_RETIRED = 100
"""The counts of classes that the model does not have are kept by name while there are at most so many."""
_MODEL, _MAJORITY, _LAST_LABEL = 1, 2, 4


class ScoreSummary(Struct):
    """Scores of the stored predictions. No prediction counts as wrong; a score that is undefined is None."""

    labelled: int
    accuracy: float | None
    kappa: float | None
    kappa_temporal: float | None
    majority_accuracy: float | None
    last_label_accuracy: float | None
    recent_accuracy: float | None
    """Over the last 1,000 labelled examples, as are the next two."""
    recent_majority_accuracy: float | None
    recent_last_label_accuracy: float | None
    precision: float | None
    """Of `positive_class`, as is the recall."""
    recall: float | None


class Unnamed(Struct):
    """What the classes that are no longer counted by name had added to the overall scores."""

    labels: int = 0
    hits: int = 0
    by_chance: float = 0.0
    """The sum of each one's labels times its predictions, for kappa."""


class ScoreCounts(Struct):
    """The counts from which accuracy, Cohen's kappa, precision and recall follow. The dicts are by class."""

    labels: dict[str, int] = field(default_factory=dict)
    predictions: dict[str, int] = field(default_factory=dict)
    hits: dict[str, int] = field(default_factory=dict)
    majority_hits: int = 0
    last_label_hits: int = 0
    unnamed: Unnamed = field(default_factory=Unnamed)

    @property
    def labelled(self) -> int:
        return sum(self.labels.values()) + self.unnamed.labels

    def add(self, scored: ScoredBatch) -> Counter[tuple[str, str | None]]:
        """Count a batch. Returns its confusion matrix, by label and prediction."""
        confusion = Counter(zip(scored.labels, scored.predicted, strict=True))
        self.add_confusion(confusion)
        self.majority_hits += sum(map(eq, scored.labels, scored.majorities))
        self.last_label_hits += sum(map(eq, scored.labels, scored.last_labels))
        return confusion

    def add_confusion(self, confusion: Counter[tuple[str, str | None]]) -> None:
        for (label, predicted), count in confusion.items():
            self.labels[label] = self.labels.get(label, 0) + count
            if predicted is not None:
                self.predictions[predicted] = self.predictions.get(predicted, 0) + count
            if predicted == label:
                self.hits[label] = self.hits.get(label, 0) + count

    def forget(self, names: Iterable[str]) -> None:
        """Stop counting these classes by name. No overall score changes."""
        for name in sorted(names):
            labels = self.labels.pop(name, 0)
            self.unnamed.labels += labels
            self.unnamed.hits += self.hits.pop(name, 0)
            self.unnamed.by_chance += labels * self.predictions.pop(name, 0)

    def overall(self) -> dict[str, Any]:
        """The scores over all classes, by their names in `inspect` and in a replay's summary."""
        total, hits = self.labelled, sum(self.hits.values()) + self.unnamed.hits
        by_chance = self.unnamed.by_chance + sum(
            count * self.predictions.get(label, 0) for label, count in self.labels.items()
        )
        return {
            "labelled": total,
            "accuracy": ratio(hits, total),
            "kappa": ratio(hits * total - by_chance, total * total - by_chance),
            "kappa_temporal": ratio(hits - self.last_label_hits, total - self.last_label_hits),
            "majority_accuracy": ratio(self.majority_hits, total),
            "last_label_accuracy": ratio(self.last_label_hits, total),
        }

    def precision(self, name: str) -> float | None:
        return ratio(self.hits.get(name, 0), self.predictions.get(name, 0))

    def recall(self, name: str) -> float | None:
        return ratio(self.hits.get(name, 0), self.labels.get(name, 0))

    def f1(self, name: str) -> float | None:
        return ratio(2 * self.hits.get(name, 0), self.labels.get(name, 0) + self.predictions.get(name, 0))


class Scores(ScoreCounts):
    """A task's running scores, small enough to go with every commit."""

    positive_class: str | None = None
    recent: bytes = b""
    """A byte for each of the latest examples, with a bit for each predictor that was right."""

    def update(self, scored: ScoredBatch) -> None:
        start = 0
        for stop in range(_SWEEP_EVERY - self.labelled % _SWEEP_EVERY, len(scored) + 1, _SWEEP_EVERY):
            self.add(scored.slice(start, stop))
            self._forget_retired(scored.probabilities[stop - 1])
            start = stop
        self.add(scored.slice(start))
        labels, marks = scored.labels[-_RECENT:], 0
        for bit, said in (_MODEL, scored.predicted), (_MAJORITY, scored.majorities), (_LAST_LABEL, scored.last_labels):
            marks += bit * int.from_bytes(bytes(map(eq, labels, said[-_RECENT:])))  # a byte each, and no carry
        self.recent = (self.recent + marks.to_bytes(len(labels)))[-_RECENT:]

    def summary(self) -> ScoreSummary:
        return ScoreSummary(
            **self.overall(),
            recent_accuracy=self._recent(_MODEL),
            recent_majority_accuracy=self._recent(_MAJORITY),
            recent_last_label_accuracy=self._recent(_LAST_LABEL),
            precision=self.precision(self.positive_class or ""),
            recall=self.recall(self.positive_class or ""),
        )

    def _forget_retired(self, latest: Probabilities) -> None:
        """The model's classes are read from a prediction at a fixed count of examples, so batching changes nothing."""
        retired = {*self.labels, *self.predictions}.difference(latest, [self.positive_class])
        if len(retired) > (_MOST_RETIRED if latest else MAX_CLASSES):
            self.forget(retired)

    def _recent(self, predictor: int) -> float | None:
        return ratio(sum(self.recent.count(mark) for mark in range(8) if mark & predictor), len(self.recent))


SCORES = Section("scores", Scores, of_model=True)


def losses(of_label: NDArray[np.float64]) -> NDArray[np.int64]:
    """The log loss of each probability that was given to the true class, in `UNITS_PER_NAT`."""
    units: NDArray[np.int64] = np.rint(-UNITS_PER_NAT * np.log(of_label.clip(PROBABILITY_FLOOR, 1))).astype(np.int64)
    return units


def ratio(part: float, whole: float) -> float | None:
    """None where it is undefined."""
    return part / whole if whole else None
