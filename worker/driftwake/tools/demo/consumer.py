"""Runs the demo's worker in a thread, and consumes its outputs."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import Event

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from driftwake.errors import DriftwakeError, UsageError
from driftwake.kafka.confluent import new_reader
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.protocols import RestoreConsumer
from driftwake.kafka.topics import partition_counts
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.task import compile_kernels
from driftwake.records import DriftEvent, DriftFlag, Prediction
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.supervisor import run_worker
from driftwake.runtime.topics import ensure_topics
from driftwake.tools.admin import Deployment
from driftwake.tools.demo.embedded import create_topics, embedded_broker, run_embedded_worker
from driftwake.tools.demo.payments import PHASES, Payments
from driftwake.tools.demo.producer import PaymentProducer
from driftwake.tools.publish import ensure_inputs

PHASE_LENGTH = 2000
"""The payments before the first change, and after each."""
_PAYMENTS = PHASES * PHASE_LENGTH
WINDOW_SIZE = 250
_SEND_BATCH = 25
"""The payments that are sent in one batch."""
_MAX_IN_FLIGHT = 100
"""Few, so that labels are as late on a slow machine as on a fast one."""
_TIMEOUT_SECONDS = 120.0


@dataclass
class Window:
    """A tumbling window of payments, and what the worker published during it."""

    first: int
    predicted: int = 0
    correct: int = 0
    in_episodes: int = 0
    """The predictions that name an open episode."""
    flags: list[DriftFlag] = field(default_factory=list)
    events: list[DriftEvent] = field(default_factory=list)


class Demo:
    """Sends the payments, and scores the worker's predictions against their true classes."""

    def __init__(
        self, settings: WorkerSettings, producer: PaymentProducer, reader: RestoreConsumer, worker: Future[None]
    ) -> None:
        self._topics, self._producer, self._reader, self._worker = settings.used_topics, producer, reader, worker

    def windows(self) -> Iterator[Window]:
        """Run the demo, yielding each window as it completes."""
        in_flight: dict[str, str] = {}
        window, sent, last_output_at = Window(0), 0, time.monotonic()
        while window.first < _PAYMENTS:
            if self._worker.done():
                self._worker.result()
            if time.monotonic() > last_output_at + _TIMEOUT_SECONDS:
                raise DriftwakeError(f"the worker has predicted nothing for {_TIMEOUT_SECONDS:.0f} s")
            if sent < _PAYMENTS and len(in_flight) < _MAX_IN_FLIGHT:
                in_flight |= self._producer.send(_SEND_BATCH)
                sent += _SEND_BATCH
            for message in self._reader.consume(10_000, 0.02):
                value, last_output_at = message.value(), time.monotonic()
                if message.error() is not None or value is None:
                    continue
                if message.topic() == self._topics["flags"]:
                    window.flags.append(msgspec.json.decode(value, type=DriftFlag))
                elif message.topic() == self._topics["events"]:
                    window.events.append(msgspec.json.decode(value, type=DriftEvent))
                elif (prediction := msgspec.json.decode(value, type=Prediction)).id in in_flight:
                    window.predicted += 1
                    window.correct += prediction.label == in_flight.pop(prediction.id)
                    window.in_episodes += prediction.episode is not None
                    if window.predicted == WINDOW_SIZE:
                        yield window
                        window = Window(window.first + WINDOW_SIZE)
        self._producer.flush()


@contextmanager
def running_demo(connection: ConnectionConfig, settings: WorkerSettings) -> Iterator[Demo]:
    """A demo with its worker running, on the embedded broker unless another is named. The format must be JSON."""
    stopping, monitor = Event(), Monitor()
    with ExitStack() as stack:
        work: Callable[[], None]
        if connection.bootstrap_servers is None:
            connection = stack.enter_context(embedded_broker())
            partitions = create_topics(connection, settings)
            work = partial(run_embedded_worker, connection, settings, partitions, monitor, stopping.is_set)
        else:
            with Deployment(connection, settings.topics) as deployment:
                partitions = _create_demo_topics(deployment, settings)
            work = partial(run_worker, connection, settings, monitor, stopping.is_set)
        reader = stack.enter_context(closing(new_reader(connection, settings.topics.group)))
        outputs = [
            settings.topics.topic("predictions"),
            settings.topics.topic("flags"),
            settings.topics.topic("events"),
        ]
        reader.incremental_assign(
            [TopicPartition(topic, partition, OFFSET_BEGINNING) for topic in outputs for partition in range(partitions)]
        )
        worker = stack.enter_context(ThreadPoolExecutor(1, "worker")).submit(work)
        stack.callback(stopping.set)
        compile_kernels(settings.task.learner, settings.task.flags)  # while the worker joins its group
        payments = Payments(PHASE_LENGTH, "payment-", key=b"shop")  # one key, so that one model sees the whole stream
        producer = stack.enter_context(closing(PaymentProducer(connection, settings, payments)))
        yield Demo(settings, producer, reader, worker)
    worker.result()


def _create_demo_topics(deployment: Deployment, settings: WorkerSettings) -> int:
    if existing := partition_counts(deployment.admin, settings.used_topics.values()):
        raise UsageError(
            f"the topic {next(iter(existing))} exists, and the demo writes made-up records only to topics of its own. "
            "Give another --name, or none"
        )
    ensure_inputs(deployment, 1, {})
    return ensure_topics(deployment.admin, settings)[settings.topics.topic("features")]
