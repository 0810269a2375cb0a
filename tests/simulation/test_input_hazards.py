"""Inputs that have stalled or misled other stream processors, on real Kafka and on the simulated broker."""

import json
from random import Random
from unittest.mock import ANY

import pytest

from driftwake.errors import BadStreamError, DriftwakeError, StateError
from driftwake.formats.registry import RegistryUnavailable
from driftwake.runtime import topic_monitor
from tests.simulation import streams
from tests.simulation.backends import SimulatedBackend
from tests.simulation.streams import START, feature, label
from tests.simulation.worker_group import WorkerGroup


def clean_stream(first, examples=50, partitions=1):
    return streams.stream(Random(first), examples, partitions, first=first, anomaly_rate=0)


def caught_up(backend):
    """A group whose one worker has committed 50 clean examples."""
    group = WorkerGroup(backend)
    group.send(clean_stream(0))
    group.start()
    group.run_until_committed()
    return group


def predicted(group):
    return [json.loads(message.value())["id"] for message in group.read("predictions")]


@pytest.mark.parametrize("anomaly", [{"value": None}, {"key": None}, {"key": None, "value": None}, {"value": b"{"}])
def test_records_that_give_no_prediction_do_not_stall_the_committed_offset(backend, anomaly):
    group = caught_up(backend)
    group.send([make(f"odd-{n}", START + 1000)._replace(**anomaly) for n in range(10) for make in (feature, label)])
    group.check()
    assert [backend.committed(topic) for topic in group.topics.inputs] == [{0: 60}, {0: 60}]


def test_the_committed_offset_passes_the_markers_and_aborted_records_of_an_input(backend):
    group = WorkerGroup(backend)
    group.start()
    producer = backend.clients("upstream").producer(lambda *_: None)
    producer.init_transactions(30)
    for id, end in ("kept", producer.commit_transaction), ("dropped", producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(group.topics.inputs[0], feature(id, START).value, b"key", 0)
        producer.flush(30)
        end(30)
    group.until(lambda: backend.committed(group.topics.inputs[0]) == {0: 4})
    group.check()
    assert predicted(group) == ["kept"]


def test_an_idle_input_does_not_block_the_other(backend):
    group = WorkerGroup(backend)
    group.send([feature(n, START + n) for n in range(50)])
    group.start()
    assert group.check(complete=True)["predictions"] == 50
    group.send([label(n, START + 100 + n) for n in range(50)])
    group.check(complete=True)
    assert group.status().counts.learned == 50


@pytest.mark.parametrize("slow", [0, 1])
def test_an_input_that_is_merely_slow_is_not_overtaken(slow):
    group = WorkerGroup(backend := SimulatedBackend())
    group.send(clean_stream(0, 200))
    backend.broker.slow_until[group.topics.inputs[slow], 0] = 30
    group.start()
    group.idle(29)
    assert predicted(group) == []
    group.check(complete=True)


def test_an_input_that_was_caught_up_and_becomes_unreachable_is_waited_for():
    group = WorkerGroup(backend := SimulatedBackend(), default_label="no", label_timeout=400)
    group.start()
    group.run_until_committed()
    labels, process, offsets = (group.topics.inputs[1], 0), group.clients["a"], group.clients["a"].offsets
    backend.broker.slow_until[labels] = backend.now() + 30
    process.offsets = lambda topic_partitions, *rest: offsets([tp for tp in topic_partitions if tp != labels], *rest)
    group.idle(3)
    group.send(clean_stream(0, 200))
    group.idle(20)
    assert predicted(group) == []
    process.offsets = offsets
    group.check(complete=True)


@pytest.mark.parametrize("stall", [0, 5])
def test_records_outlast_an_outage_of_the_registry(stall, monkeypatch):
    group, outages = WorkerGroup(backend := SimulatedBackend()), [RegistryUnavailable("down")] * 3
    group.send(clean_stream(0, 200))
    worker = group.start()
    decode, look = worker._decoder.decode, worker._topic_monitor.inputs_replaced

    def failing_decode(side, key, *rest):
        if key == b"50" and outages:
            raise outages.pop()
        return decode(side, key, *rest)

    monkeypatch.setattr(worker._decoder, "decode", failing_decode)
    # As for records that need the registry, which are decoded one at a time.
    monkeypatch.setattr(worker._decoder._own_json, "decode_all", lambda *_: None)
    monkeypatch.setattr(worker._decoder, "_decode_by_column", lambda *_: None)
    monkeypatch.setattr(
        worker._topic_monitor, "inputs_replaced", lambda: backend.pause(stall * (len(outages) == 2)) or look()
    )
    assert group.check(complete=True) == {"predictions": 200, "dead_letter": 0, "flags": ANY, "events": ANY}
    assert not outages


def test_an_input_that_takes_many_more_fetches_is_not_overtaken(backend):
    group, random = WorkerGroup(backend), Random(0)
    bulky = [feature(n, START + n, x=n % 7, note=random.randbytes(10_000).hex()) for n in range(400)]
    group.send(bulky + [label(n, START + n + 5, name="ab"[n % 2]) for n in range(400)])
    group.start()
    group.check(complete=True)
    assert group.status().counts.learned == 400


def test_one_far_future_timestamp_expires_nothing_and_no_timestamp_breaks_no_order(backend):
    group = WorkerGroup(backend)
    features = [feature(n, START + n) for n in range(40)]
    features[10], features[20] = feature(10, START + 10**13), feature(20, -1)
    group.send(features + [label(n, START + 100 + n) for n in range(40)])
    group.start()
    group.check(complete=True)
    counts = group.status().counts
    assert (counts.learned, counts.expired, counts.labels_orphaned) == (40, 0, 0)
    assert predicted(group) == [str(n) for n in range(40)]


def test_bad_bytes_a_missing_id_and_an_orphan_each_become_one_dead_letter(backend):
    group = WorkerGroup(backend, early_label_timeout=100)
    garbled = feature("garbled", START)._replace(value=b"\xff")
    nameless = feature("", START)._replace(key=None, value=b'{"features": {"x": 1}}')
    orphan = label("nobody", START)
    group.send([garbled, nameless, orphan, *clean_stream(0)])
    group.start()
    assert group.check(complete=True)["predictions"] == 50
    letters = {dict(one.headers())["reason"]: (one.key(), one.value()) for one in group.read("dead_letter")}
    assert letters == {
        b"undecodable": (garbled.key, garbled.value),
        b"missing_id": (None, nameless.value),
        b"orphan_label": (orphan.key, orphan.value),
    }


def test_a_topic_in_the_wrong_format_stops_the_worker_before_it_fills_the_dead_letters(backend):
    group = WorkerGroup(backend)
    group.send([feature(n, START + n)._replace(value=b"\x02a\x00") for n in range(500)])
    group.start()
    with pytest.raises(BadStreamError, match="Nearly every record of the features"):
        group.run_until_committed()
    group.close()
    assert backend.committed(group.topics.inputs[0]).get(0, 0) == len(group.read("dead_letter")) < 20


@pytest.mark.parametrize("while_running", [False, True])
def test_an_input_that_is_recreated_stops_the_worker_until_it_is_told_to_skip(backend, while_running):
    group = caught_up(backend)
    if not while_running:
        group.stop()
    backend.delete(group.topics.inputs[0])
    backend.create(group.topics.inputs[0])
    # More than before, so that the old offset is in range and does not give it away.
    group.send(clean_stream(50, 80))
    if while_running:
        backend.pause(2)  # a worker looks at its topics this often
    else:
        group.start()
    with pytest.raises(StateError, match=r"recreated.*--on-input-gap skip"):
        group.idle(30)
    group.close()
    group.start(on_input_gap="skip")
    group.run_until_committed()
    assert predicted(group) == [str(n) for n in range(130)]


def test_a_topic_that_is_deleted_is_named(backend, monkeypatch):
    monkeypatch.setattr(topic_monitor, "MISSING_SECONDS", 1)
    group = WorkerGroup(backend)
    group.start()
    group.run_until_committed()
    backend.delete(group.topics.topic("flags"))
    with pytest.raises(DriftwakeError, match="drift-flags was deleted"):
        group.idle(30)


def test_added_partitions_stop_the_worker_with_the_fix(backend):
    group = caught_up(backend)
    backend.grow(group.topics.inputs[0], 2)
    with pytest.raises(DriftwakeError, match=r"now has 2 partitions, not 1.*driftwake reset"):
        group.idle(30)


def test_retention_that_passes_the_committed_offset_is_loud(backend):
    group = caught_up(backend)
    group.stop()
    group.send(clean_stream(50))
    backend.truncate(group.topics.inputs[0], 0, 70)
    group.start()
    with pytest.raises(StateError, match=r"Offsets 50 to 69 of .* were deleted before they were read"):
        group.run_until_committed()
    group.close()
    group.start(on_input_gap="skip")
    group.run_until_committed()
    assert predicted(group) == [str(n) for n in [*range(50), *range(70, 100)]]


def test_retention_that_overtakes_a_running_worker_is_loud():
    group = caught_up(backend := SimulatedBackend())
    group.send(clean_stream(50))
    backend.truncate(group.topics.inputs[0], 0, 70)
    with pytest.raises(StateError, match="Offsets 50 to 69"):
        group.run_until_committed()


def test_a_restore_needs_none_of_the_inputs_history(backend):
    group = WorkerGroup(backend)
    group.send([feature(n, START + n) for n in range(50)])
    group.start()
    group.run_until_committed()
    group.stop()
    backend.truncate(group.topics.inputs[0], 0, 50)
    group.send([label(n, START + 100 + n) for n in range(50)])
    group.start()
    group.run_until_committed()
    assert group.status().counts.learned == 50
