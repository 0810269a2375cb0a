"""The batches that pass between the stages."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import eq, is_not

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import Columns
from driftwake.probabilities import Probabilities
from driftwake.records import Features

CERTAIN = 10_000
"""A probability of 1 in basis points, the unit in which expected accuracy is stored and summed."""


class PendingBatch(Columns):
    """From predict to join: what is to wait with each feature until its label comes."""

    predicted: list[str | None]
    probabilities: list[Probabilities]
    contexts: list[bytes]
    last_labels: list[str | None]
    """What the last-label baseline predicted, and below, the majority baseline."""
    majorities: list[str | None]


class ExampleBatch(Columns):
    """From join to learn and detect: features with their labels, in the order in which they are to be learned."""

    ids: list[str]
    keys: list[bytes | None]
    features: list[Features]
    labels: list[str]
    contexts: list[bytes]
    """Empty for one whose feature is in the same batch of input, and so is yet to be predicted."""
    feature_timestamps: list[int]
    timestamps: list[int]
    """When each is learned."""
    orders: list[int]
    """The position of its feature among the partition's features."""
    oldest_waiting: list[int | None]
    """The order of the oldest feature that still waits for a label, if any does."""
    scores: list[float | None]
    """The user's own model's probability of `positive_class`."""


class ScoredBatch(Columns):
    """From join to the scores: each stored prediction beside its label, and beside those of the two baselines."""

    labels: list[str]
    predicted: list[str | None]
    probabilities: list[Probabilities]
    last_labels: list[str | None]
    majorities: list[str | None]
    timestamps: list[int]
    """The feature's time."""
    delays: list[int | None]
    """None for a default label."""
    scores: list[float | None]
    """The user's own model's probability of `positive_class`."""
    expected: list[int]
    """The chance that the prediction was right, as estimated when it was made, in basis points."""
    orders: list[int]
    """The position of its feature among the partition's features."""
    user_alerts: list[bool]
    """Whether the user's own model predicted `positive_class`, as decided when the feature came."""


def is_class(labels: Sequence[str | None], name: str) -> NDArray[np.bool_]:
    """Which of a column's labels or predictions are this class."""
    return hits(labels, repeat(name))


def hits(labels: Sequence[str | None], predicted: Iterable[str | None]) -> NDArray[np.bool_]:
    """Which predictions equal their labels."""
    return np.fromiter(map(eq, labels, predicted), np.bool_, len(labels))


def answered(predicted: Sequence[str | None]) -> NDArray[np.bool_]:
    """Which predictions are of a class."""
    if all(predicted):
        return np.ones(len(predicted), np.bool_)
    return np.fromiter(map(is_not, predicted, repeat(None)), np.bool_, len(predicted))
