"""Writes what stands for this release in later ones' tests: python -m tests.compatibility.write_fixtures.

It writes only the folders and files that are missing, since those of a release stand for what users have stored. The
public surface needs Apache Kafka, which is found as the tests find it.
"""

import gzip
import json
import pickle
import shutil
import tomllib
from importlib.metadata import version
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

import msgspec

import driftwake
from driftwake.commands import record as record_command
from driftwake.commands.app import main as run_command
from driftwake.estimators import BlendClassifier, DELAClassifier, DiwEClassifier
from driftwake.pipeline.task import Task
from driftwake.records import Side
from tests import brokers
from tests.compatibility import format_2, released, surface
from tests.compatibility.fixtures import LEARNERS, recorded_inputs
from tests.compatibility.format_2 import IN_JOURNAL, PROBED_ROWS, STORED_KINDS, TOPOLOGIES, Deployment, plain_outputs
from tests.pipeline.streams import drain, feed, store
from tests.simulation import streams
from tests.simulation.test_redrive import ask
from tests.tools.simulated_deployment import SimulatedDeployment

HERE = Path(__file__).parent
MINUTE = 60_000
EXAMPLES, CHANGE_AT, STOP_AT = 1500, 900, 1300
_RECORDED = 600

SMALL_DETECTOR = {"flag_window": 100, "flag_alpha": 0.05}
SETTINGS = SMALL_DETECTOR | {
    "format": "json",
    "outcomes": True,
    "label_timeout": "1h",
    "default_label": "no",
    "positive_class": "yes",
    "alert_rate": 0.3,
    "score_field": "score",
    "buffer_size": 40,
    "dela_budget": 40,
    "text": "note",
    "snapshots": 2,
}


def examples():
    """Features with a number, a category, an id and free text, and a label. The rule changes for one shop."""
    random = Random(1)
    for number in range(EXAMPLES):
        amount, shop, customer = round(random.random(), 2), random.choice("abc"), random.randrange(200)
        urgent, changed = random.random() < 0.1, number >= CHANGE_AT and shop == "a"
        note = f"{'urgent' if urgent else 'usual'} {random.choice(['gift', 'book', 'tool'])} order"
        positive = urgent or customer % 25 == 0 or (amount > 0.8) != changed
        yield {"amount": amount, "shop": shop, "customer": f"c{customer}", "note": note}, "yes" if positive else "no"


def traffic():
    """The records before the state is taken, and after. A few labels come first, and some `no` never come."""
    random, records = Random(2), []
    for number, (features, label) in enumerate(examples()):
        time = streams.START + number * MINUTE
        value = json.dumps({"features": features, "score": features["amount"]}).encode()
        records.append(streams.Record(Side.FEATURES, number % 2, str(number).encode(), value, time))
        if label == "yes" or random.random() < 0.8:
            delay = -10 if number % 10 == 5 else random.randrange(5, 40)
            records.append(streams.label(number, time + delay * MINUTE + 1 + number, name=label))
    records.sort(key=lambda record: record.timestamp)
    stop = sum(record.timestamp < streams.START + STOP_AT * MINUTE for record in records)
    return records[:stop], records[stop:]


def run(deployment, records):
    """In parts, since past snapshots are taken between batches."""
    for first in range(0, len(records), 300):
        deployment.send(records[first : first + 300])
        deployment.group.run_until_committed()


def state_fixture(topology, learner):
    """What the workers leave on the broker, and what their task, which was never restored from it, then gives."""
    settings = SETTINGS | {"topology": topology, "learner": learner}
    deployment, (taken, later) = Deployment(settings), traffic()
    group, broker = deployment.group, deployment.backend.broker
    deployment.start("a")
    run(deployment, taken[:-IN_JOURNAL])
    group.stop("a")
    for kind in ("repartition", "examples") if deployment.shared else ():  # As retention would.
        log = broker.log((deployment.topics.topic(kind), 0))
        log.truncate(log.end)
    worker = deployment.start("a")
    run(deployment, taken[-IN_JOURNAL:])
    ask(group, [10_000])
    group.until(lambda: group.status().counts.features_redriven, "the re-drive")
    group.run_until_committed()
    task = (worker.assignment.task if deployment.shared else worker.active_tasks[0]).task
    return {
        "settings": settings,
        "topics": {kind: stored_topic(broker, deployment.topics.topic(kind), kind) for kind in STORED_KINDS},
        "topic_ids": broker.topic_ids,
        "offsets": list(broker.group.offsets.items()),
        "status": task.status(),
        "later": deployment.continue_task(task, later),
    }


def stored_topic(broker, topic, kind):
    """Each partition's first offset, end and committed records, after compaction if the topic has that."""
    partitions = []
    for log in broker.topics.get(topic, []):
        messages = log.committed()
        if kind in ("state", "checkpoint"):
            latest = {one.key(): one for one in messages}
            messages = [one for one in messages if latest[one.key()] is one and one.value() is not None]
        records = [(one.offset(), one.key(), one.value(), one.headers(), one.time) for one in messages]
        partitions.append((log.start, log.end, records))
    return partitions


def upgraded_fixture():
    """A blend that began in format 1, and so has base learners that a new one lacks."""
    then = released.load("drift-blend")
    records, entries = recorded_inputs(1, "drift-recording.avro"), then["entries"]
    task, stop = Task.restore(streams.task_config(**then["settings"]), 0, 1, dict(entries)), then["stop_at"] + 200
    feed(task, records[then["stop_at"] : stop])
    drain(task)
    store(entries, task.changes(snapshot=True))
    feed(task, records[stop : stop + 200])
    later = plain_outputs(task, [drain(task)])
    return {"settings": then["settings"], "entries": entries, "records": (stop, stop + 200), "later": later}


def write_files(folder):
    """A recording of the shared topology and a model file, by the commands. Gives what goes with each."""
    settings = SETTINGS | {"topology": "shared", "learner": "blend"}
    deployment, recording, file = Deployment(settings), folder / "recording.avro", folder / "blend.model"
    deployment.start("a"), deployment.start("b")
    records = traffic()[0][:_RECORDED]
    for first in range(0, len(records), 10):  # So that the sources predict some features, and the task others.
        deployment.send(records[first : first + 10])
        deployment.group.idle(0.05)
    deployment.group.run_until_committed()
    with patch.object(record_command, "Deployment", lambda *_: SimulatedDeployment(deployment.backend)):
        assert run_command(["record", str(recording), "--name=sim", "--format=json", "--score-field=score"]) == 0
    flags = brokers.flags_of(settings | {"log_level": "warning"})  # Also for the workers that follow.
    assert run_command(["replay", str(recording), f"--export={file}", *flags]) == 0
    model, rows = driftwake.load(file), [features for features, _ in examples()][-PROBED_ROWS:]
    contents = file.read_bytes()
    file.unlink()  # It is a twentieth of the size in the compressed fixture.
    fields = "id", "partition", "offset", "label_offset", "model_version"
    return {
        "settings": settings,
        "predictions": [{name: one[name] for name in fields} for one in deployment.published("predictions")],
        "model_file": contents,
        "rows": rows,
        "model": {
            "model_versions": model.model_versions,
            "thresholds": model.thresholds,
            "settings": model.settings,
            "probabilities": model.predict_proba(rows).tolist(),
            "labels": model.predict(rows).tolist(),
            "reasons": model.reasons(rows),
        },
    }


def estimator_fixture(estimator):
    """An estimator pickled during an episode, and what the original gives next."""
    rows, labels = zip(*((list(features.values()), label) for features, label in examples()), strict=True)
    estimator.fit(rows[:STOP_AT], labels[:STOP_AT])
    fixture = {"pickle": pickle.dumps(estimator, protocol=5), "parameters": estimator.get_params()}
    fixture |= {"fitted_events": estimator.events_, "rows": rows[STOP_AT:], "labels": labels[STOP_AT:]}
    fixture["probabilities"] = estimator.predict_proba(rows[STOP_AT:][:PROBED_ROWS]).tolist()
    estimator.partial_fit(rows[STOP_AT:], labels[STOP_AT:])
    return fixture | {"flags": [(one.id, one.level, one.cause, one.trigger_id) for one in estimator.flags_]}


def write_format(folder):
    estimators = {
        "blend": BlendClassifier(text="x3", **SMALL_DETECTOR),
        "diwe": DiwEClassifier(buffer_size=40, **SMALL_DETECTOR),
        "diwe-paper": DiwEClassifier(paper=True, buffer_size=40, **SMALL_DETECTOR),
        "dela": DELAClassifier(dela_budget=40, **SMALL_DETECTOR),
    }
    folder.mkdir()
    fixtures = {"inputs": traffic(), "files": write_files(folder), "upgraded-blend": upgraded_fixture()}
    for learner in LEARNERS:
        fixtures |= {f"{topology}-{learner}": state_fixture(topology, learner) for topology in TOPOLOGIES}
        fixtures[f"pickle-{learner}"] = estimator_fixture(estimators[learner])
    for name, fixture in fixtures.items():
        (folder / f"{name}.msgpack.gz").write_bytes(gzip.compress(msgspec.msgpack.encode(fixture), mtime=0))


def write_schemas(folder):
    folder.mkdir()
    for kind in "prediction", "drift-flag", "drift-event", "outcome":
        shutil.copy(HERE.parents[1] / "schemas" / f"{kind}.avsc", folder)


def write_surface(path):
    """Only the facts that no earlier release's file has."""
    with TemporaryDirectory() as folder, brokers.any_kafka() as bootstrap:
        parts = {name: gather(Path(folder)) for name, gather in surface.WITHOUT_BROKER.items()}
        parts |= surface.of_deployment(bootstrap)
    earlier = surface.released()
    added = {name: sorted(facts - earlier[name]) for name, facts in parts.items()}
    path.write_text(json.dumps(added, indent=1) + "\n")


def main():
    release = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    if release != version("driftwake"):
        raise SystemExit(f"this checkout is {release}, but {version('driftwake')} is installed: install it again")
    writers = {
        format_2.FOLDER: write_format,
        HERE / f"released-schemas-{release}": write_schemas,
        HERE / "surface" / f"released-{release}.json": write_surface,
    }
    for path, write in writers.items():
        if path.exists():
            print(f"{path} is kept")
            continue
        with TemporaryDirectory(dir=HERE) as scratch:  # So that a failure leaves no half of a folder.
            write(unfinished := Path(scratch, path.name))
            unfinished.rename(path)


if __name__ == "__main__":
    main()
