"""Generated feeds of labels, and what the join's guard makes of them."""

from typing import NamedTuple

import numpy as np

from driftwake.batches import InputBatch
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join import JoinStage
from driftwake.records import Feature, Label
from driftwake.state.manifest import Manifest
from driftwake.state.registry import StoreRegistry
from tests.pipeline.streams import DAY, HOUR, numbered

START = 19_800 * DAY


class Row(NamedTuple):
    """Times count from `START`. A row with no label has no label time."""

    time: int
    label: str | None = None
    label_time: int | None = None


def feed_of(days, a_day=500, share=0.04, arrival=lambda time: time + HOUR, traffic=lambda time: 1, others=None):
    """Rows of which `share` get the label "fraud", and the rest `others`. `traffic` thins them."""
    random = np.random.default_rng(0)
    times = np.sort(random.integers(days * DAY, size=days * a_day)).tolist()
    times = [time for time in times if random.random() < traffic(time)]
    labels = ["fraud" if random.random() < share else others for _ in times]
    return [Row(time, label, label and arrival(time)) for time, label in zip(times, labels, strict=True)]


def flooded(rows, start, end, delay=HOUR):
    """Every row whose label would come in that span is called fraud."""
    return [Row(row.time, "fraud", row.time + delay) if start <= row.time + delay < end else row for row in rows]


def silenced(rows, start, end, *, made_up=False):
    """The frauds of a span are lost, or come at its end."""
    missed = [row.label == "fraud" and start <= row.label_time < end for row in rows]
    return [
        row if not lost else row._replace(label_time=end) if made_up else Row(row.time)
        for row, lost in zip(rows, missed, strict=True)
    ]


def records_of(rows):
    """In order of time. A row's id is its number."""
    features = [Feature(str(id), {"x": float(id % 7)}, None, 0, START + row.time) for id, row in enumerate(rows)]
    labels = [Label(str(id), row.label, None, 0, START + row.label_time) for id, row in enumerate(rows) if row.label]
    return numbered(sorted(features + labels, key=lambda record: record.timestamp))


class Guarded(NamedTuple):
    events: list
    learned: dict
    """The class learned for each row's number."""

    @property
    def kinds(self):
        return [(event.kind, event.cause, event.label) for event in self.events]

    def hours(self, number):
        """When that event was raised."""
        return (self.events[number].timestamp - START) / HOUR


def guarded(rows, stamp=lambda row: row.label_time, **settings):
    """A label comes at its `label_time`, and `stamp` gives the time that it carries."""
    records = records_of(rows)
    for one in records:
        if isinstance(one, Label):
            one.timestamp = START + stamp(rows[int(one.id)])
    config = JoinConfig(**{"label_timeout": "2d", "default_label": "ok"} | settings)
    join = JoinStage(config, 0, StoreRegistry(Manifest(0, 1), logged=False), positive_class="fraud")
    joined = join.match(InputBatch.of(records), 10**9)
    learned = dict(zip(map(int, joined.examples.ids), joined.examples.labels, strict=True))
    return Guarded([alarm.event for alarm in joined.alarms], learned)
