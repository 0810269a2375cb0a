"""Checks where a worker would begin in the inputs, with the worker's own code, and whether it would refuse to."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import TypeAlias

from confluent_kafka import TopicPartition

from driftwake.errors import RESET, DriftwakeError, StateError, UsageError
from driftwake.kafka.confluent import KafkaClients
from driftwake.kafka.internal_topics import MODEL_PARTITION
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.kafka.topics import partition_count
from driftwake.pipeline.label_history import describe_short_history
from driftwake.pipeline.shared.state import SHARED
from driftwake.records import Side
from driftwake.runtime.broker_queries import STALL_SECONDS, RestoreStalled
from driftwake.runtime.input_reader import InputReader
from driftwake.runtime.sample import Sample
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.start_plan import StartPlan, check_offsets_without_state, committed_by
from driftwake.runtime.start_planner import StartPlanner
from driftwake.runtime.stored_models import last_manifests
from driftwake.state.manifest import Manifest, read_manifest
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, failure, ok, warning
from driftwake.tools.topic_schemas import topic_schemas

Starts: TypeAlias = Mapping[TopicPartitionKey, int]
"""The offset at which each input partition with no state would begin."""

_SUBJECT = "start"


def check_start(
    deployment: Deployment, settings: WorkerSettings, counts: Sequence[int]
) -> tuple[list[Finding], Starts]:
    """`counts` has each input's number of partitions."""
    partitions = [
        (topic, one) for topic, count in zip(settings.topics.inputs, counts, strict=True) for one in range(count)
    ]
    try:
        # In this order, so that a worker's first commit in between does not pass for offsets with no state.
        group = deployment.group_offsets(partitions)
        tasks = 1 if settings.shared else counts[Side.FEATURES]
        exists = group or partition_count(deployment.admin, settings.topics.topic("state"), wait=0)
        stored = last_manifests(deployment, tasks) if exists else [{}] * tasks
        new = [tp for tp in partitions if not stored[0 if settings.shared else tp[1]]]
        findings: list[Finding] = []
        with suppress(StateError):  # `check_stored_state` tells of damage.
            findings += _check_going_on(deployment, settings, [read_manifest(one) for one in stored if one], group)
        if not new:
            return findings or [ok(_SUBJECT, "A worker goes on from the stored state, whatever start_from is.")], {}
        check_offsets_without_state(settings, [one for one in group if (one.topic, one.partition) in new])
        plan = _plan(deployment, settings)
    except (StateError, UsageError) as error:
        return [failure(_SUBJECT, error)], {}
    except (DriftwakeError, RestoreStalled) as error:
        return [warning(_SUBJECT, f"Where a worker would begin could not be read: {str(error).rstrip('.')}.")], {}
    return [*findings, *_describe(plan, new, settings)], {tp: plan.unread[tp].start for tp in new}


def forget_skipped_rejections(sample: Sample, inputs: tuple[str, str], starts: Starts) -> None:
    """Drop those that lie before the start, unless no good record follows them to show that the producer was mended."""
    good = {(Side.FEATURES, partition): one.offset for partition, one in sample.features}
    good |= {(Side.LABELS, partition): one.offset for partition, one in sample.labels}
    sample.rejections = [
        (partition, one)
        for partition, one in sample.rejections
        if one.offset >= min(starts.get((inputs[one.side], partition), 0), good.get((one.side, partition), 0))
    ]


def _plan(deployment: Deployment, settings: WorkerSettings) -> StartPlan:
    clients = KafkaClients(deployment.connection, deployment.admin, deployment.group, "check")
    with closing(clients.restore_consumer()) as consumer:
        reader = InputReader(settings, clients, consumer, topic_schemas(deployment, settings.formats))
        steps, deadline = StartPlanner(settings, reader).plan(), time.monotonic() + 2 * STALL_SECONDS
        while time.monotonic() < deadline:
            try:
                next(steps)
            except StopIteration as finished:
                plan: StartPlan = finished.value
                return plan
    raise DriftwakeError("the brokers do not answer")


def _describe(plan: StartPlan, new: list[TopicPartitionKey], settings: WorkerSettings) -> Iterator[Finding]:
    features, labels = ([tp for tp in new if tp[0] == topic] for topic in plan.inputs)
    held, unread = (sum(len(ranges[tp]) for tp in features) for ranges in (plan.held, plan.unread))
    where = "" if len(new) == len(plan.held) else f" in {len(features)} of its partitions"
    yield ok(
        _SUBJECT,
        f"The deployment has no state{where}. With start_from = {plan.start_from}, a worker reads {unread:,} of the "
        f"{held:,} offsets that {plan.inputs[Side.FEATURES]} holds{' there' * bool(where)}.",
    )
    topic, default = plan.inputs[Side.LABELS], settings.task.join.default_label
    if begins := [plan.times[tp] for tp in labels if tp in plan.times]:
        advice = "To leave them out altogether, set start_from to that time."
        yield warning("label_history", f"{describe_short_history(max(begins), topic)} {advice}")
    elif default is not None and unread and not any(one.stop for tp, one in plan.held.items() if tp[0] == topic):
        yield warning(
            "label_history",
            f"{topic} has never had a label, so each feature that times out is learned as {default!r}. If the topic "
            "is younger than the features, set start_from to the time since when labels are sent there, or to latest.",
        )


def _check_going_on(
    deployment: Deployment, settings: WorkerSettings, manifests: list[Manifest], group: list[TopicPartition]
) -> Iterator[Finding]:
    """Check the tasks that have a state, unless it is of the other topology."""
    manifests = [one for one in manifests if one.topology == settings.task.topology.topology]
    if settings.shared and manifests and not _has_checkpoint(deployment):
        topic = settings.topics.topic("checkpoint")
        cause = f"The deployment has run before, but {topic} lacks its state"
        yield failure(_SUBJECT, f"{cause}. Check checkpoint_topic, restore that topic from a copy, or {RESET}")
    read = {tp: offset for one in manifests for tp, offset in _read_up_to(one, settings.topics.inputs)}
    for one in group:
        if (offset := read.get((one.topic, one.partition), one.offset)) != one.offset and not committed_by([one]):
            # A mirror's offsets may be behind, and the sources of the shared topology are ahead of its task.
            yield (failure if one.offset > offset and not settings.shared else warning)(
                _SUBJECT,
                f"Something else moved the group to offset {one.offset} in partition {one.partition} of {one.topic}, "
                f"where the stored state has read up to {offset}. start_from holds only with no state, so a worker "
                f"stops at that. Set the offset back, or delete the group, or {RESET}.",
            )
            return


def _read_up_to(manifest: Manifest, inputs: tuple[str, str]) -> list[tuple[TopicPartitionKey, int]]:
    if manifest.topology == "shared":
        return [
            ((inputs[one.source.side], one.source.partition), one.taken.offset)
            for one in manifest.section(SHARED).sources
        ]
    return [((topic, manifest.partition), offset or 0) for topic, offset in zip(inputs, manifest.offsets, strict=True)]


def _has_checkpoint(deployment: Deployment) -> bool:
    topic = deployment.topics.topic("checkpoint")
    if not partition_count(deployment.admin, topic):
        return False
    return bool(deployment.offset_ranges([topic], MODEL_PARTITION + 1, "end")[topic, MODEL_PARTITION])
