"""Recovery from a producer's accident: a whole task on a stream with a fault, against the same stream without it.

python -m benchmarks.recovery [DATA] [--sets elec weather] [--models blend diwe dela] [--faults classes ...]
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.data import Stream, load_stream, print_table
from driftwake.batches import InputBatch
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.task import Task, compile_kernels
from driftwake.records import Feature, Features, Label

START = 4000
"""The good rows before an accident."""
RECOVERY, SCORED = 10_000, 2000
"""The rows after the producer is mended, and then the rows that are scored."""
LABEL_DELAY = 100
_LONGEST_ACCIDENT = 1100
_BATCH_ROWS = 100

Example = tuple[Features, str]


@dataclass(frozen=True)
class Fault:
    """An accident of so many rows, and what is new in the stream once it is mended."""

    rows: int
    during: Callable[[int, Features, str], Example]
    after: Callable[[np.random.Generator, Features, str], Example] = lambda _, features, label: (features, label)


def _new_class(random: np.random.Generator, features: Features, label: str) -> Example:
    """A tenth of the rows are of a new class, which a new feature shows."""
    is_new = random.random() < 0.1
    return features | {"signal": random.normal(8.0 * is_new)}, "new" if is_new else label


def _new_categories(random: np.random.Generator, features: Features, label: str) -> Example:
    """A feature of 30 values. Half of them stand for a new class."""
    value = int(random.integers(30))
    return features | {"kind": f"kind {value}"}, "new" if value % 2 else label


def _junk_names(row: int, features: Features, label: str) -> Example:
    """2,200 names in 200 rows, each twice."""
    return features | {f"junk {row // 2} {number}": float(row + number) for number in range(22)}, label


def _sentinels(value: float) -> Callable[[int, Features, str], Example]:
    """Every number is replaced."""
    return lambda _, features, label: ({n: value if isinstance(v, float) else v for n, v in features.items()}, label)


FAULTS = {
    "classes": Fault(_LONGEST_ACCIDENT, lambda row, features, _: (features, f"junk {row}"), _new_class),
    "categories": Fault(
        80, lambda row, features, label: (features | {"kind": f"junk {row // 2}"}, label), _new_categories
    ),
    "names": Fault(200, _junk_names, _new_class),
    "sentinels": Fault(100, _sentinels(1e300)),
    "small-sentinels": Fault(1000, _sentinels(-9999.0)),
}


@dataclass
class Recovery:
    """What a task does on the rows that are scored."""

    accuracy: float = 0.0
    """In percent."""
    junk_classes: int = 0
    """The most in one prediction."""
    probability_bytes: int = 0
    """Those of the last prediction, as JSON."""
    microseconds_per_row: float = 0.0
    """CPU time."""


def plane_stream(rows: int = START + _LONGEST_ACCIDENT + RECOVERY + SCORED) -> Stream:
    """Four normal features, of which two decide the class."""
    points = np.random.default_rng(0).normal(size=(rows, 4)).tolist()
    features: list[Features] = [dict(zip("abcd", point, strict=True)) for point in points]
    return Stream("plane", features, ["high" if a + b > 0 else "low" for a, b, _, _ in points])


def examples_of(stream: Stream, fault: Fault, happens: bool) -> list[Example]:
    """The stream with or without the accident, up to the last row that is scored."""
    mended, random = START + fault.rows, np.random.default_rng(1)
    examples = list(zip(stream.rows, stream.labels, strict=True))[: mended + RECOVERY + SCORED]
    if len(examples) < mended + RECOVERY + SCORED:
        raise ValueError(f"{stream.name} has fewer than {mended + RECOVERY + SCORED:,} rows")
    if happens:
        examples[START:mended] = [fault.during(row, *one) for row, one in enumerate(examples[START:mended])]
    examples[mended:] = [fault.after(random, *one) for one in examples[mended:]]
    return examples


def records_at(examples: list[Example], times: range) -> Iterator[Feature | Label]:
    """Row t's feature comes at time t, and its label `LABEL_DELAY` later."""
    for now in times:
        yield Feature(str(now), examples[now][0], None, now, now)
        if (row := now - LABEL_DELAY) >= 0:
            yield Label(str(row), examples[row][1], None, row, now)


def measure(examples: list[Example], learner: str) -> Recovery:
    """Run a task with default settings, and score its last `SCORED` rows."""
    config = TaskConfig(LearnerConfig.model_validate({"learner": learner}))
    compile_kernels(config.learner, config.flags)
    task, result, first_scored = Task(config, 0, 1, durable=False), Recovery(), len(examples) - SCORED
    starts = [*range(0, first_scored, _BATCH_ROWS), *range(first_scored, len(examples), _BATCH_ROWS)]
    for start, stop in zip(starts, [*starts[1:], len(examples)], strict=True):
        task.offer_ordered(InputBatch.of(list(records_at(examples, range(start, stop)))))
        began = time.process_time()
        predictions = task.process().predictions
        if start >= first_scored:
            result.microseconds_per_row += 1e6 * (time.process_time() - began) / SCORED
            for prediction, (_, label) in zip(predictions.records(), examples[start:stop], strict=True):
                result.accuracy += 100 * (prediction.label == label) / SCORED
                junk = sum(name.startswith("junk") for name in prediction.probabilities)
                result.junk_classes = max(result.junk_classes, junk)
            result.probability_bytes = len(json.dumps(prediction.probabilities))
    return result


def main() -> None:
    """Print a row for each stream, fault and learner."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder of NAME.csv.gz streams")
    parser.add_argument("--sets", nargs="+", default=["elec"], help="the streams of that folder")
    parser.add_argument("--models", nargs="+", default=["blend", "diwe", "dela"])
    parser.add_argument("--faults", nargs="+", default=list(FAULTS), choices=list(FAULTS))
    options = parser.parse_args()
    streams = [plane_stream(), *(load_stream(options.data, name) for name in options.sets if options.data)]

    def rows() -> Iterator[list[str]]:
        for stream, fault, learner in product(streams, options.faults, options.models):
            clean, faulty = (measure(examples_of(stream, FAULTS[fault], happens), learner) for happens in (False, True))
            accuracies = f"{clean.accuracy:.1f}", f"{faulty.accuracy:.1f}"
            size = faulty.probability_bytes / clean.probability_bytes
            cpu = faulty.microseconds_per_row / clean.microseconds_per_row
            yield [stream.name, fault, learner, *accuracies, str(faulty.junk_classes), f"{size:.1f}×", f"{cpu:.1f}×"]

    print_table(["set", "fault", "learner", "clean", "after", "junk classes", "size", "CPU"], rows())


if __name__ == "__main__":
    main()
