"""What retention, lost state, replaced topics and odd records do to the shared topology."""

import json
from random import Random

import pytest
from confluent_kafka import TopicPartition

from driftwake.errors import BadStreamError, StateError
from driftwake.records import Side
from tests.simulation import streams
from tests.simulation.backends import SimulatedBackend
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, feature, label
from tests.simulation.worker_group import WorkerGroup


def clean_stream(first, examples=50):
    return streams.stream(Random(first), examples, first=first, anomaly_rate=0)


def stopped(backend, **settings):
    """A group whose one worker has committed 50 clean examples, and stopped."""
    group = SharedGroup(backend, **settings)
    group.scatter(clean_stream(0))
    group.start()
    group.run_until_committed()
    group.stop()
    return group


def assert_refused(group, message, **worker_settings):
    before = len(group.read("predictions"))
    group.start(**worker_settings)
    with pytest.raises(StateError, match=message):
        group.idle(30)
    group.close()
    assert len(group.read("predictions")) == before


def test_a_replica_that_retention_has_passed_is_restored_from_the_checkpoint(backend):
    group = SharedGroup(backend, learner="blend")
    group.start("a")
    second = group.start("b")
    group.scatter(clean_stream(0))
    group.until(lambda: second.assignment.follower and second.assignment.follower.replica.version == 50)
    first = second.assignment.follower  # It gets nothing for a while, and then asks for what is deleted.
    first._consumer.incremental_unassign([examples := TopicPartition(group.topics.topic("examples"), 0, 0)])
    group.scatter(clean_stream(100))
    group.until(lambda: group.status().model_version == 100)
    group.delete_updates()
    first._consumer.incremental_assign([examples])
    group.check()
    assert second.assignment.follower is not first
    assert group.monitors["b"].registry.get_sample_value("driftwake_replica_restores_total") == 2


def test_batches_that_retention_deleted_unread_stop_the_worker_with_the_cause():
    group = stopped(backend := SimulatedBackend())
    repartition = group.topics.topic("repartition")
    backend.broker.slow_until[repartition, 0] = backend.now() + 5
    group.scatter(clean_stream(100))
    group.start()
    group.idle(2)
    group.stop()
    backend.truncate(repartition, 0, backend.ends(repartition)[0])
    assert_refused(group, "sim.repartition has the offsets .* deleted before the join took them")


@pytest.mark.parametrize("kind", ["repartition", "examples"])
def test_an_internal_topic_that_was_read_to_its_end_may_be_recreated(kind):
    group = stopped(backend := SimulatedBackend())
    backend.delete(group.topics.topic(kind))
    backend.create(group.topics.topic(kind))
    group.scatter(clean_stream(100))
    group.start("a")
    group.start("b")
    group.run_until_committed()
    assert len(group.read("predictions")) == group.status().model_version == 100


def test_the_sources_go_on_from_the_checkpoint_when_the_group_has_lost_its_offsets(backend):
    group = stopped(backend)
    backend.forget_group()
    group.scatter(clean_stream(100))
    group.start()
    assert group.check()["predictions"] == 100


@pytest.mark.parametrize("forget_group", [False, True])
@pytest.mark.parametrize(
    ("kind", "message"), [("state", "sim.state lacks its state"), ("checkpoint", "damaged: it has 0 model records")]
)
def test_lost_state_is_never_taken_for_a_new_deployment(kind, message, forget_group):
    group = stopped(backend := SimulatedBackend())
    backend.delete(group.topics.topic(kind))
    backend.create(group.topics.topic(kind), partitions=2)
    if forget_group:
        backend.forget_group()
    assert_refused(group, message)


def test_lost_offsets_of_the_sources_are_noticed():
    group = stopped(backend := SimulatedBackend())
    checkpoint = group.topics.topic("checkpoint")
    backend.truncate(checkpoint, 1, backend.ends(checkpoint)[1])
    backend.forget_group()
    assert_refused(group, "sim.checkpoint lacks offsets that the join has passed")


@pytest.mark.parametrize("partition", [0, 2])
def test_partitioned_state_is_refused(partition):
    group = SharedGroup(backend := SimulatedBackend(), label_partitions=3)
    shared, group.config = group.config, streams.task_config()
    group.send([feature(0, START, partition)])
    group.start()
    WorkerGroup.run_until_committed(group)
    group.stop()
    backend.forget_group()
    group.config = shared
    assert_refused(group, "of the partitioned topology.*--topology partitioned")


def test_a_partitioned_worker_refuses_shared_state():
    group = stopped(SimulatedBackend(), label_partitions=3)
    group.config = streams.task_config()
    assert_refused(group, "of the shared topology.*--topology shared")


def test_input_that_retention_deleted_unread_stops_the_worker_until_it_is_told_to_skip():
    group = stopped(backend := SimulatedBackend())
    group.send([feature(n, START + 1000 + n) for n in range(100, 110)])
    backend.truncate(features := group.topics.inputs[0], 0, backend.ends(features)[0] - 4)
    assert_refused(group, "of sim.features were deleted before they were read.*--on-input-gap skip")
    group.start(on_input_gap="skip")
    group.run_until_committed()
    assert len(group.read("predictions")) == 54


def test_a_recreated_input_is_read_from_its_start_only_when_the_worker_is_told_to():
    group = stopped(backend := SimulatedBackend())
    backend.delete(features := group.topics.inputs[0])
    backend.create(features, partitions=3)
    group.send([feature(n, START + 1000 + n) for n in range(100, 105)])
    assert_refused(group, "sim.features")
    worker = group.start(on_new_topic="rewind", until_caught_up=True)
    group.until(lambda: worker.caught_up)
    assert len(group.read("predictions")) == group.status().counts.predicted == 55


def test_records_of_the_largest_size_cross_the_internal_topics(backend):
    group = SharedGroup(backend, learner="blend")
    group.start("a")
    group.start("b")
    large = [feature(n, START + n, n % 3, x=n, text=Random(n).randbytes(200_000).hex()) for n in range(6)]
    group.send([*large, *(label(n, START + 100 + n, 0, "ab"[n % 2]) for n in range(6))])
    assert group.check()["predictions"] == group.status().model_version == 6


def test_the_join_passes_the_markers_and_aborted_records_of_an_input(backend):
    group = SharedGroup(backend)
    producer = backend.clients("upstream").producer(lambda *_: None)
    producer.init_transactions(30)
    for id, end in ("kept", producer.commit_transaction), ("dropped", producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(group.topics.inputs[Side.FEATURES], feature(id, START).value, b"key", 1)
        producer.flush(30)
        end(30)
    group.until(lambda: backend.ends(group.topics.inputs[0])[1] == 4)
    worker = group.start(until_caught_up=True)
    group.until(lambda: worker.caught_up)
    assert [json.loads(message.value())["id"] for message in group.read("predictions")] == ["kept"]
    assert backend.committed(group.topics.inputs[0]) == {1: 4}


def test_an_input_in_the_wrong_format_stops_the_worker_and_names_the_partition():
    group = SharedGroup(SimulatedBackend())
    group.send([feature(n, START + n, 2)._replace(value=b"\0") for n in range(50)])
    group.start()
    with pytest.raises(BadStreamError, match="At offset 19 of partition 2"):
        group.idle(5)


def test_a_foreign_record_in_the_repartition_topic_stops_the_worker_with_the_cause():
    group = stopped(backend := SimulatedBackend())
    backend.append(group.topics.topic("repartition"), [feature(0, START)])
    assert_refused(group, "sim.repartition holds a record that Driftwake did not write")


def test_replicas_agree_again_after_a_rolling_restart_has_changed_the_learner():
    group = SharedGroup(SimulatedBackend(), learner="blend")
    owner = group.start("a")
    group.config = streams.task_config(topology="shared", learner="blend", text=["kind"])
    second = group.start("b")
    group.scatter(clean_stream(0, 200))
    group.run_until_committed()
    group.scatter(clean_stream(300, 200))
    group.run_until_committed()
    assert second.assignment.replica.digest() != owner.assignment.replica.digest()
    del group.workers["a"]
    group.clients["a"].dead = True
    owner = group.start("a")
    group.scatter(clean_stream(600))
    group.run_until_committed()
    assert second.assignment.replica.digest() == owner.assignment.replica.digest()
