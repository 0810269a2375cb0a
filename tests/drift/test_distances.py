"""Distances, their quantization, and the search for a radius."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwake.drift.distances import INFINITE_RADIUS, find_radius, measure, new_blocks, padded_length, put, put_all

DISTANCES = st.lists(st.floats(0, 2**20, width=32) | st.sampled_from([0.0, 1.0, 4.0]), min_size=1, max_size=150)
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def quantized_from(distances):
    """By a point with no columns, whose distances are the instances' counts of categories."""
    blocks, nothing = new_blocks(1, len(distances), 0, []), np.zeros(0, np.float32)
    blocks.counts[0, : len(distances)] = distances
    quantized = np.zeros(padded_length(len(distances)), np.int16)
    measure(blocks, 0, len(distances), nothing, nothing, quantized)
    return quantized


@pytest.mark.parametrize("width", [9, 63, 64, 65, 150])
def test_distances_are_those_of_dense_rows_as_instances_and_factors_change(width):
    random, numeric = np.random.default_rng(0), [1, 4, width - 2]
    rows = (random.random((200, width)) < 0.3).astype(np.float32)
    rows[:, numeric] = random.integers(-20, 20, (200, 3))  # Whole numbers, so that sums are exact in any order.
    rows[random.random(200) < 0.2, 4] = np.nan
    held, blocks, quantized = rows[:70].copy(), new_blocks(1, 70, width, numeric), np.zeros(128, np.int16)
    put_all(blocks, held[None])
    for point in rows[70:]:
        factors = (random.random(width) < 0.8).astype(np.float32)
        measure(blocks, 0, 70, point, factors, quantized)
        parts = np.nan_to_num(np.minimum((held - point) ** 2, 100)) + 2 * (np.isnan(held) != np.isnan(point))
        assert quantized.tolist() == quantized_from(parts @ factors).tolist()
        slot = int(random.integers(70))
        held[slot] = point
        put(blocks, 0, slot, point)


@quick
@given(DISTANCES)
def test_a_quantized_distance_never_falls_as_the_distance_grows(distances):
    quantized = quantized_from(sorted(distances)).tolist()
    assert quantized == sorted(quantized)
    assert quantized[len(distances) - 1] < INFINITE_RADIUS


@quick
@given(DISTANCES, st.integers(0, 1000), st.integers(0, 3), st.integers(-40_000, 40_000))
def test_a_radius_holds_its_rank_and_no_more_than_the_tolerance_or_ties_explain(distances, rank, tolerance, guess):
    quantized, rank = quantized_from(distances), 1 + rank % len(distances)
    radius = find_radius(quantized, len(distances), rank, rank + tolerance, INFINITE_RADIUS - 1, guess)
    assert (quantized <= radius).sum() >= rank
    assert (quantized <= radius).sum() <= rank + tolerance or radius == np.sort(quantized)[rank - 1]
