"""Prequential scores: each stored prediction is judged when its label comes, before the model learns from it."""

from collections import Counter
from operator import eq
from typing import Any

from msgspec import Struct, field

from driftwake.pipeline.batches import ScoredBatch
from driftwake.state.manifest import Section

PROBABILITY_FLOOR = 1e-15
"""The least probability that log loss takes, since a class never seen before was given 0."""
_RECENT = 1000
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


class ScoreCounts(Struct):
    """The counts from which accuracy, Cohen's kappa, precision and recall follow. The dicts are by class."""

    labels: dict[str, int] = field(default_factory=dict)
    predictions: dict[str, int] = field(default_factory=dict)
    hits: dict[str, int] = field(default_factory=dict)
    majority_hits: int = 0
    last_label_hits: int = 0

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

    def overall(self) -> dict[str, Any]:
        """The scores over all classes, by their names in `inspect` and in a replay's summary."""
        total, hits = sum(self.labels.values()), sum(self.hits.values())
        by_chance = sum(count * self.predictions.get(label, 0) for label, count in self.labels.items())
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
        self.add(scored)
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

    def _recent(self, predictor: int) -> float | None:
        return ratio(sum(self.recent.count(mark) for mark in range(8) if mark & predictor), len(self.recent))


SCORES = Section("scores", Scores, of_model=True)


def ratio(part: float, whole: float) -> float | None:
    """None where it is undefined."""
    return part / whole if whole else None
