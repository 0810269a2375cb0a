"""The tables of `benchmarks.flags` on planted and research streams: false episodes, and changes of label found."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.data import Run, Stream, load_stream
from benchmarks.flag_scores import alarms, confirmed, started
from benchmarks.planted import POSITIVE, Planted, own_streams, random_streams, ready_streams
from benchmarks.task_runs import run_task
from driftwake.learning.config import LearnerConfig

QUIET_HEADER = ["stream", "confirmed", "label_changed", "stopped_arriving", "input_changed", "ADWIN", "DDM"]
CHANGED_HEADER = [
    "stream",
    "share",
    "wait",
    "with score",
    "episodes",
    "flags in segment",
    "outdated flagged",
    "ADWIN",
    "DDM",
]
RANDOM_HEADER = [
    "reference",
    "streams",
    "named in 150",
    "named in 30",
    "median wait",
    "one episode",
    "70% in segment",
    "60% flagged",
]
RESEARCH_HEADER = ["stream", "changes", "episodes at", "ADWIN", "DDM"]
_CONCEPT_ROWS = 2500


class Found(NamedTuple):
    """What a run made of a planted change."""

    wait: float
    """The labelled rows of the segment until a `label_changed` episode named one of its features, or infinity."""
    episodes: int
    """Those of `label_changed` since the onset."""
    precision: float
    """Of the flags raised since the onset, the share in the segment."""
    recall: float
    """The share flagged of the segment's instances in the 1,000 rows before, whose label agreed with the score."""


def measure(planted: Planted, run: Run) -> Found:
    """Score a run on a stream's changed labels."""
    onset, flagged = planted.onset, confirmed(run)
    events = [event for event in started(run, "label_changed") if int(event.trigger_id) >= onset]
    named = [int(one.trigger_id) for one in events if {f.name for f in one.features} & planted.segment_features]
    since = [planted.in_segment[row] for row, trigger in flagged.items() if trigger >= onset]
    before = [row for row in range(onset - 1000, onset) if planted.in_segment[row]]
    agreed = [row in flagged for row in before if (planted.scores[row] >= 0.5) == (run.truths[row] == POSITIVE)]
    return Found(_wait(planted, named), len(events), *(np.mean(one) if one else np.nan for one in (since, agreed)))


def _wait(planted: Planted, rows: list[int]) -> float:
    later = [row for row in rows if row >= planted.onset]
    return planted.in_segment[planted.onset : later[0] + 1].sum() if later else np.inf


def _rows(wait: float) -> str:
    return "never" if wait == np.inf else f"{wait:.0f}"


def quiet_row(name: str, run: Run) -> list[object]:
    """The flags, episodes and alarms of a run whose labels keep their meaning."""
    episodes, fired = [len(started(run, cause)) for cause in QUIET_HEADER[2:5]], alarms(run)
    return [name, f"{len(confirmed(run)) / len(run.truths):.2%}", *episodes, len(fired["ADWIN"]), len(fired["DDM"])]


def quiet_rows(data: Path) -> Iterator[list[object]]:
    """The planted streams with their stable labels; the ready ones also with `score_field`."""
    for planted in ready_streams(data):
        yield quiet_row(planted.name, run_task(planted.stable))
        yield quiet_row(f"{planted.name}, with score", run_task(planted.stable, planted.scores))
    for number, planted in enumerate(own_streams(data), 1):
        yield quiet_row(f"{planted.stable.name}, own stream {number}", run_task(planted.stable))


def changed_rows(data: Path) -> Iterator[list[object]]:
    """The planted streams with their changed labels."""
    for planted in chain(ready_streams(data), own_streams(data)):
        run = run_task(planted.changed)
        found, fired = measure(planted, run), alarms(run)
        waits = found.wait, measure(planted, run_task(planted.changed, planted.scores)).wait
        shares = ("none" if np.isnan(share) else f"{share:.0%}" for share in (found.precision, found.recall))
        river = (_rows(_wait(planted, fired[name])) for name in ("ADWIN", "DDM"))
        yield [planted.name, f"{planted.in_segment.mean():.0%}", *map(_rows, waits), found.episodes, *shares, *river]


def random_rows(data: Path) -> Iterator[list[object]]:
    """How many of the streams with a random segment and onset meet each aim. The learner does not alter flags."""
    streams, learner = list(random_streams(data)), LearnerConfig(learner="diwe")
    for name, scored in ("the forest", False), ("score_field", True):
        found = [measure(one, run_task(one.changed, one.scores if scored else None, learner)) for one in streams]
        waits, episodes, precisions, recalls = np.array(found).T
        counts = (episodes == 1).sum(), (precisions >= 0.7).sum(), (recalls >= 0.6).sum()
        yield [name, len(found), (waits <= 150).sum(), (waits <= 30).sum(), _rows(np.median(waits)), *counts]


def agrawal(functions: tuple[int, ...] = (0, 1, 2, 3)) -> Stream:
    """River's Agrawal generator, with another classification function every 2,500 rows."""
    from river.datasets.synth import Agrawal

    concepts = (Agrawal(function, seed=function, balance_classes=True, perturbation=0.05) for function in functions)
    pairs = [pair for concept in concepts for pair in islice(concept, _CONCEPT_ROWS)]
    pairs = [
        pairs[row] for row in np.argsort(np.arange(len(pairs)) // 50 + np.random.default_rng(0).random(len(pairs)))
    ]
    rows = [{name: float(value) for name, value in features.items()} for features, _ in pairs]
    return Stream("Agrawal, generated", rows, [str(label) for _, label in pairs])


def research_rows(data: Path) -> Iterator[list[object]]:
    """Streams of four concepts. A concept whose examples are those of the one before is no change."""
    for stream in *(load_stream(data, f"{name}-sudden") for name in ("sea", "led", "agrawal")), agrawal():
        examples = [(*row.values(), label) for row, label in zip(stream.rows, stream.labels, strict=True)]
        concepts = [set(examples[start : start + _CONCEPT_ROWS]) for start in range(0, len(stream), _CONCEPT_ROWS)]
        changes = [
            number * _CONCEPT_ROWS for number in range(1, len(concepts)) if concepts[number] != concepts[number - 1]
        ]
        fired = alarms(run_task(stream))
        yield [stream.name, *(" ".join(map(str, rows)) or "none" for rows in (changes, *fired.values()))]
