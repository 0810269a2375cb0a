"""Scores of stored predictions, in memory that does not grow with the stream."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.pipeline.output import Scored

_FLOOR = 1e-15
"""The least probability that log loss believes, since a class never seen before was given 0."""
_BINS = 2048
_LOG_ODDS = 16.0
"""Average precision ranks probabilities by their bin, evenly spaced in log-odds up to this."""


class ClassScores(Struct):
    support: int
    precision: float | None
    recall: float | None
    f1: float | None
    average_precision: float | None


class Evaluation(Struct):
    """No prediction counts as wrong, and log loss leaves it out. A score that is undefined is None."""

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


class Tally:
    """Counts from which every score follows. Tallies add up."""

    def __init__(self) -> None:
        self.size = 0
        self.confusion: Counter[tuple[str, str | None]] = Counter()
        """By label and prediction."""
        self._last_label_right = 0
        self._majority_right = 0
        self._loss = 0.0
        self._ranks: dict[str, NDArray[np.int64]] = {}
        """For each class, how many other (row 0) and own (row 1) examples fell in each bin of its probability."""

    def add(self, scored: Sequence[Scored]) -> None:
        labels = [one.label for one in scored]
        pairs = Counter(zip(labels, [one.predicted for one in scored], strict=True))
        self.confusion.update(pairs)
        self._last_label_right += [one.label == one.last_label for one in scored].count(True)
        self._majority_right += [one.label == one.majority for one in scored].count(True)

        given = [one.probabilities for one in scored]
        classes = {name: number for number, name in enumerate(sorted({*labels, *self._ranks}.union(*given)))}
        truth = np.array([classes[label] for label in labels])
        answered = np.array([bool(probabilities) for probabilities in given])
        for name, number in classes.items():
            chance = np.array([probabilities.get(name, 0.0) for probabilities in given]).clip(_FLOOR, 1 - _FLOOR)
            own = truth == number
            self._loss -= float(np.log(chance[own & answered]).sum())
            place = (np.log(chance / (1 - chance)) / _LOG_ODDS + 1) * (_BINS / 2)
            bins = place.clip(0, _BINS - 1).astype(np.int64) + own * _BINS
            self._ranks_of(name)[:] += np.bincount(bins, minlength=2 * _BINS).reshape(2, _BINS)
        self.size += len(scored)

    def absorb(self, other: "Tally") -> None:
        for name in {*self._ranks, *other._ranks}:
            self._ranks_of(name)[:] += other._ranks_of(name)
        self.size += other.size
        self.confusion.update(other.confusion)
        self._last_label_right += other._last_label_right
        self._majority_right += other._majority_right
        self._loss += other._loss

    def evaluate(self, positive_class: str | None = None) -> Evaluation:
        actual: Counter[str] = Counter()
        predicted: Counter[str | None] = Counter()
        for (label, prediction), count in self.confusion.items():
            actual[label] += count
            predicted[prediction] += count
        classes = {}
        for name in sorted({*actual, *(name for name in predicted if name is not None)}):
            hits = self.confusion[name, name]
            classes[name] = ClassScores(
                support=actual[name],
                precision=_ratio(hits, predicted[name]),
                recall=_ratio(hits, actual[name]),
                f1=_ratio(2 * hits, actual[name] + predicted[name]),
                average_precision=self._average_precision(name),
            )
        right = sum(self.confusion[name, name] for name in actual)
        by_chance = sum(count * predicted[name] for name, count in actual.items())
        ranked = [
            scores.average_precision
            for name, scores in classes.items()
            if scores.average_precision is not None and positive_class in (None, name)
        ]
        return Evaluation(
            labelled=self.size,
            accuracy=_ratio(right, self.size),
            kappa=_ratio(right * self.size - by_chance, self.size**2 - by_chance),
            kappa_temporal=_ratio(right - self._last_label_right, self.size - self._last_label_right),
            majority_accuracy=_ratio(self._majority_right, self.size),
            last_label_accuracy=_ratio(self._last_label_right, self.size),
            log_loss=_ratio(self._loss, self.size - predicted[None]),
            average_precision=_ratio(sum(ranked), len(ranked)),
            classes=classes,
        )

    def _ranks_of(self, name: str) -> NDArray[np.int64]:
        if name not in self._ranks:
            self._ranks[name] = np.zeros((2, _BINS), np.int64)
            self._ranks[name][0, 0] = self.size  # every earlier example gave this class nothing
        return self._ranks[name]

    def _average_precision(self, name: str) -> float | None:
        others, own = self._ranks_of(name)[:, ::-1]
        precision = own.cumsum() / np.maximum((own + others).cumsum(), 1)
        return _ratio(float(own @ precision), int(own.sum()))


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
