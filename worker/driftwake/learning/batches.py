"""The batches that go into `Model.apply` and come out of it."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import Columns
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.learner import PREDICT
from driftwake.probabilities import Probabilities
from driftwake.records import Features, Reason

NOT_IN_BATCH = -1


class TrainingBatch(Columns):
    """Labelled examples, as the model learns them. The model's journal stores this, so its fields are a format."""

    features: list[Features]
    labels: list[str]
    contexts: list[bytes]
    """The prediction context of each, or empty for one that this model did not predict in an earlier call."""

    @classmethod
    def in_batches(cls, examples: Iterable[tuple[Features, str]], size: int) -> Iterator[Self]:
        """Examples that were never predicted, at most `size` at a time."""
        unread = iter(examples)
        while pairs := list(islice(unread, size)):
            yield cls([pair[0] for pair in pairs], [pair[1] for pair in pairs], [b""] * len(pairs))


class Interleaving(NamedTuple):
    """How the examples of one call stand among its predictions. Both lists have an item for each example."""

    positions: list[int]
    """How many of the call's predictions come before it. These never fall."""
    prediction_rows: list[int]
    """Which of them is its own, or `NOT_IN_BATCH`."""

    @classmethod
    def of_examples_alone(cls, examples: int) -> Self:
        return cls([0] * examples, [NOT_IN_BATCH] * examples)

    @classmethod
    def test_then_train(cls, examples: int) -> Self:
        """Each example is learned straight after its own prediction."""
        return cls(list(range(1, examples + 1)), list(range(examples)))


class Steps(NamedTuple):
    """The predictions and examples of one call of the learner, in their order."""

    source: FeatureTable
    order: NDArray[np.intp]
    """By step: its record in `source`."""
    predicted: FeatureTable
    """The records of the predictions."""
    learn_rows: NDArray[np.intp]
    """The steps that are examples."""
    own_rows: NDArray[np.intp]
    """Those of them that were predicted in this call."""
    own_predictions: NDArray[np.intp]
    """For each of those: which of the call's predictions is its own."""
    stored_rows: NDArray[np.intp]
    """The other examples."""
    stored: list[bytes]
    """Their contexts."""

    def labels(self, of_examples: NDArray[np.int32]) -> NDArray[np.int32]:
        """By step: the example's class number, or `PREDICT`."""
        labels = np.full(len(self.order), PREDICT, np.int32)
        labels[self.learn_rows] = of_examples
        return labels

    def examples(self) -> "Steps":
        """The examples alone. None of them may have been predicted in this call."""
        rows, source = np.arange(len(self.learn_rows)), self.source.take(self.order[self.learn_rows])
        return Steps(source, rows, self.predicted.slice(0, 0), rows, rows[:0], rows[:0], rows, self.stored)


class Schedule:
    """Consecutive steps of one call of the model. A record that is both predicted and learned in them is read once."""

    def __init__(
        self, features: list[Features], examples: TrainingBatch, order: Interleaving, predicted_before: int
    ) -> None:
        """`order` counts the predictions of the whole call."""
        count, self.labels = len(examples), examples.labels
        self._contexts, self._before = examples.contexts, predicted_before
        self.size = len(features) + count
        self.example_steps = np.fromiter(order.positions, np.intp, count) + np.arange(count) - predicted_before
        self._own = np.fromiter(order.prediction_rows, np.intp, count)
        unread = self._own < predicted_before
        self.source = FeatureTable.of([*features, *compress(examples.features, unread.tobytes())])
        rows = np.where(unread, len(features) - 1 + unread.cumsum(), self._own - predicted_before)
        self.examples = self.source.slice(len(features), self.size) if unread.all() else self.source.take(rows)
        is_prediction = np.ones(self.size, np.bool_)
        is_prediction[self.example_steps] = False
        self._order = np.empty(self.size, np.intp)
        self._order[is_prediction], self._order[self.example_steps] = np.arange(len(features)), rows

    @classmethod
    def split(cls, features: list[Features], examples: TrainingBatch, order: Interleaving, size: int) -> Iterator[Self]:
        """The steps of a call, at most `size` at a time."""
        total, start = len(features) + len(examples), 0
        for first in range(0, total, size):
            last = min(first + size, total)
            stop = bisect_left(range(len(examples)), last, key=lambda example: order.positions[example] + example)
            part = Interleaving(order.positions[start:stop], order.prediction_rows[start:stop])
            yield cls(features[first - start : last - stop], examples.slice(start, stop), part, first - start)
            start = stop

    def examples_before(self, step: int) -> int:
        return int(self.example_steps.searchsorted(step))

    def steps(self, first: int, last: int, earlier: list[bytes]) -> Steps:
        """The steps from `first` to before `last`. `earlier` has the contexts of the call's predictions before them."""
        start, stop = self.examples_before(first), self.examples_before(last)
        learn_rows, own = self.example_steps[start:stop] - first, self._own[start:stop]
        before = self._before + first - start
        here = own >= before
        others = (~here).nonzero()[0]
        stored = [
            self._contexts[example] if row == NOT_IN_BATCH else earlier[row]
            for example, row in zip((start + others).tolist(), own[others].tolist(), strict=True)
        ]
        records = self.source, self._order[first:last], self.source.slice(first - start, last - stop)
        return Steps(*records, learn_rows, learn_rows[here], own[here] - before, learn_rows[others], stored)


class Estimates(Columns):
    """The model's answers, one for each record that it was to predict."""

    likeliest: list[str | None]
    """None before anything is learned."""
    probabilities: list[Probabilities]
    contexts: list[bytes]
    """What the model wants back with the label: see `prediction_context`."""
    model_versions: list[int]
    reasons: list[list[Reason] | None]
    """None for a prediction that is no alert."""


class ModelResult(NamedTuple):
    estimates: Estimates
    likeliest: list[str | None]
    """For each example, the class that the model had found likeliest. None if it had not predicted it."""
