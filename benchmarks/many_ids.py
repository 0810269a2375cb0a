"""The cost of ids by their number: python -m benchmarks.many_ids."""

import argparse
import time
import tracemalloc
from statistics import median

import numpy as np

from benchmarks.data import NO_FLAGS, print_table
from driftwake.learning.batches import Interleaving, TrainingBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model import Model
from driftwake.pipeline.task import compile_kernels
from driftwake.records import Features

DISTINCT = (3_000, 30_000, 300_000, 3_000_000)
"""Of each of three id features, drawn uniformly, which is the worst case for a cache."""
_BATCH_ROWS = 1000


def run(distinct: int, rows: int) -> tuple[Model, float]:
    """The blend after a test-then-train run, and its CPU microseconds for each row."""
    random, model, seconds = np.random.default_rng(1), Model(LearnerConfig()), 0.0
    for _ in range(rows // _BATCH_ROWS):
        ids, amounts = random.integers(distinct, size=(_BATCH_ROWS, 3)), random.lognormal(size=_BATCH_ROWS)
        features: list[Features] = [
            {"card": f"c{card}", "shop": f"s{shop}", "device": f"d{device}", "amount": amount}
            for (card, shop, device), amount in zip(ids.tolist(), amounts.tolist(), strict=True)
        ]
        labels = np.where(random.random(_BATCH_ROWS) < 0.02 + 0.5 * (ids[:, 1] % 20 == 0), "yes", "no").tolist()
        began = time.process_time()
        model.apply(
            features, TrainingBatch(features, labels, [b""] * len(labels)), Interleaving.test_then_train(len(labels))
        )
        seconds += time.process_time() - began
    return model, 1e6 * seconds / rows


def megabytes(distinct: int, rows: int) -> tuple[int, float]:
    """The categories in the history after a run, and all the memory that the model then holds."""
    tracemalloc.start()
    model, _ = run(distinct, rows)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return len(model.history or ()), held / 1e6


def main() -> None:
    """Print a row for each number of ids."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compile_kernels(LearnerConfig(), NO_FLAGS)
    rounds = [[run(distinct, options.rows)[1] for distinct in DISTINCT] for _ in range(options.rounds)]
    times = [median(column) for column in zip(*rounds, strict=True)]
    print_table(
        ["values of each id", "time for a row", "categories in the history", "the model's memory"],
        (
            [f"{distinct:,}", f"{spent:.0f} µs ({spent / times[0]:.2f}×)", f"{kept:,}", f"{held:.0f} MB"]
            for distinct, spent in zip(DISTINCT, times, strict=True)
            for kept, held in [megabytes(distinct, options.rows)]
        ),
    )


if __name__ == "__main__":
    main()
