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


def assert_holds(table, records):
    asked = ["c", "a", "unknown"]
    columns = [[record.get(name) for record in records] for name in asked]
    numbers = [[nan if one is None or type(one) is str else float(one) for one in column] for column in columns]
    assert_array_equal(table.number_columns(asked), numbers)
    places = table.string_columns(asked, np.arange(len(table.strings.values))).tolist()
    strings = [[None if np.isnan(at) else table.strings.values[int(at)] for at in column] for column in places]
    assert strings == [[one if type(one) is str else None for one in column] for column in columns]
    assert table.records == records


@settings(derandomize=True, max_examples=100, deadline=None)
@given(RECORDS, st.integers(0, 3), st.lists(st.integers(0, 99)))
@example([{"a": 1, "b": 2}, {"a": 3}, {"a": 4, "b": 5, "c": 6}], 0, [])
@example([{"a": 1, "b": 2}, {"b": 3, "a": 4}, {"b": 5, "c": 6}], 0, [])
@example([{"a": 1, "c": 2}, {"c": "007", "a": 4}], 0, [])
def test_a_table_and_its_parts_have_the_values_of_their_records(records, start, picks):
    table, start = FeatureTable.of(records), min(start, len(records))
    assert_holds(table, records)
    assert_holds(table.slice(start, start + 3), records[start : start + 3])
    rows = [pick % len(records) for pick in picks if records]
    assert_holds(table.take(np.array(rows, np.intp)), [records[row] for row in rows])
