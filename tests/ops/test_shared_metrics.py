"""The metrics of two workers of the shared topology, on the simulated broker."""

from prometheus_client import generate_latest

from driftwake.records import Side
from tests.ops.scrapes import samples
from tests.simulation.backends import SimulatedBackend
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, feature, label


def started():
    """Two workers that have learned 60 examples, from three partitions of features and two of labels."""
    group = SharedGroup(SimulatedBackend())
    group.start("a")
    group.start("b")
    group.send([one for n in range(60) for one in (feature(n, START + n, n % 3), label(n, START + n + 5, n % 2))])
    group.run_until_committed()
    group.idle(3)
    return group


def scrapes(group):
    """Of the worker with the shared task, and of the other."""
    names = sorted(group.workers, key=lambda name: name != group.owner)
    return [samples(generate_latest(group.monitors[name].registry).decode()) for name in names]


def series(group, metric):
    """A metric's values that are not 0, by their labels, whichever worker has them."""
    found = [item for scrape in scrapes(group) for item in scrape.items() if item[0].startswith(f"{metric}/")]
    return {name.removeprefix(f"{metric}/"): value for name, value in found if value}


def test_one_worker_has_the_tasks_metrics_and_each_has_those_of_its_model_and_its_sources():
    task, other = scrapes(started())
    assert task["records_in_total/features"] == task["model_examples/0"] == 60
    assert other["records_in_total/features"] == 0
    assert not {"model_examples/0", "waiting_records/0/features", "awaited_partitions/0"} & other.keys()
    assert [(one["replica_position/0"], one["replica_examples/0"]) for one in (task, other)] == [(120, 60)] * 2
    assert (task["replica_restores_total"], other["replica_restores_total"]) == (0, 1)
    assert task["records_out_total/prediction"] + other["records_out_total/prediction"] == 60
    lags = sorted(name.removeprefix("lag_records/") for name in (*task, *other) if name.startswith("lag_records"))
    assert lags == ["0/features", "0/labels", "1/features", "1/labels", "2/features"]


def test_a_partition_that_holds_the_task_back_shows_as_awaited_and_in_the_lag_up_to_the_join():
    group = started()
    group.backend.broker.slow_until[group.topics.inputs[Side.LABELS], 1] = group.backend.now() + 40
    group.send([label("late", START + 100, 1), *(feature(n, START + 200, 2) for n in range(60, 65))])
    group.idle(35)
    assert len(group.read("predictions")) == 65
    assert series(group, "awaited_partitions") == {"0": 1}
    assert series(group, "repartition_lag_records") == {"2/features": 5}
    assert series(group, "lag_records") == {"1/labels": 1, "2/features": 5}
    group.idle(10)
    assert not any(series(group, name) for name in ("awaited_partitions", "repartition_lag_records", "lag_records"))
