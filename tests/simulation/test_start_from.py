"""`start_from`, and labels whose history is shorter than the features', with real workers in both topologies."""

import json
from collections import Counter
from random import Random

import pytest

from driftwake.errors import StateError, UsageError
from driftwake.records import Side
from tests.simulation.backends import SimulatedBackend
from tests.simulation.broker.process import Crash
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, feature, label
from tests.simulation.worker_group import WorkerGroup

SECOND = 1000
JOIN = {"label_timeout": 100 * SECOND, "early_label_timeout": 5 * SECOND, "outcomes": True}
AT_100 = "2023-11-14T22:15:00"
"""The time of payment 100."""


@pytest.fixture(params=[WorkerGroup, SharedGroup], ids=["partitioned", "shared"])
def new_group(request):
    def make(backend=None, **settings):
        return request.param(backend or SimulatedBackend(), 2, label_partitions=2, **JOIN | settings)

    return make


def payments(numbers):
    return [feature(number, START + number * SECOND, number % 2) for number in numbers]


def chargebacks(numbers, delay=lambda _: 30):
    sent = [label(one, START + (one + delay(one)) * SECOND, one % 2, "fraud") for one in numbers]
    return sorted(sent, key=lambda record: record.timestamp)


def predicted(group):
    return sorted(int(json.loads(message.value())["id"]) for message in group.read("predictions"))


def outcomes(group):
    return {int(one["id"]): one["status"] for one in (json.loads(each.value()) for each in group.read("outcomes"))}


def counts(group):
    """Over all tasks. Every label must be accounted for."""
    total = Counter()
    for partition in range(1 if isinstance(group, SharedGroup) else 2):
        status = group.status(partition)
        total.update({name: getattr(status.counts, name) for name in status.counts.__struct_fields__})
        total["waiting_labels"] += status.waiting_labels
    assert total["labels"] == sum(
        count for name, count in total.items() if "labels" in name != "labels" or name == "learned"
    )
    return total


def commit_offsets(group, features, labels=None):
    """As `kafka-consumer-groups --reset-offsets` does."""
    for topic, offset in zip(group.topics.inputs, (features, labels), strict=True):
        if offset is not None:
            group.backend.broker.group.offsets |= {(topic, partition): (offset, "") for partition in range(2)}


def delete_before(group, side, time):
    topic = group.topics.inputs[side]
    for partition in range(2):
        own = [one for one in group.backend.read(topic) if one.partition() == partition]
        group.backend.truncate(topic, partition, sum(one.timestamp()[1] < time for one in own))


def run(group, **settings):
    group.start(**settings)
    group.run_until_committed()


def test_a_time_skips_what_is_older_and_its_labels_are_no_fault(backend, new_group):
    group = new_group(backend)
    stray = label("never sent", START + 300 * SECOND)
    group.send([*payments(range(400)), *sorted([*chargebacks(range(350)), stray], key=lambda one: one.timestamp)])
    run(group, start_from=AT_100)
    assert predicted(group) == list(range(100, 400))
    assert (counts(group)["labels_before_start"], counts(group)["learned"]) == (30, 250)
    assert [one.key() for one in group.read("dead_letter")] == [b"never sent"]


def test_a_partition_that_was_idle_skips_nothing_when_the_setting_comes_later(new_group):
    group = new_group()
    group.send(payments(range(0, 20, 2)))
    run(group)
    group.close()
    group.send(payments(range(20, 40)))
    run(group, start_from="latest")
    assert predicted(group) == [*range(0, 20, 2), *range(20, 40)]


def test_latest_holds_for_the_first_start_only_even_in_an_idle_partition(new_group):
    group = new_group()
    group.send(payments(range(0, 100, 2)))
    run(group, start_from="latest")
    group.close()
    group.send([*payments(range(100, 200)), *chargebacks(range(70, 150, 2))])
    run(group, start_from="latest")
    assert predicted(group) == list(range(100, 200))
    assert (counts(group)["labels_before_start"], counts(group)["learned"]) == (15, 25)
    assert not group.read("dead_letter")


def test_a_crash_at_any_call_of_a_first_start_at_latest_leaves_no_hole(new_group):
    """Whichever start holds, all from there on is predicted once."""
    starts = set()
    for crash_at in range(0, 120, 5):
        group, calls = new_group(), iter(range(10**6))
        group.send(payments(range(20)))
        group.start(start_from="latest")

        def crash(process, call, calls=calls, crash_at=crash_at):
            process.dead = next(calls) >= crash_at

        group.clients["a"].before_call = crash
        with pytest.raises(Crash):
            group.idle(30)
        group.send(payments(range(20, 40)))
        run(group, start_from="latest")
        group.send(payments(range(40, 60)))
        group.run_until_committed()
        starts.add(start := predicted(group)[0])
        assert predicted(group) == list(range(start, 60))
    assert starts == {20, 40}


def test_a_worker_that_joins_later_goes_on_from_the_first_ones_start(new_group):
    group = new_group()
    group.send(payments(range(0, 50, 2)))
    run(group, start_from="latest")
    group.close()
    group.send(payments(range(50, 100)))
    group.start("b", start_from="latest")
    group.start("c", start_from="earliest")
    group.run_until_committed()
    assert predicted(group) == list(range(50, 100))


@pytest.mark.parametrize("seed", range(5))
def test_workers_that_start_together_all_begin_at_the_time(new_group, seed):
    group = new_group(SimulatedBackend(seed))
    group.send(payments(range(200)))
    for name in "abc":
        group.start(name, start_from=AT_100)
        group.idle(0.03 * seed)
    group.run_until_committed()
    assert predicted(group) == list(range(100, 200))


def test_a_partition_that_is_added_later_begins_at_its_first_record():
    group = SharedGroup(SimulatedBackend(), 2)
    group.send(payments(range(50)))
    run(group, start_from="latest")
    group.stop()
    group.grow(Side.FEATURES, 3)
    group.send([one._replace(partition=2) for one in payments(range(50, 60))])
    run(group, start_from="latest")
    assert predicted(group) == list(range(50, 60))


def test_committed_begins_at_the_groups_offsets_and_an_input_with_none_at_its_first_record(new_group):
    group = new_group()
    group.send([*payments(range(400)), *chargebacks(range(370))])
    commit_offsets(group, 150)
    run(group, start_from="committed")
    assert predicted(group) == list(range(300, 400))
    assert (counts(group)["labels_before_start"], counts(group)["learned"]) == (300, 70)
    assert not group.read("dead_letter")


@pytest.mark.parametrize(
    ("offset", "start_from", "error", "message"),
    [
        (5, "earliest", StateError, "no worker committed.*start_from = committed"),
        (5, "latest", StateError, "no worker committed"),
        (None, "committed", UsageError, "has no offsets in sim.features"),
        (11, "committed", UsageError, "offset 11 .* past the end"),
        (None, "2999-01-01", UsageError, "2999-01-01 00:00:00 UTC, which is in the future"),
    ],
)
def test_a_start_that_makes_no_sense_is_refused_before_anything_is_written(
    new_group, offset, start_from, error, message
):
    group = new_group()
    group.send(payments(range(20)))
    commit_offsets(group, offset)
    with pytest.raises(error, match=message):
        run(group, start_from=start_from)
    assert not group.read("state") and not group.read("predictions")


@pytest.mark.parametrize("start_from", ["committed", "latest", AT_100])
def test_lost_state_is_refused_whatever_start_from_says(new_group, start_from):
    group = new_group()
    group.send(payments(range(20)))
    commit_offsets(group, 5)
    run(group, start_from="committed")
    group.stop()
    for topic in {group.topics.topic(kind) for kind in ("state", "checkpoint", "repartition")} & {
        *group.backend.broker.topics
    }:
        partitions = len(group.backend.ends(topic))
        group.backend.delete(topic)
        group.backend.create(topic, partitions=partitions)
    with pytest.raises(StateError, match="the model is lost"):
        run(group, start_from=start_from)
    assert not group.read("state")


def test_labels_of_features_that_retention_has_deleted_are_no_fault(new_group):
    group = new_group()
    group.send([*payments(range(600)), *chargebacks(range(570))])
    delete_before(group, Side.FEATURES, START + 400 * SECOND)
    run(group)
    assert (counts(group)["labels_before_start"], counts(group)["learned"]) == (400, 170)
    assert not group.read("dead_letter")


FRAUDS = sorted(Random(1).sample(range(850), 120))


@pytest.mark.parametrize("delay", [lambda _: 30, lambda number: Random(number).randint(1, 90)], ids=["even", "varied"])
@pytest.mark.parametrize("cause", ["retention", "younger", "committed"])
def test_no_example_from_before_the_labels_history_is_learned(new_group, cause, delay):
    group, begins = new_group(default_label="ok"), START + 400 * SECOND
    labels = chargebacks(FRAUDS, delay)
    group.send([*payments(range(1000)), *(one for one in labels if cause != "younger" or one.timestamp >= begins)])
    if cause == "retention":
        delete_before(group, Side.LABELS, begins)
    if cause == "committed":
        commit_offsets(group, 0)
        for partition in range(2):
            offset = sum(one.partition == partition and one.timestamp < begins for one in labels)
            group.backend.broker.group.offsets[group.topics.inputs[1], partition] = offset, ""
    group.start(start_from="committed" if cause == "committed" else "earliest")
    group.until(lambda: group.read("outcomes"))
    group.close()  # What it has found out is stored.
    run(group)
    left = outcomes(group)
    assert predicted(group) == list(range(1000))
    assert not [number for number in FRAUDS if left[number] == "defaulted"]
    assert {left[number] for number in range(370)} == {"expired"}
    assert all(left[number] == ("learned" if number in FRAUDS else "defaulted") for number in range(450, 890))
    assert counts(group)["labels_before_start"] and not group.read("dead_letter")


@pytest.mark.parametrize(
    ("frauds", "delay"),
    [(FRAUDS, 1), (FRAUDS, 95), ([500, 800], 90), ([], 0)],
    ids=["prompt", "late", "rare and late", "none"],
)
def test_topics_that_begin_together_default_from_their_first_example(new_group, frauds, delay):
    group = new_group(default_label="ok")
    group.send([*payments(range(1000)), *chargebacks(frauds, lambda _: delay)])
    run(group)
    left = outcomes(group)
    assert all(left[number] == ("learned" if number in frauds else "defaulted") for number in range(890))


@pytest.mark.parametrize("by", ["retention", "start_from"])
def test_topics_that_are_cut_at_one_time_default_from_there(new_group, by):
    group = new_group(default_label="ok")
    group.send([*payments(range(1000)), *chargebacks(frauds := range(0, 850, 9))])
    for side in Side if by == "retention" else ():
        delete_before(group, side, START + 100 * SECOND)
    run(group, start_from=AT_100 if by == "start_from" else "earliest")
    left = outcomes(group)
    assert all(left[number] == ("learned" if number in frauds else "defaulted") for number in range(100, 890))


def test_after_retention_has_deleted_every_label_only_new_examples_are_learned(new_group):
    group = new_group(default_label="ok")
    group.send([*payments(range(300)), *chargebacks(range(0, 200, 7))])
    delete_before(group, Side.LABELS, 2 * START)
    run(group)
    group.send(payments(range(300, 600)))
    group.run_until_committed()
    left = outcomes(group)
    assert all(left[number] == ("expired" if number < 300 else "defaulted") for number in range(490))
