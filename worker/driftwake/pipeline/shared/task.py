"""The shared task: the join, the model, the drift detector and the scores of a whole deployment."""

from importlib.metadata import version
from itertools import count
from typing import Self
from zlib import crc32

from msgspec import structs

from driftwake.batches import FEATURE, InputBatch, PredictionBatch
from driftwake.learning.batches import NOT_IN_BATCH, Interleaving, TrainingBatch
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.join_result import JoinResult
from driftwake.pipeline.learn import LearnResult, Start
from driftwake.pipeline.offsets import unpack_offsets
from driftwake.pipeline.output import Output
from driftwake.pipeline.predict import Thresholds
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.pipeline.shared.merge import MergeStep, SourceMerge
from driftwake.pipeline.shared.messages import Answer, ForwardedBatch, ModelUpdate, TakenOrder, answers_of
from driftwake.pipeline.shared.replica import ModelReplica
from driftwake.pipeline.shared.state import SHARED
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.state.changelog import ChangelogRecord, Entries
from driftwake.state.folder import StoreFolder
from driftwake.state.manifest import Manifest
from driftwake.state.registry import StoreRegistry


class SharedTask(StageRunner):
    """One task for all input partitions. It takes their records in one order, as a task of one partition would.

    A feature comes with the prediction that its source has published, or else is predicted here, in its place among
    the examples. Every step gives a `ModelUpdate`, by which the other workers' replicas follow the model.
    """

    def __init__(
        self, config: TaskConfig, *, start: Start | None = None, durable: bool = True, folder: StoreFolder | None = None
    ) -> None:
        """The arguments are those of `Task`."""
        self._open(config, StoreRegistry(Manifest(0, 1, topology="shared"), logged=durable, folder=folder), start)

    @classmethod
    def restore(
        cls, config: TaskConfig, entries: Entries, *, start: Start | None = None, folder: StoreFolder | None = None
    ) -> Self:
        """As `Task.restore`."""
        stores = StoreRegistry.restore(entries, folder=folder)
        stores.manifest.require_topology("shared")
        task = cls.__new__(cls)
        task._open(config, stores, start)
        entries.clear()
        return task

    def _open(self, config: TaskConfig, stores: StoreRegistry, start: Start | None) -> None:
        self._open_stages(config, stores, start)
        self.state = state = stores.section(SHARED)
        if self._learn.is_new and state.updates:
            state.begin_model()
        state.learner = crc32(f"{version('driftwake')} {config.learner.model_dump_json()}".encode())
        self._join_sample = config.join.join_sample
        self._follow_join_sample()
        self.merge = SourceMerge(stores, state, config.join.skew)
        self.replica = ModelReplica(config, self._learn, stores.manifest)
        """The task's own model, for the sources of its worker."""
        self._announced = False

    def process(self, limit: int = 2000, *, by_cost: bool = False) -> tuple[Output, ModelUpdate | None]:
        """Take or time out about `limit` of the merge's records, as `Task.process` does.

        There is no update if nothing has changed. After an error the task can neither go on nor be stored.
        """
        batch = self.merge.peek(limit)
        joined = self._join.match(batch.inputs, limit, by_cost)
        merged = self.merge.advance(batch.slice(0, joined.taken), observed=self._join.state.observed is not None)
        if joined.work or merged.progress or not self._announced or self.overdue != self.replica.overdue:
            return self._run(batch, joined, merged)
        return self._no_output(), None

    def take(self, batch: ForwardedBatch, limit: int = 2000) -> tuple[Output, int]:
        """`process`, for records that are in their final order already. Also returns how many of them it took.

        The position rises by `limit`, unless the records and the timeouts run out first, or are very large.
        """
        joined = self._join.match(batch.inputs, limit)
        return self._run(batch, joined, MergeStep(TakenOrder(), []))[0], joined.taken

    def redrive(self, request: RedriveRequest) -> tuple[Output, ModelUpdate]:
        """As `Task.redrive`. The records move the position, and are no part of the order."""
        joined = self._redrive.match(request)
        batch = ForwardedBatch(InputBatch.of_one_side(joined.features), [None] * len(joined.features))
        return self._run(batch, joined, MergeStep(TakenOrder(redriven=joined.taken), []))

    @property
    def idle(self) -> bool:
        """Whether nothing is buffered, nothing is due, and the replicas have been told all."""
        return self._announced and not (self._due or len(self.merge) or self.merge.has_finished_batches)

    @property
    def overdue(self) -> bool:
        """Whether records may have to time out before the next one is taken."""
        return self._join.state.overdue

    def changes(self, snapshot: bool = False) -> list[ChangelogRecord]:
        """What to write to the changelog, all or nothing, since the last call. `snapshot` folds the journals."""
        self._scorer.flush()
        return self._stores.flush(compact=snapshot)

    def _run(self, batch: ForwardedBatch, joined: JoinResult, merged: MergeStep) -> tuple[Output, ModelUpdate]:
        """Run the stages after the join, and move the position."""
        output, examples = (
            self._run_stages(batch, joined) if joined.work else (self._no_output(), TrainingBatch.empty())
        )
        state, self._announced = self.state, True
        state.position += joined.taken + joined.timed_out
        state.updates += 1
        self._follow_join_sample()
        update = ModelUpdate(
            number=state.updates,
            position=state.position,
            traffic=joined.features.features if self._learn.model.history else [],
            examples=examples,
            positions=joined.order.positions,
            segments=self._detect.segments(),
            progress=merged.progress,
            join_sample=state.join_sample,
            overdue=self.overdue,
            order=merged.order,
            learner=state.learner,
            cutoff=self._budget.applied,
        )
        self.replica.note(update)
        return output, update

    def _run_stages(self, batch: ForwardedBatch, joined: JoinResult) -> tuple[Output, TrainingBatch]:
        answers = batch.answers[: len(joined.features)]
        unanswered = [answer is None for answer in answers]
        published = [answer.probabilities if answer else None for answer in answers] if any(answers) else []
        thresholds = Thresholds(self._decision, joined.features, self._budget.take, published)
        learned = self._run_model(joined, answers, thresholds)
        if any(unanswered):
            predictions, pending = self._predict.run(
                joined.features, learned.estimates, learned.baselines, self._positions(batch, joined), thresholds.values
            )
            if not all(unanswered):
                pending = PendingBatch.of(
                    [given or own for given, own in zip(answers, answers_of(pending), strict=True)]
                )
        else:
            predictions, pending = PredictionBatch.empty(), PendingBatch.of(list(filter(None, answers)))
        output, episodes = self._complete(joined, learned.likeliest, pending)
        if predictions:
            predictions.partitions, predictions.offsets = unpack_offsets(predictions.offsets)
            predictions.episodes = episodes
            output.predictions = predictions.where(unanswered) if published else predictions
        output.outcomes.partitions, output.outcomes.offsets = unpack_offsets(output.outcomes.offsets)
        output.rejections = [structs.replace(one, label_offset=None) for one in output.rejections]
        return output, learned.examples

    def _run_model(self, joined: JoinResult, answers: list[Answer | None], thresholds: Thresholds) -> LearnResult:
        """An example is learned with the context of its published prediction, even if the model predicts it again."""
        examples, (positions, rows), features = joined.examples, joined.order, joined.features.features
        if any(answers):
            given = [None if row == NOT_IN_BATCH else answers[row] for row in rows]
            contexts = [one.context if one else own for one, own in zip(given, examples.contexts, strict=True)]
            examples = structs.replace(examples, contexts=contexts)
            rows = [NOT_IN_BATCH if one else row for one, row in zip(given, rows, strict=True)]
        if all(answers):
            if self._decision.alert_rate is not None:
                thresholds([answer.probabilities for answer in answers if answer])
            return self._learn.observe(self._learn.training(examples), features, positions)
        return self._learn.run(examples, features, Interleaving(positions, rows), thresholds)

    def _positions(self, batch: ForwardedBatch, joined: JoinResult) -> list[int]:
        """The position at which each feature was taken."""
        rows = batch.inputs.of_kind(FEATURE, count(self.state.position))
        return [row + timed_out for timed_out, row in zip(joined.timed_out_before, rows, strict=False)]

    def _follow_join_sample(self) -> None:
        """Sources drop the labels outside `join_sample`. After it is lowered, what waits must still get its own."""
        state, oldest = self.state, self._join.features.oldest
        if self._join_sample >= state.join_sample or oldest is None or oldest.order >= state.join_sample_until:
            state.join_sample, state.join_sample_until = self._join_sample, self._join.state.counts.predicted
