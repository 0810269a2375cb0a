"""A base learner on random Fourier features, which gives a smooth, well calibrated vote."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import BaseLearner, Votes, add_outer, softmax, vector_matrix_product, zero_pad
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import PREDICT, Arrays, Column, Kept
from driftwake.learning.scaling import StandardizedBatch
from driftwake.learning.simd import broadcast, load, store

N_COMPONENTS = 48
"""The number of random Fourier features. They approximate a Gaussian (RBF) kernel."""
MAX_LINEAR_TERMS = 64
"""An update costs the square of the terms, so further columns are hashed onto these, each with a random sign."""
BANDWIDTH = 0.8
"""The variance of the frequencies, times the number of features."""
AMPLITUDE = 0.41
PROCESS_NOISE = 1e-5
"""Added to each weight's variance at every example, so that learning never stops."""
MIN_CURVATURE = 0.002


class Regression(NamedTuple):
    """The random features and the Gaussian posterior of the weights. The field names are snapshot keys.

    The terms are the intercept, the Fourier components and the linear terms, in that order.
    """

    frequencies: NDArray[np.float64]
    """Columns × components."""
    phases: NDArray[np.float64]
    """By component, in turns: from 0 to 1."""
    weights: NDArray[np.float64]
    """Terms × classes."""
    covariance: NDArray[np.float64]
    """Terms × terms, shared by all classes."""


class FourierSoftmax(BaseLearner):
    """Softmax regression on the features and on random Fourier features of them.

    It learns by second-order updates, in the manner of an extended Kalman filter.
    """

    def __init__(self, seed: int, *, hard_vote: bool = False) -> None:
        """`hard_vote` adds a vote for its likeliest class alone, which suits a sharp boundary with noisy labels."""
        self.smoothing = (0.001, 0.2) if hard_vote else (0.001,)
        self._seed = seed
        phases = np.random.default_rng(seed).uniform(0, 1, N_COMPONENTS)
        self._regression = Regression(np.zeros((0, N_COMPONENTS)), phases, np.zeros((0, 0)), np.zeros((0, 0)))

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        frequencies, phases, weights, known = self._regression
        added = [self._draw_frequencies(column) for column in range(len(frequencies), len(columns))]
        terms = 1 + N_COMPONENTS + min(len(columns), MAX_LINEAR_TERMS)
        covariance = np.eye(terms)
        covariance[: len(known), : len(known)] = known
        self._regression = Regression(
            np.concatenate([frequencies, *added]), phases, zero_pad(weights, terms, classes), covariance
        )
        self._columns, self._features = columns, _count_features(columns)
        self._scratch = np.zeros((2, terms))

    def _draw_frequencies(self, column: int) -> NDArray[np.float64]:
        """1 × components, for a new column. One that had this number before others were retired has the first draw."""
        random = np.random.default_rng([self._seed, 1 + column])
        while (drawn := random.normal(size=(1, N_COMPONENTS)))[0, 0] in self._regression.frequencies[:, 0]:
            pass
        return drawn

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes, and the weights of the terms whose meaning that changes."""
        frequencies, phases, weights, covariance = self._regression
        terms = np.arange(len(weights))
        if 2 * _count_features([self._columns[index] for index in kept.columns]) < self._features:
            terms = terms[:0]  # The bandwidth follows the number of features.
        elif len(frequencies) <= MAX_LINEAR_TERMS:
            terms = np.append(terms[: 1 + N_COMPONENTS], 1 + N_COMPONENTS + kept.columns)
        elif len(kept.columns) < len(frequencies):
            terms = terms[: 1 + N_COMPONENTS]  # Columns are hashed by their numbers.
        self._regression = Regression(
            frequencies[kept.columns], phases, weights[np.ix_(terms, kept.classes)], covariance[np.ix_(terms, terms)]
        )

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order, with one second-order update for each example."""
        _run(self._regression, self._features, self._scratch, inputs, votes)

    def state(self) -> Arrays:
        """The random features, the weights and their covariance."""
        return self._regression._asdict()


def _count_features(columns: list[Column]) -> int:
    return max(len({column.name for column in columns}), 1)


@noalloc_kernel
def _run(
    model: Regression, features: int, scratch: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes
) -> None:
    terms, direction = scratch[0], scratch[1]
    for step in range(len(inputs.labels)):
        if not inputs.repeats[step]:
            _expand(model, inputs.scores[step], np.sqrt(BANDWIDTH / features) / (2 * np.pi), terms)
        proba = votes[0, step]
        vector_matrix_product(model.weights, terms, proba)
        softmax(proba)
        if inputs.labels[step] == PREDICT:
            if len(votes) > 1:
                likeliest = 0
                for label in range(1, len(proba)):
                    likeliest = label if proba[label] > proba[likeliest] else likeliest
                votes[1, step, likeliest] = 1
            continue

        curvature, variance = 1.0, 0.0
        for probability in proba:
            curvature -= probability * probability
        curvature = max(curvature, MIN_CURVATURE)
        vector_matrix_product(model.covariance, terms, direction)
        for term in range(len(terms)):
            variance += terms[term] * direction[term]
        damping = 1 / (1 + curvature * variance)
        proba[inputs.labels[step]] -= 1
        add_outer(model.weights, direction, proba, -damping)
        add_outer(model.covariance, direction, direction, -curvature * damping)
        for term in range(len(terms)):
            if model.covariance[term, term] < 1:
                model.covariance[term, term] += PROCESS_NOISE


@inline_kernel
def _expand(model: Regression, scores: NDArray[np.float32], scale: float, terms: NDArray[np.float64]) -> None:
    """Write a standardized row's terms: the intercept, the Fourier components and the linear terms."""
    terms[0], sums = 1, broadcast(0.0, N_COMPONENTS)
    for term in range(1 + N_COMPONENTS, len(terms)):
        terms[term] = 0
    for column in range(len(scores)):
        value = scores[column]
        terms[1 + N_COMPONENTS + column % MAX_LINEAR_TERMS] += value if model.frequencies[column, 0] > 0 else -value
        sums += value * load(model.frequencies, (column, 0), N_COMPONENTS)
    store(terms, 1, sums * scale + load(model.phases, 0, N_COMPONENTS))
    for term in range(1, 1 + N_COMPONENTS):
        # Two parabolas approximate a sine, at a tenth of its cost.
        turns = terms[term] - (np.floor(terms[term]) + 0.5)
        terms[term] = AMPLITUDE * 16 * turns * (0.5 - abs(turns))
