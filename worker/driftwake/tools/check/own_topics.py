"""Checks the topics that a worker writes: its outputs, its changelog and the shared topology's internal topics."""

from collections.abc import Iterator

from confluent_kafka.admin import AdminClient

from driftwake.config import format_duration
from driftwake.errors import DriftwakeError
from driftwake.kafka.config import INTERNAL_KINDS, InternalKind, Kind
from driftwake.kafka.internal_topics import RETENTION_BYTES, check_internal_topic
from driftwake.kafka.topic_creation import Creation, create_topic, explain_refusal
from driftwake.kafka.topics import EXPECTED_SECONDS, check_state_topic, partition_count, topic_settings
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.topics import own_topics
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, failure, ok, warning

_RECORD_BYTES = 1_000_000
"""The client's own limit, under which dead letters and the parts of the state are kept."""
_UNLIMITED = -1
_LOSS = "The workers then stop, and need a `driftwake reset`."


def check_own_topics(deployment: Deployment, settings: WorkerSettings, partitions: int) -> Iterator[Finding]:
    """Check that each topic is usable, or can be created. The features have so many `partitions`."""
    admin, kinds = deployment.admin, {topic: kind for kind, topic in settings.used_topics.items()}
    missing, causes, wait = [], [], EXPECTED_SECONDS
    for topics, layout in own_topics(settings, partitions):
        refused = {}
        for topic in topics:
            try:
                if partition_count(admin, topic, wait=0) is None:
                    creation = create_topic(admin, topic, *layout, validate_only=True)
                    if not creation.errors:
                        missing.append(topic)
                        yield from _check_new(kinds[topic], topic, creation)
                        continue
                    # A restarting broker may not know a topic that this user may not create, and need not.
                    if creation.refused and partition_count(admin, topic, wait) is None:
                        refused[topic], wait = creation, 0
                        continue
                yield from _check_existing(admin, kinds[topic], topic, layout.partitions)
            except DriftwakeError as error:
                yield failure(_subject(kinds[topic]), error)
        if refused:
            causes.append(explain_refusal(refused, *layout))
    if causes:
        yield failure("outputs", f"The worker {'. It '.join(causes)}")
    else:
        yield ok(
            "outputs", f"The worker will create {', '.join(missing)}." if missing else "No topic has to be created."
        )


def _subject(kind: Kind | InternalKind) -> str:
    return kind if kind in ("state", *INTERNAL_KINDS) else "outputs"


def _check_new(kind: Kind | InternalKind, topic: str, creation: Creation) -> Iterator[Finding]:
    """Warn if the brokers would create an internal topic only with a retention of their own."""
    if "retention.bytes" in creation.left_out:
        yield warning(kind, f"The brokers refuse retention.bytes for {topic}, so its size may have no bound.")
    if kind == "repartition" and "retention.ms" in creation.left_out:
        yield warning(
            kind,
            f"The brokers refuse retention.ms=-1 for {topic}, so a long stop of all workers would delete batches that "
            f"were not read. {_LOSS} Give it the longest retention that they allow.",
        )


def _check_existing(admin: AdminClient, kind: Kind | InternalKind, topic: str, partitions: int) -> Iterator[Finding]:
    config = topic_settings(admin, topic)
    if (limit := int((config or {}).get("max.message.bytes", _RECORD_BYTES))) < _RECORD_BYTES:
        yield warning(
            "outputs",
            f"{topic} has max.message.bytes={limit}, and one larger record would stop the worker. "
            f"Raise it to {_RECORD_BYTES}.",
        )
    if kind == "state":
        check_state_topic(admin, topic, partitions)
    elif kind in INTERNAL_KINDS:
        check_internal_topic(admin, kind, topic)
    else:
        return
    wanted = "is compacted" if kind in ("state", "checkpoint") else "is bounded in size"
    if config is None:
        yield warning(kind, f"Whether {topic} {wanted} cannot be seen. Grant DescribeConfigs on it.")
        return
    problems = list(_check_retention(kind, topic, config)) if kind in ("repartition", "examples") else []
    yield from problems or [ok(kind, f"{topic} {wanted}.")]


def _check_retention(kind: InternalKind, topic: str, config: dict[str, str]) -> Iterator[Finding]:
    size, age = (int(config.get(name, _UNLIMITED)) for name in ("retention.bytes", "retention.ms"))
    if size < 0:
        yield warning(kind, f"{topic} has no bound on its size. Set its retention.bytes to {RETENTION_BYTES}.")
    if kind != "repartition":
        return  # A replica that has missed examples is restored from the checkpoint.
    if 0 <= size < RETENTION_BYTES:
        yield warning(
            kind,
            f"{topic} has retention.bytes={size}, so a backlog could delete batches that were not read. {_LOSS} "
            f"Raise it to {RETENTION_BYTES}.",
        )
    if age >= 0:
        yield warning(
            kind,
            f"{topic} has retention.ms={age}, so a stop of all workers for over {format_duration(age)} would delete "
            f"batches that were not read. {_LOSS} Set it to -1, unless the features must not be kept.",
        )
