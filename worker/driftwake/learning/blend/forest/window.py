"""The forest's sliding window: the last examples, with one value for each feature, raw and binned."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import kept_examples, shrink_ring_buffer, window_length, zero_pad
from driftwake.learning.blend.bins import N_BINS, bin_column, bin_of
from driftwake.learning.jit import inline_kernel
from driftwake.learning.learner import Column, Kept

WINDOW_LENGTH = 8192
MISSING = -3e38
"""Stands for a missing number, and lies below every value."""

# Denser in the tails, where rare classes tend to lie.
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, N_BINS)[:-1])) / 4 + np.linspace(0, 0.5, N_BINS)[:-1]


class Window(NamedTuple):
    """A ring buffer of the last examples, raw and binned. The field names, but for `categorical`, are snapshot keys.

    Here a column is a whole feature, and a category is its number within the feature.
    """

    values: NDArray[np.float32]
    """Columns × examples."""
    bins: NDArray[np.uint8]
    """Columns × examples: how many of the column's edges lie below the value."""
    edges: NDArray[np.float32]
    """Columns × (N_BINS − 1), ascending."""
    categorical: NDArray[np.bool_]
    """By column: whether it holds categories."""
    labels: NDArray[np.int32]
    learned: NDArray[np.int64]
    """One element: the examples learned so far."""


def new_window() -> Window:
    """A window with no columns and no examples."""
    return Window(
        values=np.zeros((0, WINDOW_LENGTH), np.float32),
        bins=np.zeros((0, WINDOW_LENGTH), np.uint8),
        edges=np.zeros((0, N_BINS - 1), np.float32),
        categorical=np.zeros(0, np.bool_),
        labels=np.zeros(WINDOW_LENGTH, np.int32),
        learned=np.zeros(1, np.int64),
    )


def find_sources(columns: list[Column]) -> NDArray[np.int64]:
    """Encoded columns × 2: each one's feature, and its category's number there, from 1 since 0 is no category."""
    sources = np.zeros((len(columns), 2), np.int64)
    for position, ((_, categorical), indices) in enumerate(_columns_by_feature(columns).items()):
        sources[indices] = [(position, number * categorical) for number in range(1, len(indices) + 1)]
    return sources


def _columns_by_feature(columns: list[Column]) -> dict[tuple[str, bool], list[int]]:
    """The numbers of each feature's columns, by its name and whether it is categorical."""
    features: dict[tuple[str, bool], list[int]] = {}
    for index, column in enumerate(columns):
        features.setdefault((column.name, column.category is not None), []).append(index)
    return features


def widened(window: Window, columns: list[Column]) -> Window:
    """The window with the features of these encoded columns. The examples that it holds lack the new ones."""
    values, bins, edges, _, labels, learned = window
    features = _columns_by_feature(columns)
    width, length = len(features), window_length(len(labels), len(features))
    window = Window(
        zero_pad(shrink_ring_buffer(values, learned[0], length), width, length),
        zero_pad(shrink_ring_buffer(bins, learned[0], length), width, length),
        zero_pad(edges, width, N_BINS - 1),
        np.array([categorical for _, categorical in features], np.bool_),
        shrink_ring_buffer(labels, learned[0], length),
        learned,
    )
    for position in range(len(values), width):
        if window.categorical[position]:
            window.edges[position] = np.arange(N_BINS - 1)
        else:
            window.values[position] = window.edges[position] = MISSING
    return window


def narrowed(window: Window, columns: list[Column], kept: Kept) -> tuple[Window, NDArray[np.intp]]:
    """The window without the other columns and the examples of the other classes, and each feature's old position.

    Its numbers are still to be binned.
    """
    features, old_sources = _columns_by_feature([columns[index] for index in kept.columns]), find_sources(columns)
    sources = [old_sources[kept.columns[indices]] for indices in features.values()]
    positions = np.array([source[0, 0] for source in sources], np.intp)
    values, _, edges, categorical, labels, learned = window
    width, length = len(features), window_length(WINDOW_LENGTH, len(features))
    examples = kept_examples(labels, learned[0], kept, length)
    window = Window(
        zero_pad(values[np.ix_(positions, examples)], width, length),
        np.zeros((width, length), np.uint8),
        edges[positions],
        categorical[positions],
        zero_pad(kept.class_numbers[labels[examples]].astype(np.int32), length),
        np.array([len(examples)], np.int64),
    )
    for position in np.flatnonzero(window.categorical):
        numbers = np.zeros(N_BINS, np.uint8)
        numbers[sources[position][:, 1]] = np.arange(1, len(sources[position]) + 1)
        renumbered = numbers.take(window.values[position].astype(np.intp), mode="clip")
        window.values[position] = window.bins[position] = renumbered
    return window, positions


def rebin(window: Window) -> None:
    """Set the bin edges of each numeric feature to quantiles of the window, and bin the window again."""
    values, bins, edges, categorical, labels, learned = window
    held = min(learned[0], len(labels))
    ranks = (_QUANTILES * held).astype(np.int64)
    for column in np.flatnonzero(~categorical):
        edges[column] = np.sort(values[column, :held])[ranks]
        bin_column(edges[column], values[column, :held], bins[column])


@inline_kernel
def gather_features(row: NDArray[np.float64], sources: NDArray[np.int64], features: NDArray[np.float32]) -> None:
    """Turn an encoded row into one value for each feature: its number, or the number of its category."""
    for feature in range(len(features)):
        features[feature] = 0
    for column in range(len(sources)):
        value, at, category = row[column], np.uint64(sources[column, 0]), sources[column, 1]
        if not category:
            features[at] = MISSING if np.isnan(value) else value
        elif value:
            features[at] = category


@inline_kernel
def append(window: Window, features: NDArray[np.float32], label: int) -> None:
    """Add an example, in place of the oldest if the window is full."""
    position = np.uint64(window.learned[0] & len(window.labels) - 1)
    window.learned[0] += 1
    window.labels[position] = label
    for column in range(len(features)):
        window.values[column, position] = features[column]
        window.bins[column, position] = bin_of(window.edges[column], features[column])
