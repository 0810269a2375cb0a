"""Generated input, with the anomalies of real topics, and the join settings to run it under."""

import json
from typing import NamedTuple

from confluent_kafka import murmur2

from driftwake.drift.config import FlagConfig
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import DecisionConfig, JoinConfig, TaskConfig, TopologyConfig
from driftwake.records import Side

START = 1_700_000_000_000
GAP = 10
"""Milliseconds between examples."""

_SHORT = {"label_timeout": 400, "early_label_timeout": 200, "outcomes": True}
_ALERTS = {"positive_class": "yes", "alert_rate": 0.2}
DEFAULTING = _SHORT | {"default_label": "no"}
"""The settings that the fixtures of format 1 were written with."""
MODES = {
    "plain": {},
    "expiring": _SHORT | _ALERTS,
    "default_label": DEFAULTING | _ALERTS,
    "learn_at_timeout": _SHORT | {"learn_at": "timeout"},
    "join_sample": _SHORT | _ALERTS | {"join_sample": 0.6},
    "full_store": _SHORT | {"max_pending": 4},
    "full_store_held": _SHORT | {"max_pending": 8, "default_label": "no", "join_sample": 0.8},
}
SMALL_MODEL = {"buffer_size": 40, "flag_window": 100, "flag_alpha": 0.1}
"""So that a few hundred examples fill every buffer and raise flags."""


def task_config(**settings):
    """A `TaskConfig` from flat settings, as the command line takes them."""
    settings = {"learner": "diwe"} | SMALL_MODEL | settings
    sections = {"learner": LearnerConfig, "flags": FlagConfig, "join": JoinConfig, "topology": TopologyConfig}
    sections["decision"] = DecisionConfig
    return TaskConfig(
        **{
            name: section(**{key: value for key, value in settings.items() if key in section.model_fields})
            for name, section in sections.items()
        }
    )


class Record(NamedTuple):
    """An input record, as a producer sends it."""

    side: Side
    partition: int
    key: bytes | None
    value: bytes | None
    timestamp: int


def feature(id, timestamp, partition=0, **features):
    value = json.dumps({"id": str(id), "features": features or {"x": timestamp % 7}}).encode()
    return Record(Side.FEATURES, partition, str(id).encode(), value, timestamp)


def label(id, timestamp, partition=0, name="yes"):
    value = json.dumps({"id": str(id), "label": name}).encode()
    return Record(Side.LABELS, partition, str(id).encode(), value, timestamp)


def stream(random, examples, partitions=1, *, first=0, anomaly_rate=0.02):
    """JSON records in the order they are sent. The concept flips every 150 examples of a partition.

    `anomaly_rate` is the chance of each anomaly: a label that is missing, early, too late or corrected, a record sent
    twice, a null key, a tombstone, and bytes that are no JSON.
    """
    records = []
    for number in range(first, first + examples):
        x, y, time = round(random.random(), 3), round(random.random(), 3), START + number * GAP
        partition = murmur2(str(number).encode(), partitions)
        truth = "yes" if (x > 0.5) == (number // (150 * partitions) % 2 == 0) else "no"
        pair = [feature(number, time, partition, x=x, y=y, kind=random.choice("abc"))]
        if random.random() >= anomaly_rate:
            delay = random.choices([random.randrange(150), -50, 700], [1, anomaly_rate, anomaly_rate])[0]
            pair.append(label(number, time + delay, partition, truth))
        if random.random() < anomaly_rate:
            pair.append(label(number, time + 200, partition, "unsure"))
        for record in pair:
            records.append(record._replace(key=None) if random.random() < anomaly_rate else record)
            for value in record.value, None, b"\xff no JSON":
                if random.random() < anomaly_rate:
                    records.append(record._replace(value=value, timestamp=record.timestamp + 1))
    return sorted(records, key=lambda record: record.timestamp)
