"""The user's own score waits in the join with its feature."""

import pytest
from msgspec.structs import replace

from driftwake.pipeline.task import Task
from tests.pipeline.streams import DAY, config, drain, feature, feed, label, numbered, store


def scored(id, score):
    return replace(feature(id, 0), score=score)


@pytest.mark.parametrize("join", [{}, {"default_label": "no"}], ids=["at arrival", "held to the timeout"])
def test_each_score_returns_with_its_label_after_a_restart(join):
    before = [label("early", 0), scored("a", 0.25), scored("b", None), scored("c", 0.5), scored("c", 0.0)]
    after = [label("a", 1), label("b", 1), label("c", 1), scored("early", 1.0)]
    records, settings = numbered(before + after), config(positive_class="yes", label_timeout=DAY, **join)
    task = Task(settings, 0, 1)
    feed(task, records[: len(before)])
    drain(task)
    task = Task.restore(settings, 0, 1, store({}, task.changes()))
    feed(task, records[len(before) :])
    output = drain(task)
    task.advance_time(2 * DAY)
    assert drain(task, into=output).scored.scores == [0.25, None, 0.0, 1.0]
