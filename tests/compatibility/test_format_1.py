"""State and a recording that the first release wrote open whole, and go on as they did then."""

import gzip
import json

import msgspec
import pytest

from driftwake.pipeline.task import Task
from tests import brokers
from tests.compatibility.fixtures import LEARNERS, STOP_AT, folder, recorded_inputs, settings
from tests.pipeline.streams import drain, feed, store


def load(learner):
    return msgspec.msgpack.decode(gzip.decompress((folder(1) / f"{learner}.msgpack.gz").read_bytes()))


def includes(now, then):
    """Fields may have been added since."""
    return all(includes(now[name], value) for name, value in then.items()) if isinstance(then, dict) else now == then


@pytest.mark.parametrize("learner", LEARNERS)
def test_stored_state_opens_whole_and_goes_on(learner):
    then = load(learner)
    kinds = {key.partition(b"/")[0] for key in then["entries"]}
    assert kinds == {b"head", b"model", b"names", b"feature", b"label", b"departed"}
    task = Task.restore(settings(learner), 0, 1, then["entries"])
    assert includes(msgspec.to_builtins(task.status()), then["status"])
    assert task.status().probability_scores.overall.labelled == 0 < task.status().scores.labelled

    feed(task, recorded_inputs(1)[STOP_AT:])
    output = drain(task)
    assert task.status().probability_scores.overall.labelled == len(output.scored) > 0
    fates = [(outcome.id, outcome.status, outcome.label, outcome.features) for _, outcome in output.outcomes]
    assert fates == [(one["id"], one["status"], one["label"], one["features"]) for one in then["outcomes"]]
    predictions = [prediction for _, prediction in output.predictions]
    assert [(one.id, one.model_version) for one in predictions] == [
        (one["id"], one["model_version"]) for one in then["predictions"]
    ]
    # Another platform rounds differently, and the differences grow, so only the first are held to the digit.
    for now, before in zip(predictions[:10], then["predictions"], strict=False):
        assert now.probabilities == pytest.approx(before["probabilities"], abs=1e-3)


def test_the_migration_deletes_old_keys_by_their_own_names():
    entries = load("diwe")["entries"]
    entries[b"model/0000000000f0"] = entries.pop(b"model/000000000001")
    task = Task.restore(settings("diwe"), 0, 1, dict(entries))
    store(entries, task.changes())
    assert b"model/0000000000f0" not in entries
    assert Task.restore(settings("diwe"), 0, 1, entries).status() == task.status()


def test_the_recording_replays():
    done = brokers.driftwake("replay", folder(1) / "recording.avro", "--learner", "diwe", "--json")
    summary = json.loads(done.stdout)
    assert (summary["rows"], summary["labelled"], summary["rejected"]) == (485, 434, 30)
