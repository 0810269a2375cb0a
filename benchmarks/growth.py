"""How time and memory grow with features, classes, ids and partitions: python -m benchmarks.growth."""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data import print_table
from driftwake.batches import RoutedBatch
from driftwake.formats.config import FormatConfig
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.task import compile_kernels
from driftwake.records import Feature, Input, Label
from driftwake.replay.driver import run_tasks
from driftwake.replay.sources import Source

METHOD = """\
Replay's tasks on generated Gaussian classes, with labels 100 rows late and all detectors on.
No file is read or written.
The base is 8 features, 2 classes, no ids, a buffer of 1,000 and one partition, and each line changes one of them.
Each partition gets twice its buffer in rows, and a run at least 20,000 (100,000 with ids), all times {scale:g}.
Time is CPU time a row, without making the rows, and its ratio to the base.
Memory is what the run adds to the peak of a process of its own, the records in flight included.
"""
_BATCH_ROWS = 500
_DELAY = 100


@dataclass(frozen=True)
class Workload:
    """The size of one run's stream and model. The defaults are the base case."""

    features: int = 8
    classes: int = 2
    buffer: int = 1000
    partitions: int = 1
    ids: int = 0
    """The values of each of three more features. They are drawn uniformly, which is the worst case for a cache."""


WORKLOADS = {
    "base": Workload(),
    **{f"{count} features": Workload(features=count) for count in (32, 128, 500)},
    **{f"{count} classes": Workload(classes=count) for count in (10, 77, 500)},
    **{f"3 ids of {count:,} values": Workload(ids=count) for count in (3_000, 300_000, 3_000_000)},
    "buffer of 10,000": Workload(buffer=10_000),
    **{f"{count} partitions": Workload(partitions=count) for count in (4, 16, 64)},
}


def generate_batches(workload: Workload, rows: int) -> Iterator[RoutedBatch]:
    """A stream of Gaussian classes, dealt to the partitions in turn. Each label comes `_DELAY` rows late."""
    random = np.random.default_rng(1)
    centres = random.normal(size=(workload.classes, workload.features)) * 2 / workload.features**0.5
    names, partitions = [f"x{column}" for column in range(workload.features)], workload.partitions
    labels = random.integers(workload.classes, size=rows)
    for start in range(0, rows, _BATCH_ROWS):
        times = range(start, min(start + _BATCH_ROWS, rows))
        values = centres[labels[times]] + random.normal(size=(len(times), workload.features))
        records: list[tuple[int, Input]] = []
        for now, cells in zip(times, values.tolist(), strict=True):
            features = dict(zip(names, cells, strict=True))
            if workload.ids:
                features |= {name: f"{name}-{random.integers(workload.ids)}" for name in ("card", "shop", "device")}
            records.append((now % partitions, Feature(str(now), features, None, now // partitions, now)))
            if (row := now - _DELAY) >= 0:
                records.append((row % partitions, Label(str(row), str(labels[row]), None, row // partitions, now)))
        yield RoutedBatch.of(records)


def peak_megabytes() -> float:
    """The peak resident memory of this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(learner: str, topology: str, workload: Workload, scale: float) -> tuple[float, float]:
    """The CPU microseconds for each row of one replay, and the megabytes that it adds to the peak memory."""
    rows = round(scale * max(100_000 if workload.ids else 20_000, 2 * workload.buffer * workload.partitions))
    config = TaskConfig(LearnerConfig(learner=learner, buffer_size=workload.buffer))
    compile_kernels(config.learner, config.flags)
    batches = partial(generate_batches, workload, rows)
    source = Source(Path(), workload.partitions, batches, rows, rows, FormatConfig(), False, [], topology=topology)
    before, began = peak_megabytes(), time.process_time()
    run_tasks(source, config)
    finished = time.process_time()
    for _ in source.batches():
        pass
    generating = time.process_time() - finished
    return 1e6 * (finished - began - generating) / rows, peak_megabytes() - before


def table_rows(columns: list[tuple[str, str]], scale: float) -> Iterator[list[str]]:
    """The table of time and memory for each learner and topology, with a row for each workload."""
    base = {}
    for name, workload in WORKLOADS.items():
        cells = [name]
        for learner, topology in columns:
            if workload.buffer != Workload().buffer and not learner.startswith("diwe"):
                cells += [""]
                continue
            # A process's peak never falls, so each run has its own.
            with multiprocessing.get_context("fork").Pool(1) as pool:
                microseconds, megabytes = pool.apply(measure, (learner, topology, workload, scale))
            ratio = microseconds / base.setdefault((learner, topology), microseconds)
            cells += [f"{microseconds:,.0f} µs ({ratio:.1f}×), {megabytes:,.0f} MB"]
        yield cells


def main() -> None:
    """Print the method and the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", nargs="+", default=["diwe", "dela", "blend"])
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of rows; below 1, buffers may not fill")
    options = parser.parse_args()
    for learner in options.learners:
        config = TaskConfig(LearnerConfig(learner=learner))
        compile_kernels(config.learner, config.flags)
    print(METHOD.format(scale=options.scale))
    columns = [(learner, topology) for learner in options.learners for topology in ("partitioned", "shared")]
    print_table(["", *map(", ".join, columns)], table_rows(columns, options.scale))


if __name__ == "__main__":
    main()
