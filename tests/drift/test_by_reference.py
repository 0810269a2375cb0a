"""Named tuples that kernels get as one pointer."""

import gc
import pickle
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pytest

from driftwake.drift.by_reference import by_reference
from driftwake.learning.kernel_compiler import Kernel


class Inner(NamedTuple):
    cube: np.ndarray
    scale: float


class Outer(NamedTuple):
    offset: int
    inner: Inner
    totals: np.void
    strided: np.ndarray


def _step(outer):
    outer.totals["calls"] += 1
    outer.inner.cube[1, 2, 3] += outer.offset
    return outer.totals["calls"], outer.inner.cube[1, 2, 3] * outer.inner.scale, outer.strided[-1], outer.strided.size


step = Kernel(_step, _nrt=False)


def new_outer():
    totals = np.zeros(1, [("other", np.int64), ("calls", np.int64)])[0]
    return Outer(-2, Inner(np.arange(24, dtype=np.int16).reshape(2, 3, 4), 0.5), totals, np.arange(10.0)[::4])


def test_a_kernel_reads_and_writes_each_kind_of_field_as_it_does_by_value():
    outer = new_outer()
    assert step(by_reference(outer)) == step(new_outer()) == (1, 10.5, 8.0, 3)
    assert (outer.totals["calls"], outer.inner.cube[1, 2, 3]) == (1, 21)


def test_tuples_that_differ_only_in_the_type_or_layout_of_an_array_get_their_own_code():
    for array in np.arange(6.0), np.arange(6.0)[::2], np.arange(6, dtype=np.int16):
        assert step(by_reference(new_outer()._replace(strided=array)))[2:] == (array[-1], len(array))


@pytest.mark.parametrize("copy", [deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_refers_to_the_copied_arrays_and_keeps_them_alive(copy):
    outer = new_outer()
    copied, reference = copy((outer, by_reference(outer)))
    step(reference)
    assert (copied.totals["calls"], copied.inner.cube[1, 2, 3], outer.inner.cube[1, 2, 3]) == (1, 21, 23)
    del copied
    gc.collect()
    assert step(reference) == (2, 9.5, 8.0, 3)
