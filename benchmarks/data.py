"""Benchmark streams, and prequential (test-then-train) runs of the learners and of River's forest on them.

A data folder holds `NAME.csv.gz` files in stream order, with the label last, and `peers.csv`.
"""

import argparse
import csv
import gzip
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import Detections, DriftDetector
from driftwake.drift.instances import ObservedBatch
from driftwake.learning.batches import NOT_IN_BATCH, Interleaving, TrainingBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.learner import Learner
from driftwake.learning.model import Model
from driftwake.pipeline.task import compile_kernels
from driftwake.records import DriftEvent, DriftFlag, Features

NO_FLAGS = FlagConfig(confirmed_flags=False, below_alpha_flags=False)
BASELINES = ("no_change", "majority")
_BATCH_ROWS = 1000


@dataclass
class Stream:
    """A labelled data set, in stream order."""

    name: str
    rows: list[Features]
    labels: list[str]
    due: list[int] | None = None
    """For each row: the row after which its label comes, where that is no fixed delay."""

    def __len__(self) -> int:
        return len(self.rows)

    def head(self, rows: int) -> "Stream":
        """The stream of the first `rows` rows."""
        return Stream(self.name, self.rows[:rows], self.labels[:rows])


@dataclass
class Run:
    """The result of one pass over a stream: predictions by row, and drift flags, whose ids are row numbers."""

    truths: list[str]
    labels: list[str | None] = field(default_factory=list)
    probabilities: list[dict[str, float]] = field(default_factory=list)
    flags: list[DriftFlag] = field(default_factory=list)
    events: list[DriftEvent] = field(default_factory=list)
    seconds: float = 0.0
    """CPU time."""

    @property
    def accuracy(self) -> float:
        """Accuracy in percent. A row with no prediction counts as wrong."""
        return (
            100 * sum(label == truth for label, truth in zip(self.labels, self.truths, strict=True)) / len(self.truths)
        )

    @property
    def microseconds_per_row(self) -> float:
        """CPU time for each row."""
        return 1e6 * self.seconds / len(self.truths)

    def add_detections(self, found: Detections) -> None:
        """Append the flags and events of one update of the drift detector."""
        self.flags += found.flags.records()
        self.events += found.events


def timing_options(description: str) -> argparse.Namespace:
    """The command line of a benchmark that times one stream over some rounds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder of NAME.csv.gz streams")
    parser.add_argument("--set", default="elec")
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def stream_path(folder: Path, name: str) -> Path:
    """The file of a named stream."""
    return folder / f"{name}.csv.gz"


def load_stream(folder: Path, name: str) -> Stream:
    """A stream of a data folder."""
    return read_stream(stream_path(folder, name))


def read_stream(path: Path) -> Stream:
    """Read a CSV file whose label is last. A column is numeric if all its cells are; an empty cell is missing."""
    name = path.name.partition(".csv")[0]
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        header, *lines = csv.reader(file)
    *cells, labels = zip(*lines, strict=True)
    columns = [parse_column(column) for column in cells]
    return Stream(name, [dict(zip(header[:-1], row, strict=True)) for row in zip(*columns, strict=True)], list(labels))


def parse_column(cells: Sequence[str]) -> list[float | str | None]:
    """Numbers if all the cells are, and else text. An empty cell is missing."""
    try:
        return [float(cell) if cell else None for cell in cells]
    except ValueError:
        return [cell or None for cell in cells]


def load_peers(folder: Path) -> dict[tuple[str, int], dict[str, float]]:
    """For each set and delay, the accuracy of each peer and baseline, in percent."""
    peers: dict[tuple[str, int], dict[str, float]] = {}
    with (folder / "peers.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            peers.setdefault((row["set"], int(row["delay"])), {})[row["model"]] = float(row["accuracy_pct"])
    return peers


def best_peer(accuracies: dict[str, float]) -> tuple[str, float]:
    """The name and accuracy of the most accurate peer that is not a baseline."""
    return max(((name, score) for name, score in accuracies.items() if name not in BASELINES), key=lambda peer: peer[1])


def run_learner(
    stream: Stream,
    learner: str | LearnerConfig,
    delay: int = 0,
    *,
    flags: FlagConfig = NO_FLAGS,
    instance: Learner | None = None,
    has_label: Sequence[bool] | None = None,
) -> Run:
    """A prequential run of a new model, with a drift detector if `flags` has a level on. See `run_model`."""
    config = LearnerConfig.model_validate({"learner": learner}) if isinstance(learner, str) else learner
    compile_kernels(config, flags)  # so that it is not timed
    detector = None if flags == NO_FLAGS else DriftDetector(flags)
    return run_model(Model(config, instance=instance), stream, delay, has_label, detector)


def run_model(
    model: Model,
    stream: Stream,
    delay: int = 0,
    has_label: Sequence[bool] | None = None,
    detector: DriftDetector | None = None,
) -> Run:
    """A prequential run: row t is predicted when the rows up to t − 1 − delay have been learned, as in `replay`.

    `has_label` says which rows get their label; by default all do.
    """
    run, size = Run(stream.labels), len(stream)
    contexts: list[bytes] = []
    due = stream.due or range(delay, size + delay)
    in_order = sorted(range(size), key=due.__getitem__)
    for start in range(0, size + delay, _BATCH_ROWS):
        features = stream.rows[start : start + _BATCH_ROWS]
        first, last = (bisect_left(in_order, edge, key=due.__getitem__) for edge in (start, start + _BATCH_ROWS))
        rows = [row for row in in_order[first:last] if has_label is None or has_label[row]]
        observed = observed_batch(stream, rows, delay)
        examples = TrainingBatch(
            observed.features, observed.labels, [contexts[row] if row < start else b"" for row in rows]
        )
        order = Interleaving(
            positions=[min(due[row] + 1 - start, len(features)) for row in rows],
            prediction_rows=[NOT_IN_BATCH if row < start else row - start for row in rows],
        )
        began = time.process_time()
        estimates, observed.likeliest = model.apply(features, examples, order)
        if detector:
            run.add_detections(detector.update(observed))
        run.seconds += time.process_time() - began
        contexts += estimates.contexts
        run.labels += estimates.likeliest
        run.probabilities += estimates.probabilities
    return run


def run_detector(detector: DriftDetector, stream: Stream) -> Run:
    """A run of the drift detector alone, with no model and so no predictions. Only its updates are timed."""
    run = Run(stream.labels)
    for start in range(0, len(stream), _BATCH_ROWS):
        observed = observed_batch(stream, range(start, min(start + _BATCH_ROWS, len(stream))))
        began = time.process_time()
        found = detector.update(observed)
        run.seconds += time.process_time() - began
        run.add_detections(found)
    return run


def observed_batch(stream: Stream, rows: Sequence[int], delay: int = 0) -> ObservedBatch:
    """Rows as the drift detector takes them, with no predictions. Row t comes at time t and its label `delay` later."""
    return ObservedBatch(
        ids=list(map(str, rows)),
        keys=[None] * len(rows),
        features=[stream.rows[row] for row in rows],
        labels=[stream.labels[row] for row in rows],
        likeliest=[None] * len(rows),
        feature_timestamps=list(rows),
        timestamps=[row + delay for row in rows],
        orders=list(rows),
        oldest_waiting=[row + 1 if delay and row + 1 < len(stream) else None for row in rows],
        scores=[None] * len(rows),
    )


def as_floats(rows: list[Features]) -> Iterator[dict[str, float]]:
    """The rows with every value as a float, which is River's fastest path. Categories are numbered as first seen."""
    numbers: dict[str, dict[str, float]] = {}
    for row in rows:
        floats = {}
        for name, value in row.items():
            if isinstance(value, str):
                known = numbers.setdefault(name, {})
                floats[name] = known.setdefault(value, float(len(known)))
            elif value is not None:
                floats[name] = float(value)
        yield floats


def run_river(stream: Stream, delay: int = 0, *, seed: int = 1) -> Run:
    """A prequential run of River's adaptive random forest of 10 trees. Only its predicting and learning are timed."""
    from river.forest import ARFClassifier

    forest, rows, run = ARFClassifier(n_models=10, seed=seed), list(as_floats(stream.rows)), Run(stream.labels)
    began = time.process_time()
    for now, row in enumerate(rows):
        run.probabilities.append(forest.predict_proba_one(row))
        if now >= delay:
            forest.learn_one(rows[now - delay], stream.labels[now - delay])
    run.seconds = time.process_time() - began
    run.labels = [max(proba, key=proba.__getitem__, default=None) for proba in run.probabilities]
    return run


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
