"""The SIMD vectors of kernels, against NumPy."""

import numpy as np
import pytest

from driftwake.learning.blend.base import add_outer, vector_matrix_product
from driftwake.learning.blend.bins import N_BINS, bin_column
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.simd import bits, broadcast, cumsum, load, smallest, store, to_float, view, where


@noalloc_kernel
def operate(floats, integers, results, sums):
    a, b, whole = load(floats, (0, 3), 64), load(floats, (1, 3), 64), load(integers, 1, 64)
    store(results, (0, 0), to_float((0.1 * a + b) / (b - 7), np.float64))
    store(results, (1, 0), where((a < b) | (whole == 2), to_float(whole >> 1, np.float64), broadcast(0.5, 64)))
    store(sums, 0, cumsum(whole) + (view(a, np.int32) & 255))
    return bits(a >= b), smallest(a), smallest(whole)


def test_each_lane_is_computed_as_numpy_does():
    random = np.random.default_rng(0)
    floats, integers = random.normal(size=(2, 70)).astype(np.float32), random.integers(-5, 5, 65, np.int32)
    floats[1, 10], floats[1, 66] = np.nan, floats[0, 66]
    results, sums = np.zeros((2, 64)), np.zeros(65, np.int32)
    mask, least, least_integer = operate(floats, integers, results, sums)

    (a, b), whole = floats[:, 3:67], integers[1:]
    np.testing.assert_array_equal(results[0], (np.float32(0.1) * a + b) / (b - np.float32(7)))
    np.testing.assert_array_equal(results[1], np.where((a < b) | (whole == 2), whole >> 1, 0.5))
    assert sums.tolist() == [*(whole.cumsum() + (a.view(np.int32) & 255)), 0]
    assert [mask >> lane & 1 for lane in range(64)] == (a >= b).tolist()
    assert (least, least_integer) == (a.min(), whole.min())


@noalloc_kernel
def multiply_and_update(matrix, left, right, product):
    vector_matrix_product(matrix, left, product)
    add_outer(matrix, left, right, 0.3)


@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 57])
def test_matrix_operations_round_as_scalar_loops_do_at_any_width(width):
    random = np.random.default_rng(width)
    matrix, left, right = random.normal(size=(11, width)), random.normal(size=11), random.normal(size=width)
    expected, updated = sum(left[:, None] * matrix), matrix + 0.3 * np.outer(left, right)
    multiply_and_update(matrix, left, right, product := np.ones(width))
    assert (product.tolist(), matrix.tolist()) == (expected.tolist(), updated.tolist())


def test_a_bin_is_the_number_of_edges_below_the_value():
    edges, values = np.arange(N_BINS - 1, dtype=np.float32), np.arange(-1, N_BINS, 0.5, dtype=np.float32)
    bin_column(edges, values, bins := np.zeros(len(values), np.uint8))
    assert bins.tolist() == np.searchsorted(edges, values).tolist()
