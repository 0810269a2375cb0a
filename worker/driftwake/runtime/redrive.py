"""Reading the re-drive topic for a worker's tasks. Until `driftwake redrive` has created it, nothing is done here."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from driftwake.errors import StateError
from driftwake.kafka.framing import Assembler
from driftwake.kafka.protocols import Clients, Message, RestoreConsumer, TopicInfo
from driftwake.pipeline.redrive.ledger import RedrivePosition
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.runtime.topic_monitor import TopicMonitor
from driftwake.state.changelog import unpack

log = structlog.get_logger()

RUN_KEY = "run"
"""In a task's metadata: what tells its dead letters and requests from those before a `reset`."""
_INTERVAL_SECONDS, _DENIED_SECONDS = 2.0, 60.0
_MOST_MESSAGES = 50


def run_of(task: StageRunner) -> str:
    """The task's run. One that has taken nothing begins a new one. State of format 1 has none, which is empty."""
    if RUN_KEY not in task.metadata and not ((counts := task.status().counts).features or counts.labels):
        task.metadata[RUN_KEY] = uuid.uuid4().hex[:16]
    return task.metadata.get(RUN_KEY, "")


def request_key(partition: int) -> bytes:
    """The key of the requests for a task."""
    return b"%d" % partition


class RequestReader:
    """Turns the records of the re-drive topic into requests."""

    def __init__(self) -> None:
        self._assembler = Assembler()

    def add(self, record: Message) -> RedriveRequest | None:
        """The request that a record ends, if any. What another program has written there is skipped."""
        try:
            value = self._assembler.add(record)
            return None if value is None else unpack(value, RedriveRequest, "")
        except StateError:
            log.warning("a record of the re-drive topic is no request, and is skipped", offset=record.offset())
            return None


class Redrivable(Protocol):
    """What the feed asks of an active task."""

    run: str
    dirty: bool

    @property
    def redrive_position(self) -> RedrivePosition: ...


Active = TypeVar("Active", bound=Redrivable)


class RedriveFeed(Generic[Active]):
    """Gives each task its requests, one in each iteration of the loop, so that live records are not held up.

    A task's position in the topic is part of its state, so a request and its effects are committed together. The
    consumer exists only while a task is behind. Every method takes the running tasks by their partitions.
    """

    def __init__(
        self, clients: Clients, topic: str, topics: TopicMonitor, take: Callable[[Active, RedriveRequest], int]
    ) -> None:
        """`take` runs a request, sends its output, and returns how many of its dead letters were new."""
        self._clients, self._topic, self._topics, self._take = clients, (topic, 0), topics, take
        self._known: tuple[TopicInfo, range] | None = None
        """The topic, and the positions that a reader can have in it."""
        self._ask_at, self._denied = 0.0, False
        self._consumer: RestoreConsumer | None = None
        self._behind: dict[bytes | None, tuple[int, Active]] = {}
        """The tasks for which it reads, by the key of their requests."""
        self._requests, self._taken = RequestReader(), 0

    @property
    def reading(self) -> bool:
        return self._consumer is not None

    def is_drained(self, tasks: Mapping[int, Active]) -> bool:
        """Whether it is known that no request waits for these tasks."""
        if not tasks or self._denied or (self._topics.redrive_asked and self._topics.redrive is None):
            return True
        return self._known is not None and not self.reading and not self._lagging(tasks)

    def look(self, tasks: Mapping[int, Active]) -> None:
        """Begin to read if a task is behind. It may block, so call it outside a transaction."""
        if (info := self._topics.redrive) is None:
            self._known = None
            self.close()
        if info is None or self.reading or not tasks:
            return
        if (now := self._clients.clock.monotonic()) >= self._ask_at:
            self._ask_at, self._denied, cluster = now + _INTERVAL_SECONDS, False, self._clients.cluster
            end = cluster.offsets([self._topic], "stable", 1.0).get(self._topic)
            if end is not None and (self._known is None or self._known[0] != info or self._known[1][-1] != end):
                start = cluster.offsets([self._topic], "start", 1.0).get(self._topic)
                self._known = None if start is None else (info, range(min(start, end), end + 1))
        if not self._denied and (behind := self._lagging(tasks)):
            self._begin(behind)

    def step(self, tasks: Mapping[int, Active]) -> None:
        """Run the next request, if one is being read."""
        if any(tasks.get(partition) is not active for partition, active in self._behind.values()):
            self.close()  # A task was dropped or revoked. It goes on from its committed position.
        for _ in range(_MOST_MESSAGES):
            if self._consumer is None or not (messages := self._consumer.consume(1, 0.01)):
                return
            if (error := messages[0].error()) is not None:
                self._handle_event(error, messages[0].offset())
            elif self._handle_record(messages[0]):
                return

    def close(self) -> None:
        consumer, self._consumer, self._behind = self._consumer, None, {}
        if consumer is not None:
            with suppress(KafkaException):
                consumer.close()

    def _lagging(self, tasks: Mapping[int, Active]) -> dict[int, Active]:
        end = self._known[1][-1] if self._known else 0
        return {partition: active for partition, active in tasks.items() if self._next_offset(active) < end}

    def _next_offset(self, active: Active) -> int:
        """A position that is not of this topic is its start. The ledger drops what is thereby read again."""
        if self._known is None:
            return 0
        (info, offsets), position = self._known, active.redrive_position
        return position.offset if position.topic_id == info.id and position.offset in offsets else offsets[0]

    def _begin(self, behind: dict[int, Active]) -> None:
        assert self._known is not None
        for active in behind.values():
            position = active.redrive_position
            position.offset, position.topic_id = self._next_offset(active), self._known[0].id
        self._behind = {request_key(partition): (partition, active) for partition, active in behind.items()}
        self._requests, self._taken, self._consumer = RequestReader(), 0, self._clients.restore_consumer()
        first = min(active.redrive_position.offset for active in behind.values())
        self._consumer.incremental_assign([TopicPartition(*self._topic, first)])

    def _handle_record(self, record: Message) -> bool:
        """Whether it ended a request, which was run."""
        _, active = self._behind.get(record.key(), (0, None))
        if active is None or record.offset() < active.redrive_position.offset:
            return False
        if (request := self._requests.add(record)) is None:
            return False
        active.redrive_position.offset, active.dirty = record.offset() + 1, True
        if request.run == active.run:
            self._taken += self._take(active, request)
        return request.run == active.run

    def _handle_event(self, error: KafkaError, offset: int) -> None:
        wait = 0.0
        if error.code() == KafkaError._PARTITION_EOF:
            for _, active in self._behind.values():
                active.redrive_position.offset, active.dirty = offset, True
            if self._taken:
                log.info("dead letters re-driven", records=self._taken)
        else:
            self._denied = error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
            wait = _DENIED_SECONDS if self._denied else _INTERVAL_SECONDS
            log.warning("the re-drive topic cannot be read, so it waits", topic=self._topic[0], error=error.str())
        self._known, self._ask_at = None, self._clients.clock.monotonic() + wait
        self.close()
