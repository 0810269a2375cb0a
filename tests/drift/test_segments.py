"""Conditions on features, tested on many records at once."""

from itertools import product
from math import inf, nan

from driftwake.drift.segments import Condition, rows_in


def test_whether_a_record_meets_a_condition_does_not_depend_on_the_others_in_its_batch():
    numbers = [0, 1.5, True, -inf, inf, nan, 2**60 + 1]
    ranges = (inf, -inf), (1.0, 1.5), (-inf, inf), (2.0**60, 2.0**60)
    for values, (low, high), missing, negated in product(
        [numbers, [*numbers, None, "a", "1"]], ranges, *[(False, True)] * 2
    ):
        condition = Condition("x", ("a",), low, high, missing, negated)
        expected = [row for row, value in enumerate(values) if condition.holds(value)]
        assert rows_in([condition], [{"x": value} for value in values]).tolist() == expected
