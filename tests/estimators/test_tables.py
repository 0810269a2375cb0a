"""What X may hold."""

import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from driftwake.estimators import DiwEClassifier

Y = ["a", "b", "b", "a", "b"] * 8
TEXT, NUMBERS = ["1", "30", None, "1", "2"], [0, 86_400_000, None, 0, 172_800_000]
DAYS = pd.to_datetime(["1970-01-01", "1970-01-02", None, "1970-01-01", "1970-01-03"])


def shares(X):
    return DiwEClassifier().fit(X, Y).predict_proba(X).tolist()


@pytest.mark.parametrize(
    ("column", "plain"),
    [
        (pd.Series(TEXT, dtype="string"), TEXT),
        (pd.Series(TEXT, dtype="category"), TEXT),
        (pd.Series([1, 30, None, 1, 2], dtype="category"), TEXT),
        (pd.Series(NUMBERS, dtype="Int64"), NUMBERS),
        (pd.Series(NUMBERS, dtype=float), NUMBERS),
        (pd.Series([None if one is None else Decimal(one) for one in NUMBERS]), NUMBERS),
        (pd.Series([True, False, None, True, False], dtype="boolean"), [1, 0, None, 1, 0]),
        (pd.Series(DAYS), NUMBERS),
        (pd.Series(DAYS.tz_localize("UTC")), NUMBERS),
        (pd.Series([date(1970, 1, 1), date(1970, 1, 2), None, date(1970, 1, 1), date(1970, 1, 3)]), NUMBERS),
        (pd.Series(DAYS - DAYS[0]), NUMBERS),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_a_column_of_a_frame_counts_as_its_plain_values(column, plain):
    other = np.random.default_rng(0).normal(size=len(Y)).tolist()
    frame = pd.DataFrame({"x0": pd.concat([column] * 8, ignore_index=True), "x1": other})
    assert shares(frame) == shares([list(row) for row in zip(plain * 8, other, strict=True)])


def test_a_list_of_text_and_numbers_keeps_its_numbers():
    estimator = DiwEClassifier().fit([["shop", float(number)] for number in range(40)], [0] * 20 + [1] * 20)
    assert estimator.predict([["shop", 3.5], ["unknown", 33.5], [None, 35.5]]).tolist() == [0, 1, 1]


@pytest.mark.parametrize(("cell", "error"), [({"x"}, TypeError), (b"x", ValueError)])
def test_a_cell_that_cannot_be_used_names_its_column_and_nothing_is_learned(cell, error):
    good = pd.DataFrame({"size": np.arange(2000.0), "tags": "x"}).astype({"tags": object})
    estimator = DiwEClassifier().fit(good[:40], Y)
    before, bad = estimator.predict_proba(good[:40]), good.copy()
    bad.at[1999, "tags"] = cell
    with pytest.raises(error, match="the column 'tags'"):
        estimator.partial_fit(bad, ["c"] * 2000)
    assert np.array_equal(estimator.predict_proba(good[:40]), before)


def test_ids_must_be_as_many_as_the_rows():
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        DiwEClassifier().fit([[0], [1]], [0, 1], ids=["only"])


def test_labels_that_are_ids_are_refused():
    with pytest.raises(ValueError, match="more than 1,000 classes"):
        DiwEClassifier().fit(np.zeros((3003, 1)), np.arange(3003) // 3)


def test_columns_with_one_name_are_refused():
    with pytest.raises(ValueError, match=r"same name|[Uu]nique|[Dd]uplicate"):
        DiwEClassifier().fit(pd.DataFrame([[0, 1], [1, 0]], columns=["a", "a"]), [0, 1])


@pytest.mark.parametrize("column", [pd.Series(NUMBERS, dtype="Int64"), pd.Series(TEXT, dtype="string"), DAYS])
def test_the_missing_values_of_pandas_are_missing_outside_a_frame_too(column):
    frame = pd.concat([pd.DataFrame({"x0": column, "x1": list("vwxyz")})] * 8, ignore_index=True)
    assert shares(frame.to_numpy()) == shares(frame.to_numpy().tolist()) == shares(frame)


def test_lone_surrogates_are_learned_and_pickled():
    halves = ["cut \ud83d", "cut \ud83e"]
    rows = [[half] for half in halves]
    estimator = pickle.loads(pickle.dumps(DiwEClassifier().fit(rows * 20, halves * 20)))
    assert estimator.predict(rows).tolist() == halves


def test_integers_beyond_64_bits_count_as_they_do_in_a_record():
    huge, plain = [[10**30], [10**400], [1], [2], [-(2**64)]] * 8, [[1e30], [None], [1], [2], [-(2.0**64)]] * 8
    estimator = pickle.loads(pickle.dumps(DiwEClassifier().fit(huge, Y)))
    assert estimator.predict_proba(huge).tolist() == shares(plain)
