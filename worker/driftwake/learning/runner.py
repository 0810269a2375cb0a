"""The model's part that runs its learner: encoded steps in, estimates and their prediction contexts out."""

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.learning.batches import Estimates, ModelResult, Steps
from driftwake.learning.config import LearnerConfig
from driftwake.learning.derived import Derived
from driftwake.learning.deriver import Deriver, DerivingLearner
from driftwake.learning.envelope import seal
from driftwake.learning.learner import NO_CONTEXT, PREDICT, Batch, Column, Kept, Learner, RetiringLearner
from driftwake.learning.prediction_context import pack_contexts, unpack_contexts
from driftwake.learning.reasons.explainer import AlertTest, Call, Explainer
from driftwake.learning.renumbering import Renumberings
from driftwake.learning.snapshot import StoredArray, read_arrays
from driftwake.probabilities import NO_PROBABILITIES, probability_rows


class Runner:
    """A learner with the columns and classes that it has, and what derives, stamps and explains for it."""

    def __init__(self, config: LearnerConfig, learner: Learner, explainer: Explainer | None) -> None:
        self.learner, self.explainer = learner, explainer
        self.retiring = learner if isinstance(learner, RetiringLearner) else None
        self.deriver = Deriver(config, learner) if isinstance(learner, DerivingLearner) else None
        self.renumberings = Renumberings()
        self.version = 0
        self.classes: list[str] = []
        self._columns: list[Column] = []

    def grow(self, columns: list[Column], classes: list[str]) -> None:
        self._columns, self.classes = columns, classes
        self.learner.grow(columns, len(classes))

    def retire(self, kept: Kept, columns: list[Column], classes: list[str]) -> None:
        """Give up the other columns and classes, and then `grow` to these."""
        if self.retiring:
            self.retiring.drop(kept)
            self.renumberings.add(kept)
        self.grow(columns, classes)
        if self.explainer:
            self.explainer.drop(kept)
        self.renew_reference()

    def renew_reference(self) -> None:
        """Let the explainer copy the learner as it stands."""
        if self.explainer:
            self.explainer.renew(self.learner, self._columns, self.classes)

    def load(self, stored: dict[str, StoredArray]) -> None:
        """Restore the learner's arrays, of this format or of format 1, once it has grown to their size."""
        if self.deriver and stored.keys() == (older := self.deriver.learner.format_1_state()).keys():
            self.learner.load(self.deriver.learner.migrate(read_arrays(stored, like=older)))
        else:
            self.learner.load(read_arrays(stored, like=self.learner.state()))

    def run(
        self,
        steps: Steps,
        labels: NDArray[np.int32],
        rows: NDArray[np.float64],
        counted: bool,
        alerts: AlertTest | None,
    ) -> ModelResult:
        """One call of the learner. With `counted`, the history counts the steps too."""
        is_example = labels != PREDICT
        predict_rows, count = (~is_example).nonzero()[0], len(steps.predicted)
        versions = self.version + is_example.cumsum() - is_example  # by step, just before it
        derived = None
        if self.deriver:
            derived = self.deriver.derive(steps.source, steps.order, labels, self.classes, counted)
            derived.history[steps.own_rows] = derived.history[own := predict_rows[steps.own_predictions]]
            derived.delays[steps.own_rows] = versions[steps.own_rows] - versions[own]
            if steps.stored:
                derived, stored = self.deriver.recall(
                    derived, steps.stored_rows, steps.stored, versions[steps.stored_rows]
                )
                steps = steps._replace(stored=stored)

        if self.classes:
            estimates, likeliest = self._run_learner(steps, labels, rows, predict_rows, derived)
        else:
            estimates, likeliest = Estimates([None] * count, [NO_PROBABILITIES] * count, [b""] * count, [], []), []
        estimates.reasons = [None] * count
        if self.explainer:
            records = gather(steps.order.tolist())(steps.source.records)
            call = Call(records, rows, labels, derived.history if derived else np.zeros((len(rows), 0), np.int16))
            self.explainer.add(call, self.classes)
            if alerts and count:
                estimates.reasons = self.explainer.explain(call, alerts(estimates.probabilities), self.deriver)
        estimates.model_versions = versions[predict_rows].tolist()
        if derived and count:
            estimates.contexts = seal(estimates.contexts, estimates.model_versions, derived.history[predict_rows])
        self.version += len(steps.learn_rows)
        return ModelResult(estimates, likeliest)

    def _run_learner(
        self,
        steps: Steps,
        labels: NDArray[np.int32],
        rows: NDArray[np.float64],
        predict_rows: NDArray[np.intp],
        derived: Derived | None,
    ) -> ModelResult:
        """The estimates come without their model versions and reasons."""
        size = len(labels)
        batch = Batch(
            rows,
            labels,
            np.zeros((size, len(self.classes))),
            np.full((size, self.learner.context_size), np.nan, np.float32),
            np.full(size, NO_CONTEXT, np.int32),
        )
        batch.context_rows[steps.own_rows] = predict_rows[steps.own_predictions]
        likeliest = self._unpack_contexts(batch, steps.stored_rows, steps.stored)

        if self.deriver and derived:
            self.deriver.learner.apply_derived(batch, derived)
        else:
            self.learner.apply(batch)

        estimates = Estimates.empty()
        if len(predict_rows):
            probabilities = np.minimum(batch.probabilities[predict_rows], 1)  # A sum of shares can round to above it.
            likeliest[predict_rows] = best = probabilities.argmax(axis=1)
            contexts = self.renumberings.stamp(pack_contexts(best, batch.contexts[predict_rows]))
            names = gather(best.tolist())(self.classes)
            estimates = Estimates(names, probability_rows(self.classes, probabilities), contexts, [], [])
        context_rows = batch.context_rows[steps.learn_rows]
        numbers = np.where(context_rows == NO_CONTEXT, -1, likeliest[context_rows])
        return ModelResult(estimates, gather(numbers.tolist())([*self.classes, None]))

    def _unpack_contexts(self, batch: Batch, rows: NDArray[np.intp], stored: list[bytes]) -> NDArray[np.int32]:
        """Put stored contexts in their examples' rows. Returns, by step, the likeliest class in such a context."""
        likeliest = np.full(len(batch.labels), -1, np.int32)
        if stored:
            if self.retiring and self.renumberings.count:
                stored = self.renumberings.translate(stored, self.retiring)
            likeliest[rows], batch.contexts[rows] = unpack_contexts(stored, batch.contexts.shape[1], len(self.classes))
            batch.context_rows[rows] = np.where(likeliest[rows] < 0, NO_CONTEXT, rows)
        return likeliest
