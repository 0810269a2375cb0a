"""`episode` on a prediction: the open episode whose segment holds its record."""

from dataclasses import replace
from functools import cache

import pytest

from driftwake.drift.config import FlagConfig
from driftwake.pipeline.output import Output
from driftwake.pipeline.task import Task
from driftwake.records import Feature, Label
from driftwake.state.manifest import drop_model
from tests.drift.planted import change, in_segment, payments
from tests.pipeline.streams import config, drain, feed, numbered, published, store

ROWS, DELAY = 5400, 100
TRAFFIC = payments(ROWS, change(2500, in_segment))
for _row in TRAFFIC.rows[3000::4]:
    _row["hour"] = None


def records():
    for now in range(ROWS):
        yield Feature(str(now), TRAFFIC.rows[now], None, 0, now)
        if now >= DELAY:
            yield Label(str(now - DELAY), TRAFFIC.labels[now - DELAY], None, 0, now)


RECORDS = numbered(records())


@cache
def unbroken(learner):
    task = Task(config(learner), 0, 1)
    feed(task, RECORDS)
    return drain(task)


@pytest.mark.parametrize("learner", ["diwe", "dela"])
def test_predictions_carry_each_open_episode_from_its_start_to_its_end(learner):
    output = unbroken(learner)
    events = {(event.cause, event.kind): event for event in output.events}
    started, ended, fault = (
        events[key] for key in [("label_changed", "started"), ("label_changed", "ended"), ("input_changed", "started")]
    )
    assert len(output.events) == 3
    episodes = output.predictions.episodes
    assert set(episodes[: started.timestamp + 1]) == {None}
    assert started.episode not in episodes[ended.timestamp + 1 :]
    during = range(started.timestamp + 1, ended.timestamp + 1)
    agree = [(episodes[row] == started.episode) == in_segment(TRAFFIC.rows[row]) for row in during]
    assert sum(agree) >= 0.97 * len(agree)
    for row in range(fault.timestamp + 1, ROWS):
        assert episodes[row] == started.episode or (episodes[row] == fault.episode) == (
            TRAFFIC.rows[row]["hour"] is None
        )


def test_batches_and_restores_do_not_change_them():
    task, entries, output = Task(config(), 0, 1), {}, Output()
    for start in range(0, len(RECORDS), 1111):
        feed(task, RECORDS[start : start + 1111])
        drain(task, limit=97, into=output)
        task = Task.restore(config(), 0, 1, dict(store(entries, task.changes(snapshot=start % 3 == 0))))
    assert published(output) == published(unbroken("diwe"))


def test_no_episode_stays_open_after_the_model_is_reset():
    task = Task(config(), 0, 1)
    feed(task, RECORDS[:8000])
    assert {1, 2} <= set(drain(task).predictions.episodes)
    entries = store({}, task.changes())
    task = Task.restore(config(), 0, 1, store(entries, drop_model(entries)))
    feed(task, RECORDS[8000:9000])
    assert set(drain(task).predictions.episodes) == {None}


def test_open_episodes_end_when_confirmed_flags_are_switched_off_even_after_a_restart_with_no_records():
    task, off = Task(config(), 0, 1), replace(config(), flags=FlagConfig(confirmed_flags=False))
    feed(task, RECORDS[:8000])
    drain(task)
    entries = store({}, task.changes())
    store(entries, Task.restore(off, 0, 1, dict(entries)).changes(snapshot=True))
    task = Task.restore(off, 0, 1, entries)
    feed(task, RECORDS[8000:8400])
    output = drain(task, limit=100)
    assert [(event.kind, event.episode) for event in output.events] == [("ended", 1), ("ended", 2)]
    assert {event.timestamp for event in output.events} == {RECORDS[8000].timestamp}
    assert set(output.predictions.episodes) == {None}
