"""The parts of `benchmarks.scale` that keep the join on disk, with `state_dir`."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import harmonic_mean
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.brokered import Deployment, cpu_seconds, megabytes, on_core, restore_seconds, rows_per_second
from benchmarks.data import print_table
from driftwake.records import Features
from driftwake.state.directory import stores_on_disk
from driftwake.state.manifest import MANIFEST_KEY, Manifest
from tests import brokers
from tests.brokers.processes import COMMAND

_NAMES = [f"x{column}" for column in range(8)]
_ROWS, _ROUNDS = 50_000, 6
"""Of one measurement of throughput, and how many of them take turns with those of the empty join."""
_LONG_WAIT = {"label_timeout": "60d"}


class Payments:
    """Rows of 8 numbers, with scattered ids of 16 digits. Their concept is fixed, so that labels may take any order."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self.sent = 0
        self._classes = bytearray()
        """Of each row: 0 or 1, or 2 once its label is sent."""

    def unlabelled(self, count: int) -> Iterator[tuple[int, Features, None]]:
        for start in range(0, count, 10_000):
            for values in self._random.random((min(10_000, count - start), 8)).tolist():
                self._classes.append(values[0] + values[1] > 1)
                self.sent += 1
                yield _id(self.sent - 1), dict(zip(_NAMES, values, strict=True)), None

    def labelled(self, count: int, among: int = 1) -> Iterator[tuple[int, Features | None, str | None]]:
        """New rows, each followed by the label of any one of the latest `among` that has none."""
        for row in self.unlabelled(count):
            yield row
            while self._classes[number := self.sent - 1 - int(self._random.integers(among))] == 2:
                pass
            yield _id(number), None, ("no", "yes")[self._classes[number]]
            self._classes[number] = 2


def _id(number: int) -> int:
    return 10**15 + number * 5_562_305_898_749_053 % (9 * 10**15)


def _disk_megabytes(state_dir: str, deployment: Deployment) -> float:
    return sum(stores_on_disk(Path(state_dir), deployment.name).values()) / 1e6


def disk(bootstrap: str, size: int) -> None:
    """One partition in which three times `size` features wait on disk, and then the same in memory."""
    deployment, rows, waiting = Deployment(bootstrap), Payments(), 3 * size
    settings = _LONG_WAIT | {"max_pending": 2 * waiting}
    with TemporaryDirectory() as folder, TemporaryDirectory() as new:
        with deployment.worker(state_dir=folder, **settings) as worker:
            deployment.send(rows.labelled(_ROWS))  # so that what waits carries a real model's contexts
            deployment.send(rows.unlabelled(waiting))
            deployment.wait_until_committed()
            throughput = _against_an_empty_join(deployment, worker, rows, waiting, _ROUNDS)
            figures = [
                ["peak memory", f"{megabytes(worker):.0f} MB", "750 MB"],
                ["on disk", f"{_disk_megabytes(folder, deployment):,.0f} MB", ""],
                ["throughput with labels in random order, against an empty join in memory", throughput, "60%"],
            ]
        restores = []
        for state in {"state_dir": folder}, {"state_dir": new}, {}:
            began = time.perf_counter()
            with deployment.worker(**state, **settings) as worker:
                restores.append((restore_seconds(worker), time.perf_counter() - began, megabytes(worker)))
                if not state:
                    throughput = _against_an_empty_join(deployment, worker, rows, waiting, _ROUNDS // 2)
                    figures.append(["the same with all of them in memory", throughput, ""])
    cases = "restart after SIGKILL on the same folder", "restore into an empty folder", "restore into memory"
    for case, (seconds, whole, peak) in zip(cases, restores, strict=True):
        faster = f"{seconds / restores[0][0]:.1f}×, or {whole / restores[0][1]:.1f}×"
        measured = f"{seconds:.1f} s, or {whole:.1f} s with the process's start ({faster}); {peak:.0f} MB"
        figures.append([case, measured, "5× the first" * (case != cases[0])])
    print_table([f"{waiting:,} waiting features of 8 numbers, on disk", "measured", "target"], figures)


def _against_an_empty_join(
    deployment: Deployment, worker: brokers.WorkerProcess, rows: Payments, waiting: int, rounds: int
) -> str:
    """Each row is a new feature and a label: of any feature that waits or, in the empty join, of that same one."""
    empty, other_rows = Deployment(deployment.bootstrap), Payments()
    with empty.worker() as other:
        empty.send(other_rows.labelled(_ROWS))
        empty.wait_until_committed()
        cpu_before = cpu_seconds(other), cpu_seconds(worker)
        rates = [
            (
                rows_per_second(empty, other, other_rows.labelled(_ROWS), _ROWS),
                rows_per_second(deployment, worker, rows.labelled(_ROWS, among=waiting), _ROWS),
            )
            for _ in range(rounds)
        ]
        deployment.wait_until_committed()
        # This also counts compaction that goes on between the rounds.
        by_cpu = (cpu_seconds(other) - cpu_before[0]) / (cpu_seconds(worker) - cpu_before[1])
    ratios = sorted(full / none_waiting for none_waiting, full in rates)
    none_waiting, full = map(harmonic_mean, zip(*rates, strict=True))
    spread = f"{ratios[0]:.0%} to {ratios[-1]:.0%}; {by_cpu:.0%} by CPU time"
    return f"{full / none_waiting:.0%} ({spread}), {full:,.0f} rows a second"


def churn(bootstrap: str, size: int) -> None:
    """`size` features wait on disk, and then ten times as many. Churn replaces every one.

    One in 20 of them leaves by its label, in random order, and the rest oldest first.
    """

    def figures(waiting: int) -> tuple[float, float, float, float]:
        deployment, rows, largest, step = Deployment(bootstrap), Payments(), 0.0, size // 5
        with (
            TemporaryDirectory() as folder,
            deployment.worker(state_dir=folder, max_pending=waiting, **_LONG_WAIT) as worker,
        ):
            deployment.send(rows.labelled(_ROWS))
            for start in range(0, 2 * waiting, step):
                labelled = step // 20 * (start >= waiting)
                deployment.send(rows.unlabelled(step - labelled))
                deployment.send(rows.labelled(labelled, among=waiting // 2))
                deployment.wait_until_committed(lag=step)
                largest = max(largest, _disk_megabytes(folder, deployment))
            deployment.wait_until_committed()
            stored = _stored_bytes(deployment)
            return megabytes(worker), _disk_megabytes(folder, deployment), largest, stored / 1e6

    few, many = figures(size), figures(10 * size)
    names = "peak memory, MB (target 1.2×)", "on disk at the end, MB", "the most on disk, MB", "the stored values, MB"
    print_table(
        ["waiting on disk, with churn", f"{size:,}", f"{10 * size:,}", "ratio"],
        [
            [name, f"{one:,.0f}", f"{other:,.0f}", f"{other / one:.2f}×"]
            for name, one, other in zip(names, few, many, strict=True)
        ],
    )


def _stored_bytes(deployment: Deployment) -> int:
    """Of the waiting features, by the changelog's last manifest."""
    topic = f"{deployment.name}.state"
    with closing(deployment.reader(topic, max(brokers.end_offsets(deployment.bootstrap, topic)[0] - 10, 0))) as reader:
        while not (heads := [one.value() for one in reader.consume(10, 1) if one.key() == MANIFEST_KEY]):
            pass
    return Manifest.from_bytes(heads[-1]).stores["feature"].size


def disk_replay(_bootstrap: str, size: int) -> None:
    """A table whose labels come three times `size` rows late, so that as many wait. They leave in order."""
    waiting = 3 * size
    with TemporaryDirectory() as name:
        table = Path(name, "table.csv")
        with table.open("w") as file:
            print("id", *_NAMES, "label", sep=",", file=file)
            for number, (id, features, _) in enumerate(Payments().unlabelled(waiting + size // 10)):
                label = ("no", "yes")[features["x0"] + features["x1"] > 1] if number % 10 == 0 else ""
                print(id, *features.values(), label, sep=",", file=file)
        flags = ["--id", "id", "--label-delay", waiting, "--max-pending", 2 * waiting, "--json"]
        on_disk, in_memory = _replay(table, *flags, "--state-dir", name), _replay(table, *flags)
    summaries = [summary | {"seconds": 0, "rows_per_second": 0} for summary, _ in (on_disk, in_memory)]
    print_table(
        [f"replay with {waiting:,} waiting", "on disk", "in memory", "target"],
        [
            ["peak memory", f"{on_disk[1]:.0f} MB", f"{in_memory[1]:.0f} MB", "750 MB"],
            ["speed", f"{in_memory[0]['seconds'] / on_disk[0]['seconds']:.0%}", "100%", ""],
            ["the summaries are equal", str(summaries[0] == summaries[1]), "", "True"],
        ],
    )


def _replay(*arguments: object) -> tuple[dict, float]:
    """The summary, and the peak megabytes."""
    with on_core():
        process = subprocess.Popen([*COMMAND, "replay", *map(str, arguments)], stdout=subprocess.PIPE)
    with process:
        summary = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the replay failed")
    return json.loads(summary), usage.ru_maxrss * 1024 / 1e6
