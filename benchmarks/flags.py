"""False flags on stable streams and what is found after a drift, beside River's ADWIN and DDM; and what flags cost.

python -m benchmarks.flags [PART ...] [--data FOLDER] [--tables CSV ...]

Settings are the defaults, and labels come 100 rows late.
"""

import argparse
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import expected_accuracy, input_faults, label_changes
from benchmarks.data import Run, Stream, load_stream, observed_batch, print_table, read_stream, run_detector
from benchmarks.flag_scores import alarms, confirmed, started
from benchmarks.planted import ready_streams
from benchmarks.speed import profile
from benchmarks.streams import (
    CYCLIC,
    STABLE,
    Drift,
    boundary_moves,
    clusters,
    gaussian,
    many_classes,
    rare_class_moves,
    skewed,
)
from benchmarks.task_runs import run_task
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import DriftDetector
from driftwake.drift.instances import ObservedBatch
from driftwake.learning.batches import TrainingBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model import Model

ROWS = 20_000
SEEDS = range(5)
LEARNER = LearnerConfig(learner="diwe")
"""Flags do not depend on it, but the mistakes that River's detectors read do."""
DETECTORS = "episode", "ADWIN", "DDM"


def detect(stream: Stream) -> Run:
    """A run on a generated stream."""
    return run_task(stream, learner=LEARNER)


def sorted_batches(stream: Stream, size: int = 200) -> Iterator[ObservedBatch]:
    """The stream as batches of labels, each sorted by a feature, while the rest of the batch waits."""
    for start in range(0, len(stream), size):
        rows = sorted(range(start, min(start + size, len(stream))), key=lambda row: stream.rows[row]["x0"])
        batch = observed_batch(stream, rows)
        batch.timestamps = list(range(start + 1, start + 1 + len(rows)))
        batch.oldest_waiting = [min(rows[done:], default=None) for done in range(1, len(rows) + 1)]
        yield batch


def detect_in_sorted_batches(stream: Stream) -> Run:
    """A run in which each batch is predicted, and then labelled in sorted order."""
    model, detector, run = Model(LEARNER), DriftDetector(FlagConfig()), Run([])
    for batch in sorted_batches(stream):
        run.truths += batch.labels
        run.labels += model.predict(batch.features).likeliest
        model.learn(TrainingBatch(batch.features, batch.labels, [b""] * len(batch)))
        run.add_detections(detector.update(batch))
    return run


@dataclass
class Detection:
    """The shares of affected and other instances confirmed, the median wait in rows, and the features named."""

    affected: float
    others: float
    wait: float
    named: set[str]


def measure(drift: Drift, run: Run, rare: bool = False) -> Detection:
    """Score a run on the last 500 rows before the change; for a rare class, the affected are its own last 200."""
    flagged, recent = confirmed(run), range(drift.at - 500, drift.at)
    affected = np.flatnonzero(drift.affected[: drift.at])
    affected = affected[-200:] if rare else affected[affected >= recent.start]
    waits = [flagged[row] - drift.at for row in affected if row in flagged]
    events = [event for event in started(run) if int(event.trigger_id) >= drift.at]
    return Detection(
        len(waits) / len(affected),
        float(np.mean([row in flagged for row in recent if not drift.affected[row]])),
        float(np.median(waits)) if waits else np.nan,
        {feature.name for event in events[:1] for feature in event.features},
    )


def stable_rows() -> Iterator[list[object]]:
    """The table of false flags and alarms on stable streams."""
    cases = {name: (make, detect) for name, make in (STABLE | CYCLIC).items()}
    cases["labels in sorted batches of 200"] = (partial(gaussian, width=2), detect_in_sorted_batches)
    for name, (make, run_it) in cases.items():
        runs = [run_it(make(np.random.default_rng(seed), ROWS)) for seed in SEEDS]
        shares = [len(confirmed(run)) / ROWS for run in runs]
        below = np.mean([len(run.flags) / ROWS for run in runs]) - np.mean(shares)
        fired = [alarms(run) for run in runs]
        totals = [sum(len(one[detector]) for one in fired) for detector in DETECTORS]
        yield [name, f"{below:.0%}", f"{np.mean(shares):.2%}", f"{max(shares):.2%}", *totals]


DRIFTS: dict[str, Callable[[np.random.Generator], Drift]] = {
    "a cluster moves": partial(clusters, change="move"),
    "two clusters swap labels": partial(clusters, change="swap"),
    "a class of 1% moves": rare_class_moves,
    "a cluster moves, no noise features": partial(clusters, change="move", noise=0),
    "labels swap, no noise features": partial(clusters, change="swap", noise=0),
    "a cluster moves, 10 noise features": partial(clusters, change="move", noise=10),
    "labels swap, 10 noise features": partial(clusters, change="swap", noise=10),
    "a cluster moves, skewed and mixed features": partial(skewed, change="move"),
    "labels swap, skewed and mixed features": partial(skewed, change="swap"),
    "a boundary moves": boundary_moves,
    "a cluster fades over 1,000 rows": partial(clusters, change="move", ramp=1000),
    "labels swap over 1,000 rows": partial(clusters, change="swap", ramp=1000),
    "a cluster slides over 1,000 rows": partial(clusters, change="slide", ramp=1000),
}


def drift_rows() -> Iterator[list[object]]:
    """The table of what is detected after each drift, and how soon."""
    for name, make in DRIFTS.items():
        drifts = [make(np.random.default_rng(seed)) for seed in SEEDS]
        runs = [detect(drift.stream) for drift in drifts]
        found = [measure(drift, run, make is rare_class_moves) for drift, run in zip(drifts, runs, strict=True)]
        fired, at, times = [alarms(run) for run in runs], drifts[0].at, []
        for detector in DETECTORS:
            firsts = [later[0] - at for one in fired if (later := [row for row in one[detector] if row >= at])]
            missed = f" ({len(firsts)} of {len(SEEDS)})" if len(firsts) < len(SEEDS) else ""
            times.append(f"{np.median(firsts):.0f}{missed}" if firsts else "never")
        yield [
            name,
            f"{np.mean([one.affected for one in found]):.1%}",
            f"{np.nanmedian([one.wait for one in found]):.0f}",
            f"{np.mean([one.others for one in found]):.1%}",
            ", ".join(sorted(set().union(*(one.named for one in found)))),
            sum(map(len, map(started, runs))),
            *times,
        ]


def detector_sizes(stream: Stream) -> tuple[int, int]:
    """The bytes that the drift detector holds after the stream, and those of its snapshot."""
    tracemalloc.start()
    detector = DriftDetector(FlagConfig())
    run_detector(detector, stream)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return allocated, len(detector.snapshot())


def cost_rows(data: Path) -> Iterator[list[object]]:
    """The table of the detectors' time, within a task with the default learner, and of their memory."""
    random = np.random.default_rng(0)
    streams = {f"{one.name}, planted": one.changed for one in ready_streams(data)}
    streams |= {f"{name}, real labels": load_stream(data, name) for name in ("elec", "weather")}
    streams |= {f"stable, {width} features": gaussian(random, ROWS, width) for width in (8, 200)}
    streams["stable, 5 features, 30 classes"] = many_classes(random, ROWS)
    run_task(streams["stable, 8 features"].head(10))  # so that loading the kernels is not timed
    for name, stream in streams.items():
        with profile() as seconds:
            run = run_task(stream)
        share = seconds["detect",] / run.seconds
        megabytes = (f"{size / 1e6:.1f}" for size in detector_sizes(stream.head(12_000)))
        yield [name, f"{run.microseconds_per_row:.0f}", f"{share:.0%}", *megabytes]


def table_rows(paths: list[Path]) -> Iterator[list[object]]:
    """The table of false flags on CSV files that have no drift."""
    return (label_changes.quiet_row(path.name, run_task(read_stream(path))) for path in paths)


def tables(data: Path, paths: list[Path]) -> dict[str, tuple[str, list[str], Iterable[list[object]]]]:
    """The caption, header and rows of each part. The rows are computed as they are read."""
    changes, waits = label_changes, "Waits are in labelled rows of the segment."
    return {
        "quiet": ("Planted streams with stable labels.", changes.QUIET_HEADER, changes.quiet_rows(data)),
        "changed": (f"Planted changes of label. {waits}", changes.CHANGED_HEADER, changes.changed_rows(data)),
        "random": (f"Labels flipped in random segments. {waits}", changes.RANDOM_HEADER, changes.random_rows(data)),
        "research": ("Research streams, by row.", changes.RESEARCH_HEADER, changes.research_rows(data)),
        "inputs": ("Faults of input, with no labels.", input_faults.HEADER, input_faults.input_rows(data)),
        "expected": ("Expected accuracy.", expected_accuracy.HEADER, expected_accuracy.expected_rows(data)),
        "cost": (
            "Cost: a task's CPU µs a row, the share of all detectors in it, and the MB of those that need labels.",
            ["stream", "µs a row", "detectors", "memory", "snapshot"],
            cost_rows(data),
        ),
        "tables": ("Tables with no drift.", changes.QUIET_HEADER, table_rows(paths)),
        "stable": (
            f"Stable streams: {len(SEEDS)} of {ROWS:,} rows each. Episodes and alarms are totals.",
            ["stream", "below_alpha", "confirmed", "worst run", "episodes", "ADWIN", "DDM"],
            stable_rows(),
        ),
        "drift": (
            f"Drifts: {len(SEEDS)} runs each. Waits and alarms are medians, in rows from the start of the change.",
            ["drift", "affected confirmed", "wait", "others confirmed", "named", "episodes", *DETECTORS],
            drift_rows(),
        ),
    }


def main() -> None:
    """Print the chosen tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all that the options allow")
    parser.add_argument("--data", type=Path, help="a data folder with planted/ and business/")
    parser.add_argument("--tables", type=Path, nargs="+", default=[], help="CSV files with no drift, the label last")
    arguments = parser.parse_args()
    known = tables(arguments.data, arguments.tables)
    needs = dict.fromkeys(known, arguments.data) | {"tables": arguments.tables, "stable": True, "drift": True}
    allowed = [part for part in known if needs[part]]
    if unknown := set(arguments.parts).difference(allowed):
        parser.error(f"there is no part {min(unknown)!r} with these options: choose from {', '.join(allowed)}")
    for caption, header, rows in map(known.__getitem__, arguments.parts or allowed):
        print(f"{caption}\n")
        print_table(header, rows)


if __name__ == "__main__":
    main()
