"""The settings and the inputs of the fixtures of format 1."""

from pathlib import Path
from typing import get_args

from driftwake.files.recording import Recording
from driftwake.formats.config import FormatConfig
from driftwake.learning.config import LearnerName
from tests.simulation import streams

LEARNERS = get_args(LearnerName)
STOP_AT = 608
"""So many records into recording.avro the state was stored. The last 108 are in its journal."""


def folder(version):
    return Path(__file__).with_name(f"format-{version}")


def settings(learner):
    """Held and defaulted examples and early labels, so that every kind of stored record is there."""
    return streams.task_config(learner=learner, **streams.DEFAULTING)


def recorded_inputs(version, name="recording.avro"):
    return [record for _, record in Recording(folder(version) / name).inputs(FormatConfig())]
