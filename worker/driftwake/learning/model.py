"""The model of one partition: an encoder and one online learner."""

from collections import deque
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import structlog
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.errors import RESET_MODEL, StateError, UsageError
from driftwake.learning.batches import NOT_IN_BATCH, Estimates, Interleaving, ModelResult, TrainingBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.learner import Diwe
from driftwake.learning.diwe.paper import DiwePaper
from driftwake.learning.encoding import MAX_CATEGORY_COLUMNS, MAX_NUMBER_COLUMNS, StoredEncoder
from driftwake.learning.example_encoder import LARGEST_BATCH, TOO_MANY_CLASSES, ExampleEncoder, Segment
from driftwake.learning.learner import NO_CONTEXT, PREDICT, Batch, Column, Kept, Learner, RetiringLearner
from driftwake.learning.prediction_context import pack_contexts, unpack_contexts
from driftwake.learning.renumbering import Renumberings
from driftwake.learning.snapshot import (
    Migrations,
    StoredArray,
    decode_snapshot,
    encode_snapshot,
    read_arrays,
    reading_snapshot,
    store_arrays,
)
from driftwake.learning.usage import StoredUsage
from driftwake.probabilities import NO_PROBABILITIES, probability_rows
from driftwake.records import MAX_CLASSES, Features


class ModelSnapshot(Struct):
    settings: dict[str, Any]
    version: int
    classes: list[str]
    encoder: StoredEncoder
    learner: dict[str, StoredArray]
    usage: StoredUsage | None = None
    renumberings: Renumberings = field(default_factory=Renumberings)


_MIGRATIONS: Migrations = {1: lambda snapshot: {name: part for name, part in snapshot.items() if name != "watcher"}}
"""Format 1 also held the drift detector."""


class Model:
    """An online classifier over records of numbers and categories. What it returns does not depend on batching.

    >>> model = Model(LearnerConfig(learner="diwe"))
    >>> _ = model.learn(TrainingBatch([{"x": 0}, {"x": 10}], ["low", "high"], [b"", b""]))
    >>> model.predict([{"x": 9}]).likeliest
    ['high']
    """

    def __init__(self, config: LearnerConfig, partition: int = 0, *, instance: Learner | None = None) -> None:
        """`instance` stands in for the configured learner, for experiments with a variant of it."""
        self.version = 0
        """Examples learned."""
        self.encoder = ExampleEncoder()
        self.classes: list[str] = []
        """Those that the learner has, in the order first seen. The encoder is ahead in the middle of a batch."""
        self._config = config
        self._partition = partition
        self._learner = _build_learner(config) if instance is None else instance
        self._retiring = self._learner if isinstance(self._learner, RetiringLearner) else None
        self.encoder.retires = self._retiring is not None
        self._renumberings = Renumberings()
        self._warned_full = False

    def predict(self, features: list[Features]) -> Estimates:
        """Changes nothing."""
        return self.apply(features, TrainingBatch.empty(), Interleaving([], [])).estimates

    def learn(self, examples: TrainingBatch) -> list[str | None]:
        """Returns the class that was found likeliest for each, by its context."""
        return self.apply([], examples, Interleaving([0] * len(examples), [NOT_IN_BATCH] * len(examples))).likeliest

    def apply(self, features: list[Features], examples: TrainingBatch, order: Interleaving) -> ModelResult:
        """Predict `features` and learn `examples` as if record by record, with one call of the learner for many."""
        parts: list[ModelResult] = []
        earlier: list[bytes] = []  # the contexts of the predictions made so far
        own_rows = np.array(order.prediction_rows, np.intp)
        steps = np.array(order.positions, np.intp) + np.arange(len(examples))  # of each example, among all
        total = len(features) + len(examples)
        for first_step in range(0, total, LARGEST_BATCH):
            last_step = min(first_step + LARGEST_BATCH, total)
            first, last = steps.searchsorted([first_step, last_step]).tolist()
            step = first_step
            for segment in self.encoder.fit_transform(examples.features[first:last], examples.labels[first:last]):
                start, stop = first + segment.start, first + segment.stop
                end = last_step if stop == last else int(steps[stop])
                if segment.kept:
                    self._drop(segment.kept)
                if segment.grown:
                    self._grow(*segment.grown)
                part = self._run(
                    features[step - start : end - stop],
                    segment,
                    steps[start:stop] - step,
                    own_rows[start:stop],
                    examples.contexts[start:stop],
                    earlier,
                )
                parts.append(part)
                earlier += part.estimates.contexts
                step = end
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
            self.learn(TrainingBatch([pair[0] for pair in pairs], [pair[1] for pair in pairs], [b""] * len(pairs)))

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

    def _run(
        self,
        features: list[Features],
        examples: Segment,
        learn_rows: NDArray[np.intp],
        own_rows: NDArray[np.intp],
        contexts: list[bytes],
        earlier: list[bytes],
    ) -> ModelResult:
        """One call of the learner. `learn_rows` are the examples' places among its steps."""
        count, size = len(features), len(features) + len(learn_rows)
        if not self.classes or not size:
            return ModelResult(Estimates([None] * count, [NO_PROBABILITIES] * count, [b""] * count, [0] * count), [])
        width = examples.rows.shape[1]
        batch = Batch(
            np.empty((size, width)),
            np.full(size, PREDICT, np.int32),
            np.zeros((size, len(self.classes))),
            np.full((size, self._learner.context_size), np.nan, np.float32),
            np.full(size, NO_CONTEXT, np.int32),
        )
        batch.rows[learn_rows], batch.labels[learn_rows] = examples.rows, examples.labels
        predict_rows = np.flatnonzero(batch.labels == PREDICT)
        if count:
            # The encoder has only appended columns since, so the first few are the encoding that held at this point.
            batch.rows[predict_rows] = self.encoder.features.transform(features)[:, :width]
        likeliest = self._resolve_contexts(batch, predict_rows, learn_rows, own_rows, contexts, earlier)

        self._learner.apply(batch)

        estimates = Estimates.empty()
        if count:
            probabilities = np.minimum(batch.probabilities[predict_rows], 1)  # A sum of shares can round to above it.
            likeliest[predict_rows] = best = probabilities.argmax(axis=1)
            estimates = Estimates(
                gather(best.tolist())(self.classes),
                probability_rows(self.classes, probabilities),
                self._renumberings.stamp(pack_contexts(best, batch.contexts[predict_rows])),
                (self.version + predict_rows - np.arange(count)).tolist(),
            )
        self.version += len(learn_rows)
        context_rows = batch.context_rows[learn_rows]
        numbers = np.where(context_rows == NO_CONTEXT, -1, likeliest[context_rows])
        return ModelResult(estimates, gather(numbers.tolist())([*self.classes, None]))

    def _resolve_contexts(
        self,
        batch: Batch,
        predict_rows: NDArray[np.intp],
        learn_rows: NDArray[np.intp],
        own_rows: NDArray[np.intp],
        contexts: list[bytes],
        earlier: list[bytes],
    ) -> NDArray[np.int32]:
        """Point each example at its context. Returns the likeliest class in each row of contexts that it fills."""
        here = own_rows >= len(earlier)
        batch.context_rows[learn_rows[here]] = predict_rows[own_rows[here] - len(earlier)]
        likeliest = np.full(len(batch.labels), -1, np.int32)
        if len(others := np.flatnonzero(~here)):
            stored = [
                contexts[example] if own == NOT_IN_BATCH else earlier[own]
                for example, own in zip(others.tolist(), own_rows[others].tolist(), strict=True)
            ]
            if self._retiring and self._renumberings.count:
                stored = self._renumberings.translate(stored, self._retiring)
            rows = learn_rows[others]
            likeliest[rows], batch.contexts[rows] = unpack_contexts(stored, batch.contexts.shape[1], len(self.classes))
            batch.context_rows[rows] = np.where(likeliest[rows] < 0, NO_CONTEXT, rows)
        return likeliest

    def _drop(self, kept: Kept) -> None:
        if self._retiring:
            self._retiring.drop(kept)
            self._renumberings.add(kept)

    def _grow(self, columns: list[Column], classes: list[str]) -> None:
        self.classes = classes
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

    def snapshot(self) -> bytes:
        """The whole state as plain data. The same state gives the same bytes."""
        arrays = store_arrays(self._learner.state() if self.classes else {})
        encoder, usage = self.encoder.features.state(), self.encoder.usage.state()
        return encode_snapshot(
            ModelSnapshot(self._config.shape(), self.version, self.classes, encoder, arrays, usage, self._renumberings)
        )

    @classmethod
    def restore(cls, data: bytes, config: LearnerConfig, partition: int = 0) -> Self:
        """The model of a snapshot, of this format or an earlier one."""
        model = cls(config, partition)
        with reading_snapshot("model"):
            model._load(decode_snapshot(data, ModelSnapshot, _MIGRATIONS))
        return model

    def _load(self, snapshot: ModelSnapshot) -> None:
        stored, wanted = snapshot.settings, self._config.shape()
        # A setting that the snapshot does not name is newer than it, and its default keeps the old behaviour.
        names = stored if stored.get("learner") == wanted["learner"] else ["learner"]
        if changed := [name for name in names if stored.get(name) != wanted.get(name)]:
            settings = ", ".join(f"{name} = {stored.get(name)} (now {wanted.get(name)})" for name in changed)
            raise StateError(f"The stored model was built with {settings}. Go back to that, or {RESET_MODEL}.")
        if len(snapshot.classes) > snapshot.version:
            raise ValueError("its classes do not add up")
        self.version = snapshot.version
        self.encoder = ExampleEncoder.restore(snapshot.encoder, snapshot.classes, snapshot.usage)
        self._renumberings = snapshot.renumberings
        if snapshot.classes:
            self._grow(list(self.encoder.features.columns), snapshot.classes)
            self._learner.load(read_arrays(snapshot.learner, like=self._learner.state()))


def _build_learner(config: LearnerConfig) -> Learner:
    # Imported when chosen, since declaring a learner's kernels takes part of the time to start.
    match config.learner:
        case "diwe":
            return Diwe(config)
        case "diwe-paper":
            return DiwePaper(config)
        case "dela":
            from driftwake.learning.dela.learner import Dela

            return Dela(config)
        case "blend":
            from driftwake.learning.blend.learner import Blend

            return Blend(config)
