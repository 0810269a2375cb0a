"""Where a deployment with no state begins in each input partition, and the guard against starting over by mistake."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import structlog
from confluent_kafka import TopicPartition

from driftwake.errors import RESET, StateError, other_topology
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.label_history import describe_short_history
from driftwake.runtime.input_offsets import SHARED_SOURCE
from driftwake.runtime.offset_metadata import LATE_START, token_in
from driftwake.runtime.settings import WorkerSettings

log = structlog.get_logger()

_OWNERSHIP_TOKEN = re.compile("[0-9a-f]{32}")
"""The metadata of the offsets that the partitioned topology commits, before any `LATE_START`."""


@dataclass
class StartPlan:
    """What `start_from` comes to in the inputs as they are at one moment."""

    start_from: str
    inputs: tuple[str, str]
    held: dict[TopicPartitionKey, range]
    """The offsets that each partition holds."""
    unread: dict[TopicPartitionKey, range]
    """Those of them from the start on."""
    times: dict[TopicPartitionKey, int] = field(default_factory=dict)
    """`InputStart.features` or `InputStart.labels`, for each partition that has one."""

    def of_task(self, partition: int | None) -> InputStart:
        """The start of one partition's task or, with None, of the shared task."""
        own = [[tp for tp in self.held if tp[0] == topic and partition in (None, tp[1])] for topic in self.inputs]
        features, labels = (max((self.times[tp] for tp in side if tp in self.times), default=None) for side in own)
        start = InputStart(features, labels, self.start_from)
        if self.start_from != "earliest":
            for offsets, side in zip(start.offsets, own, strict=True):
                offsets.update((tp[1], self.unread[tp].start) for tp in side)
        return start


def log_start(start: InputStart, settings: WorkerSettings, partition: int) -> None:
    """Say where a new task begins, unless that is simply at the first records."""
    if start.start_from != "earliest":
        features, labels = (offsets if settings.shared else offsets.get(partition) for offsets in start.offsets)
        told = {"start_from": start.start_from, "feature_offset": features, "label_offset": labels}
        log.info("a new task begins as start_from says", partition=partition, **told)
    if start.labels is not None:
        message = describe_short_history(start.labels, settings.topics.topic("labels"))
        log.warning(message, code="short_label_history", partition=partition)


def check_offsets_without_state(settings: WorkerSettings, committed: Sequence[TopicPartition]) -> None:
    """Raise `StateError` unless a task with no state may begin, while the group has these offsets in its inputs.

    Offsets that a worker committed show that there was a state, whatever `start_from` says.
    """
    topics, present = settings.topics, [one for one in committed if one.offset >= 0]
    if (topology := committed_by(present)) is not None:
        if topology != settings.task.topology.topology:
            raise other_topology(topology)
        raise StateError(
            f"The group {topics.group} has committed offsets, but {topics.topic('state')} holds "
            f"no state, so the model is lost. Check state_topic, restore that topic from a copy, or {RESET}."
        )
    if present and settings.worker.start_from != "committed":
        raise foreign_offsets(settings, present[0].topic)


def committed_by(offsets: Iterable[TopicPartition]) -> str | None:
    """The topology whose workers committed any of these offsets. None if all are another program's."""
    for one in offsets:
        if token_in(one.metadata) == SHARED_SOURCE:
            return "shared"
        if _OWNERSHIP_TOKEN.fullmatch((token_in(one.metadata) or "").removesuffix(LATE_START)):
            return "partitioned"
    return None


def began_at_earliest(offsets: Iterable[TopicPartition]) -> bool:
    """Whether some partition's task began there. One with no state has then only been idle, and must skip nothing."""
    return any(_OWNERSHIP_TOKEN.fullmatch(token_in(one.metadata) or "") for one in offsets)


def foreign_offsets(settings: WorkerSettings, topic: str) -> StateError:
    return StateError(
        f"The group {settings.topics.group} has offsets in {topic} that no worker committed, and there is no state for "
        "them. To begin a new deployment at them, set start_from = committed. Otherwise use another name, or delete "
        "them with `driftwake reset`. If this deployment has run before, check state_topic first."
    )
