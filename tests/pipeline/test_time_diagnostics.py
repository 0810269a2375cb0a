"""The warnings about stream time and timeouts."""

import pytest

from driftwake.pipeline.task import Task
from driftwake.records import NO_TIME, Side
from tests.pipeline.clocks import START, YEAR, clicks, stamp
from tests.pipeline.streams import DAY, HOUR, config, drain, feature, feed, numbered, store

HELD = {"label_timeout": "30m", "default_label": "none"}


def notices(records, **settings):
    task = Task(config(**HELD | settings), 0, 1)
    feed(task, numbered(records))
    return task, {notice.code: notice.message for notice in drain(task, 100).notices}


def test_right_clocks_give_no_warning():
    task, told = notices(clicks(3000))
    assert (told, task.status().stream_time_stalled_for) == ({}, 0)


@pytest.mark.parametrize(("time", "said"), [(START, "has stopped at 2026-09-21 14:13:20 UTC"), (NO_TIME, "not begun")])
def test_a_stream_time_that_stops_is_said_and_counted(time, said):
    task, told = notices([feature(row, time) for row in range(1200)])
    assert said in told["stream_time_stopped"]
    assert "nothing is learned" in told["stream_time_stopped"]
    assert task.status().stream_time_stalled_for > 1190


def test_timestamps_that_are_only_dates_are_said_once():
    task = Task(config(), 0, 1)
    feed(task, numbered([feature(row, START + row // 1500 * DAY) for row in range(6000)]))
    assert [notice.code for notice in drain(task, 100).notices].count("stream_time_stopped") == 1


def test_a_jump_that_empties_the_join_is_said_and_so_is_the_way_back():
    _, told = notices(stamp(clicks(3000, share=0), Side.FEATURES, 1000, 1000, lambda time: time + YEAR))
    assert "to 2027-09-21" in told["stream_time_jumped"]
    assert "default_label 'none'" in told["stream_time_jumped"]
    assert "from 2027-09-21" in told["stream_time_went_back"]


@pytest.mark.parametrize("skew", [2 * HOUR, -2 * HOUR])
def test_clocks_that_disagree_are_said(skew):
    assert "clock_skew" in notices(stamp(clicks(1000), Side.LABELS, 0, 1000, lambda time: time + skew))[1]


@pytest.mark.parametrize(("timeout", "said"), [(30, "999 of 1,000"), ("5m", "699 of 1,000"), ("15m", None)])
def test_a_restart_that_would_time_out_most_of_what_waits_is_said_before_any_record(timeout, said):
    task, _ = notices([feature(row, START + 1000 * row) for row in range(1000)])
    restored = Task.restore(config(**HELD | {"label_timeout": timeout}), 0, 1, store({}, task.changes()))
    assert restored.idle == (said is None)
    messages = [notice.message for notice in restored.process().notices]
    assert [message[: len(said)] for message in messages] == ([said] if said else [])
    assert any("A bare number is milliseconds" in message for message in messages) == (timeout == 30)
    assert (restored.idle, restored.status().waiting_features) == (True, 1000)


def test_of_very_many_that_would_time_out_only_the_first_are_read(monkeypatch):
    for module in "join_stores", "time_diagnostics":
        monkeypatch.setattr(f"driftwake.pipeline.{module}.MOST_COUNTED", 50)
    task, _ = notices([feature(row, START + 1000 * row) for row in range(1000)])
    restored = Task.restore(config(**HELD | {"label_timeout": "5m"}), 0, 1, store({}, task.changes()))
    assert restored.process().notices[0].message.startswith("About 700 of 1,000")


def test_timestamps_in_seconds_on_both_inputs_are_said():
    assert list(notices([feature(row, START // 1000 + row) for row in range(1200)])[1]) == ["timestamps_in_seconds"]
