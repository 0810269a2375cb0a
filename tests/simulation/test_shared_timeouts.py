"""Order, timeouts and backpressure in the shared topology, when partitions are skewed, idle, slow or new."""

import json
from itertools import groupby
from random import Random

import pytest

from driftwake.batches import InputBatch
from driftwake.formats.decoding import Decoder
from driftwake.kafka.errors import ConnectionStalled
from driftwake.pipeline.shared import forwarder
from driftwake.pipeline.task import Task
from driftwake.records import Side
from tests.simulation import oracle, streams
from tests.simulation.backends import SimulatedBackend
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, feature, label

DEFAULTING = {"label_timeout": 2000, "default_label": "no"}


def payments(first, count, hot=0.0):
    """A feature every 10 ms, and for each a label 505 ms later. `hot` of them go to partition 0, and none to 2."""
    random, records = Random(first), []
    for number in range(first, first + count):
        time, partition, x = START + 10 * number, int(random.random() >= hot), random.random()
        records.append(feature(number, time, partition, x=x, shop=f"s{random.randrange(50)}"))
        records.append(label(number, time + 505, number % 2, "yes" if x > 0.5 else "no"))
    return sorted(records, key=lambda record: record.timestamp)


def of_side(records, side):
    return [record for record in records if record.side == side]


def predictions(group):
    return {(one := json.loads(message.value()))["id"]: one for message in group.read("predictions")}


def assert_nothing_was_defaulted(group, learned_at_least):
    counts = group.status().counts
    assert (counts.defaulted, counts.labels_after_default, counts.labels_orphaned) == (0, 0, 0)
    assert counts.learned >= learned_at_least


def test_a_backlog_gives_the_predictions_of_one_partition(backend):
    group = SharedGroup(backend, learner="blend")
    group.send(records := payments(0, 1500, hot=0.9))
    group.start("a")
    group.start("b")
    group.check()

    alone, expected = Task(streams.task_config(learner="blend"), 0, 1, durable=False), {}
    decode = Decoder(oracle.JSON).decode
    alone.offer_ordered(
        InputBatch.of(decode(r.side, r.key, r.value, None, n, r.timestamp) for n, r in enumerate(records))
    )
    while not alone.idle:
        expected |= {one.id: (one.model_version, one.probabilities) for one in alone.process().predictions.records()}
    assert {id: (one["model_version"], one["probabilities"]) for id, one in predictions(group).items()} == expected


@pytest.mark.parametrize("join_sample", [1, 0.5])
@pytest.mark.parametrize("slow", Side)
def test_a_backlog_on_one_side_waits_for_the_other_in_bounded_memory(monkeypatch, slow, join_sample):
    monkeypatch.setattr(forwarder, "_MOST_BYTES", 20_000)
    group = SharedGroup(SimulatedBackend(), join_sample=join_sample, **DEFAULTING)
    group.start()  # A first start with default_label would wait for the slow partition's oldest records.
    group.until(lambda: group.read("state"))
    group.stop()
    group.send(payments(0, 6000, hot=0.9))
    group.backend.broker.slow_until[group.topics.inputs[slow], 1] = group.backend.now() + 20
    worker = group.start()
    group.idle(15)
    forwarded = sum(len(message.value()) for message in group.read("repartition"))
    assert 0 < forwarded < 200_000 < sum(len(message.value()) for message in group.read("features")) / 2
    assert worker.assignment.task.task.state.position == 0
    group.check()
    assert_nothing_was_defaulted(group, learned_at_least=5500 * join_sample)
    # Examples are held for 200 features. A source's slack adds an eighth of its age, and at least 8 records.
    share, margin = (1, 2) if join_sample == 1 else (join_sample * 7 / 8, 100)
    assert all(one["model_version"] > (int(id) - 200) * share - margin for id, one in predictions(group).items())


def test_labels_that_a_dead_worker_has_not_read_hold_timeouts_back_but_not_live_predictions():
    group = SharedGroup(SimulatedBackend(), **DEFAULTING)
    group.start("a")
    group.start("b")
    group.until(lambda: group.workers["b"].assignment.sources and group.workers["b"].assignment.follower)
    group.idle(1)
    assert (group.topics.inputs[Side.LABELS], 1) in group.workers["b"].assignment.sources
    del group.workers["b"]
    group.clients["b"].dead = True
    records = payments(0, 600)
    for start in range(0, len(records), 20):
        group.send(records[start : start + 20])
        group.idle(0.1)
    group.idle(0.5)
    assert len(predictions(group)) == 600
    assert group.status().counts.features < 60
    group.check()
    assert_nothing_was_defaulted(group, learned_at_least=400)


def test_an_idle_partition_holds_nothing_back_even_with_no_worker():
    group = SharedGroup(SimulatedBackend(), **DEFAULTING)
    group.start("a")
    group.start("b")
    group.until(lambda: group.workers["b"].assignment.sources)
    group.idle(1)
    del group.workers["b"]
    group.clients["b"].dead = True
    group.send(of_side(payments(0, 600), Side.FEATURES))
    group.idle(3)
    assert len(group.backend.broker.group.members) == 2
    assert group.status().counts.defaulted == 399


def test_labels_in_a_new_partition_hold_timeouts_back_until_the_group_has_noticed_it(backend):
    group = SharedGroup(backend, **DEFAULTING)
    group.start()
    group.send(payments(0, 50))
    group.run_until_committed()
    group.grow(Side.LABELS, 3)
    records = payments(200, 600)
    group.send([record._replace(partition=2) for record in of_side(records, Side.LABELS)])
    group.send(of_side(records, Side.FEATURES))
    group.idle(1)
    if isinstance(backend, SimulatedBackend):
        backend.broker.group.rebalance()
    group.check(in_time_order=False)
    assert_nothing_was_defaulted(group, learned_at_least=450)


def test_a_worker_joins_anew_if_nobody_is_assigned_a_new_partition():
    group = SharedGroup(SimulatedBackend())
    group.start()
    group.idle(1)
    group.grow(Side.FEATURES, 4)
    group.send([feature(0, START, 3)])
    with pytest.raises(ConnectionStalled, match=r"no worker reads partition 3 of sim\.features"):
        group.idle(40)


def test_a_label_from_the_future_does_not_hold_back_those_behind_it():
    group = SharedGroup(SimulatedBackend(), label_timeout=2000, early_label_timeout="3650d", default_label="no")
    records = payments(0, 1000)
    group.send([*records[:300], label("stray", START + 10**10), *records[300:]])
    group.start()
    group.check(in_time_order=False)
    assert_nothing_was_defaulted(group, learned_at_least=800)


def test_a_burst_into_running_workers_is_learned_as_it_is_predicted():
    group = SharedGroup(SimulatedBackend())
    group.start()
    group.idle(1)
    group.send(payments(0, 2000))
    group.check()
    behind = [int(id) - 50 - one["model_version"] for id, one in predictions(group).items()]
    assert sum(lag <= 0 for lag in behind) > 1800


def test_what_waits_still_gets_its_labels_after_join_sample_is_lowered():
    group, records = SharedGroup(SimulatedBackend(), **DEFAULTING), payments(0, 50)
    group.send(of_side(records, Side.FEATURES))
    group.start()
    group.run_until_committed()
    group.stop()
    group.config = streams.task_config(topology="shared", join_sample=0.1, **DEFAULTING)
    group.send([*of_side(records, Side.LABELS), *payments(100, 2000)])
    worker = group.start()
    group.run_until_committed()
    assert_nothing_was_defaulted(group, learned_at_least=200)
    assert worker.assignment.replica.join_sample == 0.1


def send_live(group, records, each=lambda _: None):
    """At the pace of their timestamps. `each` is told the milliseconds so far."""
    for tick, batch in groupby(records, lambda record: (record.timestamp - START) // 50):
        each(50 * tick)
        group.send(list(batch))
        group.idle(0.05)


def test_a_live_label_from_the_future_does_not_hold_back_the_rare_ones_behind_it():
    group = SharedGroup(SimulatedBackend(), label_partitions=1, early_label_timeout="3650d", **DEFAULTING)
    for name in "abc":
        group.start(name)
        group.idle(0.037)
    group.idle(3)
    rare = [one for one in payments(0, 1000) if not (one.side and int(one.key) % 30)]
    records = [one._replace(partition=0 if one.side else int(one.key) % 3) for one in rare]
    send_live(group, records, lambda now: now == 1000 and group.send([label("stray", START + 10**8)]))
    group.check(in_time_order=False)
    counts = group.status().counts
    assert (counts.labels_after_default, counts.learned) == (0, 29)


def test_a_partition_whose_clock_is_ahead_is_taken_as_it_comes():
    group = SharedGroup(SimulatedBackend())
    group.start("a")
    group.start("b")
    group.idle(3)
    for number in range(100):
        group.send([feature(f"{one}-{number}", START + 50 * number + 10**7 * (one == 2), one) for one in range(3)])
        group.idle(0.05)
    taken = group.workers[group.owner].assignment.replica.taken((Side.FEATURES, 2))
    assert taken.offset > 80


def test_live_features_are_predicted_while_the_shared_task_moves():
    group = SharedGroup(backend := SimulatedBackend())
    group.start("a")
    group.start("b")
    group.idle(3)

    def stop_the_owner(now):
        if now == 2000:
            backend.broker.slow_until[group.topics.topic("state"), 0] = backend.now() + 20
            group.stop(group.owner)

    send_live(group, payments(0, 800), stop_the_owner)
    group.idle(1)
    assert group.owner is None
    assert len(predictions(group)) == 800
    group.check()


@pytest.mark.parametrize("hot", [True, False])
def test_a_sampled_backlog_on_many_partitions_takes_few_commits(hot):
    """The slack goes where the traffic is, and comes back to all sources at once."""
    group = SharedGroup(backend := SimulatedBackend(), 24, join_sample=0.5)
    group.send([feature(n, START + n // 50, 0 if hot else n * 7 % 24) for n in range(30_000)])
    group.start()
    group.run_until_committed()
    assert backend.now() < 12


@pytest.mark.parametrize(("join_sample", "every"), [(0.001, 30), (1, 1000)])
def test_a_few_bad_records_in_each_partition_stop_nothing(join_sample, every):
    group = SharedGroup(SimulatedBackend(), 24, join_sample=join_sample)
    records = [feature(n, START + n, n % 24) for n in range(2400)]
    group.send([one._replace(value=b"\0") if n // 24 % every == 0 else one for n, one in enumerate(records)])
    group.start()
    assert group.check()["dead_letter"] >= 24
