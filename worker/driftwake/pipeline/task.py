"""The task: the four stages of one partition, wired in one process."""

from typing import Self

from driftwake.batches import InputBatch
from driftwake.drift.compiling import compile_detector_kernels
from driftwake.drift.config import FlagConfig
from driftwake.errors import RESET, BadStreamError, StateError
from driftwake.input_queue import InputQueue
from driftwake.learning.config import LearnerConfig
from driftwake.learning.jit import announce_compiling
from driftwake.pipeline.clock_skew import ClockSkew
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.join_result import JoinResult
from driftwake.pipeline.learn import Start
from driftwake.pipeline.merge import Merge
from driftwake.pipeline.output import Output
from driftwake.pipeline.predict import Thresholds
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.records import Feature, Label, Side
from driftwake.state.changelog import ChangelogRecord, Entries
from driftwake.state.folder import StoreFolder
from driftwake.state.manifest import Manifest
from driftwake.state.registry import StoreRegistry


class Task(StageRunner):
    """One partition's work, from decoded records to outputs and changelog records.

    It is a deterministic state machine: its outputs depend only on its settings and the order of its records.
    """

    def __init__(
        self,
        config: TaskConfig,
        partition: int,
        partitions: int,
        *,
        start: Start | None = None,
        durable: bool = True,
        folder: StoreFolder | None = None,
    ) -> None:
        """`start` is what a new model begins from. A task that is not `durable` keeps no track of changes.

        With a `folder`, the records that wait are kept there.
        """
        self._open(config, StoreRegistry(Manifest(partition, partitions), logged=durable, folder=folder), start)

    @classmethod
    def restore(
        cls,
        config: TaskConfig,
        partition: int,
        partitions: int,
        entries: Entries,
        *,
        start: Start | None = None,
        folder: StoreFolder | None = None,
    ) -> Self:
        """The task whose `changes` left these entries, or this folder and its entries. It empties `entries`."""
        stores = StoreRegistry.restore(entries, folder=folder)
        manifest = stores.manifest
        manifest.require_topology("partitioned")
        if (manifest.partition, manifest.partitions) != (partition, partitions):
            raise StateError(
                f"The stored state is of partition {manifest.partition} of {manifest.partitions}, and this is "
                f"partition {partition} of {partitions}. Keys no longer go where their features wait and their model "
                f"is. Go back to topics with {manifest.partitions} partitions, or {RESET}."
            )
        task = cls.__new__(cls)
        task._open(config, stores, start)
        entries.clear()
        return task

    def _open(self, config: TaskConfig, stores: StoreRegistry, start: Start | None) -> None:
        self._open_stages(config, stores, start)
        self._merge = Merge(config.join.skew, ClockSkew(config.join, self._join))
        self._ordered = InputQueue()
        self._offered = [offset or 0 for offset in self._manifest.offsets]
        self._ends: list[int | None] = [None, None]

    def offer(self, side: Side, batch: InputBatch) -> None:
        """Buffer records of one side, in order of offset. Those that were offered before are dropped."""
        batch, self._offered[side] = batch.unseen(self._offered[side])
        self._merge.offer(side, batch)

    def offer_ordered(self, batch: InputBatch) -> None:
        """Buffer records of both sides that are in their final order already."""
        self._ordered.append(batch)

    def set_caught_up(self, side: Side, caught_up: bool, position: int | None = None) -> None:
        """Say whether a side has nothing more to offer. `position` is its end, which may lie past its last record."""
        self._merge.set_caught_up(side, caught_up)
        if position is not None:
            self._ends[side] = position
            self._advance_offsets()

    def buffered(self, side: Side) -> int:
        return self._merge.buffered(side)

    def seek(self, side: Side, offset: int) -> None:
        """Go on from another offset, after a gap or on a topic that was recreated. Nothing of it may be buffered."""
        self._manifest.offsets[side] = self._offered[side] = offset
        self._join.seek(side, offset)
        self._ends[side] = None

    @property
    def idle(self) -> bool:
        """Whether nothing is buffered, nothing is due, and no warning is still to be given."""
        return not (self._ordered or self._due or self.buffered(Side.FEATURES) or self.buffered(Side.LABELS))

    @property
    def offsets(self) -> tuple[int | None, int | None]:
        """The next feature offset and label offset that the state has not taken in."""
        return self._manifest.offsets[0], self._manifest.offsets[1]

    def process(self, limit: int = 2000, *, by_cost: bool = False) -> Output:
        """Take or time out about `limit` records. `by_cost` takes fewer if many classes make each cost more.

        Each prediction is made by the model as it stood when its feature came. So the join goes first and fixes the
        order, and the learn stage answers the batch's features in the same call in which it learns the examples.
        After an error the task can neither go on nor be stored.
        """
        if self.idle:
            return Output()
        try:
            joined = self._match(limit, by_cost)
        except BadStreamError as error:
            raise BadStreamError(f"Partition {self._manifest.partition}: {error}") from None
        return self._run(joined)

    def redrive(self, request: RedriveRequest) -> Output:
        """Take those of a request's dead letters that it has not taken before. The inputs' offsets stay."""
        return self._run(self._redrive.match(request))

    def _run(self, joined: JoinResult) -> Output:
        """Run the stages after the join."""
        if not joined.work:
            return self._no_output()
        thresholds = Thresholds(self._decision, joined.features, self._budget.take)
        learned = self._learn.run(joined.examples, joined.features.features, joined.order, thresholds)
        predictions, pending = self._predict.run(
            joined.features, learned.estimates, learned.baselines, joined.label_offsets, thresholds.values
        )
        output, predictions.episodes = self._complete(joined, learned.likeliest, pending)
        output.predictions = predictions
        self._advance_offsets()
        return output

    def _match(self, limit: int, by_cost: bool) -> JoinResult:
        """Run the join. The merge may ask it what waits, so it is given more only when it has taken all it had."""
        self._join.begin(limit, by_cost)
        while (room := self._join.room) and (
            batch := self._ordered.pop(room) if self._ordered else self._merge.take(room)
        ):
            if (taken := self._join.take(batch)) < len(batch):
                self._ordered.put_back(batch.split(taken)[1])
        return self._join.end()

    def _advance_offsets(self) -> None:
        """Move past the records taken and, with nothing buffered, past the markers that may end an input."""
        offsets = self._manifest.offsets
        for side in Side:
            end = None if self._ordered or self.buffered(side) else self._ends[side]
            known = [offset for offset in (offsets[side], self._join.state.offsets[side], end) if offset is not None]
            offsets[side] = max(known, default=None)

    def changes(self, snapshot: bool = False) -> list[ChangelogRecord]:
        """What to write to the changelog, all or nothing, since the last call. `snapshot` folds the journals."""
        self._scorer.flush()
        return [] if self.offsets == (None, None) else self._stores.flush(compact=snapshot)


def compile_kernels(learner: LearnerConfig, flags: FlagConfig) -> None:
    """Load or compile the chosen learner and the drift detector now, so that the first record does not wait for it."""
    task = Task(TaskConfig(learner, flags), 0, 1, durable=False)
    for row, label in enumerate("ab"):
        records = Feature(label, {"x": float(row), "text": "a b"}, None, row, 0), Label(label, label, None, row, 0)
        task.offer_ordered(InputBatch.of(records))
    with announce_compiling():
        task.process()
        if flags.confirmed_flags:
            compile_detector_kernels()
