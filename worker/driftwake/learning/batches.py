"""The batches that go into `Model.apply` and come out of it."""

from typing import NamedTuple

from driftwake.batches import Columns
from driftwake.probabilities import Probabilities
from driftwake.records import Features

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


class Estimates(Columns):
    """The model's answers, one for each record that it was to predict."""

    likeliest: list[str | None]
    """None before anything is learned."""
    probabilities: list[Probabilities]
    contexts: list[bytes]
    """What the model wants back with the label: see `prediction_context`."""
    model_versions: list[int]


class ModelResult(NamedTuple):
    estimates: Estimates
    likeliest: list[str | None]
    """For each example, the class that the model had found likeliest. None if it had not predicted it."""
