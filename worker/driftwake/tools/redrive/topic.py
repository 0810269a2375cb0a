"""The re-drive topic, as the command sees it: the requests that wait, and the writing of new ones."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain

from confluent_kafka import KafkaException

from driftwake.durations import DAY
from driftwake.errors import DriftwakeError, UsageError
from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.config import INTERNAL_KINDS, KINDS
from driftwake.kafka.framing import frames
from driftwake.kafka.protocols import OffsetKind, TopicInfo
from driftwake.kafka.topic_reader import TIMEOUT_SECONDS
from driftwake.kafka.topics import create_missing, topic_settings
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.runtime.redrive import RequestReader, request_key
from driftwake.state.changelog import ChangelogRecord, pack
from driftwake.tools.admin import Deployment, admin_error
from driftwake.tools.redrive.tasks import StoredTasks
from driftwake.tools.transaction_writer import TransactionWriter

_SETTINGS = {"cleanup.policy": "delete", "retention.ms": str(7 * DAY), "retention.bytes": "-1"}
"""A request that expires unread is in no ledger, so the next re-drive sends its letters again."""
_TRANSACTION_SECONDS = 120.0
"""Well within the writer's transaction timeout."""


class RedriveTopic:
    """Only its partition 0 is used. The key of a request names its task."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, topics = deployment, deployment.topics
        self.name = topics.topic("redrive")
        for kind in *KINDS, *INTERNAL_KINDS:
            if topics.topic(kind) == self.name:
                raise UsageError(f"{kind}_topic and redrive_topic are both {self.name}; each needs its own")
        self.end = 0
        """The offset past the requests that were read or written here."""

    def describe(self) -> TopicInfo | None:
        """None if it does not exist, or this user may not know."""
        return KafkaCluster(self._deployment.admin).topics([self.name], TIMEOUT_SECONDS).get(self.name)

    def waiting(self, tasks: StoredTasks) -> Iterator[tuple[int, RedriveRequest]]:
        """The committed requests that their tasks had yet to take."""
        if (info := self.describe()) is None:
            return
        held = self._held()
        positions = {request_key(task): (task, tasks.position(task, info.id)) for task in tasks.manifests}
        first = min((position for _, position in positions.values()), default=held.stop)
        reader, self.end = RequestReader(), held.stop
        for record in self._deployment.read({(self.name, 0): range(max(first, held.start), held.stop)}):
            task, position = positions.get(record.key() or b"", (0, held.stop))
            if record.offset() >= position and (request := reader.add(record)) and request.run == tasks.run(task):
                yield task, request

    def write(self, requests: Iterable[tuple[int, RedriveRequest]]) -> None:
        """Create the topic if need be, and write the requests: in one transaction, unless they are very many."""
        deployment = self._deployment
        create_missing(deployment.admin, [self.name], 1, _SETTINGS)
        if "compact" in (policy := (topic_settings(deployment.admin, self.name) or {}).get("cleanup.policy", "")):
            raise UsageError(
                f"{self.name} has cleanup.policy={policy}, so Kafka would delete requests before they are read. "
                "Set it to delete"
            )
        remaining = iter(requests)
        try:
            for first in remaining:
                # The id is the same each time, so that this aborts what a re-drive that was killed has left open.
                writer = TransactionWriter(deployment.connection, f"{deployment.group}-redrive", lambda: None)
                writer.write([((self.name, 0), _of_one_transaction(chain([first], remaining)))], [], lambda _: None)
        except KafkaException as failure:
            error = admin_error(f"write to {self.name}", failure)
            raise DriftwakeError(f"{error}. It is safe to run redrive again") from None
        self.end = self._held("end").stop

    def _held(self, end: OffsetKind = "stable") -> range:
        return self._deployment.offset_ranges([self.name], 1, end)[self.name, 0]


def _of_one_transaction(requests: Iterator[tuple[int, RedriveRequest]]) -> Iterator[ChangelogRecord]:
    """The records of as many whole requests as there is time for. Each request is right without those after it."""
    deadline = time.monotonic() + _TRANSACTION_SECONDS
    for task, request in requests:
        yield from ((request_key(task), value) for _, value, _ in frames(request_key(task), pack(request)))
        if time.monotonic() >= deadline:
            return
