"""The speed of replay with late labels, against River and Vowpal Wabbit, in one run on one core.

python -m benchmarks.speed DATA
"""

import os
import platform
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks import business
from benchmarks.data import Run, load_stream, print_table, run_river, stream_path, timing_options
from benchmarks.vowpal_wabbit import run_vowpal_wabbit
from driftwake.files.tables.config import TableConfig
from driftwake.formats.config import FormatConfig
from driftwake.learning.config import LearnerConfig
from driftwake.learning.kernel_compiler import Kernel
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.pipeline.detect import DetectStage
from driftwake.pipeline.learn import LearnStage
from driftwake.pipeline.task import Task, compile_kernels
from driftwake.replay.driver import run_tasks
from driftwake.replay.files import RecordFiles
from driftwake.replay.sources import open_source

LEARNERS = "blend", "diwe", "dela"
DELAY = 100
STAGES = {"join": (Task, "_match"), "learn": (LearnStage, "run"), "detect": (DetectStage, "run")}
METHOD = """\
Test-then-train, on one core; CPU time, the median of {rounds} rounds that take turns.
{name}: labels {delay} rows late. River {river}: ARFClassifier(n_models=10), given every column as a float.
flights: labels 6 hours late. Vowpal Wabbit {vw}: logistic loss, 22 bits, numbers in 32 bins.
The peers have their rows in memory, and only their predicting and learning are timed.
Driftwake: default settings, all detectors on, kernels compiled beforehand.
  replay: from the first event to the last, with reading the gzipped CSV, the join and all scores.
  with files: the same, plus the first pass that checks the table, and writing predictions and flags as --out does.
Python {python} on {machine}.
"""


def time_replay(path: Path, table: TableConfig, config: TaskConfig) -> tuple[float, float]:
    """One replay's CPU seconds, and its accuracy in percent."""
    with open_source(path, 1, table, FormatConfig()) as source:
        began = time.process_time()
        summary = run_tasks(source, config)
        return time.process_time() - began, 100 * summary.accuracy


def time_with_files(path: Path, table: TableConfig, config: TaskConfig) -> float:
    """One replay's CPU seconds, with the check of the table and the writing of the output files."""
    with TemporaryDirectory() as folder:
        began = time.process_time()
        with open_source(path, 1, table, FormatConfig()) as source, RecordFiles(Path(folder), False) as files:
            run_tasks(source, config, files=files)
        return time.process_time() - began


@contextmanager
def profile() -> Iterator[Counter[tuple[str, ...]]]:
    """Add up the CPU seconds in each stage, and those in the kernels that it calls. A call takes a whole batch."""
    seconds, path = Counter[tuple[str, ...]](), []

    def timed(name: str, method: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **keywords: object) -> object:
            path.append(name)
            began = time.process_time()
            result = method(*arguments, **keywords)
            seconds[tuple(path)] += time.process_time() - began
            path.pop()
            return result

        return call

    with ExitStack() as stack:
        for name, (owner, method) in (STAGES | {"kernel": (Kernel, "__call__")}).items():
            stack.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        yield seconds


def time_parts(path: Path, table: TableConfig, config: TaskConfig) -> list[float]:
    """One replay's seconds in the join, in learning and detecting inside and outside kernels, elsewhere, and in all."""
    with profile() as seconds:
        total, _ = time_replay(path, table, config)
    parts = [seconds["join",]]
    for stage in "learn", "detect":
        parts += [seconds[stage, "kernel"], seconds[stage,] - seconds[stage, "kernel"]]
    return [*parts, total - sum(parts), total]


def compare(peer: str, run_peer: Callable[[], Run], path: Path, table: TableConfig, rounds: int) -> None:
    """Print each learner's speed against a peer's, and where its time goes."""
    join = JoinConfig(label_timeout="30d") if table.time else JoinConfig()
    configs = {learner: TaskConfig(LearnerConfig(learner=learner), join=join) for learner in LEARNERS}
    peer_rounds, measured = [], {learner: [] for learner in LEARNERS}
    for config in configs.values():
        compile_kernels(config.learner, config.flags)
    for _ in range(rounds):
        run = run_peer()
        peer_rounds.append(run.seconds)
        rows, peer_accuracy = len(run.truths), run.accuracy
        del run
        for learner, config in configs.items():
            replay = path, table, config
            measured[learner].append((*time_replay(*replay), time_with_files(*replay), *time_parts(*replay)))

    base = median(peer_rounds)
    speeds, breakdown = [[peer, f"{peer_accuracy:.2f}%", f"{base / rows * 1e6:.1f}", "1×", ""]], []
    for learner in LEARNERS:
        seconds, accuracy, with_files, *parts = map(median, zip(*measured[learner], strict=True))
        ratios = f"{base / seconds:.2f}×", f"{base / with_files:.2f}×"
        speeds.append([learner, f"{accuracy:.2f}%", f"{seconds / rows * 1e6:.1f}", *ratios])
        breakdown.append([learner, *(f"{part / rows * 1e6:.1f}" for part in parts)])
    print_table([path.name, "accuracy", "µs a row", "replay", "with files"], speeds)
    columns = "join", "learn: kernels", "learn: Python", "detect: kernels", "detect: Python", "the rest", "in all"
    print_table(["µs a row", *columns], breakdown)


def main() -> None:
    """Print the method, and then the two comparisons."""
    options = timing_options(__doc__)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    versions = {"river": version("river"), "vw": version("vowpalwabbit"), "python": platform.python_version()}
    print(METHOD.format(name=options.set, delay=DELAY, rounds=options.rounds, machine=platform.machine(), **versions))

    stream, path = load_stream(options.data, options.set), stream_path(options.data, options.set)
    compare("River's forest", lambda: run_river(stream, DELAY), path, TableConfig(label_delay=DELAY), options.rounds)

    folder = business.business_folder(options.data)
    flights = business.as_stream("flights", business.read_table(folder, "flights"))
    table = TableConfig(id="id", time="time", label_time="label_time")
    compare("Vowpal Wabbit", lambda: run_vowpal_wabbit(flights), stream_path(folder, "flights"), table, options.rounds)


if __name__ == "__main__":
    main()
