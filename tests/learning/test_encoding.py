"""Feature encoding: from a record's features to a row of numbers."""

from math import inf, nan

import numpy as np
import pytest
import structlog.testing
from numpy.testing import assert_array_equal

from driftwake.learning.encoding import (
    BUCKETS,
    LARGEST,
    MAX_CATEGORY_COLUMNS,
    MAX_NUMBER_COLUMNS,
    NAMED_CATEGORIES,
    FeatureEncoder,
    preview,
)
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.learner import Column
from driftwake.learning.model import Model
from tests.learning.helpers import CONFIGS, training_batch


def fitted_encoder(*examples):
    """An encoder that has learned these examples' features."""
    encoder = FeatureEncoder()
    encoder.admit(FeatureTable.of(list(examples)))
    return encoder


def row(encoder, features):
    """The encoded row of one record."""
    return encoder.transform(FeatureTable.of([features]))[0]


def test_numbers_count_from_their_first_value_so_a_unix_time_keeps_its_detail():
    encoder = fitted_encoder({"time": 1_700_000_000_000, "price": 2.5})
    assert np.float32(row(encoder, {"time": 1_700_000_000_001, "price": 2})).tolist() == [-0.5, 1]


def test_a_huge_first_float_is_no_origin():
    assert row(fitted_encoder({"x": 1e300}), {"x": 0.25}).tolist() == [0.25]


def test_booleans_are_one_and_zero():
    assert row(fitted_encoder({"a": True, "b": True}), {"a": False, "b": True}).tolist() == [0, 1]


@pytest.mark.parametrize("missing", [{}, {"b": None}, {"b": nan}, {"b": inf}, {"b": -inf}, {"b": "text"}, {"c": 1.0}])
def test_what_is_no_finite_number_is_missing(missing):
    assert_array_equal(row(fitted_encoder({"a": 0, "b": 0}), {"a": 3} | missing), [3, nan])


def test_a_feature_that_was_only_ever_missing_has_no_column():
    assert preview([{"a": None, "b": nan, "c": inf}] * 3) == []


def test_huge_values_are_clipped():
    assert row(fitted_encoder({"a": 0, "b": 0}), {"a": 1.7e308, "b": -(2**63)}).tolist() == [LARGEST, -LARGEST]


def test_a_category_gets_its_column_when_it_is_learned_a_second_time():
    encoder = fitted_encoder({"shop": "A"}, {"shop": "B"}, {"shop": "C"}, {"shop": "B"}, {"shop": "A"})
    assert encoder.columns == [Column("shop", "B", 0), Column("shop", "A", 0)]
    assert [row(encoder, {"shop": shop}).tolist() for shop in ("A", "B", "C", None)] == [[0, 1], [1, 0], [0, 0], [0, 0]]


def test_text_is_never_parsed():
    assert preview([{"code": "007"}] * 2) == [Column("code", "007", 0)]


def test_a_feature_may_be_a_number_in_one_record_and_text_in_another():
    encoder = fitted_encoder({"size": 0}, {"size": "XL"}, {"size": "XL"})
    assert_array_equal([row(encoder, {"size": 42}), row(encoder, {"size": "XL"})], [[42, 0], [nan, 1]])


def test_a_new_number_is_appended_when_it_is_learned_a_second_time():
    encoder = fitted_encoder({"z": 0})
    assert encoder.admit(FeatureTable.of([{"z": 0, "a": 1}] * 3)) == {1: 2}
    assert [column.name for column in encoder.columns] == ["z", "a"]


def test_encoding_changes_nothing():
    encoder = fitted_encoder({"a": 0, "shop": "A"})
    before = encoder.state()
    assert [row(encoder, {"a": 1, "b": 2, "shop": "A"}).tolist() for _ in range(3)] == [[1]] * 3
    assert encoder.state() == before


def test_unique_ids_and_one_off_names_get_no_column_and_little_memory():
    encoder = fitted_encoder({"x": 0}, *({"id": f"order {number}", f"name {number}": 1} for number in range(10_000)))
    assert encoder.columns == [Column("x", None, 0)]
    assert len(encoder.state().seen_names) + len(encoder.state().seen_categories["id"]) < 5000


def test_categories_beyond_the_named_ones_share_columns():
    encoder = fitted_encoder(*({"city": f"city {number // 2}"} for number in range(2000)))
    rows = np.array([row(encoder, {"city": f"city {number}"}) for number in range(2000)])
    assert len(encoder.columns) == NAMED_CATEGORIES + BUCKETS
    assert (rows.sum(axis=1) == 1).all()
    assert (rows.sum(axis=0)[:NAMED_CATEGORIES] == 1).all()
    assert (rows.sum(axis=0)[NAMED_CATEGORIES:] > 50).all()


def test_long_categories_are_stored_short_and_still_told_apart():
    one, other = "x" * 100_000 + "a", "x" * 100_000 + "b"
    encoder = fitted_encoder(*({"text": text} for text in (one, one, other, other)))
    assert [len(column.category) for column in encoder.columns] == [200, 200]
    assert row(encoder, {"text": other}).tolist() == [0, 1]


def test_columns_are_bounded_and_the_model_says_so_once():
    features = {f"n{number}": 1.0 for number in range(2100)} | {f"c{number}": "A" for number in range(990)}
    other = {name: "B" for name in features if name[0] == "c"}
    assert len(preview([features, features, other, other])) == MAX_NUMBER_COLUMNS + MAX_CATEGORY_COLUMNS
    model = Model(CONFIGS["diwe"])
    with structlog.testing.capture_logs() as logs:
        for _ in range(3):
            model.learn(training_batch([(features, "a")]))
    assert ["no room" in line["event"] for line in logs] == [True]


def test_a_restored_encoder_goes_on_as_the_original_does():
    examples = [{"city": f"city {number * number % 89}", f"n{number % 150}": number} for number in range(400)]
    restored = FeatureEncoder()
    restored.load(fitted_encoder(*examples[:100]).state())
    restored.admit(FeatureTable.of(examples[100:]))
    assert restored.state() == fitted_encoder(*examples).state()
    assert_array_equal(row(restored, examples[-1]), row(fitted_encoder(*examples), examples[-1]))
