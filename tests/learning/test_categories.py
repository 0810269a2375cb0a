"""The hashed categories of a record are in one order, whatever the record's."""

import random

import pytest

from driftwake.learning.categories import find_strings, hash_categories
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.hashing import hash_name

SAME_HASH = ["plumless", "buckeroo"]


@pytest.mark.parametrize("further_features", [0, 20, 10_000])
def test_the_order_of_features_does_not_matter(further_features):
    assert len(set(map(hash_name, SAME_HASH))) == 1
    pairs = [(name, name) for name in SAME_HASH + [f"f{number}" for number in range(further_features)]]
    records = [dict(pairs), dict(pairs[::-1]), dict(random.Random(0).sample(pairs, len(pairs)))]
    _, names, keys = hash_categories(find_strings(FeatureTable.of(records)))
    _, *alone = hash_categories(find_strings(FeatureTable.of([dict([pair]) for pair in pairs])))
    assert list(zip(names, keys, strict=True)) == 3 * sorted(zip(*alone, strict=True))
