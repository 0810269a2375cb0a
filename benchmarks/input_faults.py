"""Faults planted in real features, and how soon `input_changed` names their columns. No label is used."""

import csv
import gzip
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.data import parse_column, stream_path
from driftwake.drift.inputs.detector import InputDetector
from driftwake.drift.inputs.summary import WINDOW
from driftwake.drift.inputs.window import EXAMPLE_RECORDS, Window
from driftwake.records import DriftEvent, Features, Value

HEADER = ["table", "rows", "episodes with no fault", "fault", "named in 1,000 rows", "median wait", "longest"]
TABLES = [("planted", name) for name in ("flights", "cards", "elec")]
TABLES += [("business", name) for name in ("flights", "cards", "clicks", "access", "tickets")]
ONSETS = 1500, 2330, 4130, 7000, 9570, 12_050, 18_000, 22_390, 27_710, 55_555, 88_020
DEADLINE = 1000
SCORE = "score"
_NO_FEATURES = {"id", "time", "label_time", "label", "stable", "changed", "segment"}
_SMALLEST_CATEGORY = 0.03
_PHRASES = {
    "gone null": "is missing",
    "a stuck score": "is stuck",
    "a renamed category": "has the new category 'new'",
    "a new category in 15%": "has the new category 'new'",
    "× 100 in 15%": "is above",
}


@dataclass
class Traffic:
    """Feature records, with the user's `SCORE` among them if there is one, and their times in milliseconds."""

    rows: list[Features]
    timestamps: list[int]


@dataclass
class Fault:
    """A change to every value of a column. `apply` takes the value and a uniform random number."""

    kind: str
    column: str
    apply: Callable[[Value, float], Value]

    def is_named_by(self, event: DriftEvent) -> bool:
        """Whether an event names the column and says what happened to it."""
        named = self.column in {feature.name for feature in event.features}
        return named and f"{self.column} {_PHRASES[self.kind]}" in event.summary


def load_traffic(path: Path) -> Traffic:
    """A table's features and times."""
    with gzip.open(path, "rt", newline="") as file:
        header, *lines = csv.reader(file)
    columns = dict(zip(header, map(parse_column, zip(*lines, strict=True)), strict=True))
    names = [name for name in columns if name not in _NO_FEATURES]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*map(columns.get, names), strict=True)]
    return Traffic(rows, [int(1000 * seconds) for seconds in columns["time"]])


def faults(past: list[Features]) -> Iterator[Fault]:
    """Each fault in each column that can have it. Up to the three commonest categories are renamed, one at a time."""
    for name, last in past[-1].items():
        yield Fault("gone null", name, lambda value, draw: None)
        if name == SCORE:
            yield Fault("a stuck score", name, lambda value, draw, last=last: last)
        elif isinstance(last, str):
            for old, count in Counter(row[name] for row in past).most_common(3):
                if count >= _SMALLEST_CATEGORY * len(past):
                    yield Fault(
                        "a renamed category", name, lambda value, draw, old=old: "new" if value == old else value
                    )
            yield Fault("a new category in 15%", name, lambda value, draw: "new" if draw < 0.15 else value)
        else:
            yield Fault("× 100 in 15%", name, lambda value, draw: value * 100 if draw < 0.15 else value)


def started(detector: InputDetector, traffic: Traffic, first: int = 0) -> Iterator[DriftEvent]:
    """The episodes that start in the traffic, whose ids count from `first`. The model predicts nothing."""
    for stop in range(WINDOW, len(traffic.rows) + 1, WINDOW):
        features = [dict(row) for row in traffic.rows[stop - WINDOW : stop]]
        scores = [row.pop(SCORE, None) for row in features]
        ids = list(map(str, range(first + stop - EXAMPLE_RECORDS, first + stop)))
        window = Window(features, scores, [None] * WINDOW, ids, traffic.timestamps[stop - WINDOW])
        summary = window.summarize(SCORE, None, traffic.timestamps[stop - 1], first + stop - 1)
        events = [finding.event for finding in detector.update(summary, 0, 0)]
        yield from (event for event in events if event and event.kind == "started")


def trials(traffic: Traffic, false: list[DriftEvent]) -> Iterator[tuple[Fault, int, DriftEvent | None]]:
    """Each fault at each onset, with the episode that names it in time. Fills `false` from the sound traffic."""
    detector, done, random = InputDetector(), 0, np.random.default_rng(0)
    for onset in (onset for onset in ONSETS if onset + DEADLINE <= len(traffic.rows)):
        first, stop = onset - onset % WINDOW, onset + DEADLINE
        false += started(detector, Traffic(traffic.rows[done:first], traffic.timestamps[done:first]), done)
        done = first
        for fault in faults(traffic.rows[max(onset - 4000, 0) : onset]):
            drawn = zip(traffic.rows[onset:stop], random.random(DEADLINE), strict=True)
            rows = [row | {fault.column: fault.apply(row[fault.column], draw)} for row, draw in drawn]
            faulty = Traffic(traffic.rows[first:onset] + rows, traffic.timestamps[first:stop])
            events = started(deepcopy(detector), faulty, first)
            yield fault, onset, next(filter(fault.is_named_by, events), None)
    false += started(detector, Traffic(traffic.rows[done:], traffic.timestamps[done:]), done)


def input_rows(data: Path) -> Iterator[list[object]]:
    """The table of the episodes in sound traffic, and of the faults that are named in time. Waits are in rows."""
    for folder, name in TABLES:
        traffic, false = load_traffic(stream_path(data / folder, name)), []
        waits: dict[str, list[int | None]] = {}
        for fault, onset, event in trials(traffic, false):
            waits.setdefault(fault.kind, []).append(event and int(event.trigger_id) + 1 - onset)
        table: list[object] = [f"{folder}/{name}", f"{len(traffic.rows):,}", len(false)]
        for kind, tried in sorted(waits.items()):
            found = [wait for wait in tried if wait is not None]
            times = [f"{median(found):.0f}", max(found)] if found else ["", ""]
            yield [*table, kind, f"{len(found)} of {len(tried)}", *times]
            table = [""] * len(table)
