"""Building a task from its restored state, once that is checked against the group's offsets and the inputs."""

from collections.abc import Sequence

from driftwake.kafka.protocols import NO_TOPIC_ID
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.learn import Start
from driftwake.pipeline.task import Task
from driftwake.records import Side
from driftwake.runtime.active_task import ActiveTask
from driftwake.runtime.fingerprints import Fingerprint, stored_fingerprints
from driftwake.runtime.input_identity import Changelog, StoredInput, TopicIds, identities
from driftwake.runtime.input_offsets import InputOffsets
from driftwake.runtime.partition_offsets import PartitionOffsets
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.start_plan import log_start
from driftwake.runtime.state_reader import Restored
from driftwake.runtime.stored_models import holds_model
from driftwake.state.changelog import Entries
from driftwake.state.folder import StoreFolder
from driftwake.state.manifest import read_manifest

_ID_KEYS = "features_topic_id", "labels_topic_id", "state_topic_id"


def stored_inputs(entries: Entries, offsets: PartitionOffsets) -> list[StoredInput]:
    """The inputs of the task whose state is in `entries`."""
    manifest = read_manifest(entries)
    return [
        StoredInput(
            ids,
            manifest.offsets[side] or 0,
            stored_fingerprints(manifest.metadata, side),
            offsets.committed[side],
            *offsets.ranges[side],
        )
        for side, ids in zip(Side, _topic_ids(manifest.metadata, offsets), strict=False)
    ]


def same_topics(task: Task, offsets: PartitionOffsets) -> bool:
    """Whether the brokers give the topic ids that the task has stored."""
    return not any(ids.new for ids in _topic_ids(task.metadata, offsets))


class TaskFactory:
    """Makes the tasks of one worker, and decides where in the inputs each goes on.

    Its methods raise `StateError` if something else moved the group's offsets, or if input is missing or replaced
    and the settings do not say how to go on.
    """

    def __init__(self, settings: WorkerSettings, partitions: int, warm_start: Start | None, monitor: Monitor) -> None:
        self._settings, self._partitions, self._warm_start = settings, partitions, warm_start
        self._inputs = InputOffsets(settings, monitor)

    def new(
        self, partition: int, offsets: PartitionOffsets, start: InputStart, folder: StoreFolder | None = None
    ) -> ActiveTask:
        """The task of a partition with no stored state, whose `offsets` have passed `check_offsets_without_state`."""
        task = Task(self._settings.task, partition, self._partitions, start=self._warm_start, folder=folder)
        task.input_start.set(start)
        for side, topic, held in zip(Side, self._settings.topics.inputs, offsets.ranges, strict=True):
            task.seek(side, self._inputs.begin(partition, topic, start.offset(side, partition), held))
        log_start(start, self._settings, partition)
        _store_topic_ids(task, offsets)
        active = ActiveTask(partition, task, self._settings.inputs(partition), task.offsets)
        # Else the group would never reach the end of an input that has lost all its records, and after a restart
        # an idle partition would skip what came meanwhile, or need the warm start's file again.
        active.dirty = any(task.offsets) or start.start_from != "earliest" or self._warm_start is not None
        return active

    def restored(
        self,
        partition: int,
        state: Restored,
        offsets: PartitionOffsets,
        found: Sequence[list[Fingerprint]],
        committed_at: int | None,
    ) -> ActiveTask:
        """The task that continues from the stored `state`.

        `found` has, by side, the fingerprints of the records at `StoredInput.offsets_to_read`. `committed_at` is as in
        `Changelog`.
        """
        entries, folder = state
        inputs = stored_inputs(entries, offsets)
        warm_starts = self._warm_start is not None and not holds_model(read_manifest(entries))
        task = Task.restore(
            self._settings.task, partition, self._partitions, entries, start=self._warm_start, folder=folder
        )
        before = dict(task.metadata), task.offsets
        known_as = identities(inputs, found, Changelog(_topic_ids(task.metadata, offsets)[-1], committed_at))
        for side, source, identity in zip(Side, inputs, known_as, strict=True):
            if (
                offset := self._inputs.resume(partition, side, source, identity, found[side], task.metadata)
            ) is not None:
                task.seek(side, offset)
        _store_topic_ids(task, offsets)
        active = ActiveTask(partition, task, self._settings.inputs(partition), offsets.committed)
        active.dirty = (task.metadata, task.offsets) != before or warm_starts
        return active


def _topic_ids(metadata: dict[str, str], offsets: PartitionOffsets) -> list[TopicIds]:
    return [TopicIds(metadata.get(key, NO_TOPIC_ID), now) for key, now in zip(_ID_KEYS, offsets.topic_ids, strict=True)]


def _store_topic_ids(task: Task, offsets: PartitionOffsets) -> None:
    for key, ids in zip(_ID_KEYS, _topic_ids(task.metadata, offsets), strict=True):
        task.metadata[key] = ids.to_store
