"""The model of one partition: an encoder and one online learner."""

from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice, pairwise
from typing import Self

import numpy as np
import structlog
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.errors import UsageError
from driftwake.learning.batches import (
    NOT_IN_BATCH,
    Estimates,
    Interleaving,
    ModelResult,
    Steps,
    TrainingBatch,
    merge_steps,
)
from driftwake.learning.config import LearnerConfig
from driftwake.learning.derived import Derived
from driftwake.learning.deriver import Deriver, DerivingLearner
from driftwake.learning.diwe.paper import DiwePaper
from driftwake.learning.encoding import MAX_CATEGORY_COLUMNS, MAX_NUMBER_COLUMNS
from driftwake.learning.envelope import seal
from driftwake.learning.example_encoder import LARGEST_BATCH, TOO_MANY_CLASSES, ExampleEncoder, Segment
from driftwake.learning.factory import build_learner
from driftwake.learning.history.history import History
from driftwake.learning.learner import NO_CONTEXT, PREDICT, Arrays, Batch, Column, Kept, Learner, RetiringLearner
from driftwake.learning.model_snapshot import ModelSnapshot, decode_model
from driftwake.learning.prediction_context import pack_contexts, unpack_contexts
from driftwake.learning.reasons.explainer import AlertTest, Call, Explainer
from driftwake.learning.renumbering import Renumberings
from driftwake.learning.snapshot import (
    StoredArray,
    encode_snapshot,
    read_arrays,
    reading_snapshot,
    store_arrays,
)
from driftwake.probabilities import NO_PROBABILITIES, probability_rows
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
        self.version = 0
        """Examples learned."""
        self.encoder = ExampleEncoder()
        self.classes: list[str] = []
        """Those that the learner has, in the order first seen. The encoder is ahead in the middle of a batch."""
        self._columns: list[Column] = []
        self.explainer = None if alert_class is None else Explainer(alert_class, config)
        self._config = config
        self._partition = partition
        self._renumberings = Renumberings()
        self._warned_full = False
        self._set_learner(build_learner(config) if instance is None else instance)

    def _set_learner(self, learner: Learner) -> None:
        self._learner = learner
        self._retiring = learner if isinstance(learner, RetiringLearner) else None
        self._deriver = Deriver(self._config, learner) if isinstance(learner, DerivingLearner) else None
        self.encoder.retires, self.encoder.features.drop_ids = self._retiring is not None, self._deriver is not None

    @property
    def history(self) -> History | None:
        """The history of the categories, for a learner that reads it."""
        return self._deriver.history if self._deriver else None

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
        if self._deriver is None:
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
        own_rows = np.array(order.prediction_rows, np.intp)
        steps = np.array(order.positions, np.intp) + np.arange(len(examples))  # of each example, among all
        total = len(features) + len(examples)
        explainer = self.explainer
        copies = set((steps[explainer.copies_after(examples.labels)] + 1).tolist() if explainer else ())
        for first_step, last_step in pairwise(sorted({*range(0, total, LARGEST_BATCH), *copies, total})):
            first, last = steps.searchsorted([first_step, last_step]).tolist()
            step = first_step
            for segment in self.encoder.fit_transform(examples.features[first:last], examples.labels[first:last]):
                start, stop = first + segment.start, first + segment.stop
                end = last_step if stop == last else int(steps[stop])
                if segment.kept:
                    self._drop(segment.kept)
                if segment.grown:
                    self._grow(*segment.grown)
                if explainer and segment.kept:
                    explainer.drop(segment.kept)
                    explainer.renew(self._learner, self._columns, self.classes)
                predicted, learned = features[step - start : end - stop], examples.slice(start, stop)
                merged = merge_steps(predicted, learned, steps[start:stop] - step, own_rows[start:stop], earlier)
                part = (
                    self._run(merged, segment, counted, alerts) if predict else self._count_and_learn(merged, segment)
                )
                parts.append(part)
                earlier += part.estimates.contexts
                step = end
            if explainer and last_step in copies:
                explainer.renew(self._learner, self._columns, self.classes)
        self._warn_if_full()
        likeliest = list(chain.from_iterable(part.likeliest for part in parts))
        return ModelResult(Estimates.concat(part.estimates for part in parts), likeliest)

    def warm_start(self, examples: Iterable[tuple[Features, str]]) -> None:
        """Learn a training set. Raises UsageError if it has too many classes."""
        if isinstance(self._learner, DiwePaper) and not self.version:
            self._start_regions(self._learner, examples)
            return
        unread = iter(examples)
        while pairs := list(islice(unread, LARGEST_BATCH)):
            if len({*self.classes, *(label for _, label in pairs)}) > MAX_CLASSES:
                raise UsageError(TOO_MANY_CLASSES)
            batch = TrainingBatch([pair[0] for pair in pairs], [pair[1] for pair in pairs], [b""] * len(pairs))
            if self._deriver:  # History features and the votes' weights come from predictions.
                self.apply(batch.features, batch, Interleaving.test_then_train(len(batch)))
            else:
                self.learn(batch)

    def _start_regions(self, learner: DiwePaper, examples: Iterable[tuple[Features, str]]) -> None:
        encoder = self.encoder
        newest: deque[tuple[Features, str]] = deque(maxlen=self._config.buffer_size)
        for features, label in examples:
            encoder.admit(features, label)
            newest.append((features, label))
            self.version += 1
        if newest:
            self._grow(list(encoder.features.columns), list(encoder.classes))
            rows = encoder.features.transform([features for features, _ in newest])
            learner.start(rows, np.array([encoder.class_numbers[label] for _, label in newest], np.int32))

    def _count_and_learn(self, steps: Steps, examples: Segment) -> ModelResult:
        """Count every step in the history, and run the learner on the examples alone."""
        if self._deriver and steps.records:
            self._deriver.count(steps.records, steps.labels(examples.labels), self.classes)
        return self._run(steps.examples(), examples, counted=False)

    def _run(self, steps: Steps, examples: Segment, counted: bool, alerts: AlertTest | None = None) -> ModelResult:
        """One call of the learner."""
        size, count = len(steps.records), len(steps.records) - len(steps.learn_rows)
        if not size:
            return ModelResult(Estimates.empty(), [])
        labels = steps.labels(examples.labels)
        predict_rows = np.flatnonzero(labels == PREDICT)
        versions = self.version + np.cumsum(labels != PREDICT) - (labels != PREDICT)  # by step, just before it
        derived, stored = None, steps.stored
        if self._deriver:
            derived = self._deriver.derive(steps.records, labels, self.classes, counted)
            derived.history[steps.own_rows] = derived.history[own := predict_rows[steps.own_predictions]]
            derived.delays[steps.own_rows] = versions[steps.own_rows] - versions[own]
            if stored:
                derived, stored = self._deriver.recall(derived, steps.stored_rows, stored, versions[steps.stored_rows])

        rows = np.empty((size, examples.rows.shape[1]))
        if self.classes:
            estimates, likeliest = self._run_learner(steps._replace(stored=stored), examples, labels, rows, derived)
        else:
            estimates, likeliest = Estimates([None] * count, [NO_PROBABILITIES] * count, [b""] * count, [], []), []
        estimates.reasons = [None] * count
        if self.explainer:
            call = Call(steps.records, rows, labels, derived.history if derived else np.zeros((size, 0), np.int16))
            self.explainer.add(call, self.classes)
            if alerts and count:
                estimates.reasons = self.explainer.explain(call, alerts(estimates.probabilities), self._deriver)
        estimates.model_versions = versions[predict_rows].tolist()
        if derived and count:
            estimates.contexts = seal(estimates.contexts, estimates.model_versions, derived.history[predict_rows])
        self.version += len(steps.learn_rows)
        return ModelResult(estimates, likeliest)

    def _run_learner(
        self,
        steps: Steps,
        examples: Segment,
        labels: NDArray[np.int32],
        rows: NDArray[np.float64],
        derived: Derived | None,
    ) -> ModelResult:
        """It fills `rows` with the encoded steps. The estimates come without their model versions and reasons."""
        size, width, predict_rows = len(labels), examples.rows.shape[1], np.flatnonzero(labels == PREDICT)
        batch = Batch(
            rows,
            labels,
            np.zeros((size, len(self.classes))),
            np.full((size, self._learner.context_size), np.nan, np.float32),
            np.full(size, NO_CONTEXT, np.int32),
        )
        batch.rows[steps.learn_rows] = examples.rows
        if len(predict_rows):
            # The encoder has only appended columns since, so the first few are the encoding that held at this point.
            features = gather(predict_rows.tolist())(steps.records)
            batch.rows[predict_rows] = self.encoder.features.transform(features)[:, :width]
        batch.context_rows[steps.own_rows] = predict_rows[steps.own_predictions]
        likeliest = self._unpack_contexts(batch, steps.stored_rows, steps.stored)

        if self._deriver and derived:
            self._deriver.learner.apply_derived(batch, derived)
        else:
            self._learner.apply(batch)

        estimates = Estimates.empty()
        if len(predict_rows):
            probabilities = np.minimum(batch.probabilities[predict_rows], 1)  # A sum of shares can round to above it.
            likeliest[predict_rows] = best = probabilities.argmax(axis=1)
            contexts = self._renumberings.stamp(pack_contexts(best, batch.contexts[predict_rows]))
            names = gather(best.tolist())(self.classes)
            estimates = Estimates(names, probability_rows(self.classes, probabilities), contexts, [], [])
        context_rows = batch.context_rows[steps.learn_rows]
        numbers = np.where(context_rows == NO_CONTEXT, -1, likeliest[context_rows])
        return ModelResult(estimates, gather(numbers.tolist())([*self.classes, None]))

    def _unpack_contexts(self, batch: Batch, rows: NDArray[np.intp], stored: list[bytes]) -> NDArray[np.int32]:
        """Put stored contexts in their examples' rows. Returns, by step, the likeliest class in such a context."""
        likeliest = np.full(len(batch.labels), -1, np.int32)
        if stored:
            if self._retiring and self._renumberings.count:
                stored = self._renumberings.translate(stored, self._retiring)
            likeliest[rows], batch.contexts[rows] = unpack_contexts(stored, batch.contexts.shape[1], len(self.classes))
            batch.context_rows[rows] = np.where(likeliest[rows] < 0, NO_CONTEXT, rows)
        return likeliest

    def _drop(self, kept: Kept) -> None:
        if self._retiring:
            self._retiring.drop(kept)
            self._renumberings.add(kept)

    def _grow(self, columns: list[Column], classes: list[str]) -> None:
        self._columns, self.classes = columns, classes
        self._learner.grow(columns, len(classes))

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
        arrays = store_arrays(self._learner.state() if self.classes else {})
        encoder, usage = self.encoder.features.state(), self.encoder.usage.state()
        history = self.history.dump() if self.history and with_history else None
        explainer = self.explainer.state() if self.explainer and with_explainer else None
        parts = encoder, arrays, usage, self._renumberings, history, explainer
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
        self.version = snapshot.version
        self._renumberings = snapshot.renumberings
        if snapshot.classes:
            self._set_learner(build_learner(self._config, snapshot.learner))
            self.encoder = ExampleEncoder.restore(snapshot.encoder, snapshot.classes, snapshot.usage)
            self._grow(list(self.encoder.features.columns), snapshot.classes)
            self._learner.load(self._read_arrays(snapshot.learner))
        if self.history and snapshot.history is not None:
            self.history.load(snapshot.history)
        if self.explainer and snapshot.explainer and snapshot.explainer.label == self.explainer.label:
            self.explainer.load(snapshot.explainer, partial(build_learner, self._config))
        elif self.explainer and self.classes:
            self.explainer.renew(self._learner, self._columns, self.classes)

    def _read_arrays(self, stored: dict[str, StoredArray]) -> Arrays:
        if self._deriver and stored.keys() == (older := self._deriver.learner.format_1_state()).keys():
            return self._deriver.learner.migrate(read_arrays(stored, like=older))
        return read_arrays(stored, like=self._learner.state())
