"""The gap between expected and real accuracy on planted and real streams, beside two simpler estimates."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.data import NO_FLAGS, Stream, load_stream
from benchmarks.planted import own_streams, ready_streams
from driftwake.batches import InputBatch
from driftwake.pipeline.batches import CERTAIN
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.task import Task
from driftwake.records import Feature, Label

HEADER = ["stream", "accuracy", "mean gap", "largest", "mean gap, uncalibrated", "mean gap, last known accuracy"]
REAL = "flights2007-50k", "weather", "elec"
"""Streams with their real labels, whose meaning may change."""
DELAY, FIRST_ROW, WINDOW = 100, 6000, 2000


class Predictions(NamedTuple):
    """For each row: whether it was predicted right, its expected accuracy, and the predicted class's probability."""

    hits: np.ndarray
    expected: np.ndarray
    confidences: np.ndarray


def expected_rows(data: Path) -> Iterator[list[str]]:
    """A row for each stream. Gaps are in points, over windows of 2,000 rows."""
    for name, stream in _streams(data):
        hits, expected, confidences = predict(stream)
        real = _by_window(hits, FIRST_ROW)
        estimates = [_by_window(one, FIRST_ROW) for one in (expected, confidences)]
        estimates.append(_by_window(hits, FIRST_ROW - DELAY - WINDOW)[: len(real)])  # known as each window begins
        gaps, *others = (100 * np.abs(estimate - real) for estimate in estimates)
        figures = gaps.mean(), gaps.max(), *(one.mean() for one in others)
        yield [name, f"{real.mean():.1%}", *(f"{figure:.2f}" for figure in figures)]


def predict(stream: Stream, delay: int = DELAY) -> Predictions:
    """Run a task with the default learner. The drift detectors are off, since they alter none of these figures."""
    records: list[Feature | Label] = []
    for row, features in enumerate(stream.rows):
        records.append(Feature(str(row), features, None, row, row))
        if (due := row - delay) >= 0:
            records.append(Label(str(due), stream.labels[due], None, due, row))
    task = Task(TaskConfig(flags=NO_FLAGS), 0, 1, durable=False)
    task.offer_ordered(InputBatch.of(records))
    labels, expected, probabilities = [], [], []
    while (output := task.process()).work:
        labels += output.predictions.labels
        expected += output.expected
        probabilities += output.predictions.probabilities
    confidences = [given.get(label, 0.0) for label, given in zip(labels, probabilities, strict=True)]
    return Predictions(np.array(labels) == np.array(stream.labels), np.array(expected) / CERTAIN, np.array(confidences))


def _streams(data: Path) -> Iterator[tuple[str, Stream]]:
    """The planted streams with their stable labels, and then some with real labels."""
    for planted in ready_streams(data):
        yield f"{planted.name}, planted", planted.stable
    for number, planted in enumerate(own_streams(data), 1):
        yield f"{planted.stable.name}, own stream {number}", planted.stable
    for name in REAL:
        yield f"{name}, real labels", load_stream(data, name)


def _by_window(values: np.ndarray, first: int) -> np.ndarray:
    """The mean of each whole window from the row `first` on."""
    windows = (len(values) - first) // WINDOW
    return values[first : first + windows * WINDOW].reshape(windows, WINDOW).mean(axis=1)
