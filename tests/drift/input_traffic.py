"""Generated feature records, and runs of the input monitor on them."""

from functools import cache

import numpy as np

from driftwake.batches import FeatureBatch
from driftwake.pipeline.input_monitor import InputMonitor
from driftwake.probabilities import Probabilities
from tests.pipeline.stages import new_stores

ONSET = 3070


@cache
def shop(rows=6000):
    """Orders with no fault. The list is shared, so change only copies."""
    random = np.random.default_rng(0)
    return records(
        amount=random.lognormal(3, 0.8, rows).round(2),
        channel=random.choice(["web", "app", "phone", "post"], rows, p=[0.5, 0.3, 0.15, 0.05]),
        card=np.char.add("c", random.integers(0, 500, rows).astype(str)),
        risk=random.beta(1, 8, rows),
    )


def records(**columns):
    values = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def faulty(rows, name, change, start=ONSET, stop=None, share=1.0):
    """The rows, with `change` applied to a column's value in a share of those from `start` to `stop`."""
    hit = np.random.default_rng(1).random(len(rows)) < share
    hit[:start] = hit[stop or len(rows) :] = False
    return [row | {name: change(row[name])} if is_hit else row for row, is_hit in zip(rows, hit, strict=True)]


def renamed(old, new):
    return lambda value: new if value == old else value


def batch(rows, first=0, scores=None, timestamps=None):
    """Each record's id, and by default its time, is its order."""
    orders, nothing = list(range(first, first + len(rows))), [None] * len(rows)
    return FeatureBatch(list(map(str, orders)), rows, nothing, orders, timestamps or orders, nothing, scores or nothing)


def findings(rows, scores=None, probabilities=None, timestamps=None):
    monitor = InputMonitor(0, new_stores(), "score" if scores else None, "yes")
    return monitor.run(
        batch(rows, 0, scores, timestamps), list(map(Probabilities.of, probabilities or [{}] * len(rows))), 0
    )


def events(rows, **others):
    return [finding.event for finding in findings(rows, **others) if finding.event]


def started(rows, **others):
    return [event for event in events(rows, **others) if event.kind == "started"]


def names(event):
    return [feature.name for feature in event.features]
