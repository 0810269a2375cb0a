"""`inspect` and `reset` of the shared topology, and the ways from one topology to the other."""

from collections import Counter

import pytest

from driftwake.errors import DriftwakeError, StateError
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.pipeline.shared.task import SharedTask
from driftwake.state.manifest import MANIFEST_KEY
from driftwake.tools.admin import Deployment
from driftwake.tools.changelog_reader import read_records
from tests.brokers import committed_offsets, create_topics, delete_topics, end_offsets
from tests.commands.deployment import the_message
from tests.pipeline.streams import config, feature, run, store
from tests.tools.checking import problems

SHARED = {"format": "json", "topology": "shared", "kafka_properties": {"heartbeat.interval.ms": "100"}}


@pytest.fixture
def impatient(monkeypatch):
    """No broker is restarting, so a missing topic or state need not be waited for."""
    for constant in (
        "kafka.topics.EXPECTED_SECONDS",
        "tools.reset.EXPECTED_SECONDS",
        "runtime.shared.changelog_reader.SHORT_LOG_SECONDS",
    ):
        monkeypatch.setattr(f"driftwake.{constant}", 0.1)


def send(deployment, features=(), labels=(), partitions=(3, 2)):
    for topic, ids, count in ("features", features, partitions[0]), ("labels", labels, partitions[1]):
        value = {"features": lambda n: {"features": {"x": n % 3}}, "labels": lambda n: {"label": n % 3}}[topic]
        records = [{"value": {"id": n, **value(n)}, "partition": n % count, "timestamp": 1000 + n} for n in ids]
        deployment.send(topic, records)


def populate(deployment, partitions=(3, 2)):
    """90 features, of which 60 have their label."""
    deployment.create_inputs(*partitions)
    send(deployment, range(90), range(60), partitions)
    deployment.catch_up(**SHARED)


def stored(deployment, suffix, partition):
    with Deployment(ConnectionConfig(bootstrap_servers=deployment.kafka), TopicConfig(name=deployment.name)) as tool:
        tp = deployment.topic(suffix), partition
        records = read_records(tool, {tp: tool.offset_ranges([tp[0]], partition + 1)[tp]})
        return store({}, ((key, value) for _, key, value in records))


def times_predicted(deployment):
    """How many features were predicted once, twice and so on."""
    return Counter(Counter(one["id"] for one in deployment.read("predictions")).values())


def test_inspect_shows_one_model_and_each_input_partition(deployment):
    populate(deployment)
    send(deployment, [91, 94], [61])
    inspected, (features, labels) = deployment.inspect(), map(deployment.topic, ("features", "labels"))
    inputs = [(features, 0, 30, 0), (features, 1, 30, 2), (features, 2, 30, 0), (labels, 0, 30, 0), (labels, 1, 30, 1)]
    assert [tuple(one.values()) for one in inspected["shared"]["inputs"]] == inputs
    assert (inspected["topology"], inspected["shared"]["position"]) == ("shared", 150)
    (task,) = inspected["partitions"]
    assert [task[key] for key in ("model_version", "waiting_features", "feature_lag", "label_lag")] == [60, 30, 2, 1]
    assert inspected["probability_scores"]["overall"]["labelled"] == 60

    deployment.send("repartition", [{"value": b""}] * 4)
    lag = inspected["shared"]["repartition_lag"] + 4
    rows = [" ".join(line.split()) for line in deployment("inspect").stdout.splitlines()]
    assert f"Shared topology: one model, at position 150. The repartition topic has a lag of {lag}." in rows
    assert f"{features} 1 30 2" in rows and f"2 1 30 0 {task['waiting_bytes'] / 1000:.1f} kB" in rows
    assert any(row.startswith("diwe 60 3 ") for row in rows)


@pytest.mark.usefixtures("impatient")
def test_each_topology_refuses_the_others_state_and_runs_after_a_reset(deployment):
    populate(deployment, (2, 2))
    with pytest.raises(DriftwakeError, match="set --topology shared"):
        deployment.catch_up(format="json")
    assert "Go back to --topology shared" in problems(deployment, code=1)["topology"]

    done = deployment("reset", "--yes")
    assert f"{deployment.topic('checkpoint')}, permanently" in done.stdout and "1 model that learned 60" in done.stdout
    assert [stored(deployment, *tp) for tp in [("state", 0), ("checkpoint", 0), ("checkpoint", 1)]] == [{}, {}, {}]
    deployment.catch_up(format="json")
    inspected = deployment.inspect()
    assert (inspected["topology"], inspected["shared"], len(inspected["partitions"])) == ("partitioned", None, 2)

    with pytest.raises(StateError, match="Go back to --topology partitioned"):
        deployment.catch_up(**SHARED)
    assert "Go back to --topology partitioned" in problems(deployment, "--topology", "shared", code=1)["topology"]
    deployment("reset", "--yes")
    deployment.catch_up(**SHARED)
    assert [one["model_version"] for one in deployment.inspect()["partitions"]] == [60]
    assert times_predicted(deployment) == {3: 90}

    # The state topic has its two partitions now, so it is the manifest that a partitioned worker refuses.
    with pytest.raises(StateError, match="Go back to --topology shared"):
        deployment.catch_up(format="json")


def test_after_a_model_only_reset_two_workers_predict_nothing_twice_and_learn(deployment):
    populate(deployment)
    sources = stored(deployment, "checkpoint", 1)
    assert "keeps the offsets, 30 waiting features" in deployment("reset", "--model-only", "--yes").stdout
    assert stored(deployment, "checkpoint", 0) == {MANIFEST_KEY: stored(deployment, "state", 0)[MANIFEST_KEY]}
    assert stored(deployment, "checkpoint", 1) == sources

    with deployment.worker(**SHARED, neighbours=3) as first, deployment.worker(**SHARED, neighbours=3) as second:
        send(deployment, labels=range(60, 90))
        for worker in first, second:
            worker.wait_until_caught_up()
        send(deployment, range(90, 120))
    assert (times_predicted(deployment), deployment.messages("dead-letter")) == ({1: 120}, [])
    latest = [one for one in deployment.read("predictions") if int(one["id"]) >= 90]
    assert {(one["model_version"], one["label"] == str(int(one["id"]) % 3)) for one in latest} == {(30, True)}


@pytest.mark.usefixtures("impatient")
def test_reset_clears_the_checkpoint_when_the_state_topic_is_lost(deployment):
    populate(deployment)
    delete_topics(deployment.kafka, deployment.topic("state"))
    assert "state lacks its state" in the_message(deployment("reset", "--model-only", "--yes", code=1))
    assert "1 model that learned 60" in deployment("reset", "--yes").stdout
    assert committed_offsets(deployment.kafka, deployment.name, deployment.topic("repartition")) == {}
    assert [stored(deployment, "checkpoint", partition) for partition in (0, 1)] == [{}, {}]
    deployment.catch_up(**SHARED)
    assert times_predicted(deployment) == {2: 90}

    # With unequal inputs, a larger state topic would serve nobody.
    deployment("reset", "--yes")
    assert len(end_offsets(deployment.kafka, deployment.topic("state"))) == 1


@pytest.mark.usefixtures("impatient")
def test_reset_leaves_a_checkpoint_topic_of_somebody_elses_alone(deployment):
    create_topics(
        deployment.kafka, *map(deployment.topic, ("state", "checkpoint")), config={"cleanup.policy": "compact"}
    )
    deployment.create_inputs()
    deployment.send("checkpoint", [{"key": b"alice", "value": b"1"}])

    def reset(task, code):
        deployment.send("state", [{"key": key, "value": value} for key, value in task.changes()])
        return deployment("reset", "--yes", code=code)

    assert "Check checkpoint_topic" in the_message(reset(SharedTask(config()), code=2))
    assert "Dropped" in reset(run([feature("a", 0)])[0], code=0).stdout
    assert end_offsets(deployment.kafka, deployment.topic("checkpoint")) == {0: 1}
