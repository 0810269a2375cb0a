"""The first release stored an empty snapshot at its first commit, so a young blend may be in its journal alone."""

import pytest

from driftwake.pipeline.task import Task
from tests.compatibility.fixtures import recorded_inputs
from tests.compatibility.released import assert_same_probabilities, load
from tests.pipeline.streams import drain, feed, store
from tests.simulation.streams import task_config

THEN = load("blend-in-journal")


def restore(entries):
    return Task.restore(task_config(**THEN["settings"]), 0, 1, dict(entries))


def probabilities(task, records):
    feed(task, records)
    return [prediction.probabilities for _, prediction in drain(task).predictions]


def test_it_goes_on_with_what_it_had_learned():
    now = probabilities(restore(THEN["entries"]), recorded_inputs(1, "drift-recording.avro")[THEN["stop_at"] :][:40])
    assert_same_probabilities(now[:5], THEN["probabilities"][:5])


@pytest.mark.parametrize(("state", "start"), [("entries", THEN["stop_at"]), ("entries_before_any_label", 3)])
@pytest.mark.parametrize("snapshot", [False, True])
def test_a_second_restore_changes_nothing(state, start, snapshot):
    inputs, task = recorded_inputs(1, "drift-recording.avro")[start:], restore(THEN[state])
    probabilities(task, inputs[:100])
    again = restore(store(dict(THEN[state]), task.changes(snapshot)))
    assert probabilities(again, inputs[100:]) == probabilities(task, inputs[100:])


def test_one_that_had_learned_nothing_is_a_new_blend():
    inputs = recorded_inputs(1, "drift-recording.avro")[:400]
    new = probabilities(Task(task_config(**THEN["settings"]), 0, 1), inputs)
    restored = probabilities(restore(THEN["entries_before_any_label"]), inputs[3:])
    assert restored[-1] == pytest.approx(new[-1], abs=0.05)
    assert "dela" not in restore(THEN["entries_before_any_label"])._learn.model._runner.learner.base_learners
