"""Large state, long runs and recovery on real Kafka: python -m benchmarks.scale [PART ...]."""

import argparse
import time
from contextlib import ExitStack, closing

from benchmarks.brokered import (
    Deployment,
    generated,
    kafka,
    megabytes,
    restore_seconds,
    rows_per_second,
    working_seconds,
)
from benchmarks.data import print_table
from benchmarks.disk_scale import churn, disk, disk_replay
from benchmarks.wide_records import wide
from tests import brokers

LABELLED = 30_000


def labelled_rate(deployment: Deployment, worker: brokers.WorkerProcess, first: int) -> float:
    return rows_per_second(deployment, worker, generated(first, LABELLED), LABELLED)


def waiting(bootstrap: str, size: int) -> None:
    """One partition in which `size` features wait. Churn then replaces every one of them."""
    deployment, figures = Deployment(bootstrap), []
    settings = {"max_pending": size + LABELLED}
    with deployment.worker(**settings) as worker:
        worker.wait_for_log("partition restored")
        labelled_rate(deployment, worker, 0)  # warms the model up, so that the waiting features carry real contexts
        empty = labelled_rate(deployment, worker, LABELLED)
        deployment.send(generated(10 * size, size, labelled=False))
        deployment.wait_until_committed()
        full = labelled_rate(deployment, worker, 2 * LABELLED)
        figures.append(["peak memory", f"{megabytes(worker):.0f} MB", "600 MB"])
        figures.append(["throughput against an empty join", f"{full / empty:.0%}", "75%"])
    with deployment.worker(**settings) as worker:
        figures.append(["restore after SIGKILL", f"{restore_seconds(worker):.1f} s", "20 s"])
        figures.append(["peak memory of that restore", f"{megabytes(worker):.0f} MB", "600 MB"])
        deployment.send(generated(20 * size, size + LABELLED, labelled=False))
        deployment.wait_until_committed()
        figures.append(["peak memory after churn", f"{megabytes(worker):.0f} MB", "600 MB"])
    with deployment.worker(**settings) as worker:
        figures.append(["restore right after churn", f"{restore_seconds(worker):.1f} s", "20 s"])
        figures.append(["peak memory of that restore", f"{megabytes(worker):.0f} MB", "600 MB"])
    deployment.send(generated(30 * size, 1, labelled=False))
    deployment.flush()
    with deployment.worker(default_label="no", label_timeout="1ms", until_caught_up=True, **settings) as worker:
        seconds, failures = working_seconds(worker), worker.log.count("a transaction failed")
        left = [line["waiting"] for line in worker.events if line["event"] == "progress"][-1]
        outcome = f"{seconds:.0f} s, {failures} aborts, {left:,} left"
        figures.append(["all time out at once and are learned", outcome, "no abort"])
    print_table([f"{size:,} waiting features of 8 numbers", "measured", "target"], figures)


def events(bootstrap: str, size: int) -> None:
    """Five times `size` events, half of them labels, through one partition."""
    deployment, step = Deployment(bootstrap), size // 4

    def after(first: int) -> list[str]:
        deployment.send(generated(first, step))
        deployment.wait_until_committed()
        state = brokers.read_topic(bootstrap, f"{deployment.name}.state")
        stored = sum(len(message.value() or b"") for message in state) / 1e6
        return [f"{2 * (first + step):,}", f"{megabytes(worker, 'VmRSS'):.0f} MB", f"{stored:.0f} MB"]

    with deployment.worker() as worker:
        print_table(["events", "worker's memory", "values in the state topic"], map(after, range(0, 10 * step, step)))


def partitions(bootstrap: str, size: int) -> None:
    """Enough rows to fill every model's buffers."""
    deployment = Deployment(bootstrap, 64)
    deployment.send(generated(0, size // 3))
    with deployment.worker() as worker:
        deployment.wait_until_committed()
        figures = [["peak memory", f"{megabytes(worker):.0f} MB", "1,000 MB"]]
    print_table([f"64 partitions on one worker, {size // 3:,} rows", "measured", "target"], figures)


def longest_output_gap(bootstrap: str, restart: bool) -> list[str]:
    """Under a trickle of traffic, the longest that any partition shows no new prediction after a SIGKILL."""
    deployment = Deployment(bootstrap, 2)
    deployment.send(generated(0, 20_000))
    with ExitStack() as stack:
        victim = stack.enter_context(deployment.worker())
        deployment.wait_until_committed()
        if not restart:
            (successor := stack.enter_context(deployment.worker())).wait_for_log("partition restored")
        reader, resumed_after, first = stack.enter_context(closing(deployment.predictions())), {}, 20_000
        killed, first_after, kill_at = None, None, time.perf_counter() + 3
        while len(resumed_after) < 2:
            deployment.send(generated(first, 10))
            first += 10
            for message in reader.consume(50_000, 0.02):
                if killed and int(message.key()) >= first_after:
                    resumed_after.setdefault(message.partition(), time.perf_counter() - killed)
            if not killed and time.perf_counter() > kill_at:
                victim.kill()
                killed, first_after = time.perf_counter(), first
                if restart:
                    successor = stack.enter_context(deployment.worker())
        return [f"{max(resumed_after.values()):.1f} s", f"{restore_seconds(successor):.1f} s"]


def recovery(bootstrap: str, _size: int) -> None:
    cases = [("it is started again", True, "10 s"), ("another takes over", False, "25 s")]
    print_table(
        ["a worker is killed, and", "output resumes after", "of which restore", "target, without restore"],
        ([case, *longest_output_gap(bootstrap, restart), target] for case, restart, target in cases),
    )


def main() -> None:
    parts = {part.__name__: part for part in (waiting, disk, disk_replay, churn, wide, events, partitions, recovery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--size", type=int, default=1_000_000, help="scales every part")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    print("`blend` with default settings, on JSON. The worker has one core, and the broker the others.\n")
    with kafka() as bootstrap:
        for name in options.parts or parts:
            parts[name](bootstrap, options.size)


if __name__ == "__main__":
    main()
