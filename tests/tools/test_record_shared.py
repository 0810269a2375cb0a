"""`driftwake record` of the shared topology, and `replay` of its recordings."""

import json
import time
from datetime import UTC, datetime
from random import Random

import pytest
from confluent_kafka import Producer

from driftwake.commands import record as record_command
from driftwake.files.recording import Recording
from driftwake.records import Side
from driftwake.state.manifest import drop_model
from tests import brokers
from tests.commands.deployment import comparable, lines, the_message
from tests.simulation import streams
from tests.simulation.backends import RealBackend, SimulatedBackend
from tests.simulation.fault_injection import Fault, Scenario, SharedSimulation, Step
from tests.simulation.oracle import stored_entries
from tests.simulation.shared_group import SharedGroup
from tests.simulation.shared_oracle import updates
from tests.tools.simulated_deployment import SimulatedDeployment

IN_ORDER = "They are in the order that the workers committed."
KINDS = "predictions", "flags", "events", "outcomes"
STEPS = [
    Step("join", None, 1),
    Step("trickle", Fault("crash", "commit", 2, 1), 12),
    Step("grow", Fault("abortable", "produce", 7, 1), 0.3),
    Step("slow_internal_topic", None, 0.05),
    Step("trickle", None, 0.05),
    Step("leave", None, 1),
]


def settings_of(mode, **others):
    return {"learner": "diwe", "format": "json"} | streams.SMALL_MODEL | streams.MODES[mode] | others


def published(backend):
    """Every output record of the workers, by kind."""

    def read(kind):
        return backend.read(backend.topics.topic(kind))

    found = {kind: [json.loads(one.value()) for one in read(kind)] for kind in KINDS}
    of_workers = "timestamp", "deployment", "run"
    letters = [
        {name: value.decode() for name, value in one.headers() if name not in of_workers} for one in read("dead_letter")
    ]
    found["rejected"] = [
        {"input": one.pop("topic").rpartition(".")[2], **one, **{n: int(one[n]) for n in ("partition", "offset")}}
        for one in letters
    ]
    return {kind: comparable(records) for kind, records in found.items()}


class Replayed:
    """What `replay` makes of a recording."""

    def __init__(self, cli, path, settings):
        done = cli("replay", path, "--json", "--out", out := path.parent / "out", *brokers.flags_of(settings))
        assert done.returncode == 0, done.stderr
        self.summary = json.loads(done.stdout)
        records = {file.stem: lines(file) for file in out.glob("*.jsonl")}
        self.predictions, self.outcomes = records["predictions"], records.get("outcomes")
        self.outputs = {kind: comparable(each, but=("key", "value")) for kind, each in records.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "r.avro"


@pytest.fixture
def record(cli, path, monkeypatch):
    """Records a simulated deployment."""

    def record(group, *flags, code=0):
        monkeypatch.setattr(record_command, "Deployment", lambda *_: SimulatedDeployment(group.backend))
        done = cli("record", path, "--name", "sim", "--format", "json", *flags)
        assert done.returncode == code, done.stderr
        return done

    return record


def simulated(mode, learner="diwe", seed=1):
    simulation = SharedSimulation(Scenario(seed, 3, mode, learner, False, STEPS))
    simulation.run()
    return simulation


def trickle(group, records):
    for start in range(0, len(records), 8):
        group.scatter(records[start : start + 8])
        group.idle(0.05)


@pytest.fixture(scope="module")
def sampled():
    """A finished run in which sources predicted every feature, and dropped some."""
    return simulated("join_sample")


@pytest.mark.parametrize(
    ("mode", "learner"),
    [("expiring", "diwe"), ("default_label", "blend"), ("full_store", "diwe"), ("full_store_held", "diwe")],
)
def test_after_faults_the_replay_gives_every_output_of_the_workers(record, cli, path, mode, learner):
    group = simulated(mode, learner)
    assert IN_ORDER in record(group).stdout
    assert any(one.order.position for one in Recording(path).raw())
    replayed = Replayed(cli, path, settings_of(mode, learner=learner))
    assert replayed.outputs == published(group.backend)
    status = group.status()
    assert replayed.summary["counts"] == {name: getattr(status.counts, name) for name in replayed.summary["counts"]}
    labelled = {(one["partition"], one["offset"]) for one in replayed.outcomes if one["label"]}
    for window in replayed.summary["prediction_windows"]:
        own = replayed.predictions[window["start"] :][: window["size"]]
        assert window["labelled"] == sum((one["partition"], one["offset"]) in labelled for one in own if one["label"])


def test_a_prediction_from_amid_a_run_of_timeouts_is_replayed(record, cli, path):
    settings = settings_of("default_label", label_timeout=20_000)
    group = SharedGroup(SimulatedBackend(), 2, **settings)
    group.start("a"), group.start("b")
    for process in group.clients.values():
        process.record_seconds = 0.002
    group.scatter([streams.feature(id, streams.START + id) for id in range(1500)])
    group.run_until_committed()
    trickle(group, [streams.feature(id, streams.START + 60_000 + id) for id in range(1500, 2100)])
    group.check()
    record(group)
    replayed = Replayed(cli, path, settings)
    assert any(0 < one["model_version"] < 1500 for one in replayed.predictions)
    assert replayed.outputs == published(group.backend)


def test_features_that_the_task_has_not_taken_keep_their_sources_predictions(record, cli, path):
    group, records = SharedGroup(SimulatedBackend(), 2), streams.stream(Random(1), 300)
    group.start()
    trickle(group, records[:400])
    group.run_until_committed()
    group.backend.broker.slow_until[group.topics.topic("repartition"), 0] = group.backend.now() + 1000
    trickle(group, records[400:])
    group.stop()
    assert f"400 are in the order that the workers committed, and the other {len(records) - 400} by" in (
        record(group).stdout
    )
    predictions = published(group.backend)["predictions"]
    assert len(predictions) >= 300
    assert Replayed(cli, path, settings_of("plain")).outputs["predictions"] == predictions


def test_a_backlog_is_recorded_as_the_workers_will_take_it(record, cli, path):
    group = SharedGroup(SimulatedBackend(), 3, **streams.MODES["expiring"])
    records = streams.stream(Random(1), 300, anomaly_rate=0)
    group.scatter([one._replace(timestamp=streams.START + 5 * row) for row, one in enumerate(records)])
    assert "Set --topology" in the_message(record(group, code=2))
    assert "They are in order of time." in record(group, "--topology", "shared").stdout
    group.start()
    group.check()
    assert Replayed(cli, path, settings_of("expiring")).outputs == published(group.backend)


def test_records_whose_order_retention_has_deleted_go_first_and_by_time(record, cli, path):
    group, records = SharedGroup(SimulatedBackend(), 3), streams.stream(Random(1), 300, anomaly_rate=0)
    group.start()
    trickle(group, records[:200])
    group.run_until_committed()
    group.delete_updates()
    trickle(group, records[200:])
    group.check()
    said = record(group).stdout
    assert "and the other 200 by time" in said and "Retention has deleted the start of that order" in said
    times = [one.timestamp for one in sorted(Recording(path).raw(), key=lambda one: one.order.rank)]
    assert times == [one.timestamp for one in records]

    def versions(predictions):
        return {one["id"]: one["model_version"] for one in predictions if int(one["id"]) > 150}

    workers = versions(map(json.loads, published(group.backend)["predictions"]))
    assert versions(Replayed(cli, path, settings_of("plain")).predictions) == workers


def test_a_time_range_has_its_records_and_up_to_its_end_the_workers_predictions(record, cli, path, sampled):
    record(sampled)
    times = [one.timestamp for one in sorted(Recording(path).raw(), key=lambda one: one.order.rank)]
    # A record after the end that the task took before it would be left out, and so change the later positions.
    end = max(min(times[n:]) for n in range(100, len(times) // 2) if max(times[:n]) < min(times[n:]))
    middle = datetime.fromtimestamp(end / 1000, UTC).isoformat()
    record(sampled, "--until", middle)
    assert max(one.timestamp for one in Recording(path).raw()) < end
    before, workers = Replayed(cli, path, settings_of("join_sample")), published(sampled.backend)["predictions"]
    assert set(before.outputs["predictions"]) < set(workers)
    assert IN_ORDER in record(sampled, "--since", middle).stdout
    after = Replayed(cli, path, settings_of("join_sample"))
    assert len(before.predictions) + len(after.predictions) == len(workers)
    assert after.predictions[0]["model_version"] == 0 < after.predictions[-1]["model_version"]


@pytest.mark.parametrize(
    "changed", [{"join_sample": 1}, {"join_sample": 0.2}, {"label_timeout": "1d"}, {"label_timeout": 30}]
)
def test_under_other_settings_each_feature_is_predicted_once_and_each_label_counted(
    record, cli, path, sampled, changed
):
    record(sampled)
    replayed, workers = Replayed(cli, path, settings_of("join_sample", **changed)), sampled.status().counts
    counts, share = replayed.summary["counts"], changed.get("join_sample", 0.6)
    assert len({(one["partition"], one["offset"]) for one in replayed.predictions}) == len(replayed.predictions)
    assert (len(replayed.predictions), counts["labels"]) == (workers.predicted, workers.labels)
    assert counts["unsampled"] == pytest.approx((1 - share) * workers.predicted, abs=30)
    if "join_sample" in changed:  # What the sources had dropped is among the rest by time, and so finds its label.
        assert counts["learned"] > 0.85 * share * workers.predicted


def test_the_partitioned_topology_is_refused_for_a_shared_deployment_and_its_recording(record, cli, path, sampled):
    assert "Set --topology shared" in the_message(record(sampled, "--topology", "partitioned", code=2))
    assert "They are in order of time." in record(sampled, "--by-time").stdout
    assert not any(one.order.position for one in Recording(path).raw())
    assert "--topology shared" in the_message(cli("replay", path, "--topology", "partitioned"))


def test_after_a_reset_the_latest_run_gives_the_order(record, cli, path):
    group = SharedGroup(SimulatedBackend(), 2)
    group.start()
    trickle(group, streams.stream(Random(1), 60, anomaly_rate=0))
    group.run_until_committed()
    group.stop()
    first_run = published(group.backend)["predictions"]
    group.backend.forget_group()
    for topic in map(group.topics.topic, ["state", "checkpoint", "predictions"]):
        group.backend.delete(topic)
        group.backend.create(topic, partitions=2)
    group.start()
    group.run_until_committed()
    assert record(group).stdout.endswith(f"{IN_ORDER}\n")
    replayed = Replayed(cli, path, settings_of("plain")).outputs["predictions"]
    assert first_run != replayed == published(group.backend)["predictions"]


def test_a_reset_of_the_model_is_reported_and_the_order_goes_on(record, path):
    group, records = SharedGroup(SimulatedBackend(), 2), streams.stream(Random(1), 60, anomaly_rate=0)
    for some in records[:60], records[60:]:
        for kind in "state", "checkpoint":
            entries, log = stored_entries(group.read(kind))[0], group.backend.broker.log((group.topics.topic(kind), 0))
            for key, value in drop_model(entries) if entries else []:
                log.append(key, value)
        group.start()
        trickle(group, some)
        group.run_until_committed()
        group.stop()
    group.grow(Side.LABELS, 3)
    said = record(group).stdout
    assert IN_ORDER in said and "The model was reset or rolled back on the way" in said and "2 and 3 partitions" in said
    assert sorted(one.order.rank for one in Recording(path).raw()) == list(range(120))


def test_two_real_workers_through_a_backlog_growth_and_live_traffic_are_replayed_exactly(deployment, path, request):
    settings, random = settings_of("default_label", topology="shared"), Random(1)
    backend, counts, records = RealBackend(deployment.kafka, deployment.name), [3, 2], streams.stream(random, 600)
    request.addfinalizer(backend.close)
    inputs, producer = backend.topics.inputs, Producer({"bootstrap.servers": deployment.kafka})
    request.addfinalizer(producer.close)

    def send(some):
        for side, _, key, value, timestamp in some:
            producer.produce(inputs[side], value, key, random.randrange(counts[side]), timestamp=timestamp)
        assert not producer.flush(60)
        time.sleep(0.05)

    def start(name):
        quick = "--kafka-properties=topic.metadata.refresh.interval.ms=300,heartbeat.interval.ms=200"
        return brokers.WorkerProcess(deployment.kafka, deployment.name, quick, instance_id=name, **settings)

    def has_grown():
        return len(producer.list_topics(inputs[0]).topics[inputs[0]].partitions) == counts[0]

    def all_is_taken():
        steps = updates(backend.read(backend.topics.topic("examples")))
        taken = {id: progress.offset for step in steps for id, progress in step.progress if progress.offset}
        ends = {(side, one): end for side in Side for one, end in backend.ends(inputs[side]).items() if end}
        return taken == ends and not steps[-1].overdue

    for topic, count in zip(inputs, counts, strict=True):
        backend.create(topic, partitions=count)
    send(records[:700])
    with start("a") as first, start("b") as second:
        for worker in first, second:
            worker.wait_for_log("partition restored")
        brokers.wait_until(all_is_taken, "the backlog")
        for row in range(700, len(records), 40):
            if row == 1020:
                backend.grow(inputs[Side.FEATURES], 4)
                counts[Side.FEATURES] = 4
                brokers.wait_until(has_grown, "the producer to see the new partition")
            send(records[row : row + 40])
        brokers.wait_until(all_is_taken, "the live traffic")
        said, outputs = deployment("record", path, "--format", "json").stdout, published(backend)
    assert IN_ORDER in said and "4 and 2 partitions" in said
    assert {one.order.position is None for one in Recording(path).raw() if one.side == Side.FEATURES} == {True, False}
    assert all(outputs[kind] for kind in ("predictions", "flags", "outcomes", "rejected"))
    assert Replayed(deployment.cli, path, settings_of("default_label")).outputs == outputs
