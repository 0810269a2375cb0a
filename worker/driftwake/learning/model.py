"""The model of one partition: an encoder and one online learner."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Self

import numpy as np
import structlog

from driftwake.errors import UsageError
from driftwake.learning.batches import (
    NOT_IN_BATCH,
    Estimates,
    Interleaving,
    ModelResult,
    Schedule,
    Steps,
    TrainingBatch,
)
from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.paper import DiwePaper
from driftwake.learning.encoding import MAX_CATEGORY_COLUMNS, MAX_NUMBER_COLUMNS
from driftwake.learning.example_encoder import LARGEST_BATCH, TOO_MANY_CLASSES, ExampleEncoder, Segment
from driftwake.learning.factory import build_learner
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.history.history import History
from driftwake.learning.learner import PREDICT, Learner
from driftwake.learning.model_snapshot import ModelSnapshot, decode_model
from driftwake.learning.reasons.explainer import AlertTest, Explainer
from driftwake.learning.runner import Runner
from driftwake.learning.snapshot import encode_snapshot, reading_snapshot, store_arrays
from driftwake.records import MAX_CLASSES, Features


class Model:
    """An online classifier over records of numbers and categories. What it returns does not depend on batching.

    >>> model = Model(LearnerConfig(learner="diwe"))
    >>> _ = model.learn(TrainingBatch([{"x": 0}, {"x": 10}], ["low", "high"], [b"", b""]))
    >>> model.predict([{"x": 9}]).likeliest
    ['high']
    """

    def __init__(
        self,
        config: LearnerConfig,
        partition: int = 0,
        *,
        instance: Learner | None = None,
        alert_class: str | None = None,
    ) -> None:
        """`instance` stands in for the configured learner, for experiments with a variant of it.

        With an `alert_class`, the model can give the reasons of predictions of that class.
        """
        self.encoder = ExampleEncoder()
        self.explainer = None if alert_class is None else Explainer(alert_class, config)
        self.latest: list[FeatureTable] = []
        """The examples of the last `apply` or `observe`, in parts, so that the detector need not read them again."""
        self._config = config
        self._partition = partition
        self._warned_full = False
        self._set_learner(build_learner(config) if instance is None else instance)

    def _set_learner(self, learner: Learner) -> None:
        self._runner = runner = Runner(self._config, learner, self.explainer)
        self.encoder.retires, self.encoder.features.drop_ids = runner.retiring is not None, runner.deriver is not None

    @property
    def version(self) -> int:
        """Examples learned."""
        return self._runner.version

    @property
    def classes(self) -> list[str]:
        """Those that the learner has, in the order first seen. The encoder is ahead in the middle of a batch."""
        return self._runner.classes

    @property
    def history(self) -> History | None:
        """The history of the categories, for a learner that reads it."""
        return self._runner.deriver.history if self._runner.deriver else None

    def predict(self, features: list[Features], alerts: AlertTest | None = None) -> Estimates:
        """Changes nothing. The `alerts` get their reasons."""
        return self._apply(features, TrainingBatch.empty(), Interleaving([], []), False, alerts=alerts).estimates

    def learn(self, examples: TrainingBatch) -> list[str | None]:
        """Returns the class that was found likeliest for each, by its context."""
        return self.apply([], examples, Interleaving.of_examples_alone(len(examples))).likeliest

    def replay(self, journal: TrainingBatch) -> None:
        """`learn`, for examples that the history has counted already."""
        self._apply([], journal, Interleaving.of_examples_alone(len(journal)), counted=False)

    def apply(
        self, features: list[Features], examples: TrainingBatch, order: Interleaving, alerts: AlertTest | None = None
    ) -> ModelResult:
        """Predict `features` and learn `examples` as if record by record, with one call of the learner for many.

        The history counts `features` as traffic, and the labels of `examples`.
        """
        return self._apply(features, examples, order, counted=True, alerts=alerts)

    def observe(self, features: list[Features], examples: TrainingBatch, positions: list[int]) -> list[str | None]:
        """`apply`, for `features` that were predicted elsewhere. Returns what `learn` does."""
        if self._runner.deriver is None:
            return self.learn(examples)
        order = Interleaving(positions, [NOT_IN_BATCH] * len(examples))
        return self._apply(features, examples, order, counted=True, predict=False).likeliest

    def _apply(
        self,
        features: list[Features],
        examples: TrainingBatch,
        order: Interleaving,
        counted: bool,
        predict: bool = True,
        alerts: AlertTest | None = None,
    ) -> ModelResult:
        parts: list[ModelResult] = []
        earlier: list[bytes] = []  # the contexts of the predictions made so far
        tables = []
        for schedule in Schedule.split(features, examples, order, LARGEST_BATCH):
            for first, last, segment in self._segments(schedule):
                parts.append(self._run(schedule.steps(first, last, earlier), segment, counted, predict, alerts))
                earlier += parts[-1].estimates.contexts
            tables.append(schedule.examples)
        if counted:
            self.latest = tables
        if self._runner.deriver:
            self._runner.deriver.release()
        self._warn_if_full()
        if len(parts) == 1:
            return parts[0]
        likeliest = list(chain.from_iterable(part.likeliest for part in parts))
        return ModelResult(Estimates.concat(part.estimates for part in parts), likeliest)

    def _segments(self, schedule: Schedule) -> Iterator[tuple[int, int, Segment]]:
        """The ranges of steps that are one call of the learner each, with their examples.

        Between them the learner grows or retires columns and classes, or the explainer copies it.
        """
        runner, example_steps = self._runner, schedule.example_steps
        copies = (example_steps[self.explainer.copies_after(schedule.labels)] + 1).tolist() if self.explainer else []
        for step, last_step in pairwise(sorted({0, *copies, schedule.size})):
            first, last = schedule.examples_before(step), schedule.examples_before(last_step)
            examples = schedule.examples.slice(first, last)
            for segment in self.encoder.fit_transform(examples, schedule.labels[first:last]):
                if segment.grown and segment.kept:
                    runner.retire(segment.kept, *segment.grown)
                elif segment.grown:
                    runner.grow(*segment.grown)
                end = last_step if first + segment.stop == last else int(example_steps[first + segment.stop])
                if end > step:
                    yield step, end, segment
                step = end
            if last_step in copies:
                runner.renew_reference()

    def _run(
        self, steps: Steps, examples: Segment, counted: bool, predict: bool, alerts: AlertTest | None
    ) -> ModelResult:
        """Without `predict`, the history counts every step, and the learner runs the examples alone."""
        if not predict and self._runner.deriver:
            self._runner.deriver.count(steps.source, steps.order, steps.labels(examples.labels), self.classes)
            steps, counted = steps.examples(), False
            if not len(examples.rows):
                return ModelResult(Estimates.empty(), [])
        labels, width = steps.labels(examples.labels), examples.rows.shape[1]
        rows = np.empty((len(labels), width))
        rows[steps.learn_rows] = examples.rows
        if len(steps.predicted):
            # The encoder has only appended columns since, so the first few are the encoding that held at this point.
            rows[labels == PREDICT] = self.encoder.features.transform(steps.predicted)[:, :width]
        return self._runner.run(steps, labels, rows, counted, alerts)

    def warm_start(self, examples: Iterable[tuple[Features, str]]) -> None:
        """Learn a training set. Raises UsageError if it has too many classes."""
        if isinstance(self._runner.learner, DiwePaper) and not self.version:
            self._start_regions(self._runner.learner, examples)
            return
        for batch in TrainingBatch.in_batches(examples, LARGEST_BATCH):
            if len({*self.classes, *batch.labels}) > MAX_CLASSES:
                raise UsageError(TOO_MANY_CLASSES)
            if self._runner.deriver:  # History features and the votes' weights come from predictions.
                self.apply(batch.features, batch, Interleaving.test_then_train(len(batch)))
            else:
                self.learn(batch)

    def _start_regions(self, learner: DiwePaper, examples: Iterable[tuple[Features, str]]) -> None:
        encoder, newest = self.encoder, TrainingBatch.empty()
        for batch in TrainingBatch.in_batches(examples, LARGEST_BATCH):
            encoder.admit(FeatureTable.of(batch.features), batch.labels)
            newest = TrainingBatch.concat([newest, batch]).slice(-self._config.buffer_size)
            self._runner.version += len(batch)
        if newest:
            self._runner.grow(list(encoder.features.columns), list(encoder.classes))
            rows = encoder.features.transform(FeatureTable.of(newest.features))
            learner.start(rows, np.array([encoder.class_numbers[label] for label in newest.labels], np.int32))

    def _warn_if_full(self) -> None:
        if self.encoder.features.full and not self._warned_full:
            self._warned_full = True
            structlog.get_logger().warning(
                "the model has no room for more columns, so new features or categories are ignored",
                partition=self._partition,
                most_numbers=MAX_NUMBER_COLUMNS,
                most_categories=MAX_CATEGORY_COLUMNS,
            )

    def snapshot(self, *, with_history: bool = True, with_explainer: bool = True) -> bytes:
        """The state as plain data, whole or without those parts. The same state gives the same bytes."""
        arrays = store_arrays(self._runner.learner.state() if self.classes else {})
        encoder, usage = self.encoder.features.state(), self.encoder.usage.state()
        history = self.history.dump() if self.history and with_history else None
        explainer = self.explainer.state() if self.explainer and with_explainer else None
        parts = encoder, arrays, usage, self._runner.renumberings, history, explainer
        return encode_snapshot(ModelSnapshot(self._config.shape(), self.version, self.classes, *parts))

    @classmethod
    def restore(
        cls,
        data: bytes,
        config: LearnerConfig,
        partition: int = 0,
        *,
        journal_of_format_1: bool = False,
        alert_class: str | None = None,
    ) -> Self:
        """The model of a snapshot, of this format or an earlier one.

        With `journal_of_format_1`, an empty snapshot gives the blend of that format, which is to replay its journal.
        """
        model = cls(config, partition, alert_class=alert_class)
        if journal_of_format_1 and config.learner == "blend":
            from driftwake.learning.blend.learner import Blend

            model._set_learner(Blend.of_format_1(config))
            model.encoder.features.drop_ids = False
        with reading_snapshot("model"):
            model._load(decode_model(data))
        return model

    def _load(self, snapshot: ModelSnapshot) -> None:
        snapshot.check(self._config)
        if snapshot.classes:
            self._set_learner(build_learner(self._config, snapshot.learner))
            self.encoder = ExampleEncoder.restore(snapshot.encoder, snapshot.classes, snapshot.usage)
            self._runner.grow(list(self.encoder.features.columns), snapshot.classes)
            self._runner.load(snapshot.learner)
        self._runner.version, self._runner.renumberings = snapshot.version, snapshot.renumberings
        if self.history and snapshot.history is not None:
            self.history.load(snapshot.history)
        if self.explainer and snapshot.explainer and snapshot.explainer.label == self.explainer.label:
            self.explainer.load(snapshot.explainer, partial(build_learner, self._config))
        elif self.classes:
            self._runner.renew_reference()
