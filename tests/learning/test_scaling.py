"""Online standardization."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from driftwake.learning.learner import Column
from driftwake.learning.scaling import CLIP, grow_scales, new_scales, standardize_batch

NORMAL = np.random.default_rng(0).normal(size=1000)


def scores(values, category=None):
    """Each value's z-score, by the values before it."""
    scales = grow_scales(new_scales(), [Column("x", category, 0.0)])
    return standardize_batch(scales, np.array(values, float).reshape(-1, 1), np.zeros(len(values), np.int32)).scores[
        :, 0
    ]


def test_a_z_score_uses_the_mean_and_deviation_of_the_earlier_values():
    expected = [(NORMAL[row] - NORMAL[:row].mean()) / NORMAL[:row].std() for row in range(30, 1000)]
    assert_allclose(scores(NORMAL * 1e6 + 3e6)[30:], expected, atol=1e-5)


@pytest.mark.parametrize("row", [0, 5, 23, 24, 200])
def test_an_outlier_leaves_later_scores_nearly_as_they_were(row):
    assert_allclose(scores(np.insert(NORMAL, row, 1e15))[-200:], scores(NORMAL)[-200:], atol=0.15)


def test_a_level_shift_is_followed():
    assert abs(scores([*NORMAL[:100], *(NORMAL * 1e4 + 1e4)])[-200:]).max() < CLIP


def test_a_rare_indicator_weighs_no_more_than_a_balanced_one():
    assert scores([0] * 500 + [7] + [0] * 500 + [7])[-1] == pytest.approx(2, abs=0.01)


def test_a_missing_value_is_imputed_with_the_mean_unless_the_feature_has_one_value():
    assert scores([1, 2, 6, np.nan])[-1] == 0
    assert scores([1, 1, 1, np.nan])[-1] == -1


def test_a_category_is_centred_and_not_scaled():
    assert scores([1, 0, 0, 0, 1], category="A")[-1] == 0.75


@pytest.mark.parametrize("sentinel", [1e15, -9999, 99])
@pytest.mark.parametrize(
    ("start", "length", "every"), [(0, 100, 1), (4000, 100, 1), (4000, 3000, 1), (4000, 2658, 1), (4000, 3000, 5)]
)
def test_scores_recover_from_a_run_of_sentinels(sentinel, start, length, every):
    clean = np.random.default_rng(1).normal(size=start + length + 3000)
    faulty = clean.copy()
    faulty[start : start + length : every] = sentinel
    assert_allclose(scores(faulty)[-500:], scores(clean)[-500:], atol=0.3)


def test_a_steady_trend_keeps_its_whole_variance():
    assert_allclose(scores(np.arange(9000))[1000:], 3**0.5, atol=0.01)


def test_a_trend_that_once_jumped_is_not_scaled_anew_again_and_again():
    values = np.arange(12_000) + 3000.0 * (np.arange(12_000) > 1200)
    assert abs(np.diff(scores(values)[3000:])).max() < 0.01
