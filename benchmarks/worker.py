"""The worker's speed, latency, start and idle cost on real Kafka: python -m benchmarks.worker DATA.

DATA also holds the business table `flights`, for the latency on real columns.
"""

import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from benchmarks import business
from benchmarks.brokered import Deployment, Row, cpu_seconds, delay_labels, generated, kafka, on_core, working_seconds
from benchmarks.data import Stream, load_stream, print_table, stream_path, timing_options
from benchmarks.latency import measure_latency
from driftwake.formats.config import FormatConfig
from driftwake.formats.encoding import Encoder
from driftwake.records import Feature
from tests import brokers

METHOD = """\
{name}, {rows:,} rows, one partition, labels {delay} rows late, `blend` with default settings, exactly once.
What is measured runs on one core; the broker and the traffic have the others. Wall time, the median of {rounds} rounds
that take turns: for the worker from its first fetch to its last commit, for the plain loop from its first record.
"""
LABEL_DELAY = 100
FORMATS = {"json": "JSON", "avro": "Avro"}
LATENCY_SECONDS = 25


def published(bootstrap: str, path: Path, partitions: int = 1, format: str = "json") -> Deployment:
    deployment = Deployment(bootstrap, partitions, format=format)
    settings = {"bootstrap_servers": bootstrap, "name": deployment.name, "format": format, "label_delay": LABEL_DELAY}
    done = brokers.driftwake("publish", path, *brokers.flags_of(settings))
    assert done.returncode == 0, done.stderr
    return deployment


def time_worker(deployment: Deployment, rows: int) -> float:
    with deployment.worker(until_caught_up=True) as worker:
        seconds = working_seconds(worker)
        predicted = {line["partition"]: line["predicted"] for line in worker.events if line["event"] == "progress"}
        assert sum(predicted.values()) == rows, predicted
        return seconds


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


def time_to_first_prediction(bootstrap: str, **settings: object) -> float:
    """With the default format, whose reader has a kernel too."""
    deployment = Deployment(bootstrap, format="avro")
    encoded = Encoder(FormatConfig(), {}).feature(Feature("0", {"x": 1.0}, None, 0, 0))
    brokers.produce(bootstrap, f"{deployment.name}.features", [{"value": encoded}])
    with closing(deployment.predictions()) as reader:
        began = time.perf_counter()
        with deployment.worker(**settings):
            assert reader.poll(600).error() is None
            return time.perf_counter() - began


def idle_share(bootstrap: str, partitions: int, seconds: float = 10) -> float:
    deployment = Deployment(bootstrap, partitions)
    deployment.send(generated(0, 2000))
    with deployment.worker() as worker:
        deployment.wait_until_committed()
        time.sleep(1)  # until it polls as an idle worker does
        before = cpu_seconds(worker)
        time.sleep(seconds)
        return (cpu_seconds(worker) - before) / seconds


def throughput(bootstrap: str, path: Path, rows: int, rounds: int) -> float:
    """Print the rates of the worker and the plain loop. Returns the worker's on JSON."""
    inputs = {format: published(bootstrap, path, format=format) for format in FORMATS}
    times = [
        {format: (time_worker(one.anew(), rows), time_plain_loop(one, rows)) for format, one in inputs.items()}
        for _ in range(rounds)
    ]
    rates = {
        format: [rows / median(seconds) for seconds in zip(*(each[format] for each in times), strict=True)]
        for format in inputs
    }
    print_table(
        ["format", "worker, rows a second", "plain loop", "ratio (target 2×)"],
        ([FORMATS[one], f"{own:,.0f}", f"{peer:,.0f}", f"{own / peer:.2f}×"] for one, (own, peer) in rates.items()),
    )
    return rates["json"][0]


def repeated(stream: Stream) -> Iterator[Row]:
    return ((id, *pair) for id, pair in enumerate(cycle(zip(stream.rows, stream.labels, strict=True))))


def backlog(bootstrap: str, rows: Iterable[Row], partitions: int = 1) -> Deployment:
    deployment = Deployment(bootstrap, partitions)
    deployment.send(rows)
    deployment.flush()
    return deployment


def latency(bootstrap: str, stream: Stream, full_load: float) -> list[str]:
    """At half of `full_load`. Every row is labelled, so the run has many refits, and reaches those of full size."""
    load = full_load / 2
    waits = measure_latency(
        bootstrap, repeated(stream), load, seconds=LATENCY_SECONDS, label_delay=LABEL_DELAY
    ).prediction
    percentiles = quantiles(waits, n=100)
    return [
        f"feature to prediction, {stream.name} at {load:,.0f} rows a second for {LATENCY_SECONDS} s",
        f"p50 {percentiles[49] * 1e3:.0f} ms, p99 {percentiles[98] * 1e3:.0f} ms, longest {max(waits) * 1e3:.0f} ms",
        "p99 250 ms",
    ]


def latency_on_real_columns(bootstrap: str, data: Path, name: str = "flights", rows: int = 60_000) -> list[str]:
    stream = business.as_stream(name, business.read_table(business.business_folder(data), name))
    deployment = backlog(bootstrap, delay_labels(islice(repeated(stream), rows), deque(), LABEL_DELAY))
    return latency(bootstrap, stream, rows / time_worker(deployment, rows))


def spreading(bootstrap: str, rows: int = 100_000) -> None:
    def rates(partitions: int) -> list[object]:
        deployment = backlog(bootstrap, generated(0, rows), partitions)
        two = f"{rows / time_two_workers(deployment.anew()):,.0f}" if partitions == 8 else ""
        return [partitions, f"{rows / time_worker(deployment, rows):,.0f}", two]

    print(f"{rows:,} generated rows of 8 numbers, once.\n")
    print_table(["partitions", "one worker, rows a second", "two workers"], map(rates, (1, 8, 64)))


def main() -> None:
    options = timing_options(__doc__)
    stream, path = load_stream(options.data, options.set), stream_path(options.data, options.set)
    print(METHOD.format(name=options.set, rows=len(stream), delay=LABEL_DELAY, rounds=options.rounds))
    with kafka() as bootstrap, TemporaryDirectory() as empty:
        full_load, cold = throughput(bootstrap, path, len(stream), options.rounds), {"NUMBA_CACHE_DIR": empty}
        figures = [
            latency(bootstrap, stream, full_load),
            latency_on_real_columns(bootstrap, options.data),
            ["start to first prediction", f"{time_to_first_prediction(bootstrap):.1f} s", "5 s"],
            ["the same, compiling first", f"{time_to_first_prediction(bootstrap, env=cold):.0f} s", "25 s"],
            ["idle, 1 partition", f"{idle_share(bootstrap, 1):.1%} of a core", ""],
            ["idle, 16 partitions", f"{idle_share(bootstrap, 16):.1%} of a core", "2%"],
        ]
        print_table(["", "measured", "target"], figures)
        spreading(bootstrap)


if __name__ == "__main__":
    main()
