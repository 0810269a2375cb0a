"""A copy of a learner, such as the reference model of the reasons, has the room that SIMD loads read past an array."""

from copy import deepcopy

import numpy as np
from numpy.lib.array_utils import byte_bounds

from driftwake.learning.blend.hashed import HashedSoftmax
from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.experts import LANES
from driftwake.learning.dela.learner import Dela
from driftwake.learning.learner import Column


def elements_after(array):
    owner = array if array.base is None else array.base
    return (byte_bounds(owner)[1] - byte_bounds(array)[1]) // array.itemsize


def test_a_copy_of_dela_has_room_after_its_support_vectors():
    dela = Dela(LearnerConfig(learner="dela"))
    dela.grow([Column("x", None, 0.0)], 2)
    dela.supports.betas[:] = 0.5
    supports = deepcopy(dela).supports
    assert min(map(elements_after, (supports.vectors, supports.classes, supports.betas))) >= LANES
    assert (supports.betas == 0.5).all() and not np.shares_memory(supports.betas, dela.supports.betas)


def test_a_copy_of_a_hashed_regression_has_room_after_its_weights():
    regression = HashedSoftmax(bits=4, most_features=1)
    regression.allocate()
    regression.posterior.weights[:], regression.posterior.precisions[:] = 1, 2
    posterior = deepcopy(regression).posterior
    assert elements_after(posterior.weights) >= 16
    assert (posterior.weights == 1).all() and (posterior.precisions == 2).all()
