"""The quantization of distances, and the search for a radius."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwake.drift.distances import INFINITE_RADIUS, find_radius, padded_length, quantize

DISTANCES = st.lists(st.floats(0, 2**20, width=32) | st.sampled_from([0.0, 1.0, 4.0]), min_size=1, max_size=150)
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def quantized_from(distances):
    quantized = np.zeros(padded_length(len(distances)), np.int16)
    quantize(np.array(distances, np.float32), len(distances), quantized)
    return quantized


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
