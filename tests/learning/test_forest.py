"""The forest's fit: its estimate of cuts, and when it is compiled."""

import numpy as np
from numba.core import event
from scipy.special import xlogy

from driftwake.learning.blend.bins import N_BINS
from driftwake.learning.blend.forest import fitting
from driftwake.learning.blend.learner import Blend
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import Kept
from driftwake.learning.model import Model
from driftwake.learning.simd import load
from tests.learning.helpers import CONFIGS, linear_stream, run_prequential


@noalloc_kernel
def promising_cuts(lefts, size, positives, to_beat):
    return fitting._promising_cuts(load(lefts, 0, N_BINS), size, positives, to_beat)


def entropy(size, positives):
    return xlogy(size, size) - xlogy(positives, positives) - xlogy(size - positives, size - positives)


def test_the_estimate_keeps_the_best_cut_and_few_others():
    random, kept = np.random.default_rng(0), []
    for size in random.integers(50, fitting.MAX_SAMPLES + 1, 500).tolist():
        counts = random.multinomial(size, random.dirichlet(np.ones(N_BINS)))
        rates = random.uniform(0, 1) * np.linspace(random.choice([0, 1]), 1, N_BINS)
        left, left_positives = counts.cumsum(), random.binomial(counts, rates).cumsum()
        exact = entropy(left, left_positives) + entropy(size - left, left_positives[-1] - left_positives)
        exact[np.minimum(left, size - left) < fitting.MIN_SAMPLES_LEAF] = np.inf
        cuts = promising_cuts((left_positives << 16 | left).astype(np.int32), size, left_positives[-1], exact.min())
        assert cuts >> int(exact.argmin()) & 1
        kept.append(cuts.bit_count())
    assert np.median(kept) < N_BINS / 4


def test_retiring_a_column_needs_no_further_kernel():
    blend = Blend(CONFIGS["blend"])
    run_prequential(Model(CONFIGS["blend"], instance=blend), linear_stream(300))
    columns = len(blend.base_learners["forest"]._columns)
    with event.install_recorder("numba:compiler_lock") as loads:
        blend.drop(Kept.without(np.arange(columns) == 0, np.zeros(2, np.bool_)))
    assert not loads.buffer
