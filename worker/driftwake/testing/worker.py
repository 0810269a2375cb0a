"""A real worker in a thread, against any broker."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

from driftwake.files.warm_start import WarmStart
from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.confluent import new_reader
from driftwake.kafka.connection import ConnectionConfig, connect
from driftwake.kafka.end_offsets import EndOffsets
from driftwake.kafka.protocols import RestoreConsumer
from driftwake.kafka.topics import create_missing, input_counts, partition_count
from driftwake.ops.monitor import Monitor
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.supervisor import run_worker
from driftwake.settings import Settings


class RunningWorker:
    """A handle on the worker that `running_worker` has started."""

    def __init__(
        self, connection: ConnectionConfig, worker_settings: WorkerSettings, monitor: Monitor, running: Future[None]
    ) -> None:
        self._connection, self._settings, self._monitor, self._running = connection, worker_settings, monitor, running
        self.topics: dict[str, str] = {str(kind): topic for kind, topic in worker_settings.used_topics.items()}
        """By kind: features, labels, predictions, flags, events, dead_letter, state and, if on, outcomes.

        The shared topology adds repartition, examples and checkpoint.
        """

    def wait_until_caught_up(self, timeout: float = 120.0) -> None:
        """Return once all that the inputs hold now is processed and committed. Flush your producer first.

        Raises `TimeoutError`, or the error that stopped the worker.
        """
        deadline, topics = time.monotonic() + timeout, self._settings.topics
        with connect(self._connection) as admin:
            counts = input_counts(admin, topics.inputs, shared=self._settings.shared)
            end_offsets = EndOffsets(KafkaCluster(admin), counts)
        with closing(new_reader(self._connection, topics.group)) as reader:
            while not self._has_reached(end_offsets, reader):
                if self._running.done():
                    return self._running.result()
                if time.monotonic() > deadline:
                    phase = self._monitor.health.phase
                    raise TimeoutError(f"the worker has not caught up in {timeout:g} s; it is {phase}")
                time.sleep(0.02)

    def _has_reached(self, end_offsets: EndOffsets, reader: RestoreConsumer) -> bool:
        monitor = self._monitor
        if not (monitor.health.ready and end_offsets.reached(reader)):
            return False
        return monitor.settled and (not self._settings.shared or end_offsets.passed_by(monitor.joined_offsets))


@contextmanager
def running_worker(
    bootstrap_servers: str, name: str, *, partitions: int = 1, config: str | Path | None = None, **settings: object
) -> Iterator[RunningWorker]:
    """Run a worker for the length of a block. It is caught up when the block begins, and again when it ends.

    Input topics that do not exist are created with `partitions`. `config` is a TOML file and `settings` are named as
    its keys. `DRIFTWAKE_*` variables are not read.
    """
    values = {"bootstrap_servers": bootstrap_servers, "name": name, **settings}
    given = Settings.given(values, None if config is None else Path(config))
    connection, worker_settings = given.load(ConnectionConfig), given.compose(WorkerSettings)
    warm_start = given.compose(WarmStart)
    inputs = worker_settings.topics.inputs
    with connect(connection) as admin:
        existing = [count for topic in inputs if (count := partition_count(admin, topic, wait=0))]
        # Tests often send old timestamps, by which a broker would delete the records.
        create_missing(admin, inputs, existing[0] if existing else partitions, {"retention.ms": "-1"})

    stopping, monitor = Event(), Monitor()
    with ThreadPoolExecutor(1, "driftwake") as thread:
        running = thread.submit(run_worker, connection, worker_settings, monitor, stopping.is_set, warm_start)
        try:
            worker = RunningWorker(connection, worker_settings, monitor, running)
            worker.wait_until_caught_up(timeout=600)  # the first start compiles the learner
            yield worker
            worker.wait_until_caught_up()
        finally:
            stopping.set()
    running.result()
