"""Workers that read the re-drive topic, on the simulated broker."""

import json
from collections import Counter
from contextlib import suppress
from itertools import product

import pytest

from driftwake.kafka.framing import frames
from driftwake.pipeline.offsets import pack_offset
from driftwake.pipeline.redrive.messages import FeatureLetter, LabelLetter, RedriveRequest
from driftwake.records import Feature, Label
from driftwake.runtime.redrive import RUN_KEY, request_key
from driftwake.state.changelog import pack
from driftwake.state.manifest import read_manifest
from tests.simulation import oracle
from tests.simulation.backends import SimulatedBackend
from tests.simulation.broker.process import Crash
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, Record
from tests.simulation.test_input_hazards import clean_stream
from tests.simulation.worker_group import WorkerGroup

TOPIC = "sim.redrive"


def running(group):
    group.send(clean_stream(0))
    group.start()
    group.run_until_committed()
    return group


def ask(group, numbers, run=None):
    """Write a request for each number, of a feature and its label."""
    if TOPIC not in group.backend.broker.topics:
        group.backend.create(TOPIC)
    run = run or read_manifest(oracle.stored_entries(group.read("state"))[0]).metadata[RUN_KEY]
    for n in numbers:
        offset = pack_offset(0, n) if group.config.topology.shared else n
        label = LabelLetter(-1 - n, Label(f"r{n}", "yes", None, offset, START))
        request = RedriveRequest(run, 0, [FeatureLetter(n, Feature(f"r{n}", {"x": n}, None, offset, START), [label])])
        records = frames(request_key(0), pack(request))
        group.backend.append(TOPIC, [Record(None, 0, key, value, START) for key, value, _ in records])


def redriven(group):
    return Counter(json.loads(one.value())["id"] for one in group.read("predictions") if one.headers())


def test_a_worker_that_dies_during_a_redrive_takes_each_letter_once(group_on):
    group = running(group_on(SimulatedBackend()))
    learned, calls, sent = group.status().counts.learned, Counter(), 0
    for fatal in product(["produce", "send_offsets", "commit", "consume"], [1, 2]):

        def die(process, name, fatal=fatal):
            calls[name] += bool(calls["produce"] or name == "produce")
            process.dead = (name, calls[name]) == fatal

        group.idle(1)
        calls.clear()
        group.clients["a"].before_call, group.clients["a"].record_seconds = die, 0.05
        ask(group, range(sent, sent := sent + 8))
        with pytest.raises(Crash):
            group.idle(15)
        with suppress(Crash):
            group.kill()
        group.start()
    group.until(lambda: len(redriven(group)) == sent)
    group.idle(3)
    assert set(redriven(group).values()) == {1}
    assert group.status().counts.learned == learned + sent


def test_a_replica_follows_the_model_through_a_redrive():
    group = running(SharedGroup(SimulatedBackend()))
    group.start("b")
    group.run_until_committed()
    ask(group, range(30))
    group.until(lambda: len(redriven(group)) == 30)
    group.run_until_committed()
    replicas = [worker.assignment.replica for worker in group.workers.values()]
    assert [one.version for one in replicas] == [80, 80] and replicas[0].digest() == replicas[1].digest()


def test_a_recreated_topic_a_foreign_record_and_a_request_of_another_run_do_no_harm():
    group = running(WorkerGroup(SimulatedBackend()))
    ask(group, range(5))
    group.idle(5)
    group.backend.delete(TOPIC)
    ask(group, [9], run="before a reset")
    group.backend.append(TOPIC, [Record(None, 0, request_key(0), b"no request", START)])
    ask(group, [5, 0, 1, 2, 3, 4])
    group.idle(5)
    assert redriven(group) == {f"r{n}": 1 for n in range(6)}


def test_a_worker_that_stops_when_caught_up_takes_the_requests_first(group_on):
    group = running(group_on(SimulatedBackend()))
    group.stop()
    ask(group, range(60))
    group.start(until_caught_up=True).run(lambda: False)
    assert len(redriven(group)) == 60


def test_an_idle_worker_asks_once_for_all_topics_and_seldom_for_one_that_it_may_not_know():
    group = running(WorkerGroup(SimulatedBackend()))
    process, asked = group.clients["a"], []
    answer = process.topics

    def deny(names, timeout):
        asked.append(names)
        return {name: info for name, info in answer(names, timeout).items() if name != TOPIC}

    process.topics = deny
    group.idle(20)
    (looked,) = (names for names in asked if TOPIC in names)
    assert "sim.state" in looked
    assert len(process.readers) == 1
