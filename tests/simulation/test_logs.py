"""What a worker logs of dead letters and of a lost broker."""

import pytest
from structlog.testing import capture_logs

from tests.simulation.backends import SimulatedBackend
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, feature, label
from tests.simulation.worker_group import WorkerGroup


@pytest.fixture(params=[WorkerGroup, SharedGroup], ids=["partitioned", "shared"])
def group(request):
    group = request.param(SimulatedBackend(), 2, label_partitions=2)
    group.start()
    group.send([feature("first", START, 1)])
    group.run_until_committed()
    return group


def misspelt(count):
    return [feature(n, START, 1)._replace(value=b'{"feature": {"x": 1}}') for n in range(count)]


def dead_letters(lines):
    return [(line["reason"], line["offset"], line["left_out"]) for line in lines if line["event"] == "dead letter"]


def cut_off_at_commit(group, seconds):
    def cut(process, call):
        if call == "flush":
            process.disconnected_until, process.before_call = group.backend.now() + seconds, lambda *_: None

    group.clients["a"].before_call = cut


def test_each_reason_is_logged_at_once_and_then_once_a_minute_with_the_number_left_out(group):
    with capture_logs() as lines:
        group.send(misspelt(3))
        group.idle(5)
        assert dead_letters(lines) == [("missing_features", 1, 2)]
        assert (lines[-1]["topic"], lines[-1]["partition"]) == ("sim.features", 1)
        assert "the nearest path is 'feature'" in lines[-1]["detail"]
        for _ in range(4):
            group.send(misspelt(2))
            group.idle(2)
        group.send([label("first", START, 1, "")])
        group.idle(2)
        assert dead_letters(lines)[1:] == [("missing_label", 0, 0)]
        group.idle(50)
        assert dead_letters(lines)[2:] == [("missing_features", 4, 7)]
        group.send(misspelt(1))
        group.idle(2)
        assert len(dead_letters(lines)) == 3
        group.stop()
    assert dead_letters(lines)[3:] == [("missing_features", 12, 0)]


def test_dead_letters_of_an_aborted_transaction_are_logged_once(group):
    def cut_after_a_dead_letter(process, call):
        if group.backend.ends("sim.dead-letter") != {0: 0, 1: 0}:
            process.disconnected_until, process.before_call = group.backend.now() + 12, lambda *_: None

    group.clients["a"].before_call = cut_after_a_dead_letter
    with capture_logs() as lines:
        group.send(misspelt(3))
        group.idle(40)
        group.stop()
    assert any("a transaction failed" in line["event"] for line in lines)
    assert sum(1 + left_out for *_, left_out in dead_letters(lines)) == 3


@pytest.mark.parametrize(("busy", "within"), [(False, 8), (True, 14)])
def test_an_outage_is_named_before_anything_else_and_as_the_cause_of_what_it_breaks(group, busy, within):
    with capture_logs() as lines:
        if busy:
            cut_off_at_commit(group, 25)
            group.send([feature("second", START)])
        else:
            group.clients["a"].disconnected_until = group.backend.now() + 25
        group.idle(40)
    assert "the connection to Kafka is lost" in lines[0]["event"]
    assert lines[0]["seconds"] <= within
    causes = [line["cause"] for line in lines if "a transaction failed" in line["event"]]
    assert causes
    assert all(cause.startswith("no broker answer") for cause in causes)
    (back,) = [line for line in lines if "the connection to Kafka is back" in line["event"]]
    assert 25 <= back["seconds"] <= 30


def test_a_session_that_ends_while_the_broker_answers_is_not_called_an_outage(group):
    with capture_logs() as lines:
        group.clients["a"].frozen = True
        group.backend.pause(20)
        group.clients["a"].frozen = False
        group.idle(5)
    assert any("session has ended" in line.get("cause", "") for line in lines)
    assert "broker" not in repr(lines)
