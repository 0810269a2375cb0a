"""A task restored from the first release's state raises the release's `below_alpha` flags, and finds its changes.

Each state was stored during an episode, as a snapshot and a journal, with examples in the detector's reorder buffer
and features waiting for their labels. Those named `model-dropped` then went through `reset --model-only`.
"""

import pytest

from driftwake.errors import StateError
from driftwake.pipeline.status import describe
from driftwake.pipeline.task import Task
from driftwake.state.manifest import drop_model
from driftwake.state.migrations import FORMAT_VERSION
from tests.compatibility.fixtures import recorded_inputs
from tests.compatibility.released import assert_same, assert_same_drift, assert_same_probabilities, load
from tests.pipeline.streams import drain, feed, store
from tests.simulation.streams import task_config

STATES = ["diwe", "blend", "diwe-episode-in-journal", "diwe-model-dropped", "blend-model-dropped"]


def restore(then, entries):
    return Task.restore(task_config(**then["settings"]), 0, 1, dict(entries))


def process(task, records):
    feed(task, records)
    return drain(task)


def later_inputs(then):
    return recorded_inputs(1, "drift-recording.avro")[then["stop_at"] :]


def assert_goes_on_as_released(task, outputs, then):
    flags = [pair for output in outputs for pair in output.flags]
    events = [event for output in outputs for event in output.events]
    assert_same_drift([flag for _, flag in flags], events, [flag for _, flag in then["flags"]], then["events"])
    keys = [key for key, flag in flags if flag.level == "below_alpha"]
    assert keys == [key for key, flag in then["flags"] if flag["level"] == "below_alpha"]
    counts = {name: count for name, count in then["final_counts"].items() if name != "flags_confirmed"}
    assert_same(task.status().counts, counts, "counts")

    predictions = [prediction for output in outputs for _, prediction in output.predictions]
    assert [prediction.model_version for prediction in predictions] == then["model_versions"]
    first = [prediction["probabilities"] for _, prediction in then["first_predictions"]]
    now = [prediction.probabilities for prediction in predictions[: len(first)]]
    if then["settings"]["learner"] == "blend" and not then["status"]["model_version"]:
        # A blend that starts anew has today's base learners.
        assert list(map(list, now)) == list(map(list, first))
    else:
        # A blend's added base learners begin to count with the first label of a feature that was predicted after the
        # upgrade, which is before the tenth prediction.
        exact = 9 if then["settings"]["learner"] == "blend" else len(first)
        assert_same_probabilities(now[:exact], first[:exact])
        assert_same(now, first, "probabilities", tolerance=0.1)


@pytest.mark.parametrize("state", STATES)
def test_restored_task_has_the_released_status(state):
    then = load(f"drift-{state}")
    assert_same(restore(then, then["entries"]).status(), then["status"], "status")
    learner = "" if "model-dropped" in state else then["status"]["learner"]
    assert_same(describe(then["entries"]), then["status"] | {"learner": learner}, "status that inspect shows")


@pytest.mark.parametrize("state", STATES)
def test_restored_task_raises_the_released_flags_and_events(state):
    then = load(f"drift-{state}")
    task = restore(then, then["entries"])
    assert_goes_on_as_released(task, [process(task, later_inputs(then))], then)


@pytest.mark.parametrize("records_before_commit", [0, 20])
@pytest.mark.parametrize("state", STATES)
def test_released_state_survives_a_commit_and_a_second_restore(state, records_before_commit):
    """The second restore reads what this version wrote over the release's entries."""
    then = load(f"drift-{state}")
    task, inputs = restore(then, then["entries"]), later_inputs(then)
    before = process(task, inputs[:records_before_commit])
    task = restore(then, store(then["entries"], task.changes()))
    assert_goes_on_as_released(task, [before, process(task, inputs[records_before_commit:])], then)


@pytest.mark.parametrize("learner", ["diwe", "blend"])
def test_dropping_the_model_of_released_state_does_what_the_release_did(learner):
    entries, then = load(f"drift-{learner}")["entries"], load(f"drift-{learner}-model-dropped")
    store(entries, drop_model(entries))
    assert entries.keys() == then["entries"].keys()
    assert describe(entries).format_version == FORMAT_VERSION
    task = restore(then, entries)
    assert_goes_on_as_released(task, [process(task, later_inputs(then))], then)


def test_the_first_commit_migrates_the_changelog_and_rewrites_no_waiting_record():
    then = load("drift-diwe")
    changes = restore(then, then["entries"]).changes()
    assert {key.partition(b"/")[0] for key, _ in changes} == {b"head", b"model", b"detector", b"inputs", b"snapshot"}
    entries = store(dict(then["entries"]), changes)
    assert (describe(then["entries"]).format_version, describe(entries).format_version) == (1, FORMAT_VERSION)
    assert restore(then, entries).changes() == []


def test_released_state_with_a_lost_or_altered_model_record_is_refused():
    then = load("drift-diwe")
    keys = [key for key in then["entries"] if key.startswith(b"model/")]
    assert len(keys) > 1
    for key in keys:
        rest = {other: value for other, value in then["entries"].items() if other != key}
        for damaged in rest, rest | {key: then["entries"][key][:-1]}:
            with pytest.raises(StateError, match="reset --model-only"):
                restore(then, damaged)
