"""`FeatureTable`: its arrays hold what the records do."""

from math import nan

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from driftwake.learning.feature_table import FeatureTable

NAMES = ["a", "b", "c"]
NUMBERS = st.floats() | st.integers(-(2**63), 2**63 - 1) | st.booleans()
VALUES = NUMBERS | st.none() | st.sampled_from(["", "007", "nan", "é"])
RECORDS = st.lists(st.dictionaries(st.sampled_from(NAMES), VALUES)) | st.lists(
    st.fixed_dictionaries(dict.fromkeys(NAMES, NUMBERS))
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(RECORDS, st.integers(0, 3), st.integers(0, 9))
@example([{"a": 1, "b": 2}, {"a": 3}, {"b": 4}, {"a": 5, "b": 6}], 0, 9)
@example([{"a": 1, "b": 2}, {"b": 3, "a": 4}], 0, 9)
def test_any_slice_has_the_values_of_its_records(records, start, size):
    start = min(start, len(records))
    table, asked = FeatureTable.of(records).slice(start, start + size), ["c", "a", "unknown"]
    columns = [[record.get(name) for record in records[start : start + size]] for name in asked]
    numbers = [[nan if one is None or type(one) is str else float(one) for one in column] for column in columns]
    assert_array_equal(table.number_columns(asked), numbers)
    places = table.string_columns(asked, np.arange(len(table.strings.values))).tolist()
    strings = [[None if np.isnan(at) else table.strings.values[int(at)] for at in column] for column in places]
    assert strings == [[one if type(one) is str else None for one in column] for column in columns]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(RECORDS.filter(len), st.lists(st.integers(0, 99)))
def test_rows_taken_in_any_order_are_those_of_a_table_of_their_records(records, picks):
    rows = np.array(picks, np.intp) % len(records)
    taken, expected = FeatureTable.of(records).take(rows), FeatureTable.of([records[row] for row in rows])
    assert_array_equal(taken.number_columns(NAMES), expected.number_columns(NAMES))
    assert (taken.records, taken.strings.values) == (expected.records, expected.strings.values)
    places = np.arange(len(taken.strings.values))
    assert_array_equal(taken.string_columns(NAMES, places), expected.string_columns(NAMES, places))
