"""An outage of the label feed under `default_label`: every record that times out meanwhile is learned as the default.

python -m benchmarks.label_outage [DATA] [--sets elec weather] [--models blend diwe dela]
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.data import NO_FLAGS, Stream, load_stream, print_table
from driftwake.batches import InputBatch
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.pipeline.task import Task
from driftwake.records import Feature, Features, Label

START, OUTAGE, AFTER = 6000, 6000, 6000
"""In rows, which come a second apart: before the outage, during it and after it."""
LABEL_DELAY, TIMEOUT = 20, 1800
"""In seconds. Only the rows that are not of the default class get a label."""
WINDOW = 500


class Outage(NamedTuple):
    """Accuracies in percent, from the start of the outage on."""

    majority: float
    worst: float
    """Of any window."""
    worst_gap: float
    """The least of any window's accuracy minus that of the majority class in the same window."""
    last: float
    """Of the last 2,000 rows."""


def clicks_stream(noise: float) -> Stream:
    """Four normal features, of which two and the noise decide the class. 36% are clicks."""
    points = np.random.default_rng(0).normal(size=(START + OUTAGE + AFTER, 5))
    clicked = (points[:, 0] + points[:, 1] + noise * points[:, 4]) / np.sqrt(2 + noise**2) > 0.358
    features: list[Features] = [dict(zip("abcd", point, strict=True)) for point in points[:, :4].tolist()]
    return Stream(f"generated, noise {noise}", features, ["click" if one else "none" for one in clicked])


def measure(stream: Stream, learner: str, silent: range = range(START, START + OUTAGE)) -> Outage:
    """Run a task, with no label sent in the `silent` seconds."""
    stream = stream.head(START + OUTAGE + AFTER)
    default = Counter(stream.labels).most_common(1)[0][0]
    join = JoinConfig.model_validate({"default_label": default, "label_timeout": f"{TIMEOUT}s"})
    config = TaskConfig(LearnerConfig.model_validate({"learner": learner}), NO_FLAGS, join)
    task, predicted = Task(config, 0, 1, durable=False), list[str | None]()

    def records(times: range) -> Iterator[Feature | Label]:
        for now in times:
            yield Feature(str(now), stream.rows[now], None, now, 1000 * now)
            if (row := now - LABEL_DELAY) >= 0 and stream.labels[row] != default and now not in silent:
                yield Label(str(row), stream.labels[row], None, row, 1000 * now)

    for start in range(0, len(stream), WINDOW):
        task.offer_ordered(InputBatch.of(list(records(range(start, min(start + WINDOW, len(stream)))))))
        predicted += task.process().predictions.labels
    truths = np.array(stream.labels)[START:]
    right, usual = np.array(predicted)[START:] == truths, truths == default
    gap = (_windows(right) - _windows(usual)).min()
    return Outage(100 * usual.mean(), _windows(right).min(), gap, 100 * right[-2000:].mean())


def _windows(right: NDArray[np.bool_]) -> NDArray[np.float64]:
    return 100 * np.convolve(right, np.ones(WINDOW), "valid") / WINDOW


def main() -> None:
    """Print a row for each stream and learner."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder of NAME.csv.gz streams")
    parser.add_argument("--sets", nargs="+", default=["elec", "weather"], help="the streams of that folder")
    parser.add_argument("--models", nargs="+", default=["blend", "diwe", "dela"])
    options = parser.parse_args()
    streams = [clicks_stream(0), clicks_stream(1)]
    streams += [load_stream(options.data, name) for name in options.sets if options.data]

    def rows() -> Iterator[list[str]]:
        for stream, learner in product(streams, options.models):
            clean = measure(stream, learner, silent=range(0))
            yield [
                stream.name,
                learner,
                *(f"{x:.1f}" for x in (*measure(stream, learner), clean.worst_gap, clean.last)),
            ]

    header = "majority", "worst window", "worst against the majority", "last 2,000", "no outage: worst against", "last"
    print_table(["set", "learner", *header], rows())


if __name__ == "__main__":
    main()
