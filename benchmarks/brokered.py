"""What the benchmarks on real Kafka share. They need Linux, for /proc and for pinning to a core."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from datetime import datetime
from pathlib import Path
from random import Random

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from driftwake.records import Features
from tests import brokers

CORES = sorted(os.sched_getaffinity(0))
_producers = ExitStack()
"""The deployments' producers, which `kafka` closes before it stops the broker."""
Row = tuple[int, Features | None, str | None]
"""An id, its features unless they were sent before, and its label if one comes."""


@contextmanager
def kafka() -> Iterator[str]:
    """The broker and the benchmark keep off the last core, which is for what is measured."""
    os.sched_setaffinity(0, CORES[:-1] or CORES)
    with brokers.any_kafka() as bootstrap, _producers:
        yield bootstrap


@contextmanager
def on_core(core: int = -1) -> Iterator[None]:
    """Processes started in this block run on that core alone."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {CORES[core]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Deployment:
    """Two fresh input topics, and workers with default settings on them."""

    def __init__(self, bootstrap: str, partitions: int = 1, learner: str = "blend", format: str = "json") -> None:
        self.bootstrap, self.name, self.partitions = bootstrap, brokers.unique_name("bench"), partitions
        self.settings = {"learner": learner, "format": format}
        self._topics = f"{self.name}.features", f"{self.name}.labels"
        brokers.create_topics(bootstrap, *self._topics, f"{self.name}.predictions", partitions=partitions)
        self._producer = Producer({"bootstrap.servers": bootstrap, "partitioner": "murmur2_random", "linger.ms": 2})
        _producers.callback(self._producer.close)
        _producers.callback(self._producer.purge)
        self._clock = int(time.time() * 1000) - 86_400_000
        brokers.compile_once(learner)

    def anew(self) -> "Deployment":
        """Another deployment, with no state, that reads this one's inputs."""
        other = copy(self)
        other.name = brokers.unique_name("bench")
        other.settings = self.settings | {"features_topic": self._topics[0], "labels_topic": self._topics[1]}
        return other

    def worker(self, core: int = -1, **settings: object) -> brokers.WorkerProcess:
        with on_core(core):
            return brokers.WorkerProcess(self.bootstrap, self.name, **self.settings, **settings)

    def send(self, rows: Iterable[Row]) -> None:
        """As JSON, a millisecond apart in stream time, each label right after its feature."""
        for count, (id, features, label) in enumerate(rows, 1):
            self._clock += 1
            values = features and {"features": features}, label and {"label": label}
            for topic, value in zip(self._topics, values, strict=True):
                if value:
                    self._producer.produce(topic, msgspec.json.encode(value), str(id), timestamp=self._clock)
            if count % 20_000 == 0:
                self._producer.flush()
        self._producer.poll(0)

    def flush(self) -> None:
        self._producer.flush()

    def skip_time(self, milliseconds: int) -> None:
        self._clock += milliseconds

    def is_committed(self, lag: int = 0) -> bool:
        """Whether the group is at most `lag` records from the end of every input partition."""
        for topic in self._topics:
            committed = brokers.committed_offsets(self.bootstrap, self.name, topic)
            ends = brokers.end_offsets(self.bootstrap, topic)
            if any(committed.get(partition, 0) + lag < end for partition, end in ends.items()):
                return False
        return True

    def wait_until_committed(self, lag: int = 0) -> None:
        self.flush()
        brokers.wait_until(lambda: self.is_committed(lag), timeout=3600, interval=0.5)

    def predictions(self) -> Consumer:
        """A `read_committed` reader from the first prediction on. A prediction's key is its id."""
        return self.reader(f"{self.name}.predictions", OFFSET_BEGINNING)

    def reader(self, topic: str, offset: int) -> Consumer:
        """A `read_committed` reader of all of a topic's partitions."""
        quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10, "enable.auto.commit": False}
        reader = Consumer({"bootstrap.servers": self.bootstrap, "group.id": brokers.unique_name(), **quick})
        reader.assign([TopicPartition(topic, partition, offset) for partition in range(self.partitions)])
        return reader


def generated(first: int, count: int, labelled: bool = True) -> Iterator[Row]:
    """Rows of 8 numbers. The boundary between the two classes changes every 50,000 rows."""
    random = Random(first)
    for id in range(first, first + count):
        values = [random.random() for _ in range(8)]
        concept = id // 50_000
        label = "yes" if values[concept % 8] + values[(concept + 1) % 8] > 1 else "no"
        yield id, {f"x{column}": value for column, value in enumerate(values)}, label if labelled else None


def delay_labels(rows: Iterable[Row], held: deque[Row], delay: int) -> Iterator[Row]:
    """Each row's features, and then the label of `delay` rows before. The last labels stay in `held`."""
    if not delay:
        yield from rows
        return
    for id, features, label in rows:
        yield id, features, None
        held.append((id, None, label))
        if len(held) > delay:
            yield held.popleft()


def restore_seconds(worker: brokers.WorkerProcess) -> float:
    worker.wait_for_log("partition restored", timeout=600)
    return max(line["seconds"] for line in worker.events if line["event"] == "partition restored")


def rows_per_second(deployment: Deployment, worker: brokers.WorkerProcess, rows: Iterable[Row], features: int) -> float:
    """Through a backlog of one partition, with so many `features`, that gathers while the worker is stopped."""
    topic = f"{deployment.name}.predictions"
    with closing(deployment.reader(topic, brokers.end_offsets(deployment.bootstrap, topic)[0])) as reader:
        worker.pause()
        deployment.send(rows)
        deployment.flush()
        worker.resume()
        began, count = time.perf_counter(), 0
        while count < features:
            assert worker.running, worker.log
            count += len(reader.consume(10_000, 0.02))
        return features / (time.perf_counter() - began)


def logged_at(worker: brokers.WorkerProcess, event: str) -> list[float]:
    return [datetime.fromisoformat(line["timestamp"]).timestamp() for line in worker.events if line["event"] == event]


def working_seconds(*workers: brokers.WorkerProcess) -> float:
    """For workers that run until caught up: from the first restore's end to the last commit."""
    for worker in workers:
        assert worker.wait(3600) == 0, worker.log
    restored = [moment for worker in workers for moment in logged_at(worker, "partition restored")]
    return max(moment for worker in workers for moment in logged_at(worker, "progress")) - min(restored)


def megabytes(worker: brokers.WorkerProcess, which: str = "VmHWM") -> float:
    """Resident memory: its peak, or with `VmRSS` as it stands."""
    lines = Path(f"/proc/{worker.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(which)) * 1024 / 1e6


def cpu_seconds(worker: brokers.WorkerProcess) -> float:
    fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
