"""Prequential evaluation of a replay, in memory that does not grow with the stream."""

from collections import Counter

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.pipeline.batches import CERTAIN, ScoredBatch
from driftwake.pipeline.comparison import Comparison, ComparisonCounts
from driftwake.pipeline.config import DecisionConfig
from driftwake.pipeline.scores import PROBABILITY_FLOOR, ScoreCounts, ratio
from driftwake.probabilities import Probabilities, probability_of

_BINS = 2048
_LOG_ODDS = 16.0
"""Average precision ranks probabilities by their bin, evenly spaced in log-odds up to this."""


class ClassScores(Struct):
    """The scores of one class against the rest."""

    support: int
    precision: float | None
    recall: float | None
    f1: float | None
    average_precision: float | None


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
    """Of `positive_class` if that is set, else the mean over the classes."""
    classes: dict[str, ClassScores]
    expected_accuracy: float | None
    """What had been expected of these same predictions, before their labels came."""
    comparison: Comparison | None
    """The user's own model beside Driftwake's. None if no example has a score."""


class Tally:
    """The counts of a span of examples from which every score of a replay follows. Tallies add up."""

    def __init__(self, decision: DecisionConfig) -> None:
        self.size = 0
        self._decision = decision
        self.confusion: Counter[tuple[str, str | None]] = Counter()
        """By label and prediction."""
        self._counts = ScoreCounts()
        self._loss = 0.0
        self._ranks: dict[str, NDArray[np.int64]] = {}
        """For each class, how many other (row 0) and own (row 1) examples fell in each bin of its probability."""
        self._expected = 0
        self._compared = ComparisonCounts()
        self._compared_ranks = np.zeros((2, 2, _BINS), np.int64)
        """The ranks of `positive_class` among the examples that have a score: by Driftwake, and by that score."""

    def add(self, scored: ScoredBatch) -> None:
        self.confusion.update(self._counts.add(scored))
        labels, given, size = scored.labels, scored.probabilities, len(scored)
        classes = {name: number for number, name in enumerate(sorted({*labels, *self._ranks}.union(*given)))}
        truth = np.fromiter(map(classes.__getitem__, labels), np.intp, size)
        answered = np.fromiter(map(bool, given), np.bool_, size)
        for name, number in classes.items():
            probability, own = _probabilities(given, name), truth == number
            self._loss -= float(np.log(probability[own & answered]).sum())
            self._ranks_of(name)[:] += _rank(probability, own)
        self._expected += sum(scored.expected)
        self.size += size
        if (positive := self._decision.positive_class) is not None and scored.scores.count(None) < size:
            self._compare(scored.where([score is not None for score in scored.scores]), positive)

    def merge(self, other: "Tally") -> None:
        for name in {*self._ranks, *other._ranks}:
            self._ranks_of(name)[:] += other._ranks_of(name)
        self.size += other.size
        self.confusion.update(other.confusion)
        self._counts.add_confusion(other.confusion)
        self._counts.last_label_hits += other._counts.last_label_hits
        self._counts.majority_hits += other._counts.majority_hits
        self._loss += other._loss
        self._expected += other._expected
        self._compared.merge(other._compared)
        self._compared_ranks += other._compared_ranks

    def evaluate(self) -> Evaluation:
        counts, positive_class = self._counts, self._decision.positive_class
        classes = {
            name: ClassScores(
                support=counts.labels.get(name, 0),
                precision=counts.precision(name),
                recall=counts.recall(name),
                f1=counts.f1(name),
                average_precision=_average_precision(self._ranks_of(name)),
            )
            for name in sorted({*counts.labels, *counts.predictions})
        }
        ranked = [
            scores.average_precision
            for name, scores in classes.items()
            if scores.average_precision is not None and positive_class in (None, name)
        ]
        return Evaluation(
            **counts.overall(),
            log_loss=ratio(self._loss, sum(counts.predictions.values())),
            average_precision=ratio(sum(ranked), len(ranked)),
            classes=classes,
            expected_accuracy=ratio(self._expected, CERTAIN * self.size),
            comparison=self._comparison(),
        )

    def _compare(self, scored: ScoredBatch, positive: str) -> None:
        self._compared.add(scored, self._decision)
        own = np.array([label == positive for label in scored.labels])
        both = _probabilities(scored.probabilities, positive), _clip(np.array(scored.scores, np.float64))
        self._compared_ranks += [_rank(probability, own) for probability in both]

    def _comparison(self) -> Comparison | None:
        comparison = self._compared.comparison()
        for scores, ranks in zip(comparison.models.values(), self._compared_ranks, strict=True):
            scores.average_precision = _average_precision(ranks)
        return comparison if comparison.labelled else None

    def _ranks_of(self, name: str) -> NDArray[np.int64]:
        if name not in self._ranks:
            self._ranks[name] = np.zeros((2, _BINS), np.int64)
            self._ranks[name][0, 0] = self.size  # every earlier example gave this class nothing
        return self._ranks[name]


def _probabilities(given: list[Probabilities], name: str) -> NDArray[np.float64]:
    return _clip(probability_of(given, [name] * len(given)))


def _clip(probability: NDArray[np.float64]) -> NDArray[np.float64]:
    return probability.clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR)


def _rank(probability: NDArray[np.float64], own: NDArray[np.bool_]) -> NDArray[np.int64]:
    """How many other (row 0) and own (row 1) examples fall in each bin of a class's probability."""
    position = (np.log(probability / (1 - probability)) / _LOG_ODDS + 1) * (_BINS / 2)
    bins = position.clip(0, _BINS - 1).astype(np.int64) + own * _BINS
    return np.bincount(bins, minlength=2 * _BINS).reshape(2, _BINS)


def _average_precision(ranks: NDArray[np.int64]) -> float | None:
    others, own = ranks[:, ::-1]
    precision = own.cumsum() / np.maximum((own + others).cumsum(), 1)
    return ratio(float(own @ precision), int(own.sum()))
