"""A stream through real workers on topics that are not co-partitioned, as a backlog or live."""

import time
from contextlib import ExitStack
from typing import NamedTuple

import msgspec
from confluent_kafka import Producer

from benchmarks.brokered import on_core, working_seconds
from benchmarks.data import Run, Stream
from driftwake.records import DriftEvent, DriftFlag, Prediction, Side
from tests import brokers


class Setup(NamedTuple):
    """A deployment, and how the stream reaches it."""

    topology: str = "shared"
    partitions: int = 24
    workers: int = 2
    live_rate: float | None = None
    """Rows a second, sent to workers that run. With None, all is sent before they start."""
    join_sample: float = 1.0


class Record(NamedTuple):
    timestamp: int
    side: Side
    row: int


def in_time_order(times: list[int], label_times: list[int]) -> list[Record]:
    """Each row's feature and label."""
    return sorted(Record(time, side, row) for side in Side for row, time in enumerate((times, label_times)[side]))


def run_on_kafka(bootstrap: str, stream: Stream, records: list[Record], setup: Setup, **settings: object) -> Run:
    """The run's `seconds` are wall time, and only for a backlog. Worker 0 has a core, and the shared task.

    In the shared topology, features are keyed by their first string, and labels by id on 3 partitions.
    """
    name, shared = brokers.unique_name("bench"), setup.topology == "shared"
    topics = f"{name}.features", f"{name}.labels"
    for topic, partitions in zip(topics, (setup.partitions, 3 if shared else setup.partitions), strict=True):
        brokers.create_topics(bootstrap, topic, partitions=partitions, config={"retention.ms": -1})
    settings |= {"learner": "blend", "format": "json", "topology": setup.topology, "join_sample": setup.join_sample}
    run = Run(stream.labels)
    with ExitStack() as stack:

        def start(count: int, **more: object) -> list[brokers.WorkerProcess]:
            workers = []
            for number in range(count):
                with on_core(0 if number else -1):
                    worker = brokers.WorkerProcess(bootstrap, name, instance_id=number, **settings, **more)
                workers.append(stack.enter_context(worker))
            return workers

        live = start(setup.workers) if setup.live_rate else []
        for worker in live:
            worker.wait_for_log("partition restored")
        time.sleep(3 * bool(live))  # for the last rebalance
        _send(bootstrap, topics, stream, records, shared, setup.live_rate)
        assert all(worker.terminate() == 0 for worker in live)
        run.seconds = working_seconds(*start(1 if live else setup.workers, until_caught_up=True))

    def read(suffix: str, kind: type) -> list:
        return [msgspec.json.decode(one.value(), type=kind) for one in brokers.read_topic(bootstrap, name + suffix)]

    predictions = sorted(read(".predictions", Prediction), key=lambda one: int(one.id))
    assert [int(one.id) for one in predictions] == list(range(len(stream))), "not one prediction for each row"
    run.labels, run.probabilities = [one.label for one in predictions], [one.probabilities for one in predictions]
    run.flags, run.events = read(".drift-flags", DriftFlag), read(".drift-events", DriftEvent)
    return run


def _send(
    bootstrap: str, topics: tuple[str, str], stream: Stream, records: list[Record], shared: bool, rate: float | None
) -> None:
    producer = Producer({"bootstrap.servers": bootstrap, "partitioner": "murmur2_random", "linger.ms": 2})
    customer = next((name for name, value in stream.rows[0].items() if isinstance(value, str) and shared), None)
    began = time.perf_counter()
    for count, (timestamp, side, row) in enumerate(records):
        key = stream.rows[row].get(customer) if customer and side == Side.FEATURES else None
        value = {"label": stream.labels[row]} if side else {"features": stream.rows[row]}
        producer.produce(topics[side], msgspec.json.encode({"id": row, **value}), str(key or row), timestamp=timestamp)
        if count % 20_000 == 0:
            producer.flush()
        if rate and count % 20 == 0:
            time.sleep(max(began + count / (2 * rate) - time.perf_counter(), 0))
    producer.flush()
    producer.close()
