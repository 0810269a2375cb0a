"""Building a task from its restored state, once that is checked against the group's offsets and the inputs."""

from typing import NamedTuple

import structlog

from driftwake.errors import RESET, StateError
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.learn import Start
from driftwake.pipeline.task import Task
from driftwake.records import Side
from driftwake.runtime.active_task import ActiveTask
from driftwake.runtime.settings import WorkerSettings

log = structlog.get_logger()


class PartitionOffsets(NamedTuple):
    """The offsets of one task's group, changelog and inputs, from the brokers. Sequences are indexed by `Side`."""

    committed: tuple[int | None, ...]
    ownership_token: str | None
    changelog_end: int
    ranges: list[tuple[int, int]]
    """Each input's first offset and its end."""
    topic_ids: list[str]


def create_task(
    settings: WorkerSettings,
    partition: int,
    partitions: int,
    entries: dict[bytes, bytes],
    offsets: PartitionOffsets,
    warm_start: Start | None,
    monitor: Monitor,
) -> ActiveTask:
    """The task that continues from the changelog's `entries`, or a new one if there are none.

    Raises `StateError` if the state is lost, if something else moved the group's offsets, or if input is missing and
    `on_input_gap` is `stop`.
    """
    topic_partitions = settings.inputs(partition)
    if not entries:
        if offsets.committed != (None, None):
            raise StateError(
                f"The group {settings.topics.group} has committed offsets, but {settings.topics.topic('state')} holds "
                f"no state, so the model is lost. Check state_topic, restore that topic from a copy, or {RESET}."
            )
        task = Task(settings.task, partition, partitions, start=warm_start)
        for side in Side:
            _seek_to_start(task, side, offsets)
        return ActiveTask(partition, task, topic_partitions, task.offsets)

    task = Task.restore(settings.task, partition, partitions, entries, start=warm_start)
    skipped = False
    for side, (topic, _) in zip(Side, topic_partitions, strict=True):
        stored, committed, (first, end) = task.offsets[side] or 0, offsets.committed[side], offsets.ranges[side]
        if task.metadata.get(_topic_id_key(side)) != offsets.topic_ids[side]:
            gap = f"{topic} is not the topic that the state was read from: it was recreated, or the setting changed"
        elif committed not in (None, stored):
            raise StateError(
                f"The group's offset in {topic} is {committed}, but the stored state has read up to {stored}. "
                f"Something else moved the group. Set its offset back, or delete the group, or {RESET}."
            )
        elif stored < first:
            gap = f"Offsets {stored} to {first - 1} of {topic} were deleted before they were read"
        elif stored > end:
            gap = f"{topic} ends at offset {end}, but was read up to {stored}: the broker has lost records"
        else:
            continue
        if settings.worker.on_input_gap == "stop":
            raise StateError(f"{gap}. To go on from its first record, start once with --on-input-gap skip.")
        log.error("input is missing, and the task goes on from the first record", partition=partition, cause=gap)
        monitor.input_gap()
        _seek_to_start(task, side, offsets)
        skipped = True
    active = ActiveTask(partition, task, topic_partitions, offsets.committed)
    active.dirty = skipped
    return active


def _seek_to_start(task: Task, side: Side, offsets: PartitionOffsets) -> None:
    task.seek(side, offsets.ranges[side][0])
    task.metadata[_topic_id_key(side)] = offsets.topic_ids[side]


def _topic_id_key(side: Side) -> str:
    return f"{side.name.lower()}_topic_id"
