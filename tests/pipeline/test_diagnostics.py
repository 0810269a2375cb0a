"""The warning about more features than the drift detectors watch."""

import pytest

from driftwake.testing import Driver


def warnings(rows, **settings):
    driver = Driver(learner="diwe", **settings)
    for number, row in enumerate(rows):
        driver.send_feature(number, row)
    return driver.notices


def row(first, stop, value=1.0):
    return {f"f{number}": value for number in range(first, stop)}


@pytest.mark.parametrize("rows", [[row(0, 257)] * 3, [row(0, 200), row(200, 257)]])
def test_more_features_than_are_watched_are_noticed_once(rows):
    [notice] = warnings(rows)
    assert notice.code == "too_many_columns"
    assert all(number in notice.message for number in ("257", "256", "512"))
    assert warnings(rows, confirmed_flags=False) == []


def test_features_with_no_value_do_not_count():
    assert warnings([row(0, 256) | row(256, 300, None)]) == []
