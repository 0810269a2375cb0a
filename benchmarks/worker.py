"""The worker's speed, latency, start and idle cost on real Kafka: python -m benchmarks.worker DATA."""

import json
import subprocess
import sys
import time
from contextlib import closing
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from benchmarks.brokered import Deployment, cpu_seconds, generated, kafka, on_core, working_seconds
from benchmarks.data import load_stream, print_table, stream_path, timing_options
from benchmarks.latency import measure_latency
from tests import brokers

METHOD = """\
{name}, {rows:,} rows, one partition, labels 100 rows late, `blend` with default settings, exactly once.
What is measured runs on one core; the broker and the traffic have the others. Wall time from the first record to the
last commit, the median of {rounds} rounds that take turns.
"""
LATE = "--label-delay", 100


def published(bootstrap: str, path: Path, partitions: int = 1, format: str = "json") -> Deployment:
    deployment = Deployment(bootstrap, partitions, format=format)
    done = brokers.driftwake(
        "publish", path, "--bootstrap-servers", bootstrap, "--name", deployment.name, "--format", format, *LATE
    )
    assert done.returncode == 0, done.stderr
    return deployment


def time_worker(deployment: Deployment) -> float:
    with deployment.worker(until_caught_up=True) as worker:
        return working_seconds(worker)


def time_two_workers(deployment: Deployment) -> float:
    """The second shares its core with the broker."""
    with deployment.worker(until_caught_up=True) as first, deployment.worker(0, until_caught_up=True) as second:
        return working_seconds(first, second)


def time_plain_loop(deployment: Deployment, rows: int) -> float:
    command = [
        sys.executable,
        "-m",
        "benchmarks.plain_loop",
        deployment.bootstrap,
        deployment.name,
        str(rows),
        deployment.settings["format"],
    ]
    with on_core():
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def time_replay(path: Path) -> float:
    with on_core():
        return json.loads(brokers.driftwake("replay", path, *LATE, "--json").stdout)["seconds"]


def time_to_first_prediction(bootstrap: str, **settings: object) -> float:
    deployment = Deployment(bootstrap)
    deployment.send(generated(0, 1))
    deployment.flush()
    with closing(deployment.predictions()) as reader:
        began = time.perf_counter()
        with deployment.worker(**settings):
            assert reader.poll(600).error() is None
            return time.perf_counter() - began


def idle_share(bootstrap: str, partitions: int, seconds: float = 15) -> float:
    deployment = Deployment(bootstrap, partitions)
    deployment.send(generated(0, 2000))
    with deployment.worker() as worker:
        deployment.wait_until_committed()
        before = cpu_seconds(worker)
        time.sleep(seconds)
        return (cpu_seconds(worker) - before) / seconds


def throughput(bootstrap: str, path: Path, rows: int, rounds: int) -> dict[str, float]:
    runs = {
        "worker, JSON": lambda: time_worker(published(bootstrap, path)),
        "worker, Avro": lambda: time_worker(published(bootstrap, path, format="avro")),
        "replay": lambda: time_replay(path),
        "plain loop, JSON": lambda: time_plain_loop(published(bootstrap, path), rows),
        "plain loop, Avro": lambda: time_plain_loop(published(bootstrap, path, format="avro"), rows),
    }
    times = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    return {name: rows / median(each[name] for each in times) for name in runs}


def spreading(bootstrap: str, rows: int = 100_000) -> None:
    def rate(partitions: int, run=time_worker) -> str:
        deployment = Deployment(bootstrap, partitions)
        deployment.send(generated(0, rows))
        deployment.flush()
        return f"{rows / run(deployment):,.0f}"

    print(f"{rows:,} generated rows of 8 numbers, once.\n")
    table = ([count, rate(count), rate(count, time_two_workers) if count == 8 else ""] for count in (1, 8, 64))
    print_table(["partitions", "one worker, rows a second", "two workers"], table)


def main() -> None:
    options = timing_options(__doc__)
    stream, path = load_stream(options.data, options.set), stream_path(options.data, options.set)
    print(METHOD.format(name=options.set, rows=len(stream), rounds=options.rounds))
    with kafka() as bootstrap, TemporaryDirectory() as empty:
        rates = throughput(bootstrap, path, len(stream), options.rounds)
        peers, replay = (rates["plain loop, JSON"], rates["plain loop, Avro"]), rates["replay"]
        print_table(
            [
                "",
                "rows a second",
                "against the plain loop on JSON (target 1.2×)",
                "on Avro",
                "against replay (target 60%)",
            ],
            (
                [name, f"{rate:,.0f}", *(f"{rate / peer:.2f}×" for peer in peers), f"{rate / replay:.0%}"]
                for name, rate in rates.items()
            ),
        )
        load = rates["worker, JSON"] / 2
        rows = ((id, *pair) for id, pair in enumerate(cycle(zip(stream.rows, stream.labels, strict=True))))
        percentiles = quantiles(measure_latency(bootstrap, rows, load).prediction, n=100)
        cold = {"env": {"NUMBA_CACHE_DIR": empty}}
        figures = [
            [
                f"latency at {load:,.0f} rows a second",
                f"p50 {percentiles[49] * 1e3:.0f} ms, p99 {percentiles[98] * 1e3:.0f} ms",
                "250 ms",
            ],
            ["start to first prediction", f"{time_to_first_prediction(bootstrap):.1f} s", "5 s"],
            ["the same, compiling first", f"{time_to_first_prediction(bootstrap, **cold):.0f} s", ""],
            *([f"idle, {n} partitions", f"{idle_share(bootstrap, n):.1%} of a core", "3%"] for n in (1, 16)),
        ]
        print_table(["", "measured", "target"], figures)
        spreading(bootstrap)


if __name__ == "__main__":
    main()
