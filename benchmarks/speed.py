"""The speed of replay relative to River's adaptive random forest, in one run on one core.

python -m benchmarks.speed DATA
"""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.data import load_stream, print_table, run_river, stream_path, timing_options
from driftwake.drift.detector import DriftDetector
from driftwake.files.tables.config import TableConfig
from driftwake.formats.config import FormatConfig
from driftwake.learning.blend.learner import Blend
from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.learner import Dela
from driftwake.learning.diwe.learner import Diwe
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.task import compile_kernels
from driftwake.replay.driver import run_tasks
from driftwake.replay.files import RecordFiles
from driftwake.replay.sources import open_source

LEARNERS = {"diwe": (Diwe, "apply"), "dela": (Dela, "apply"), "blend": (Blend, "apply_derived")}
METHOD = """\
{name}, {rows:,} rows, test-then-train, on one core; CPU time, the median of {rounds} rounds that take turns.
River {river}: ARFClassifier(n_models=10), given every column as a float. Only its predicting and learning are timed.
Driftwake: default settings, both levels of flags on, kernels compiled beforehand.
  replay: from the first event to the last, with parsing the gzipped CSV, the join and all scores.
  with files: the same, plus the first pass that checks the table, and writing predictions and flags as --out does.
Python {python} on {machine}.
"""


@contextmanager
def time_calls(owner: type, name: str) -> Iterator[list[float]]:
    """Record the CPU seconds of each call of a method. A call takes a whole batch, so the overhead is negligible."""
    method, seconds = getattr(owner, name), []

    def timed(*arguments: object) -> object:
        began = time.process_time()
        result = method(*arguments)
        seconds.append(time.process_time() - began)
        return result

    with patch.object(owner, name, timed):
        yield seconds
    if not seconds:
        raise RuntimeError(f"{owner.__name__}.{name} was never called, so its time is unknown")


def time_replay(path: Path, config: TaskConfig) -> tuple[float, float, float, float]:
    """One replay's CPU seconds in all, in the learner and in the drift detector, and the accuracy in percent."""
    with (
        open_source(path, 1, TableConfig(), FormatConfig()) as source,
        time_calls(*LEARNERS[config.learner.learner]) as learning,
        time_calls(DriftDetector, "update") as detecting,
    ):
        began = time.process_time()
        summary = run_tasks(source, config)
        return time.process_time() - began, sum(learning), sum(detecting), 100 * summary.accuracy


def time_with_files(path: Path, config: TaskConfig) -> float:
    """One replay's CPU seconds, with the check of the table and the writing of the output files."""
    with TemporaryDirectory() as folder:
        began = time.process_time()
        with open_source(path, 1, TableConfig(), FormatConfig()) as source, RecordFiles(Path(folder), False) as files:
            run_tasks(source, config, files=files)
        return time.process_time() - began


def main() -> None:
    """Print the method, each learner's speed, and where its time goes."""
    options = timing_options(__doc__)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    stream, path = load_stream(options.data, options.set), stream_path(options.data, options.set)
    configs = {learner: TaskConfig(LearnerConfig(learner=learner)) for learner in LEARNERS}
    for config in configs.values():
        compile_kernels(config.learner, config.flags)
    versions = {"river": version("river"), "python": platform.python_version(), "machine": platform.machine()}
    print(METHOD.format(name=options.set, rows=len(stream), rounds=options.rounds, **versions))

    river_rounds, rounds = [], {learner: [] for learner in LEARNERS}
    for _ in range(options.rounds):
        run = run_river(stream)
        river_rounds.append(run.seconds)
        for learner, config in configs.items():
            rounds[learner].append((*time_replay(path, config), time_with_files(path, config)))

    river_seconds = median(river_rounds)
    rows = [["River's forest", f"{run.accuracy:.2f}%", f"{len(stream) / river_seconds:,.0f}", "1.0×", ""]]
    breakdown = []
    for learner in LEARNERS:
        seconds, learning, detecting, accuracy, with_files = map(median, zip(*rounds[learner], strict=True))
        speed = [
            f"{len(stream) / seconds:,.0f}",
            f"{river_seconds / seconds:.1f}×",
            f"{river_seconds / with_files:.1f}×",
        ]
        rows.append([learner, f"{accuracy:.2f}%", *speed])
        parts = learning, detecting, seconds - learning - detecting, seconds
        breakdown.append([learner, *(f"{part / len(stream) * 1e6:.0f}" for part in parts)])
    print_table(["learner", "accuracy", "rows a second", "replay", "with files"], rows)
    print_table(["µs a row", "learner", "drift detector", "the rest", "in all"], breakdown)


if __name__ == "__main__":
    main()
