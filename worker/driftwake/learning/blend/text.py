"""A base learner for free text: softmax regression on the TF-IDF vector of its words and n-grams."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend import hashed
from driftwake.learning.blend.base import DerivedLearner, Votes
from driftwake.learning.blend.hashed import HashedSoftmax, Posterior, Sparse
from driftwake.learning.derived import KIND_MASK, MAX_TOKENS, Derived, Tokens
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import PREDICT, Arrays, Column, Kept
from driftwake.learning.scaling import StandardizedBatch

WEIGHT_BITS, FREQUENCY_BITS = 20, 17
KIND_WEIGHTS = (1.0, 0.8, 0.7, 0.0)
"""Of a word, a pair of words and a character n-gram."""
TEXT_VARIANCE, INTERCEPT_VARIANCE = 8.0, 2.0
"""The prior variance of a logit that is owed to the whole text, and to the intercept."""
MOST_TEXTS = 60_000
"""At this count, all document frequencies are halved."""

_FREQUENCY_SHIFT = np.uint64(64 - FREQUENCY_BITS)


class TextSoftmax(DerivedLearner):
    """One vote, from all the text of a record. It abstains where there is none."""

    smoothing = (1e-6,)

    def __init__(self) -> None:
        self._model = HashedSoftmax(WEIGHT_BITS, MAX_TOKENS + 1)
        self._frequencies = np.zeros(0, np.uint16)
        """By hash: how many learned texts had the token. The last item counts all of them."""

    def grow(self, columns: list[Column], classes: int) -> None:
        self._model.grow(classes)

    def drop(self, kept: Kept) -> None:
        self._model.drop(kept)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, derived: Derived, votes: Votes) -> None:
        if len(derived.tokens.hashes) and not len(self._frequencies):
            self._frequencies = np.zeros((1 << FREQUENCY_BITS) + 1, np.uint16)
        if len(self._frequencies):
            self._model.allocate()
        _run(self._model.posterior, self._model.sparse, self._frequencies, derived.tokens, inputs.labels, votes[0])

    def state(self) -> Arrays:
        frequencies = self._frequencies
        return self._model.state() | {"frequencies": frequencies if frequencies.any() else frequencies[:0]}

    def load(self, state: Arrays, classes: int) -> None:
        if len(state["frequencies"]) not in (0, (1 << FREQUENCY_BITS) + 1):
            raise ValueError("the array frequencies has the wrong size")
        self._model.load(state)
        self._frequencies = state["frequencies"]


@noalloc_kernel
def _run(
    posterior: Posterior,
    sparse: Sparse,
    frequencies: NDArray[np.uint16],
    tokens: Tokens,
    labels: NDArray[np.int32],
    votes: NDArray[np.float64],
) -> None:
    for step in range(len(labels)):
        own = tokens.hashes[tokens.starts[step] : tokens.starts[step + 1]]
        if not len(own):
            continue
        if labels[step] != PREDICT:
            _count(frequencies, own)
        _vectorize(frequencies, own, labels[step] == PREDICT, votes.shape[1], sparse)
        hashed.predict(posterior, sparse, len(own) + 1, votes[step])
        if labels[step] != PREDICT:
            hashed.learn(posterior, sparse, len(own) + 1, votes[step], labels[step])


@inline_kernel
def _count(frequencies: NDArray[np.uint16], tokens: NDArray[np.uint64]) -> None:
    if frequencies[-1] >= MOST_TEXTS:
        for at in range(len(frequencies)):
            frequencies[at] //= 2
    frequencies[-1] += 1
    for token in tokens:
        frequencies[token >> _FREQUENCY_SHIFT] = min(frequencies[token >> _FREQUENCY_SHIFT] + 1, frequencies[-1])


@inline_kernel
def _vectorize(
    frequencies: NDArray[np.uint16], tokens: NDArray[np.uint64], uncounted: bool, classes: int, sparse: Sparse
) -> None:
    """Write the tokens with their TF-IDF values, scaled to the prior's length, and then the intercept."""
    squares, texts, share = 0.0, np.float32(frequencies[-1] + uncounted + 1), 1 - 1 / classes
    for index, token in enumerate(tokens):
        rarity = 1 + np.log(texts / np.float32(frequencies[token >> _FREQUENCY_SHIFT] + uncounted + 1))
        sparse.hashes[index], sparse.values[index] = token, KIND_WEIGHTS[int(token & KIND_MASK)] * rarity
        squares += sparse.values[index] * sparse.values[index]
    scale = np.sqrt(share * TEXT_VARIANCE / (squares + 1e-9))
    for index in range(len(tokens)):
        sparse.values[index] *= scale
    sparse.hashes[len(tokens)], sparse.values[len(tokens)] = 0, np.sqrt(share * INTERCEPT_VARIANCE)
