"""A task recovers from a producer's accident by itself."""

import pytest

from benchmarks.data import NO_FLAGS
from benchmarks.recovery import FAULTS, START, Fault, examples_of, measure, plane_stream, records_at
from driftwake.batches import InputBatch
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.baselines import Baselines
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.pipeline.task import Task
from driftwake.records import MAX_CLASSES

DELA = LearnerConfig(learner="dela")


def outputs(task, examples, size=500):
    """The outputs of a task on the examples, by the first row of each batch."""
    found = {}
    for start in range(0, len(examples), size):
        task.offer_ordered(InputBatch.of(list(records_at(examples, range(start, min(start + size, len(examples)))))))
        found[start] = task.process()
    return found


@pytest.mark.parametrize(("fault", "learner"), [("categories", "diwe"), ("sentinels", "diwe"), ("sentinels", "dela")])
def test_accuracy_returns_to_that_of_a_clean_run(fault, learner):
    clean, faulty = (measure(examples_of(plane_stream(), FAULTS[fault], happens), learner) for happens in (False, True))
    assert faulty.accuracy > clean.accuracy - 3


def test_ids_as_labels_are_reported_while_they_come_and_then_make_room_for_a_real_class():
    task, fault = Task(TaskConfig(DELA, NO_FLAGS), 0, 1, durable=False), FAULTS["classes"]
    found = outputs(task, examples_of(plane_stream(), fault, happens=True))
    first = {notice.code: row for row, output in reversed(found.items()) for notice in output.notices}
    assert list(first) == ["classes_retired", "classes_full", "distinct_labels"]
    assert START <= first["distinct_labels"] < first["classes_full"] <= START + fault.rows
    assert set(task.status().classes) == {"low", "high", "new"}
    last = found[max(found)]
    assert not last.rejections
    assert "new" in last.predictions.labels


def test_room_comes_free_even_while_every_label_is_refused():
    fault = Fault(MAX_CLASSES, FAULTS["classes"].during, lambda _, features, label: (features, f"new {label}"))
    task = Task(TaskConfig(DELA, NO_FLAGS, join=JoinConfig(stop_on_bad_stream=False)), 0, 1, durable=False)
    found = outputs(task, examples_of(plane_stream(), fault, happens=True))
    assert set(found[max(found)].predictions.labels) == {"new low", "new high"}


def test_the_baselines_forget_junk_classes():
    baselines, labels = Baselines(), ["a", "b", *map(str, range(100)), *["a", "a", "b"] * 3000]
    baselines.apply(0, labels, [0] * len(labels))
    assert (baselines.seen, baselines.majority) == ({"a": 6001, "b": 3001}, "a")
