"""A linear base learner over every column, which holds up where a stream is wide and its examples few."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import BaseLearner, Votes, add_outer, softmax, vector_matrix_product, zero_pad
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import PREDICT, Arrays, Column, Kept
from driftwake.learning.scaling import StandardizedBatch

SLOW_LEARNING_RATE = 0.1
FAST_LEARNING_RATE = 0.6
HORIZON = 500.0
"""The time constant, in examples, with which the sum of squared gradients decays."""
DAMPING = 1.0
"""Added to that sum before its square root divides the learning rate."""


class Weights(NamedTuple):
    """The models of both learning rates. The first column is the intercept. The field names are snapshot keys."""

    weights: NDArray[np.float64]
    """Rates × columns × classes."""
    squares: NDArray[np.float64]
    """Rates × columns: AdaGrad's sum of squared gradients, with exponential decay."""


class SoftmaxRegression(BaseLearner):
    """Softmax (multinomial logistic) regression trained by AdaGrad: two votes, at a slow and a fast learning rate."""

    smoothing = (0.002, 0.002)

    def __init__(self) -> None:
        self._weights = Weights(np.zeros((2, 1, 0)), np.zeros((2, 1)))

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        weights, squares = self._weights
        self._weights = Weights(zero_pad(weights, 2, 1 + len(columns), classes), zero_pad(squares, 2, 1 + len(columns)))
        self._scratch = np.ones((2, 1 + len(columns)))

    def drop(self, kept: Kept) -> None:
        """Forget the weights of the other columns and classes."""
        (weights, squares), terms = self._weights, np.append(0, 1 + kept.columns)
        self._weights = Weights(weights[:, terms][:, :, kept.classes], squares[:, terms])

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order, with one gradient step for each example."""
        _run(self._weights, self._scratch, inputs, votes)

    def state(self) -> Arrays:
        """The weights and AdaGrad's sums."""
        return self._weights._asdict()


@noalloc_kernel
def _run(state: Weights, scratch: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
    terms, step_sizes = scratch[0], scratch[1]
    for step in range(len(inputs.labels)):
        for column in range(inputs.scores.shape[1]):
            terms[1 + column] = inputs.scores[step, column]
        for vote in range(len(state.weights)):
            weights, squares, proba = state.weights[vote], state.squares[vote], votes[vote, step]
            vector_matrix_product(weights, terms, proba)
            softmax(proba)
            if inputs.labels[step] == PREDICT:
                continue
            proba[inputs.labels[step]] -= 1
            error, rate = 0.0, FAST_LEARNING_RATE if vote else SLOW_LEARNING_RATE
            for label in range(len(proba)):
                error += proba[label] * proba[label]
            for term in range(len(terms)):
                value = terms[term]
                squares[term] = squares[term] * (1 - 1 / HORIZON) + error * value * value
                step_sizes[term] = rate * value / np.sqrt(DAMPING + squares[term])
            add_outer(weights, step_sizes, proba, -1.0)
