"""Prequential evaluation of a replay, in memory that does not grow with the stream."""

from collections import Counter

import numpy as np
from msgspec import Struct

from driftwake.pipeline.batches import CERTAIN, ScoredBatch, answered, is_class
from driftwake.pipeline.comparison import Comparison, ComparisonCounts, with_a_score
from driftwake.pipeline.config import DecisionConfig
from driftwake.pipeline.ranking import BINS, bins_of, count_ranks, ranking_scores
from driftwake.pipeline.scores import PROBABILITY_FLOOR, ScoreCounts, ratio
from driftwake.probabilities import blocks, probability_of
from driftwake.records import MAX_CLASSES
from driftwake.replay.class_ranks import ClassRanks

_MOST_CLASSES = 2 * MAX_CLASSES
"""A model retires classes, so a file can have any number. Past this, only the commonest half keep their own scores."""
_UNITS_PER_NAT = 2**36
"""Losses are summed as integers, so that batching cannot alter the sum."""


class ClassScores(Struct):
    """The scores of one class against the rest."""

    support: int
    precision: float | None
    recall: float | None
    f1: float | None
    average_precision: float | None
    roc_auc: float | None = None


class Evaluation(Struct):
    """The scores of a span of examples. No prediction counts as wrong, and log loss leaves it out.

    A score that is undefined is None.
    """

    labelled: int
    accuracy: float | None
    kappa: float | None
    kappa_temporal: float | None
    majority_accuracy: float | None
    last_label_accuracy: float | None
    log_loss: float | None
    average_precision: float | None
    """Of `positive_class` if that is set, else the mean over the classes, as is the next."""
    roc_auc: float | None
    classes: dict[str, ClassScores]
    expected_accuracy: float | None
    """What had been expected of these same predictions, before their labels came."""
    comparison: Comparison | None
    """The user's own model beside Driftwake's. None if no example has a score."""


class Tally:
    """The counts of a span of examples from which every score of a replay follows. Tallies add up."""

    def __init__(self, decision: DecisionConfig) -> None:
        self._decision = decision
        self._ranks = ClassRanks()
        self.clear()

    def clear(self) -> None:
        self.size = 0
        self.answered = 0
        """The examples that had a prediction."""
        self.confusion: Counter[tuple[str, str | None]] = Counter()
        """By label and prediction."""
        self._counts = ScoreCounts()
        self._loss = 0
        self._ranks.clear()
        self._expected = 0
        self._compared = ComparisonCounts()
        self._compared_ranks = np.zeros((2, 2, BINS), np.int64)
        """The ranks of `positive_class` among the examples that have a score: by Driftwake, and by that score."""

    def add(self, scored: ScoredBatch) -> None:
        self.confusion.update(self._counts.add(scored))
        of_label = np.zeros(len(scored))
        for block in blocks(scored.probabilities):
            truth = block.classes.columns_of(block.select(scored.labels))
            self._ranks.add(block, truth, scored.labels)
            of_label[block.rows] = block.at(truth)
        of_label = of_label[answered(scored.predicted)]
        logs = np.log(of_label.clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR))
        self._loss -= int(np.rint(logs * _UNITS_PER_NAT).astype(np.int64).sum())
        self._expected += sum(scored.expected)
        self.size += len(scored)
        self.answered += len(of_label)
        if (positive := self._decision.positive_class) is not None and scored.scores.count(None) < len(scored):
            self._compare(with_a_score(scored), positive)

    def merge(self, other: "Tally") -> None:
        self._ranks.merge(other._ranks)
        self.size += other.size
        self.answered += other.answered
        self.confusion.update(other.confusion)
        self._counts.add_confusion(other.confusion)
        self._counts.last_label_hits += other._counts.last_label_hits
        self._counts.majority_hits += other._counts.majority_hits
        self._loss += other._loss
        self._expected += other._expected
        self._compared.merge(other._compared)
        self._compared_ranks += other._compared_ranks
        if len(self._counts.labels) > _MOST_CLASSES:
            self._keep_commonest()

    def evaluate(self) -> Evaluation:
        counts, positive_class = self._counts, self._decision.positive_class
        classes = {name: self._class_scores(name) for name in sorted({*counts.labels, *counts.predictions})}
        ranked = [scores for name, scores in classes.items() if positive_class in (None, name)]
        return Evaluation(
            **counts.overall(),
            log_loss=ratio(self._loss, _UNITS_PER_NAT * self.answered),
            average_precision=_mean([scores.average_precision for scores in ranked]),
            roc_auc=_mean([scores.roc_auc for scores in ranked]),
            classes=classes,
            expected_accuracy=ratio(self._expected, CERTAIN * self.size),
            comparison=self._comparison(),
        )

    def _class_scores(self, name: str) -> ClassScores:
        counts, support = self._counts, self._counts.labels.get(name, 0)
        roc_auc, average_precision = self._ranks.scores(name) if support else (None, None)
        precision, recall, f1 = counts.precision(name), counts.recall(name), counts.f1(name)
        return ClassScores(support, precision, recall, f1, average_precision, roc_auc)

    def _keep_commonest(self) -> None:
        counts = self._counts
        kept = {name for name, _ in Counter(counts.labels).most_common(_MOST_CLASSES // 2)}
        kept.update(filter(None, [self._decision.positive_class]))
        counts.forget({*counts.labels, *counts.predictions} - kept)
        self._ranks.keep_only(kept)
        for label, predicted in list(self.confusion):
            if label not in kept or not (predicted is None or predicted in kept):
                del self.confusion[label, predicted]

    def _compare(self, scored: ScoredBatch, positive: str) -> None:
        self._compared.add(scored, positive)
        own = is_class(scored.labels, positive)
        both = probability_of(scored.probabilities, positive), np.array(scored.scores, np.float64)
        self._compared_ranks += [count_ranks(bins_of(probability), own) for probability in both]

    def _comparison(self) -> Comparison | None:
        comparison = self._compared.comparison()
        for scores, ranks in zip(comparison.models.values(), self._compared_ranks, strict=True):
            scores.roc_auc, scores.average_precision = ranking_scores(ranks)
        return comparison if comparison.labelled else None


def _mean(scores: list[float | None]) -> float | None:
    """Of those that are defined."""
    defined = [score for score in scores if score is not None]
    return ratio(sum(defined), len(defined))
