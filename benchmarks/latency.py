"""The latency of live traffic through workers on real Kafka."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import NamedTuple

import msgspec
from confluent_kafka import murmur2

from benchmarks.brokered import Deployment, Row, delay_labels
from driftwake.records import Prediction

_WARM_UP_SECONDS = 2


class Latencies(NamedTuple):
    """Seconds from a record's being handed to a producer, until a `read_committed` reader has a prediction."""

    prediction: list[float]
    """For each feature, its own."""
    model: list[float]
    """For each label, the first by a model that has learned as many labels."""


def measure_latency(
    bootstrap: str,
    rows: Iterator[Row],
    rate: float,
    partitions: int = 1,
    workers: int = 1,
    seconds: float = 20,
    label_delay: int = 0,
    **settings: object,
) -> Latencies:
    """Send so many `rows` a second, whose ids count from 0, each with the label of `label_delay` rows before.

    The first 2 s are left out.
    """
    deployment, total, shared = (
        Deployment(bootstrap, partitions),
        int(rate * seconds),
        settings.get("topology") == "shared",
    )
    decode, found = msgspec.json.Decoder(Prediction).decode, Latencies([], [])
    sent, read, labels_sent, learned = list[float](), 0, defaultdict(list), defaultdict(int)
    held = deque[Row]()
    with ExitStack() as stack:
        running = [stack.enter_context(deployment.worker(0 if n else -1, **settings)) for n in range(workers)]
        for worker in running:
            worker.wait_for_log("partition restored")
        time.sleep(3 * (workers > 1))  # for the last rebalance
        reader, began = stack.enter_context(closing(deployment.predictions())), time.perf_counter()
        while read < total:
            assert all(worker.running for worker in running), "a worker has stopped"
            now = time.perf_counter()
            due = range(len(sent), min(total, int((now - began) * rate)))
            deployment.send(delay_labels(islice(rows, len(due)), held, label_delay))
            sent += [now] * len(due)
            for id in range(max(due.start - label_delay, 0), due.stop - label_delay):
                labels_sent[0 if shared else murmur2(b"%d" % id, partitions)].append(now)
            messages = reader.consume(10_000, 0.01)
            now, read = time.perf_counter(), read + len(messages)
            for one in (decode(message.value()) for message in messages):
                model = 0 if shared else one.partition
                newly = labels_sent[model][learned[model] : one.model_version]
                learned[model] += len(newly)
                for waits, moments in zip(found, ([sent[int(one.id)]], newly), strict=True):
                    waits.extend(now - moment for moment in moments if moment > began + _WARM_UP_SECONDS)
    return found
