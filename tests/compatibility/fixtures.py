"""The stream behind the stored fixtures. `python -m tests.compatibility.fixtures` adds those of a new format.

The files of a released format are never written again: they stand for what users have stored.
"""

import gzip
from pathlib import Path
from random import Random
from typing import get_args

import msgspec

from driftwake.files.recording import RawRecord, Recording, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.learning.config import LearnerName
from driftwake.pipeline.task import Task
from driftwake.state.migrations import FORMAT_VERSION
from tests.pipeline.streams import drain, feed, store
from tests.simulation import streams

LEARNERS = get_args(LearnerName)
JSON = FormatConfig(format="json")
SNAPSHOT_AT, STOP_AT = 500, 608
"""So many records into the recording. What lies between is in the journal."""


def folder(version):
    return Path(__file__).with_name(f"format-{version}")


def settings(learner):
    """Held and defaulted examples and early labels, so that every kind of stored record is there."""
    return streams.task_config(learner=learner, **streams.DEFAULTING)


def recorded_inputs(version, name="recording.avro"):
    return [record for _, record in Recording(folder(version) / name).inputs(FormatConfig())]


def write_fixtures():
    folder(FORMAT_VERSION).mkdir()
    offsets, stored = [0, 0], []
    for record in streams.stream(Random(1), 450, anomaly_rate=0.04):
        headers = [("source", b"generated")]
        stored.append(
            RawRecord(record.side, 0, offsets[record.side], record.timestamp, record.key, record.value, headers)
        )
        offsets[record.side] += 1
    write_recording(folder(FORMAT_VERSION) / "recording.avro", stored, ("features", "labels"), 1, JSON, None)

    inputs = recorded_inputs(FORMAT_VERSION)
    for learner in LEARNERS:
        task, entries = Task(settings(learner), 0, 1), {}
        for part in inputs[:SNAPSHOT_AT], inputs[SNAPSHOT_AT:STOP_AT]:
            feed(task, part)
            drain(task)
            store(entries, task.changes())
        fixture = {"entries": entries, "status": task.status()}
        feed(task, inputs[STOP_AT:])
        output = drain(task)
        fixture["predictions"] = [prediction for _, prediction in output.predictions]
        fixture["outcomes"] = [outcome for _, outcome in output.outcomes]
        packed = gzip.compress(msgspec.msgpack.encode(fixture), mtime=0)
        (folder(FORMAT_VERSION) / f"{learner}.msgpack.gz").write_bytes(packed)


if __name__ == "__main__":
    write_fixtures()
