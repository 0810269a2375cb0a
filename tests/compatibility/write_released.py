"""Writes the fixtures that record what the released commit, 7abcd22, does. It runs only with that commit's code.

With OLD a checkout of 7abcd22 that is installed in OLD/.venv, and NEW this checkout:

    cd OLD && PYTHONPATH=NEW .venv/bin/python -m tests.compatibility.write_released

`driftwake` and the tests' helpers then come from OLD, under the names that they had there, and only the modules that
OLD lacks come from NEW. Pytest does not import this file. A fixture that exists is never written again.
"""

import gzip  # noqa: I001 - ruff would sort the modules that have since moved as third-party ones
import pickle
from pathlib import Path
from random import Random

import msgspec

from driftwake.estimators import BlendClassifier, DELAClassifier, DiwEClassifier
from driftwake.formats.config import FormatConfig
from driftwake.formats.recording import Recording, Stored, write_recording
from driftwake.pipeline.stored import drop_model
from driftwake.pipeline.task import Task
from tests.pipeline.streams import drain, store
from tests.simulation import streams

FOLDER = Path(__file__).with_name("format-1")
RECORDING = FOLDER / "drift-recording.avro"

EXAMPLES, CONCEPT_LENGTH = 2300, 700
SMALL_DETECTOR = {"flag_window": 150, "flag_alpha": 0.05}
SETTINGS = SMALL_DETECTOR | {"buffer_size": 40, "label_timeout": 1000, "early_label_timeout": 200}
PROBED_ROWS = 20


def examples():
    """Features and a label. The classes change sides three times, and a category first comes after the second."""
    random = Random(1)
    for number in range(EXAMPLES):
        concept = number // CONCEPT_LENGTH
        x, y = round(random.random(), 6), round(random.random(), 6)
        kind = random.choice("abc" if number < 2.5 * CONCEPT_LENGTH else "abcd")
        yield {"x": x, "y": y, "kind": kind}, "yes" if (x > 0.5) == (concept % 2 == 0) else "no"


def write_drift_recording():
    """Labels come 5 to 30 examples late and so out of order. A few never come, or come after the timeout."""
    random, records = Random(2), []
    for number, (features, label) in enumerate(examples()):
        time, key = streams.START + number * streams.GAP, f"customer-{number % 97}".encode()
        records.append(streams.feature(number, time, **features)._replace(key=key))
        if random.random() > 0.01:
            delay = random.randrange(50, 300) if random.random() > 0.01 else 1500
            records.append(streams.label(number, time + delay, name=label)._replace(key=key))
    offsets, stored = [0, 0], []
    for record in sorted(records, key=lambda record: record.timestamp):
        stored.append(Stored(record.side, 0, offsets[record.side], record.timestamp, record.key, record.value, []))
        offsets[record.side] += 1
    write_recording(RECORDING, stored, ("features", "labels"), 1, FormatConfig(format="json"), None)


def second_episode_start(inputs):
    """How many records it takes to start the second episode."""
    task = Task(streams.task_config(**SETTINGS), 0, 1)
    for count, record in enumerate(inputs, 1):
        task.offer_ordered([record])
        if any(event.episode == 2 for event in drain(task).events):
            return count
    raise AssertionError("the stream has no second episode")


def state_fixture(learner, *, episode_in_journal=False, model_dropped=False):
    """State stored while the second episode is open, and what a task that is restored from it gives."""
    inputs = [record for _, record in Recording(RECORDING).inputs(FormatConfig())]
    start, settings = second_episode_start(inputs), SETTINGS | {"learner": learner}
    commits = [start - 30 if episode_in_journal else start + 10, start + 40, start + 70]
    config = streams.task_config(**settings)
    task, entries = Task(config, 0, 1), {}
    for first, last in zip([0, *commits], commits, strict=False):
        task.offer_ordered(inputs[first:last])
        drain(task)
        store(entries, task.changes())
        assert task._model._watcher._confirmation._reorder.held, "the reorder buffer is empty"
    values = {key.partition(b"+")[0] for key in entries if key.startswith(b"model/")}
    assert len(values) == len(commits), "a snapshot, and the rest a journal"
    if model_dropped:
        store(entries, drop_model(entries))

    task = Task.restore(config, 0, 1, dict(entries))
    status = task.status()
    task.offer_ordered(inputs[commits[-1] :])
    output = drain(task)
    assert status.waiting_features
    check_drift([flag for _, flag in output.flags], output.events, model_dropped)
    return {
        "settings": settings,
        "stop_at": commits[-1],
        "entries": entries,
        "status": status,
        "model_versions": [prediction.model_version for _, prediction in output.predictions],
        "first_predictions": output.predictions[:PROBED_ROWS],
        "flags": output.flags,
        "events": output.events,
        "final_counts": task.status().counts,
    }


def journal_fixture():
    """A blend whose first commit came before any label, so that all it has learned is in the journal."""
    inputs = [record for _, record in Recording(RECORDING).inputs(FormatConfig())]
    settings, commits = SETTINGS | {"learner": "blend"}, [3, 1200]
    task, states = Task(streams.task_config(**settings), 0, 1), [{}]
    for first, last in zip([0, *commits], commits, strict=False):
        task.offer_ordered(inputs[first:last])
        drain(task)
        states.append(store(dict(states[-1]), task.changes()))
    task.offer_ordered(inputs[commits[-1] :])
    return {
        "settings": settings,
        "stop_at": commits[-1],
        "entries_before_any_label": states[1],
        "entries": states[2],
        "probabilities": [prediction.probabilities for _, prediction in drain(task).predictions[:PROBED_ROWS]],
    }


def estimator_fixture(estimator):
    """An estimator pickled while the second episode is open, and what it gives once it is unpickled."""
    rows, labels = zip(*((list(features.values()), label) for features, label in examples()), strict=True)
    events = estimator.fit(rows, labels).events_
    stop = next(int(event.trigger_id) for event in events if event.episode == 2) + 20
    estimator.fit(rows[:stop], labels[:stop])
    pickled = pickle.dumps(estimator, protocol=5)
    fixture = {"pickle": pickled, "parameters": estimator.get_params(), "fitted_events": estimator.events_}

    estimator, rows, labels = pickle.loads(pickled), rows[stop:], labels[stop:]
    probabilities = estimator.predict_proba(rows[:PROBED_ROWS]).tolist()
    estimator.partial_fit(rows, labels)
    check_drift(estimator.flags_, estimator.events_)
    later = {"probabilities": probabilities, "flags": estimator.flags_, "events": estimator.events_}
    return fixture | {"rows": rows, "labels": labels} | later


def check_drift(flags, events, model_dropped=False):
    assert {flag.level for flag in flags} == {"below_alpha", "confirmed"}
    episodes = [(event.kind, event.episode) for event in events]
    expected = [("started", 1)] if model_dropped else [("ended", 2), ("started", 3)]
    assert episodes[: len(expected)] == expected, episodes


FIXTURES = {
    "drift-diwe": lambda: state_fixture("diwe"),
    "drift-blend": lambda: state_fixture("blend"),
    "drift-diwe-episode-in-journal": lambda: state_fixture("diwe", episode_in_journal=True),
    "drift-diwe-model-dropped": lambda: state_fixture("diwe", model_dropped=True),
    "drift-blend-model-dropped": lambda: state_fixture("blend", model_dropped=True),
    "blend-in-journal": journal_fixture,
    "pickle-blend": lambda: estimator_fixture(BlendClassifier(**SMALL_DETECTOR)),
    "pickle-diwe": lambda: estimator_fixture(DiwEClassifier(buffer_size=40, **SMALL_DETECTOR)),
    "pickle-diwe-paper": lambda: estimator_fixture(DiwEClassifier(paper=True, buffer_size=40, **SMALL_DETECTOR)),
    "pickle-dela": lambda: estimator_fixture(DELAClassifier(dela_budget=40, **SMALL_DETECTOR)),
}


def main():
    if not RECORDING.exists():
        write_drift_recording()
    for name, make in FIXTURES.items():
        if not (path := FOLDER / f"{name}.msgpack.gz").exists():
            path.write_bytes(gzip.compress(msgspec.msgpack.encode(make()), mtime=0))


if __name__ == "__main__":
    main()
