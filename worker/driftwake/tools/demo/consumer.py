"""Runs the demo's worker in a thread, and consumes its outputs."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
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
from driftwake.records import DriftEvent, Outcome, Prediction
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.supervisor import run_worker
from driftwake.runtime.topics import ensure_topics
from driftwake.tools.admin import Deployment
from driftwake.tools.demo.embedded import create_topics, embedded_broker, run_embedded_worker
from driftwake.tools.demo.producer import PaymentProducer
from driftwake.tools.demo.scenario import DAYS, PAYMENTS_A_DAY, TIMEOUT_DAYS, scenario_records
from driftwake.tools.publish import INPUT_SETTINGS, ensure_inputs

WINDOW_DAYS = 3
_WAIT = TIMEOUT_DAYS * PAYMENTS_A_DAY
"""The payments that come between one and its outcome."""
_TIMEOUT_SECONDS = 120.0


@dataclass
class Window:
    """Some days of payments, and what the worker published of them and during them."""

    first_day: int
    predictions: list[Prediction]
    outcomes: list[Outcome]
    """Those of the same payments. Empty for the last days, whose chargebacks may still come."""
    events: list[DriftEvent]


class Demo:
    """Reads the worker's outputs."""

    def __init__(
        self, settings: WorkerSettings, monitor: Monitor, reader: RestoreConsumer, worker: Future[None]
    ) -> None:
        self._topics, self._monitor, self._reader, self._worker = settings.used_topics, monitor, reader, worker
        self._predictions: list[Prediction] = []
        self._outcomes: list[Outcome] = []
        self._events: list[DriftEvent] = []

    def windows(self) -> Iterator[Window]:
        """Yield each window once its payments have been learned."""
        size, total = WINDOW_DAYS * PAYMENTS_A_DAY, DAYS * PAYMENTS_A_DAY
        for first in range(0, total, size):
            end = first + size
            settles = end + _WAIT <= total
            # A payment times out only once a later time has come, which for the last to be due it never does.
            self._read_until(min(end + _WAIT, total), min(end, total - _WAIT - 1) if settles else 0)
            predictions = self._predictions[first:end]
            since, until = predictions[0].timestamp, predictions[-1].timestamp
            events = [event for event in self._events if since <= event.timestamp <= until]
            yield Window(first // PAYMENTS_A_DAY + 1, predictions, self._outcomes[first:end] if settles else [], events)

    def _read_until(self, predictions: int, outcomes: int) -> None:
        """Read until so many of each have come, and with them every event that was published by then."""
        last_output_at = time.monotonic()
        while not self._has(predictions, outcomes):
            if self._worker.done():
                self._worker.result()
            if time.monotonic() > last_output_at + _TIMEOUT_SECONDS:
                raise DriftwakeError(f"the worker has published nothing for {_TIMEOUT_SECONDS:.0f} s")
            for message in self._reader.consume(10_000, 0.02):
                if message.error() is None and (value := message.value()) is not None:
                    self._keep(message.topic(), value)
                    last_output_at = time.monotonic()

    def _has(self, predictions: int, outcomes: int) -> bool:
        """Topics are read in no order among one another, so the worker's own count says how many events to expect."""
        return (
            min(len(self._predictions), self._committed("prediction")) >= predictions
            and len(self._outcomes) >= outcomes
            and len(self._events) >= self._committed("event")
        )

    def _committed(self, kind: str) -> float:
        return self._monitor.registry.get_sample_value("driftwake_records_out_total", {"kind": kind}) or 0

    def _keep(self, topic: str | None, value: bytes) -> None:
        if topic == self._topics["predictions"]:
            self._predictions.append(msgspec.json.decode(value, type=Prediction))
        elif topic == self._topics["outcomes"]:
            self._outcomes.append(msgspec.json.decode(value, type=Outcome))
        else:
            self._events.append(msgspec.json.decode(value, type=DriftEvent))


@contextmanager
def running_demo(connection: ConnectionConfig, settings: WorkerSettings) -> Iterator[Demo]:
    """A demo with its worker running, on the embedded broker unless another is named.

    The format must be JSON, and the join the scenario's.
    """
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
            settings.topics.topic("outcomes"),
            settings.topics.topic("events"),
        ]
        reader.incremental_assign(
            [TopicPartition(topic, partition, OFFSET_BEGINNING) for topic in outputs for partition in range(partitions)]
        )
        # As a backlog, the two inputs are merged by time. Live, a chargeback could overtake earlier payments.
        with closing(PaymentProducer(connection, settings, scenario_records())) as producer:
            producer.send(DAYS * PAYMENTS_A_DAY)
            producer.flush()
        worker = stack.enter_context(ThreadPoolExecutor(1, "worker")).submit(work)
        stack.callback(stopping.set)
        compile_kernels(settings.task.learner, settings.task.flags)  # while the worker joins its group
        yield Demo(settings, monitor, reader, worker)
    worker.result()


def _create_demo_topics(deployment: Deployment, settings: WorkerSettings) -> int:
    if existing := partition_counts(deployment.admin, settings.used_topics.values()):
        raise UsageError(
            f"the topic {next(iter(existing))} exists, and the demo writes made-up records only to topics of its own. "
            "Give another --name, or none"
        )
    ensure_inputs(deployment, 1, INPUT_SETTINGS)
    return ensure_topics(deployment.admin, settings)[settings.topics.topic("features")]
