"""`driftwake rollback`: returns a deployment's models to past snapshots, and withdraws labels."""

from collections.abc import Callable
from dataclasses import dataclass

from confluent_kafka import KafkaException

from driftwake.errors import DriftwakeError, StateError, UsageError
from driftwake.pipeline.join_state import JOIN
from driftwake.pipeline.learn import LEARN, MODEL_STORES
from driftwake.pipeline.rollback import TaskRollback, last_snapshot_before
from driftwake.pipeline.shared.replica import split_changes
from driftwake.pipeline.snapshots import SNAPSHOTS, PastSnapshot
from driftwake.pipeline.stream_time import NEVER
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.replay.formatting import format_time
from driftwake.runtime.stored_settings import stored_settings
from driftwake.state.changelog import EXAMPLE_STORE, ChangelogTable
from driftwake.state.manifest import Manifest, read_manifest
from driftwake.tools.admin import Deployment, admin_error
from driftwake.tools.changelog_reader import read_records
from driftwake.tools.inspect import changelog_ranges
from driftwake.tools.stored_state import StoredState
from driftwake.tools.transaction_writer import Changes
from driftwake.tools.waiting_labels import WaitingLabels

_NOT_DONE = "Nothing was rolled back"
_TRANSACTION_MS = 60_000
"""Workers wait so long for a rollback that was killed, unless it is run again."""


@dataclass
class TaskPlan:
    """What a rollback will do to one task."""

    manifest: Manifest
    rollback: TaskRollback
    snapshot: PastSnapshot | None
    """The one to return to. None if the model stays as it is."""
    version: int
    """The examples that the model has learned now."""
    relearned: int = 0
    withdrawn: int = 0
    """The labels of the span that were learned since the snapshot."""
    waiting: int = 0
    """Those that are not learned yet."""
    may_keep_labels: bool = False
    """Whether the model may have learned labels of the span that this rollback cannot undo."""

    @property
    def lost(self) -> int:
        """The examples that the model will no longer have learned, apart from the withdrawn ones."""
        return self.version - self.snapshot.version - self.relearned - self.withdrawn if self.snapshot else 0

    @property
    def later_snapshots(self) -> int:
        complete = self.manifest.section(SNAPSHOTS).complete
        return len(complete) - complete.index(self.snapshot) - 1 if self.snapshot else 0


class Rollback:
    """One rollback: `scan` makes the plans, and nothing changes before `apply`, which is one transaction."""

    def __init__(self, deployment: Deployment, to: int | None, span: TimeSpan | None) -> None:
        """With a `span` and no time `to` return to, only a model that has learned labels of that span is changed."""
        self._deployment, self._to, self._span = deployment, to, span
        self._topic = deployment.topics.topic("state")
        self.state = StoredState(deployment, len(changelog_ranges(deployment)))
        self.state.refuse_workers()
        self.plans: list[TaskPlan] = []

    def scan(self, advance: Callable[[int], None]) -> None:
        """Read the changelog twice: for the manifests, and for what they point to."""
        state = self.state
        state.abort_killed_tool()
        state.read(advance)
        state.require_whole("rolled back")
        manifests = [read_manifest(state.partitions[self._topic, one].manifest.entries) for one in sorted(state.tasks)]
        if not manifests:
            raise DriftwakeError(f"{self._deployment.group} has no state to roll back")
        self._refuse_time_before_start(manifests)
        chosen = [self._choose(manifest) for manifest in manifests]
        for manifest, snapshot in zip(manifests, chosen, strict=True):
            try:
                self.plans.append(self._plan(manifest, snapshot, advance))
            except StateError as error:
                raise StateError(f"Partition {manifest.partition}: {error}. {_NOT_DONE}.") from None

    @property
    def needed(self) -> bool:
        return any(one.snapshot or self._is_new_span(one.manifest) for one in self.plans)

    def apply(self, advance: Callable[[int], None]) -> None:
        """Do as planned, unless a worker is running or has changed the state since. `advance` counts the tasks."""
        changes = [change for plan in self.plans for change in self._changes(plan, advance)]
        self.state.require_unchanged(_NOT_DONE)
        try:
            self.state.writer(_TRANSACTION_MS).write(changes, [], advance)
        except KafkaException as failure:
            raise admin_error(f"write to {' and '.join(self.state.topics)}", failure) from None

    def _is_new_span(self, manifest: Manifest) -> bool:
        return self._span is not None and self._span not in manifest.section(JOIN).withdrawn

    def _refuse_time_before_start(self, manifests: list[Manifest]) -> None:
        """A mistyped year would otherwise choose the snapshot from before the first record."""
        starts = [start for one in manifests if (start := one.section(JOIN).stream_time.start) != NEVER]
        if self._to is not None and starts and self._to < min(starts):
            raise UsageError(
                f"--to {format_time(self._to, timed=True)} is before the deployment's first record, at "
                f"{format_time(min(starts), timed=True)} UTC. `driftwake reset --model-only` drops the models whole"
            )

    def _choose(self, manifest: Manifest) -> PastSnapshot | None:
        oldest = next(iter(manifest.section(SNAPSHOTS).complete), None)
        if self._to is None:
            return (self._span and last_snapshot_before(manifest, self._span.start)) or oldest
        snapshot = last_snapshot_before(manifest, self._to)
        if snapshot is None and manifest.section(LEARN).version:
            has = (
                f"Its oldest is of {format_time(oldest.timestamp, timed=True)} UTC" if oldest else "It has none at all"
            )
            raise UsageError(
                f"partition {manifest.partition} has no snapshot from before {format_time(self._to, timed=True)} UTC. "
                f"{has}. `driftwake reset --model-only` drops the models whole"
            )
        return snapshot

    def _plan(self, manifest: Manifest, snapshot: PastSnapshot | None, advance: Callable[[int], None]) -> TaskPlan:
        span, tp = self._span, (self._topic, manifest.partition)
        archive, waiting = ChangelogTable(), span and WaitingLabels(span)
        wanted = () if snapshot is None else (snapshot.key, *[f"{EXAMPLE_STORE}/".encode()] * bool(span))
        for _, key, value in read_records(self._deployment, {tp: self.state.offsets_read(tp)}, advance):
            if key.startswith(wanted):
                archive.apply(key, value)
            elif waiting:
                waiting.apply(key, value)
        plan = TaskPlan(manifest, TaskRollback(manifest, archive.entries), snapshot, manifest.section(LEARN).version)
        if span and waiting:
            plan.waiting = waiting.count()
            time = manifest.section(JOIN).stream_time
            plan.may_keep_labels = (
                bool(snapshot.version) and plan.rollback.has_learned(snapshot, span)
                if snapshot
                else bool(plan.version) and max(time.timestamp, time.last_label) >= span.start
            )
        if snapshot and span:
            examples, plan.withdrawn, _, covers_span = plan.rollback.relearning(snapshot, span)
            plan.relearned = len(examples)
            if not plan.withdrawn and (covers_span or not plan.lost):
                plan.snapshot, plan.relearned = None, 0
        elif snapshot and snapshot.version == plan.version and not plan.later_snapshots:
            plan.snapshot = None
        if plan.snapshot:
            plan.rollback.saved_model(plan.snapshot)  # which is checked before the user is asked
        else:
            plan.rollback.release_archive()
        return plan

    def _changes(self, plan: TaskPlan, advance: Callable[[int], None]) -> Changes:
        state, rollback, own = self.state, plan.rollback, (self._topic, plan.manifest.partition)
        model_partition = state.model_partition if state.shared else own
        if plan.snapshot:
            relearning = self._span and rollback.relearning(plan.snapshot, self._span)
            keys = state.partitions[model_partition].keys.of_stores(MODEL_STORES)
            rollback.restore(plan.snapshot, keys, relearning, stored_settings(plan.manifest.metadata))
        if self._span:
            rollback.withdraw(self._span)
        rollback.release_archive()
        records = rollback.records(state.partitions[own].manifest.entries)
        advance(1)
        if not state.shared:
            return [(own, records)]
        model, rest = split_changes(records)
        return [(own, rest), (model_partition, model)]
