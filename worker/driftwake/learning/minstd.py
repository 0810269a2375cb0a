"""The random generator of kernels, whose state is one integer that a snapshot can hold."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel

_MODULUS = 2**31 - 1
RANDOM_STATES = range(1, _MODULUS)
"""The valid states."""


@inline_kernel
def random_below(random: NDArray[np.int64], below: int) -> int:
    """A random integer from 0 to `below` − 1, from Lehmer's generator (MINSTD). Advances the state `random`."""
    product = random[0] * 48271
    folded = (product & _MODULUS) + (product >> 31)  # The remainder but for one subtraction, as 2³¹ leaves 1.
    random[0] = folded - _MODULUS if folded >= _MODULUS else folded
    return (random[0] * below) >> 31  # type: ignore[no-any-return]


def new_random_state(seed: int) -> NDArray[np.int64]:
    """A one-element state for `random_below`."""
    return np.array([np.random.SeedSequence(seed).generate_state(1)[0] % 0x7FFFFFFE + 1], np.int64)
