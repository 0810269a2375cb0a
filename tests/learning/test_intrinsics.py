"""Aligned arrays."""

import numpy as np
import pytest

from driftwake.learning.intrinsics import aligned_zeros


@pytest.mark.parametrize(("shape", "dtype"), [((1,), np.int16), ((3, 192), np.float32)])
def test_aligned_zeros_are_zeros_that_start_on_a_cache_line(shape, dtype):
    for array in [aligned_zeros(shape, dtype) for _ in range(8)]:
        assert (array.shape, array.dtype, array.ctypes.data % 64) == (shape, dtype, 0)
        assert array.flags.carray
        assert not array.any()
