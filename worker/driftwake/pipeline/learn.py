"""The learn stage: online learning of the model and its baselines from labelled examples."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from msgspec import Struct, field

from driftwake.learning.batches import NOT_IN_BATCH, Estimates, Interleaving, TrainingBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.envelope import without_votes
from driftwake.learning.model import Model
from driftwake.learning.reasons.explainer import AlertTest
from driftwake.pipeline.baselines import BaselinePredictions, Baselines
from driftwake.pipeline.batches import ExampleBatch
from driftwake.records import Features
from driftwake.state.manifest import Section
from driftwake.state.registry import StoreRegistry


class Undone(NamedTuple):
    """A rollback: the features before an order that were predicted after a version had a model that is gone."""

    before_order: int
    after_version: int


class LearnState(Struct):
    """What the manifest holds of the model, so that `inspect` need not open its snapshot."""

    learner: str = ""
    version: int = 0
    classes: list[str] = field(default_factory=list)
    first_order: int = 0
    """The order of the first feature that this model predicted. Earlier ones had a model that was dropped."""
    baselines: Baselines = field(default_factory=Baselines)
    learned_in_format_1: bool = False
    """Its snapshot does not tell this if that was taken before the first example."""
    undone: list[Undone] = field(default_factory=list)


LEARN = Section("learn", LearnState, of_model=True)
MODEL_STORES = MODEL_STORE, HISTORY_STORE = "model", "history"


class WarmState(NamedTuple):
    """What a warm start has learned: a snapshot of the model, and the baselines that know the same labels."""

    snapshot: bytes
    baselines: Baselines


Start: TypeAlias = WarmState | bytes | Callable[[int], WarmState | bytes | None]
"""What a partition with no stored model begins from. Bytes are a model's snapshot alone.

A function is given the partition, and is called only if that has no stored model.
"""


class LearnResult(NamedTuple):
    estimates: Estimates
    baselines: BaselinePredictions
    likeliest: list[str | None]
    """For each example, the class that this model had found likeliest. None if it had not predicted it."""
    examples: TrainingBatch
    """The examples with their prediction contexts, from which another copy of the model learns the same."""


class LearnStage:
    """Owns the model, which it keeps in the store `model` as a snapshot and a journal of the examples since.

    The model's history changes with every record, labelled or not, so it has the store `history` to itself.
    """

    def __init__(
        self,
        config: LearnerConfig,
        partition: int,
        stores: StoreRegistry,
        start: Start | None = None,
        next_order: int = 0,
        *,
        alert_class: str | None = None,
    ) -> None:
        """With no model stored, it begins from `start` or from nothing, at the feature `next_order`."""
        self.state = stores.section(LEARN)
        self._store = stores.journal(MODEL_STORE, TrainingBatch, lambda: self.model.snapshot(with_history=False))
        snapshot, journal = self._store.recover()
        self.is_new = snapshot is None
        """Whether no model was stored."""
        if self.is_new:
            start = start(partition) if callable(start) else start
            if isinstance(start, WarmState):
                self.state.baselines, start = start.baselines.as_warm_start(), start.snapshot
            snapshot, self.state.first_order = start, next_order
        of_format_1 = self.state.learned_in_format_1
        self.model: Model = (
            Model.restore(snapshot, config, partition, journal_of_format_1=of_format_1, alert_class=alert_class)
            if snapshot
            else Model(config, partition, alert_class=alert_class)
        )
        if self.model.history:
            stores.rows(HISTORY_STORE, self.model.history)
        self.model.replay(journal)
        self.latest = TrainingBatch.empty()
        """The examples of the last batch."""
        self.state.learner = config.learner
        self._update_state()

    def run(
        self, examples: ExampleBatch, features: list[Features], order: Interleaving, alerts: AlertTest | None = None
    ) -> LearnResult:
        """Learn the examples, and ask the model about each of `features` at its place among them."""
        training = self.training(examples)
        estimates, likeliest = self.model.apply(features, training, order, alerts)
        training.contexts = [
            context if row == NOT_IN_BATCH else estimates.contexts[row]
            for context, row in zip(training.contexts, order.prediction_rows, strict=True)
        ]
        return LearnResult(estimates, self._learned(training, len(features), order.positions), likeliest, training)

    def observe(self, examples: TrainingBatch, features: list[Features], positions: list[int]) -> LearnResult:
        """`run`, where all `features` were predicted elsewhere. It gives no estimates."""
        likeliest = self.model.observe(features, examples, positions)
        return LearnResult(Estimates.empty(), self._learned(examples, 0, positions), likeliest, examples)

    def read(self, features: list[Features], alerts: AlertTest | None = None) -> tuple[Estimates, BaselinePredictions]:
        """Ask the model and the baselines as they stand, and change nothing."""
        return self.model.predict(features, alerts), self.state.baselines.apply(len(features), [], [])

    def training(self, examples: ExampleBatch) -> TrainingBatch:
        """The examples, without the contexts that a dropped model wrote, or the votes of one that was rolled back."""
        contexts, orders, first_order = examples.contexts, examples.orders, self.state.first_order
        if min(orders, default=first_order) < first_order:
            contexts = [one if its >= first_order else b"" for one, its in zip(contexts, orders, strict=True)]
        for stop, version in self.state.undone:
            if min(orders, default=stop) < stop:
                pairs = zip(contexts, orders, strict=True)
                contexts = [one if its >= stop else without_votes(one, version) for one, its in pairs]
        return TrainingBatch(examples.features, examples.labels, contexts)

    def _learned(self, examples: TrainingBatch, predictions: int, positions: list[int]) -> BaselinePredictions:
        self.latest = examples
        self._store.append(examples)
        self._update_state()
        return self.state.baselines.apply(predictions, examples.labels, positions)

    def _update_state(self) -> None:
        self.state.version, self.state.classes = self.model.version, self.model.classes
