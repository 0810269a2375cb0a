"""Records and tasks for the tests of the pipeline."""

import random

import msgspec

from driftwake.batches import InputBatch
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import DecisionConfig, JoinConfig, TaskConfig
from driftwake.pipeline.output import Output
from driftwake.pipeline.task import Task
from driftwake.records import Feature, Label, Side

HOUR = 3_600_000
DAY = 24 * HOUR
FAR = 10**17


def config(learner="diwe", positive_class=None, threshold=None, alert_rate=None, **join):
    decision = DecisionConfig(positive_class=positive_class, threshold=threshold, alert_rate=alert_rate)
    return TaskConfig(LearnerConfig(learner=learner), join=JoinConfig(**join), decision=decision)


def feature(id, time, x=0.0):
    return Feature(str(id), {"x": x}, str(id).encode(), 0, time)


def label(id, time, name="yes"):
    return Label(str(id), name, str(id).encode(), 0, time, f"label of {id}".encode())


def side_of(record):
    return {Feature: Side.FEATURES, Label: Side.LABELS}.get(type(record)) or getattr(record, "side", Side.FEATURES)


def numbered(records):
    """Copies of the records, with offsets that count up on each side."""
    offsets, result = [0, 0], []
    for record in records:
        side = side_of(record)
        result.append(msgspec.structs.replace(record, offset=offsets[side]))
        offsets[side] += 1
    return result


def drifting(rows, delay=10, seed=0):
    """In order: the class is the sign of x, and half way x moves and the rule flips."""
    generator, records = random.Random(seed), []
    for row in range(rows):
        x, late = generator.gauss(0, 1), row >= rows // 2
        records += [feature(row, row, x + 3 * late), label(row, row + delay, "up" if (x > 0) != late else "down")]
    return numbered(sorted(records, key=lambda record: (record.timestamp, side_of(record))))


def feed(task, records):
    """Offer records that are in their final order."""
    task.offer_ordered(InputBatch.of(records))


def drain(task, limit=2000, into=None):
    """All that the task gives until it is idle, as one output."""
    total = into or Output()
    while (output := task.process(limit)).work:
        total.work += output.work
        for name in Output.__struct_fields__[1:]:
            both = getattr(total, name), getattr(output, name)
            setattr(total, name, both[0] + both[1] if isinstance(both[0], list) else both[0].concat(both))
    return total


def run(records, **settings):
    """The task and its output, after these records in this order."""
    task = Task(config(**{"outcomes": True, **settings}), 0, 1)
    feed(task, numbered(records))
    return task, drain(task)


def store(entries, changes):
    """Fold changelog records into `entries`."""
    for key, value in changes:
        if value is None:
            entries.pop(key, None)
        else:
            entries[key] = value
    return entries


def published(output):
    return output.predictions, output.flags, output.events, output.outcomes, output.rejections


def outcomes(output):
    """The id, status and label of each example that left the join."""
    return [(outcome.id, outcome.status, outcome.label) for _, outcome in output.outcomes]
