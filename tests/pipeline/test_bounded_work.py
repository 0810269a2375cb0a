"""What one batch of a task may cost, and what a dropped task leaves behind."""

import gc

import pytest
from msgspec import structs

from driftwake.pipeline.task import Task
from tests.pipeline.streams import DAY, config, drain, drifting, feature, feed, label, numbered


def test_a_batch_holds_fewer_timeouts_where_many_classes_make_each_cost_more():
    def largest_batch(classes):
        task = Task(config(default_label="no", label_timeout="1s", stop_on_bad_stream=False), 0, 1)
        held = [record for row in range(300) for record in (feature(row, 0), label(row, 0, f"c{row % classes}"))]
        feed(task, numbered(held))
        drain(task)
        task.advance_time(DAY)
        sizes = [len(task.process(100, by_cost=True).scored) for _ in iter(lambda: task.idle, True)]
        assert sum(sizes) == 300
        return max(sizes)

    assert (largest_batch(2), largest_batch(160)) == (100, 5)


@pytest.mark.parametrize("learner", ["blend", "diwe", "dela"])
def test_a_dropped_task_is_freed_without_the_cycle_collector(learner):
    task = Task(config(learner), 0, 1)
    feed(task, drifting(600))
    drain(task)
    task.changes()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        del task
        gc.collect()
        left = {type(one).__name__ for one in gc.garbage if type(one).__module__.startswith("driftwake")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert left == set()


@pytest.mark.parametrize("leave", ["by timeout", "by label"])
def test_large_records_leave_the_join_a_few_at_a_time(leave):
    task = Task(config(label_timeout="1h", outcomes=True), 0, 1)
    wide = [structs.replace(feature(row, 0), features={"body": "x" * 400_000}) for row in range(30)]
    feed(task, numbered(wide))
    drain(task)
    task.changes()
    if leave == "by timeout":
        task.advance_time(DAY)
    else:
        feed(task, numbered(label(row, 1) for row in range(30)))
    assert [len(task.process().outcomes) for _ in iter(lambda: task.idle, True)] == [11, 11, 8]
