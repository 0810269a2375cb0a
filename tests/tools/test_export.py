"""`driftwake export` on real Kafka: the file gives the worker's own predictions for the next records."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, product
from random import Random
from threading import Lock
from zlib import crc32

import pytest
from confluent_kafka import Producer, murmur2

import driftwake
from driftwake.files.model_file import read_model_file
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.pipeline.task import Task
from driftwake.state.changelog import ChangelogTable
from driftwake.tools import export
from driftwake.tools.admin import Deployment
from tests.brokers import compile_once, create_topics, produce
from tests.commands.deployment import CliDeployment, the_message
from tests.compatibility import released
from tests.compatibility.fixtures import LEARNERS, STOP_AT, recorded_inputs, settings
from tests.pipeline.streams import config, drain, drifting, feed, store
from tests.simulation.streams import task_config

COMPACTED = {"cleanup.policy": "compact"}
START = 1_700_000_000_000
SETTINGS = {
    "format": "json",
    "features_field": "order",
    "feature_id_field": "order.number",
    "exclude": ["customer.email", *(f"a_long_list_of_fields_{number}" for number in range(9))],
    "categorical": ["shop"],
    "text": ["code"],
    "positive_class": "fraud",
    "threshold": 0.15,
    "confirmed_flags": False,
}
OTHER_PROCESS = """
import json, sys, driftwake
for file, record in json.load(sys.stdin):
    model, order = driftwake.load(file), record["order"]
    key = order["number"]
    print(json.dumps([model.predict_proba_one(order, key=key), model.predict_one(order, key=key)]))
"""


def order(number):
    """A nested record with ids, text and a field to exclude, and its label."""
    random = Random(number)
    card, amount, note = random.randrange(60), random.random(), random.choice(["gift card now", "weekly groceries"])
    label = "fraud" if card < 8 or (amount > 0.7 and "gift" in note) else "fine"
    customer = {"card": f"c{card}", "email": f"{label}@example.com"}
    fields = {"amount": amount, "shop": random.randrange(5), "note": note, "code": f"x{card % 4}-1"}
    return {"order": {"number": f"n{number}", "customer": customer, **fields}}, label


def place(partitioner, key, partitions):
    return murmur2(key.encode(), partitions) if partitioner == "murmur2" else crc32(key.encode()) % partitions


def send(deployment, numbers, partitioner="crc32", labelled=True, topic="features"):
    features, labels = [], []
    for number in numbers:
        (record, label), key = order(number), f"n{number}"
        where = {"key": key, "partition": place(partitioner, key, 2)}
        features.append(where | {"value": record, "timestamp": START + 10 * number})
        labels.append(where | {"value": {"label": label}, "timestamp": START + 10 * number + 35})
    deployment.send(topic, features)
    deployment.send("labels", labels * labelled)


def first_of_each_partition(start):
    return sorted({place("crc32", f"n{number}", 2): number for number in range(start + 20, start, -1)}.values())


def write_state(deployment, *partitions):
    create_topics(deployment.kafka, deployment.topic("state"), partitions=len(partitions), config=COMPACTED)
    for partition, records in enumerate(partitions):
        append_state(deployment, records, partition)


def append_state(deployment, records, partition=0):
    messages = ({"key": key, "value": value, "partition": partition} for key, value in records)
    produce(deployment.kafka, deployment.topic("state"), messages)


def trained(records=None, partition=0, partitions=1):
    task = Task(config(), partition, partitions)
    feed(task, drifting(60) if records is None else records)
    drain(task)
    return task


def export_while_running(deployment, one_command, learner, topology):
    """Exports a live deployment, and sends more. Gives those records, each with the worker's prediction."""
    file, orders = deployment.folder / deployment.name, deployment.topic("orders")
    create_topics(deployment.kafka, orders, deployment.topic("labels"), partitions=2)
    send(deployment, range(200), topic="orders")
    following = first_of_each_partition(240)[: 1 if topology == "shared" else 2]
    with deployment.worker(**SETTINGS, learner=learner, topology=topology, features_topic=orders) as worker:
        send(deployment, range(200, 240), topic="orders")  # These are in the journal, and not in the snapshot.
        worker.wait_until_caught_up()
        with one_command:
            deployment("export", file)
        send(deployment, following, labelled=False, topic="orders")
    assert sum(model.version for model in read_model_file(file).models) == 240
    predictions = {one["id"]: one for one in deployment.read("predictions")}
    return [(str(file), order(number)[0], predictions[f"n{number}"]) for number in following]


def test_another_process_gives_the_live_workers_next_predictions(kafka, name, cli, tmp_path):
    """Each learner in each topology, at once since they mostly wait. The export is given no setting."""
    cases, one_command = list(product(LEARNERS, ("partitioned", "shared"))), Lock()
    for learner in LEARNERS:
        compile_once(learner)

    def run(case):
        return export_while_running(CliDeployment(kafka, "-".join([name, *case]), cli, tmp_path), one_command, *case)

    with ThreadPoolExecutor(4) as threads:
        files, records, predictions = zip(*chain.from_iterable(threads.map(run, cases)), strict=True)
    command, asked = [sys.executable, "-c", OTHER_PROCESS], json.dumps(list(zip(files, records, strict=True)))
    answers = subprocess.run(command, input=asked, capture_output=True, text=True, check=True).stdout.splitlines()
    assert list(map(json.loads, answers)) == [[one["probabilities"], one["label"]] for one in predictions]
    assert len(answers) == 12


@pytest.mark.parametrize("fixture", [*LEARNERS, "blend-in-journal"])
def test_state_of_format_1_gives_the_next_prediction(deployment, tmp_path, fixture):
    then = released.load(fixture)
    if fixture in LEARNERS:
        task, rest = settings(fixture), recorded_inputs(1)[STOP_AT:]
    else:
        task, rest = task_config(**then["settings"]), recorded_inputs(1, "drift-recording.avro")[then["stop_at"] :]
    write_state(deployment, then["entries"].items())
    assert "stored without its settings" in deployment("export", tmp_path / "model").stderr

    restored = Task.restore(task, 0, 1, then["entries"])
    record = next(one for one in rest if hasattr(one, "features"))
    record.timestamp = restored.status().stream_time
    feed(restored, [record])
    ((_, prediction),) = drain(restored).predictions
    assert driftwake.load(tmp_path / "model").predict_proba_one(record.features) == prediction.probabilities != {}


def test_settings_that_are_not_stored_are_taken_from_the_command_and_no_secret_is(deployment, tmp_path, monkeypatch):
    write_state(deployment, trained().changes())
    monkeypatch.setenv("DRIFTWAKE_SCHEMA_REGISTRY_TOKEN", "hunter2")
    flags = "--learner=dela", "--positive-class=up", "--threshold=0.2", "--schema-registry-url=https://registry.invalid"
    deployment("export", tmp_path / "model", *flags)
    stored = driftwake.load(tmp_path / "model").settings
    assert (stored["learner"], stored["threshold"]) == ("diwe", 0.2)
    assert not any(word in (tmp_path / "model").read_bytes() for word in (b"hunter2", b"registry"))


def test_keys_are_routed_as_the_producers_do_or_else_refused(deployment, tmp_path):
    file, keys = tmp_path / "model", [f"n{number}" for number in range(40)]
    write_state(deployment, trained(partitions=2).changes(), [])
    done = deployment("export", file)
    assert "too few keys" in done.stderr and "will give no probabilities: 1." in done.stderr

    deployment.create_inputs(2)
    send(deployment, range(40), "murmur2")
    assert "by murmur2" in deployment("export", file).stdout
    assert list(map(driftwake.load(file).partition_of, keys)) == [place("murmur2", key, 2) for key in keys]

    send(deployment, range(40, 60), "crc32")
    assert "No known partitioner fits" in deployment("export", file).stderr
    with pytest.raises(ValueError, match="no known partitioner fits"):
        driftwake.load(file).predict_proba_one({"x": 1}, key="n1")
    deployment("export", file, "--partitioner", "crc32")
    assert list(map(driftwake.load(file).partition_of, keys)) == [place("crc32", key, 2) for key in keys]


def test_an_open_transaction_is_not_exported(deployment, tmp_path):
    records = drifting(60)
    task = trained(records[:60])
    committed = task.status().model_version
    write_state(deployment, task.changes())
    feed(task, records[60:])
    drain(task)
    producer = Producer({"bootstrap.servers": deployment.kafka, "transactional.id": deployment.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    for key, value in task.changes():
        producer.produce(deployment.topic("state"), value, key, 0)
    producer.flush(60)
    deployment("export", tmp_path / "model")
    producer.abort_transaction(60)
    assert driftwake.load(tmp_path / "model").model_versions == {0: committed} != {0: 60}


def test_a_commit_that_compaction_has_thinned_is_read_past(deployment, tmp_path, monkeypatch):
    records = drifting(60)
    task = trained(records[:60])
    write_state(deployment, [(key, value) for key, value in task.changes() if not key.startswith(b"model/")])
    failed = deployment("export", tmp_path / "model", code=1)
    assert "Partition 0" in the_message(failed) and "it has 0 model records, not 1" in failed.stderr
    assert list(tmp_path.iterdir()) == []

    with Deployment(ConnectionConfig(bootstrap_servers=deployment.kafka), TopicConfig(name=deployment.name)) as opened:
        before = export.changelog_ranges(opened)
    feed(task, records[60:])
    drain(task)
    append_state(deployment, task.changes(snapshot=True))
    monkeypatch.setattr(export, "changelog_ranges", lambda _: before)
    deployment("export", tmp_path / "model")
    assert driftwake.load(tmp_path / "model").model_versions == {0: 60}


def test_only_the_manifest_and_the_model_are_held_in_memory(deployment, tmp_path, monkeypatch):
    entries, held = store({}, trained(drifting(60)[:-5]).changes()), set()
    assert {b"feature", b"snapshot", b"detector"} < {key.partition(b"/")[0] for key in entries}
    write_state(deployment, entries.items())
    apply = ChangelogTable.apply
    monkeypatch.setattr(ChangelogTable, "apply", lambda *given: (held.add(given[1].partition(b"/")[0]), apply(*given)))
    deployment("export", tmp_path / "model")
    assert held == {b"head", b"model"}


def test_with_nothing_learned_the_earlier_file_stays(deployment, tmp_path):
    file = tmp_path / "model"
    write_state(deployment, trained().changes())
    deployment("export", file)
    deployment("reset", "--model-only", "--yes")
    assert "no committed model that has learned" in the_message(deployment("export", file, code=1))
    assert read_model_file(file).models[0].version == 60


def test_a_foreign_file_is_refused_before_the_brokers_are_asked(deployment, tmp_path):
    (file := tmp_path / "settings.toml").write_text("name = 'a'")
    assert "is not a model file, so it is not replaced" in the_message(deployment("export", file, code=2))
    assert file.read_text() == "name = 'a'"
