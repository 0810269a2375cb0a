"""What the second release stored and wrote opens whole, and goes on as it did then."""

import json
import pickle

import pytest

import driftwake
from driftwake.files.recording import Recording
from driftwake.kafka.framing import Assembler
from driftwake.pipeline.alert_rate import ALERT_BUDGET
from driftwake.pipeline.label_guard.state import LABEL_GUARD
from driftwake.pipeline.learn import MODEL_STORES
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.pipeline.rollback import TaskRollback
from driftwake.pipeline.shared.messages import ModelUpdate, SourceBatch, unpack_records
from driftwake.pipeline.shared.task import SharedTask
from driftwake.pipeline.snapshots import SNAPSHOTS
from driftwake.pipeline.task import Task
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.records import Side
from driftwake.runtime.stored_settings import stored_settings
from driftwake.state.changelog import store_of, unpack
from driftwake.state.manifest import MANIFEST_KEY, read_manifest
from driftwake.testing import Driver
from tests import brokers
from tests.compatibility.fixtures import LEARNERS, recorded_inputs
from tests.compatibility.format_2 import FOLDER, IN_JOURNAL, TOPOLOGIES, Deployment, inputs, load, plain_outputs
from tests.compatibility.released import assert_same, assert_same_probabilities
from tests.pipeline.streams import drain, feed, store
from tests.simulation import oracle, streams

each_learner = pytest.mark.parametrize("learner", LEARNERS)
each_topology = pytest.mark.parametrize("topology", TOPOLOGIES)
_ROUNDING = 1e-3


def as_it_was_left(then):
    """The deployment with the broker's contents of the fixture, and no worker."""
    deployment = Deployment(then["settings"])
    broker = deployment.backend.broker
    deployment.send(inputs()[0])
    broker.create(deployment.topics.topic("redrive"), 1)
    for kind, partitions in then["topics"].items():
        for log, (start, end, records) in zip(broker.topics.get(f"sim.{kind}", []), partitions, strict=True):
            for log.end, *record in records:
                log.append(*record)
            log.start, log.end = start, end
    broker.topic_ids |= then["topic_ids"]
    broker.group.offsets = {tuple(topic_partition): tuple(offset) for topic_partition, offset in then["offsets"]}
    return deployment


def stored_entries(deployment):
    kinds = ("checkpoint", "state") if deployment.shared else ("state",)
    return {
        key: value for kind in kinds for key, value in oracle.stored_entries(deployment.group.read(kind))[0].items()
    }


def restored(deployment, entries):
    config = deployment.config
    return SharedTask.restore(config, entries) if deployment.shared else Task.restore(config, 0, 1, entries)


def messages(deployment, kind, layout):
    """Those of an internal topic."""
    return [unpack(value, layout, "") for value in map(Assembler().add, deployment.group.read(kind))]


def sent(records, side, field):
    """A field of the input records of one side, by id."""
    return {one.key.decode(): json.loads(one.value)[field] for one in records if one.side == side}


@each_topology
@each_learner
def test_stored_state_opens_whole_and_goes_on(topology, learner):
    then = load(f"{topology}-{learner}")
    deployment = as_it_was_left(then)
    entries = stored_entries(deployment)
    manifest = read_manifest(entries)
    stores = {"model", "detector", "inputs", "feature", "label", "departed", "names", "snapshot", "learned", "redriven"}
    assert set(map(store_of, entries)) >= stores | ({"history"} if learner == "blend" else set())
    assert manifest.section(LABEL_GUARD).labels and len(manifest.section(SNAPSHOTS).complete) == 2
    assert then["status"]["open_episodes"] and then["status"]["comparison"] and manifest.section(ALERT_BUDGET).histogram

    task = restored(deployment, entries)
    assert_same(task.status(), then["status"], "status")
    assert_same(deployment.continue_task(task, inputs()[1]), then["later"], "later", _ROUNDING)


@each_topology
@each_learner
def test_no_stored_field_of_the_manifest_is_dropped(topology, learner):
    """A field that was renamed would silently load as its default."""
    deployment = as_it_was_left(load(f"{topology}-{learner}"))
    entries = stored_entries(deployment)
    stored = read_manifest(entries).sections
    task = restored(deployment, entries)
    written = read_manifest(dict(task.changes(snapshot=True))).sections
    stored.get("shared", {}).pop("learner", None)  # It depends on the release.
    assert_same(written, stored, "sections")


@each_topology
def test_workers_go_on_from_the_brokers_contents(topology):
    then = load(f"{topology}-blend")
    deployment = as_it_was_left(then)
    deployment.start("a"), deployment.start("b")
    deployment.group.run_until_committed()
    deployment.send(inputs()[1])
    deployment.group.run_until_committed()
    predicted = [one["id"] for one in deployment.published("predictions")]
    assert sorted(predicted) == sorted(id for id, *_ in then["later"]["predictions"])
    fates = [[one["id"], one["status"], one["label"]] for one in deployment.published("outcomes")]
    assert sorted(fates) == sorted(one[:3] for one in then["later"]["outcomes"])
    assert deployment.group.status().model_version == then["status"]["model_version"] + len(fates)


@each_topology
@each_learner
def test_a_past_snapshot_learns_the_logged_examples_again(topology, learner):
    """A restore reads past both, so only a rollback opens them."""
    then = load(f"{topology}-{learner}")
    deployment, span = as_it_was_left(then), TimeSpan(*(streams.START + minutes * 60_000 for minutes in (100, 130)))
    entries = stored_entries(deployment)
    manifest = read_manifest(entries)
    rollback, oldest = TaskRollback(manifest, entries), manifest.section(SNAPSHOTS).complete[0]
    relearning = rollback.relearning(oldest, span)
    model_keys = [key for key in entries if store_of(key) in MODEL_STORES]
    rollback.restore(oldest, model_keys, relearning, stored_settings(manifest.metadata))
    store(entries, rollback.records([MANIFEST_KEY]))

    withdrawn = sum(one.side == Side.LABELS and span.start <= one.timestamp < span.end for one in inputs()[0])
    assert relearning.withdrawn == withdrawn > 0
    model = restored(deployment, entries).learn_stage.model
    assert model.version == then["status"]["model_version"] - withdrawn


def test_the_messages_of_the_internal_topics_open():
    """The workers had taken them, so none reads them again."""
    deployment, last = as_it_was_left(load("shared-blend")), inputs()[0][-IN_JOURNAL:]
    features, labels = sent(last, Side.FEATURES, "features"), sent(last, Side.LABELS, "label")

    batches = [unpack_records(one).inputs for one in messages(deployment, "repartition", SourceBatch)]
    assert {
        id: row for one in batches for id, row in zip(one.features.ids, one.features.features, strict=True)
    } == features
    assert {id: name for one in batches for id, name in zip(one.labels.ids, one.labels.labels, strict=True)} == labels

    updates = messages(deployment, "examples", ModelUpdate)
    assert [row for one in updates for row in one.traffic] == [*features.values(), {"x": 10_000}]
    assert [one.order.redriven for one in updates][-1] and any(one.examples.labels for one in updates)

    ((letter,),) = (one.features for one in messages(deployment, "redrive", RedriveRequest))
    assert (letter.feature.id, letter.feature.features, letter.labels[0].label.label) == (
        "r10000",
        {"x": 10_000},
        "yes",
    )


def test_a_blend_that_began_in_format_1_goes_on():
    then = load("upgraded-blend")
    task = Task.restore(streams.task_config(**then["settings"]), 0, 1, then["entries"])
    feed(task, recorded_inputs(1, "drift-recording.avro")[slice(*then["records"])])
    assert_same(plain_outputs(task, [drain(task)]), then["later"], "later", _ROUNDING)


def test_the_recording_replays_in_the_workers_order(cli, tmp_path):
    then, recording = load("files"), FOLDER / "recording.avro"
    assert any(one.order.position for one in Recording(recording).raw())
    done = cli("replay", recording, "--out", tmp_path, *brokers.flags_of(then["settings"] | {"learner": "diwe"}))
    assert done.returncode == 0, done.stderr
    replayed = {one["id"]: one for one in map(json.loads, (tmp_path / "predictions.jsonl").read_bytes().splitlines())}
    assert len(replayed) == len(then["predictions"])
    assert_same([replayed[one["id"]] for one in then["predictions"]], then["predictions"], "predictions")


def test_the_model_file_predicts_and_explains_as_released(tmp_path):
    files, path = load("files"), tmp_path / "blend.model"
    path.write_bytes(files["model_file"])
    model, rows, then = driftwake.load(path), files["rows"], files["model"]
    for name in "model_versions", "thresholds", "settings":
        assert_same(getattr(model, name), then[name], name)
    assert_same_probabilities(model.predict_proba(rows).tolist(), then["probabilities"])
    assert model.predict(rows).tolist() == then["labels"] and any(then["reasons"])
    assert_same(model.reasons(rows), then["reasons"], "reasons", _ROUNDING)


def test_the_model_file_is_a_warm_start(tmp_path):
    files, path = load("files"), tmp_path / "blend.model"
    path.write_bytes(files["model_file"])
    driver = Driver(**files["settings"] | {"warm_start": path, "score_field": None})
    driver.send_feature("first", files["rows"][0])
    (prediction,), then = driver.predictions, files["model"]
    assert prediction.model_version == then["model_versions"][0]
    assert_same_probabilities([[prediction.probabilities[name] for name in ("no", "yes")]], then["probabilities"][:1])


@each_learner
def test_a_pickled_estimator_opens_and_goes_on(learner):
    then = load(f"pickle-{learner}")
    estimator = pickle.loads(then["pickle"])
    assert_same(estimator.get_params(), then["parameters"], "parameters")
    assert then["fitted_events"]
    assert_same(estimator.events_, then["fitted_events"], "events_")
    rows = then["rows"][: len(then["probabilities"])]
    assert_same_probabilities(estimator.predict_proba(rows).tolist(), then["probabilities"])
    estimator.partial_fit(then["rows"], then["labels"])
    assert_same([(one.id, one.level, one.cause, one.trigger_id) for one in estimator.flags_], then["flags"], "flags")
