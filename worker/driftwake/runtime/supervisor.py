"""Starts a worker, and reconnects it after an outage or after it is fenced."""

import re
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

import structlog
from confluent_kafka.admin import AdminClient
from filelock import FileLock, Timeout

from driftwake.errors import DriftwakeError
from driftwake.files.warm_start import WarmStart
from driftwake.formats.avro_batch import compile_avro_kernel
from driftwake.kafka.client_log import undecodable_token_reply
from driftwake.kafka.confluent import KafkaClients
from driftwake.kafka.connection import ConnectionConfig, close_admin, connect
from driftwake.kafka.errors import ConnectionStalled, DuplicateInstance
from driftwake.kafka.protocols import Clients
from driftwake.kafka.topic_reader import TopicReader
from driftwake.kafka.topics import PartitionCounts
from driftwake.kafka.versions import require_fencing
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.learn import Start
from driftwake.pipeline.task import compile_kernels
from driftwake.records import Side
from driftwake.runtime.loop import PollLoop
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.shared.worker import SharedWorker
from driftwake.runtime.topics import ensure_topics
from driftwake.runtime.warm_start import starting_model
from driftwake.runtime.worker import Worker
from driftwake.state.directory import StateDirectory

log = structlog.get_logger()

_DUPLICATE_ID_SECONDS = 60.0


def run_worker(
    connection: ConnectionConfig,
    settings: WorkerSettings,
    monitor: Monitor,
    should_stop: Callable[[], bool],
    warm_start: WarmStart | None = None,
) -> None:
    """Create the topics and run a worker, until `should_stop` or, if so set, until it is caught up."""
    group = settings.topics.group
    with ExitStack() as stack:
        state_dir = settings.state.state_dir
        directory = None if state_dir is None else stack.enter_context(closing(StateDirectory(state_dir, group)))
        admin = connect(connection)
        stack.callback(lambda: close_admin(admin))  # whichever one is in use by then
        require_fencing(connection)
        counts = ensure_topics(admin, settings)
        compile_kernels(settings.task.learner, settings.task.flags)  # before joining: the group would not wait so long
        if any(settings.formats.format_of(side) != "json" for side in Side):
            compile_avro_kernel()
        reader, partitions = (
            TopicReader(connection, settings.topics, admin),
            [counts[one] for one in settings.topics.inputs],
        )
        start = None if warm_start is None else starting_model(reader, settings, warm_start, partitions)
        instance_id = stack.enter_context(_instance_id(settings.worker.instance_id, group))
        log.info("worker starting", name=group, instance_id=instance_id, learner=settings.task.learner.learner)
        clients = KafkaClients(connection, admin, group, instance_id)
        worker = new_worker(settings, clients, monitor, counts, start, directory)
        fenced_at = float("-inf")
        while True:
            try:
                worker.run(should_stop)
                break
            except (ConnectionStalled, UnicodeDecodeError) as error:
                cause = undecodable_token_reply(error) if isinstance(error, UnicodeDecodeError) else str(error)
                if cause is None:
                    raise
                log.warning("the worker connects anew", cause=cause)
                if (new_admin := _reconnect(connection, monitor, should_stop)) is None:
                    break
                close_admin(admin)
                admin = new_admin
            except DuplicateInstance:
                # After an outage, a client's old membership can fence its new one, but only a duplicate does so twice.
                if time.monotonic() < fenced_at + _DUPLICATE_ID_SECONDS:
                    raise DriftwakeError(
                        f"Another worker has taken the instance id {instance_id}. "
                        "Give each worker its own --instance-id."
                    ) from None
                fenced_at = time.monotonic()
                log.warning("the group has fenced this worker, which joins again", instance_id=instance_id)
            worker.connect(KafkaClients(connection, admin, group, instance_id))
        log.info("worker stopped")


def new_worker(
    settings: WorkerSettings,
    clients: Clients,
    monitor: Monitor,
    counts: PartitionCounts,
    warm_start: Start | None,
    directory: StateDirectory | None = None,
) -> PollLoop:
    """The worker of the topology that is set. `counts` has each input's number of partitions.

    `directory` is that of `state_dir`, which the caller opens and closes.
    """
    if settings.shared:
        return SharedWorker(settings, clients, monitor, counts, warm_start, directory)
    return Worker(settings, clients, monitor, counts[settings.topics.topic("features")], warm_start, directory)


def _reconnect(connection: ConnectionConfig, monitor: Monitor, should_stop: Callable[[], bool]) -> AdminClient | None:
    """A new admin client, after an outage of any length. None if the worker is stopped meanwhile."""
    while not should_stop():
        monitor.heartbeat()
        try:
            return connect(connection)
        except DriftwakeError as failure:
            log.warning("the worker waits for Kafka", cause=str(failure))
            time.sleep(1)
    return None


@contextmanager
def _instance_id(chosen: str | None, group: str) -> Iterator[str]:
    """The static member's id: `chosen`, or else the host's name and the lowest free slot.

    A restarted worker thus gets its predecessor's id, and its partitions, at once.
    """
    if chosen is not None:
        yield chosen
        return
    host = re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname())[:80]
    for slot in count():
        lock = FileLock(Path(tempfile.gettempdir(), f"driftwake-{group}-{slot}.lock"), timeout=0, mode=0o644)
        try:
            lock.acquire()
        except Timeout:
            continue
        except PermissionError:
            if Path(lock.lock_file).exists():  # another user's
                continue
            raise
        try:
            yield f"{host}-{slot}"
        finally:
            lock.release()
        return
