"""Restoring the three parts of the shared topology: a worker's sources, the shared task, and a replica."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from confluent_kafka import TopicPartition

from driftwake.errors import RESET, StateError, damaged, other_topology
from driftwake.kafka.internal_topics import MODEL_PARTITION, SOURCES_PARTITION
from driftwake.kafka.protocols import NO_TOPIC_ID, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.join_state import JOIN
from driftwake.pipeline.learn import MODEL_STORE, Start
from driftwake.pipeline.shared.replica import ModelReplica
from driftwake.pipeline.shared.source import Source, SourceState, stored_sources
from driftwake.pipeline.shared.state import SourceId
from driftwake.pipeline.shared.task import SharedTask
from driftwake.runtime.fingerprints import stored_fingerprints
from driftwake.runtime.input_identity import Changelog, StoredInput, TopicIds
from driftwake.runtime.input_offsets import InputOffsets
from driftwake.runtime.local_stores import ChangelogRange, LocalStores
from driftwake.runtime.offset_metadata import token_in
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.shared.active_source import ActiveSource
from driftwake.runtime.shared.active_task import ActiveSharedTask
from driftwake.runtime.shared.changelog_reader import ChangelogReader, Steps
from driftwake.runtime.start_plan import check_offsets_without_state, committed_by, foreign_offsets, log_start
from driftwake.runtime.start_planner import StartPlanner
from driftwake.runtime.state_reader import Restored
from driftwake.state.changelog import Entries
from driftwake.state.manifest import MANIFEST_KEY, read_manifest

T = TypeVar("T")

_TOPIC_ID, _CHECKPOINT_ID = "topic_id", "checkpoint_topic_id"
_NO_IDS = TopicIds(NO_TOPIC_ID, NO_TOPIC_ID)


class SharedRestorer:
    """Its methods raise `StateError` for state that is lost, damaged or of the other topology."""

    def __init__(
        self,
        settings: WorkerSettings,
        reader: ChangelogReader,
        monitor: Monitor,
        warm_start: Start | None,
        stores: LocalStores,
    ) -> None:
        self._settings, self._reader, self._warm_start, self._stores = settings, reader, warm_start, stores
        self._topics, self._inputs = settings.topics, InputOffsets(settings, monitor)
        self._checkpoint = settings.topics.topic("checkpoint")
        self._repartition = settings.topics.topic("repartition"), 0
        self._planner = StartPlanner(settings, reader.inputs(settings))
        self._start: InputStart | None = None
        """The deployment's, once it is known to be committed."""

    def sources(self, assigned: list[SourceId], handed_over: bool) -> Steps[list[ActiveSource]]:
        """The sources, each at the offset that the checkpoint topic has for it, once that is checked.

        `handed_over` is as in `Source`.
        """
        partitions = [(self._topics.inputs[one.side], one.partition) for one in assigned]
        return self._unless_taken_over(partitions, lambda committed: self._sources(assigned, committed, handed_over))

    def task(self, suspended: ActiveSharedTask | None) -> Steps[ActiveSharedTask]:
        """The shared task. `suspended` is returned as it is, if nobody else has run it since."""
        return self._unless_taken_over([self._repartition], lambda committed: self._task(suspended, committed[0]))

    def replica(self) -> Steps[tuple[ModelReplica, int]]:
        """A replica, and an offset of the examples topic that is no later than its next update.

        Only the shared task begins a model, so this waits for its first commit.
        """
        (offset,) = yield from self._reader.offsets([(self._topics.topic("examples"), 0)], "stable")
        return ModelReplica.restore(self._settings.task, (yield from self._model())), offset

    def _model(self) -> Steps[Entries]:
        entries = yield from self._reader.read((self._checkpoint, MODEL_PARTITION), _holds_a_model)
        self._start = read_manifest(entries).section(JOIN).start
        return entries

    def _committed_start(self) -> Steps[InputStart]:
        """Only the shared task decides where the inputs begin, so this waits for its first commit."""
        while self._start is None:
            yield from self._model()
        return self._start

    def _unless_taken_over(
        self, partitions: Sequence[TopicPartitionKey], restore: Callable[[list[TopicPartition]], Steps[T]]
    ) -> Steps[T]:
        """Run a restore with the group's offsets, and let an error stand only if it lasts.

        A worker that has lost its partitions without knowing sees a state that their new owner is changing, and a
        broker that is still loading its logs may seem to lack records.
        """
        failed_with = None
        while True:
            committed = yield from self._reader.committed(partitions)
            try:
                return (yield from restore(committed))
            except StateError:
                seen = [(one.offset, one.metadata) for one in committed]
                if seen == failed_with:
                    after = yield from self._reader.committed(partitions)
                    if seen == [(one.offset, one.metadata) for one in after]:
                        raise
                failed_with = seen
            yield from self._reader.wait_for_logs()

    def _sources(
        self, assigned: list[SourceId], committed: list[TopicPartition], handed_over: bool
    ) -> Steps[list[ActiveSource]]:
        reader, partitions = self._reader, [(one.topic, one.partition) for one in committed]
        stored = stored_sources((yield from reader.read((self._checkpoint, SOURCES_PARTITION))))
        began = yield from self._start_of(
            [one for id, one in zip(assigned, committed, strict=True) if id not in stored]
        )
        ends, starts = (yield from self._ends(committed)), (yield from reader.offsets(partitions, "start"))
        *inputs, checkpoint = yield from reader.topics([*self._topics.inputs, self._checkpoint])
        states, known = [stored.get(id) or SourceState(id) for id in assigned], {}
        for state, group, tp, start, end in zip(states, committed, partitions, starts, ends, strict=True):
            ids = TopicIds(state.metadata.get(_TOPIC_ID, NO_TOPIC_ID), inputs[state.source.side].id)
            fingerprints = stored_fingerprints(state.metadata, state.source.side)
            offset = group.offset if group.offset >= 0 else None
            known[tp] = StoredInput(ids, state.sent.offset, fingerprints, offset, start, end)
        found = yield from reader.read_back({tp: (one.offsets_to_read(), one.offset) for tp, one in known.items()})

        active = []
        for state, (tp, one) in zip(states, known.items(), strict=True):
            source, metadata = Source(state, self._settings.task.join.skew, handed_over), state.metadata
            changelog = Changelog(TopicIds(metadata.get(_CHECKPOINT_ID, NO_TOPIC_ID), checkpoint.id), None)
            if not state.sent.batches:
                source.seek(self._inputs.begin(tp[1], tp[0], began.offset(*source.id), (one.first, one.end)))
                if one.committed is not None:
                    source.announce()
            else:
                identity = one.identity(found[tp], _NO_IDS, changelog)
                if (
                    offset := self._inputs.resume(tp[1], source.id.side, one, identity, found[tp], metadata)
                ) is not None:
                    source.seek(offset)
                if one.ids.new or one.committed != one.offset:
                    source.announce()
            metadata[_TOPIC_ID], metadata[_CHECKPOINT_ID] = one.ids.to_store, changelog.ids.to_store
            active.append(ActiveSource(source, tp))
        return active

    def _start_of(self, committed: list[TopicPartition]) -> Steps[InputStart]:
        """Where the sources begin that have no state, and these offsets in the group."""
        if topology := committed_by(present := [one for one in committed if one.offset >= 0]):
            raise self._lost("checkpoint") if topology == "shared" else other_topology(topology)
        start = (yield from self._committed_start()) if committed else InputStart()
        if present and start.start_from != "committed":
            raise foreign_offsets(self._settings, present[0].topic)
        return start

    def _task(self, suspended: ActiveSharedTask | None, committed: TopicPartition) -> Steps[ActiveSharedTask]:
        owner = committed.offset, token_in(committed.metadata)
        if suspended and owner == (suspended.committed, suspended.ownership_token):
            return suspended
        reader, state_topic = self._reader, self._topics.topic("state")
        (end,) = yield from self._ends([committed])
        (start,) = yield from reader.offsets([self._repartition], "start")
        (stable,) = yield from reader.offsets([self._repartition], "stable")
        entries, folder = yield from self._state((state_topic, 0))
        model = yield from reader.read((self._checkpoint, MODEL_PARTITION))
        sources = stored_sources((yield from reader.read((self._checkpoint, SOURCES_PARTITION))))
        if not entries:
            (info,) = yield from reader.topics([state_topic])
            for partition in range(1, info.partitions):
                if (yield from reader.read((state_topic, partition))):
                    raise other_topology("partitioned")
            if model or sources or committed.offset >= 0:
                raise self._lost("state")
            check_offsets_without_state(self._settings, (yield from self._planner.group_offsets()))
            began = (yield from self._planner.plan()).of_task(None)
            log_start(began, self._settings, 0)
            task = SharedTask(self._settings.task, start=self._warm_start, folder=folder)
            task.input_start.set(began)
            task.state.repartition_offset = (
                end  # No source writes before the first model, so the rest is an older run's.
            )
        else:
            entries.update((key, model.pop(key)) for key in list(model) if not key.startswith(MANIFEST_KEY))
            task = SharedTask.restore(self._settings.task, entries, start=self._warm_start, folder=folder)
            self._check_batches(task, sources, range(start, end + 1), stable)
            self._start = task.input_start
        return ActiveSharedTask(task, self._repartition)

    def _state(self, changelog: TopicPartitionKey) -> Steps[Restored]:
        """Read the changelog: twice, if its tail shows the task's folder to be stale."""
        reader = self._reader
        while True:
            (info,) = yield from reader.topics(changelog[:1])
            (start,) = yield from reader.offsets([changelog], "start")
            (end,) = yield from reader.offsets([changelog], "end")
            into = self._stores.reader(changelog[1], ChangelogRange(info.id, start, end))
            yield from reader.read_into(into, changelog, end)
            if state := into.finish():
                return state

    def _check_batches(
        self, task: SharedTask, sources: dict[SourceId, SourceState], offsets: range, stable: int
    ) -> None:
        """Make sure that the task will get every batch that the sources have sent, and no number twice.

        The repartition topic had these `offsets`, and its last `stable` one, before the `sources` were read.
        """
        state, sent = task.state, {id: one.sent.batches for id, one in sources.items()}
        received = {one.source: one.received for one in state.sources if one.received}
        if any(number > sent.get(id, 0) for id, number in received.items()):
            raise damaged(f"{self._checkpoint} lacks offsets that the join has passed", RESET)
        if state.repartition_offset not in offsets:
            if sent != received:
                raise StateError(
                    f"{self._repartition[0]} has the offsets {offsets[0]} to {offsets[-1]}, and was read up to "
                    f"{state.repartition_offset}: records were deleted before the join took them. "
                    f"Restore the topic from a copy, or {RESET}."
                )
            state.repartition_offset = stable

    def _ends(self, committed: list[TopicPartition]) -> Steps[list[int]]:
        """The ends of these partitions. One before the group's offset is asked for again, as its log may be loading."""
        partitions = [(one.topic, one.partition) for one in committed]
        ends = yield from self._reader.offsets(partitions, "end")
        if any(one.offset > end for one, end in zip(committed, ends, strict=True)):
            yield from self._reader.wait_for_logs()
            ends = yield from self._reader.offsets(partitions, "end")
        return ends

    def _lost(self, kind: Literal["state", "checkpoint"]) -> StateError:
        topic = self._topics.topic(kind)
        return StateError(
            f"The deployment {self._topics.group} has run before, but {topic} lacks its state. "
            f"Check {kind}_topic, restore that topic from a copy, or {RESET}."
        )


def _holds_a_model(last_key: bytes, entries: Entries) -> bool:
    """A commit writes the manifest last, and one that follows `reset --model-only` is the first with a model again."""
    return (
        last_key.startswith(MANIFEST_KEY) and MANIFEST_KEY in entries and MODEL_STORE in read_manifest(entries).stores
    )
