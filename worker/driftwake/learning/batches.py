"""The batches that go into `Model.apply` and come out of it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import Columns, gather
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

    records: list[Features]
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
        labels = np.full(len(self.records), PREDICT, np.int32)
        labels[self.learn_rows] = of_examples
        return labels

    def examples(self) -> "Steps":
        """The examples alone. None of them may have been predicted in this call."""
        rows = np.arange(len(self.learn_rows))
        return Steps(gather(self.learn_rows.tolist())(self.records), rows, rows[:0], rows[:0], rows, self.stored)


def merge_steps(
    features: list[Features],
    examples: TrainingBatch,
    learn_rows: NDArray[np.intp],
    prediction_rows: NDArray[np.intp],
    earlier: list[bytes],
) -> Steps:
    """`prediction_rows` count from the first of the predictions that were made before, with `earlier` contexts."""
    is_example = np.zeros(len(features) + len(examples), np.bool_)
    is_example[learn_rows] = True
    sources = iter(features), iter(examples.features)
    records = list(map(next, map(sources.__getitem__, is_example.tolist())))
    here = prediction_rows >= len(earlier)
    others = np.flatnonzero(~here)
    stored = [
        examples.contexts[example] if own == NOT_IN_BATCH else earlier[own]
        for example, own in zip(others.tolist(), prediction_rows[others].tolist(), strict=True)
    ]
    return Steps(
        records, learn_rows, learn_rows[here], prediction_rows[here] - len(earlier), learn_rows[others], stored
    )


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
