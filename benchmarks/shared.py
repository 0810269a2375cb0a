"""The shared topology on real Kafka, beside the partitioned one: python -m benchmarks.shared DATA [PART ...]."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from benchmarks import business
from benchmarks.brokered import generated, kafka
from benchmarks.data import Stream, print_table
from benchmarks.flag_scores import confirmed, started
from benchmarks.label_changes import measure
from benchmarks.latency import measure_latency
from benchmarks.planted import ready_streams
from benchmarks.shared_runs import Record, Setup, in_time_order, run_on_kafka
from benchmarks.task_runs import LABEL_DELAY

TABLES = "cards", "access", "clicks"
ONE = Setup("partitioned", partitions=1, workers=1)
LIVE = Setup(live_rate=1500)
SAMPLES = 0.3, 0.1, 0.03
LOADS = (200, 8, 1), (200, 8, 2), (2000, 1, 1), (2000, 8, 1)
"""Rows a second, partitions and workers. A second worker shares its core with the broker and the traffic."""
ROUNDS = 3
_START = 1_700_000_000_000
_SCORING = {"label_timeout": "30d", "confirmed_flags": False, "below_alpha_flags": False}


def business_stream(data: Path, name: str) -> tuple[Stream, list[Record]]:
    table = business.read_table(business.business_folder(data), name)
    times = ([int(row[column]) * 1000 for row in table] for column in ("time", "label_time"))
    return business.as_stream(name, table), in_time_order(*times)


def steady_records(rows: int) -> list[Record]:
    """A row a second, and each label `LABEL_DELAY` rows late."""
    return in_time_order(*([_START + 1000 * (row + delay) for row in range(rows)] for delay in (0, LABEL_DELAY)))


def score_rows(bootstrap: str, data: Path, setups: dict[str, Setup]) -> Iterator[list[object]]:
    """The first of the setups is the reference."""
    for name in TABLES:
        stream, records = business_stream(data, name)
        reference = None
        for label, setup in setups.items():
            scores = business.score(run_on_kafka(bootstrap, stream, records, setup, **_SCORING))
            reference = reference or scores.log_loss
            yield [
                name,
                label,
                f"{scores.log_loss:.4f}",
                f"{scores.log_loss / reference - 1:+.1%}",
                f"{scores.roc_auc:.3f}",
            ]


def flag_rows(bootstrap: str, data: Path) -> Iterator[list[object]]:
    for planted in ready_streams(data):
        records = steady_records(len(planted.stable))
        for label, setup in {"one partition": ONE, "shared, backlog": Setup(), "shared, live": LIVE}.items():
            quiet, changed = (
                run_on_kafka(bootstrap, stream, records, setup, below_alpha_flags=False)
                for stream in (planted.stable, planted.changed)
            )
            found, false = measure(planted, changed), f"{len(confirmed(quiet)) / len(planted.stable):.2%}"
            episodes = [len(started(quiet, cause)) for cause in ("label_changed", "stopped_arriving", "input_changed")]
            shares = f"{found.precision:.0%}", f"{found.recall:.0%}"
            yield [planted.name, label, false, " / ".join(map(str, episodes)), found.wait, found.episodes, *shares]


def numbers(rows: int) -> tuple[Stream, list[Record]]:
    _, features, labels = zip(*generated(0, rows), strict=True)
    return Stream("8 numbers", list(features), list(labels)), steady_records(rows)


def rates(bootstrap: str, stream: Stream, records: list[Record], setups: list[Setup], rounds: int) -> list[float]:
    """Rows a second with each setup: the median of rounds in which they take turns."""
    runs = [
        [run_on_kafka(bootstrap, stream, records, one, label_timeout="30d").seconds for one in setups]
        for _ in range(rounds)
    ]
    return [len(stream) / median(seconds) for seconds in zip(*runs, strict=True)]


def throughput_rows(bootstrap: str, data: Path) -> Iterator[list[object]]:
    for stream, records in numbers(50_000), business_stream(data, "access"):
        for partitions in 1, 24:
            setups = [Setup(topology, partitions, workers=1) for topology in ("partitioned", "shared")]
            partitioned, shared = rates(bootstrap, stream, records, setups, ROUNDS)
            yield [stream.name, partitions, f"{partitioned:,.0f}", f"{shared:,.0f}", f"{shared / partitioned:.0%}"]


def scaling_rows(bootstrap: str) -> Iterator[list[object]]:
    stream, records = numbers(200_000)
    for share in 1, 0.1, 0.01:
        found = rates(bootstrap, stream, records, [Setup("shared", 8, count, None, share) for count in (1, 2)], 1)
        yield [share, *(f"{rate:,.0f}" for rate in found)]


def latency_rows(bootstrap: str) -> Iterator[list[object]]:
    for rate, partitions, workers in LOADS:
        topologies = "partitioned", "shared"
        runs = [
            [
                measure_latency(bootstrap, generated(0, 10**9), rate, partitions, workers, topology=one)
                for one in topologies
            ]
            for _ in range(ROUNDS)
        ]
        for topology, own in zip(topologies, zip(*runs, strict=True), strict=True):
            cuts = [[quantiles(waits, n=100) for waits in each] for each in zip(*own, strict=True)]
            figures = [f"{median(one[at] for one in each) * 1000:.0f}" for each in cuts for at in (49, 98)]
            yield [f"{rate:,}", partitions, workers, topology, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data folder with business/ and planted/")
    parser.add_argument("parts", nargs="*", help="accuracy, sampling, flags, throughput, scaling, latency; or all")
    options = parser.parse_args()
    data, scores = options.data, ["table", "run", "log loss", "against one partition", "ROC AUC"]
    spread = {"24, partitioned": Setup("partitioned"), "24, shared, backlog": Setup(), "24, shared, live": LIVE}
    sampled = {f"join_sample {share}": Setup(join_sample=share) for share in SAMPLES}
    sampled["one partition, join_sample 0.1"] = ONE._replace(join_sample=0.1)
    found = ["wait", "episodes", "flags in segment", "outdated flagged"]
    latencies = [f"{hop}, {at} ms" for hop in ("feature to prediction", "label to model") for at in ("p50", "p99")]
    with kafka() as bootstrap:
        tables = {
            "accuracy": (scores, score_rows(bootstrap, data, {"one partition": ONE} | spread)),
            "sampling": (scores, score_rows(bootstrap, data, {"one partition": ONE} | sampled)),
            "flags": (["stream", "run", "stable: confirmed", "stable: episodes", *found], flag_rows(bootstrap, data)),
            "throughput": (["rows", "partitions", "partitioned", "shared", "ratio"], throughput_rows(bootstrap, data)),
            "scaling": (["join_sample", "one worker", "two workers"], scaling_rows(bootstrap)),
            "latency": (["rows a second", "partitions", "workers", "topology", *latencies], latency_rows(bootstrap)),
        }
        if unknown := set(options.parts).difference(tables):
            parser.error(f"there is no part {min(unknown)!r}")
        for part in options.parts or tables:
            print_table(*tables[part])


if __name__ == "__main__":
    main()
