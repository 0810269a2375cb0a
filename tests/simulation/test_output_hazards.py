"""Failures in producing and committing, on real Kafka and on the simulated broker."""

from random import Random

import pytest

from driftwake.errors import DriftwakeError
from driftwake.kafka.errors import DuplicateInstance
from tests.simulation import streams
from tests.simulation.backends import SimulatedBackend, repeat
from tests.simulation.broker.server import Timeouts
from tests.simulation.streams import START, feature
from tests.simulation.worker_group import WorkerGroup


def aborts(group, name="a"):
    return group.monitors[name].registry.get_sample_value("driftwake_aborts_total")


def test_a_full_producer_queue_loses_nothing(backend):
    group = WorkerGroup(backend)
    group.send(streams.stream(Random(0), 300))
    group.start(queue_size=10)
    assert group.check(complete=True)["predictions"] >= 300
    assert aborts(group) == 0


def test_a_record_that_is_refused_after_every_restore_stops_the_worker_and_is_named(backend):
    group = WorkerGroup(backend, size_limits={"predictions": 2000})
    long_id = Random(0).randbytes(400).hex()
    group.send([feature(long_id, START)._replace(key=b"order-17" + Random(1).randbytes(2000))])
    group.start()
    with pytest.raises(DriftwakeError, match=r"refused the same record 3 times: topic \S+predictions, key b.order-17"):
        group.run_until_committed()
    group.close()
    assert backend.committed(group.topics.inputs[0]).get(0, 0) == 0


def test_a_dead_letter_that_would_be_too_large_is_cut_and_marked(backend):
    group = WorkerGroup(backend)
    group.send([feature("huge", START)._replace(value=Random(0).randbytes(999_900)), feature("next", START)])
    group.start()
    assert group.check(complete=True)["predictions"] == 1
    (letter,) = group.read("dead_letter")
    assert "truncated" in dict(letter.headers())


def test_a_worker_outlives_a_transaction_that_times_out_during_a_pause(backend):
    group = WorkerGroup(backend)
    group.send(streams.stream(Random(0), 200))
    worker = group.start(timeouts=Timeouts(transaction=1))
    group.run_until_committed()
    worker._schedule.commit_at = float("inf")
    group.send(streams.stream(Random(1), 200, first=200))
    predictions, clients = [(group.topics.topic("predictions"), 0)], backend.clients("observer")

    def open_transaction():
        stable, end = (clients.cluster.offsets(predictions, kind, 30) for kind in ("stable", "end"))
        return stable != end

    group.until(lambda: worker.active_tasks[0].dirty and open_transaction())
    repeat(backend, lambda: backend.pause(0.1), lambda: not open_transaction(), "the broker to abort the transaction")
    worker._schedule.commit_at = 0
    group.check()
    assert aborts(group) == 1


def test_of_two_workers_with_one_id_the_older_stops(backend):
    group = WorkerGroup(backend)
    group.send(streams.stream(Random(0), 100))
    older = group.start()
    group.run_until_committed()
    group.start()
    group.run_until_committed()
    with pytest.raises(DuplicateInstance):
        repeat(backend, older.run_once, lambda: False, timeout=30)
    group.send(streams.stream(Random(1), 100, first=100))
    group.check()


def test_a_mass_timeout_outlasts_neither_a_transaction_nor_the_poll_interval():
    """Each record that is written costs 0.2 ms here, so these would take 8 s or more in one go."""
    group = WorkerGroup(backend := SimulatedBackend(), default_label="no", label_timeout=1000, outcomes=True)
    group.send([feature(n, START) for n in range(20_000)])
    group.start(timeouts=Timeouts(transaction=5, poll=5))
    group.run_until_committed()
    group.clients["a"].record_seconds = 0.0002
    group.send([feature(f"late-{n}", START + 5000) for n in range(500)])
    repeat(
        backend,
        group.run_once,
        lambda: group.workers["a"].active_tasks[0].task.status().waiting_features == 500,
        timeout=600,
    )
    group.run_until_committed()
    assert group.status().counts.defaulted == 20_000
    assert (backend.broker.timed_out, aborts(group)) == (0, 0)


def test_a_worker_that_is_behind_spends_little_of_its_time_on_slow_commits():
    group = WorkerGroup(backend := SimulatedBackend())
    group.send(streams.stream(Random(0), 3000))
    group.start()
    process, commits = group.clients["a"], []

    def slow_commit(_, call):
        if call == "commit":
            commits.append(call)
            backend.pause(0.1)

    process.record_seconds, process.before_call = 0.002, slow_commit
    group.check(complete=True)
    assert 0 < 0.1 * len(commits) < 0.2 * backend.now()
