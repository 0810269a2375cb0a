"""The user's own model (`score_field`), scored beside Driftwake's on the same records."""

from itertools import repeat
from operator import is_not
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.batches import FeatureBatch
from driftwake.pipeline.alert_rate import AlertBudget
from driftwake.pipeline.batches import ScoredBatch, is_class
from driftwake.pipeline.config import DecisionConfig, TaskConfig
from driftwake.pipeline.probability_scores import ProbabilityCounts
from driftwake.pipeline.recent_sums import RecentSums
from driftwake.pipeline.scores import UNITS_PER_NAT, losses, ratio
from driftwake.probabilities import probability_of, probability_rows
from driftwake.state.manifest import Section

_Column: TypeAlias = NDArray[np.int64] | NDArray[np.bool_]


class BinaryScores(Struct):
    """One model's scores on `positive_class` against the rest. A score that is undefined is None."""

    accuracy: float | None
    precision: float | None
    recall: float | None
    log_loss: float | None
    average_precision: float | None = None
    roc_auc: float | None = None


class Comparison(Struct):
    """Both models' scores on the labelled records that have a score.

    Where Driftwake had no prediction, it counts as wrong, and the log loss of both leaves the record out.
    """

    labelled: int
    driftwake: BinaryScores
    user: BinaryScores

    @property
    def models(self) -> dict[str, BinaryScores]:
        return {"driftwake": self.driftwake, "user": self.user}


class ComparisonSummary(Struct):
    """The comparison over all records, and over about the last 1,000.

    Recent ROC AUC and average precision need enough positives, so they have the span of `ProbabilitySummary.recent`.
    """

    score_field: str
    overall: Comparison
    recent: Comparison


class _ModelSums(NamedTuple):
    hits: int
    predicted_positives: int
    true_positives: int
    loss: int

    def scores(self, labelled: int, positives: int, answered: int) -> BinaryScores:
        return BinaryScores(
            accuracy=ratio(self.hits, labelled),
            precision=ratio(self.true_positives, self.predicted_positives),
            recall=ratio(self.true_positives, positives),
            log_loss=ratio(self.loss, UNITS_PER_NAT * answered),
        )


_COLUMNS = 2 + 2 * len(_ModelSums._fields)
"""Whether the label is positive, whether Driftwake answered, and the columns of each model."""


class ComparisonCounts(Struct):
    """The sums from which a `Comparison` follows: the number of records, and then the sum of each column."""

    sums: list[int] = field(default_factory=lambda: [0] * (1 + _COLUMNS))

    def add(self, scored: ScoredBatch, positive: str) -> list[_Column]:
        """Count records that all have a score. Returns their columns."""
        size = len(scored)
        truth = is_class(scored.labels, positive)
        answered = np.fromiter(map(is_not, scored.predicted, repeat(None)), np.bool_, size)
        ours = probability_of(scored.probabilities, positive)
        we_said = is_class(scored.predicted, positive)
        theirs, they_said = np.array(scored.scores, np.float64), np.array(scored.user_alerts, np.bool_)
        columns: list[_Column] = [truth, answered]
        columns += (we_said == truth) & answered, we_said, we_said & truth, _losses(ours, truth) * answered
        columns += they_said == truth, they_said, they_said & truth, _losses(theirs, truth) * answered
        self.merge(ComparisonCounts([size, *np.sum(columns, axis=1).tolist()]))
        return columns

    def merge(self, other: "ComparisonCounts") -> None:
        self.sums = [own + added for own, added in zip(self.sums, other.sums, strict=True)]

    def comparison(self) -> Comparison:
        labelled, positives, answered, *both = self.sums
        ours, theirs = both[: len(both) // 2], both[len(both) // 2 :]
        return Comparison(labelled, *(_ModelSums(*one).scores(labelled, positives, answered) for one in (ours, theirs)))


class RunningComparison(Struct):
    """A task's comparison. It starts again when `score_field` or `positive_class` changes."""

    score_field: str | None = None
    positive_class: str | None = None
    overall: ComparisonCounts = field(default_factory=ComparisonCounts)
    recent: RecentSums = field(default_factory=RecentSums)
    ours: ProbabilityCounts = field(default_factory=ProbabilityCounts)
    """For ROC AUC and average precision, as is the next."""
    theirs: ProbabilityCounts = field(default_factory=ProbabilityCounts)
    budget: AlertBudget = field(default_factory=AlertBudget)
    """The threshold of the user's model under `alert_rate`."""

    def configure(self, config: TaskConfig) -> None:
        wanted = config.score_field, config.decision.positive_class
        if wanted != (self.score_field, self.positive_class):
            self.score_field, self.positive_class = wanted
            self.overall, self.recent, self.budget = ComparisonCounts(), RecentSums(), AlertBudget()
            self.ours, self.theirs = ProbabilityCounts(self.positive_class), ProbabilityCounts(self.positive_class)
        self.budget.configure(config.decision)

    def decide(self, features: FeatureBatch, decision: DecisionConfig) -> list[bool]:
        """Whether the user's model predicts `positive_class` for each of a task's next features. False with no score.

        It is decided as Driftwake's is: when the feature comes, whether or not a label will.
        """
        if self.score_field is None:
            return []
        scores = np.array(features.scores, np.float64)
        least: float | list[float] = decision.threshold or 0.5
        if decision.alert_rate is not None:
            least = self.budget.take(features.ids, scores, features.timestamps)
        alerts: list[bool] = (scores >= np.array(least)).tolist()
        return alerts

    def update(self, scored: ScoredBatch) -> None:
        if self.score_field is None or not (scored := with_a_score(scored)):
            return
        self.recent.add(*self.overall.add(scored, self.positive_class or ""))
        if self.positive_class is not None:
            self.ours.update(scored.labels, scored.probabilities)
            theirs = probability_rows([self.positive_class], np.array(scored.scores, np.float64)[:, None])
            self.theirs.update(scored.labels, theirs)

    def summary(self) -> ComparisonSummary | None:
        """None without `score_field`."""
        if self.score_field is None:
            return None
        overall, recent = self.overall.comparison(), ComparisonCounts(self.recent.totals(_COLUMNS)).comparison()
        for model, counts in ("driftwake", self.ours), ("user", self.theirs):
            ranked = counts.summary()
            for scores, span in (overall.models[model], ranked.overall), (recent.models[model], ranked.recent):
                scores.roc_auc, scores.average_precision = span.roc_auc, span.average_precision
        return ComparisonSummary(self.score_field, overall, recent)


COMPARISON = Section("comparison", RunningComparison, of_model=True)


def with_a_score(scored: ScoredBatch) -> ScoredBatch:
    """The examples for which the user's own model gave a score."""
    return scored.where(list(map(is_not, scored.scores, repeat(None))))


def _losses(probabilities: NDArray[np.float64], truth: NDArray[np.bool_]) -> NDArray[np.int64]:
    return losses(np.where(truth, probabilities, 1 - probabilities))
