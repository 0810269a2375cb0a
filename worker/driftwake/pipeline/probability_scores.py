"""Prequential ROC AUC, average precision and log loss of the published probabilities, overall and recent."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct, field

from driftwake.pipeline.ranking import Ranks, bins_of, count_ranks, no_ranks, pack_ranks, ranking_scores, unpack_ranks
from driftwake.pipeline.scores import UNITS_PER_NAT, losses, ratio
from driftwake.probabilities import ABSENT, Probabilities, blocks
from driftwake.state.manifest import Section

Target: TypeAlias = Literal["positive_class", "rarer_class", "micro_average"]
TARGETS: tuple[Target, ...] = "positive_class", "rarer_class", "micro_average"

_PERIOD_STEP = 1000
_PERIOD_POSITIVES = 50
_LONGEST_PERIOD = 100_000
"""A period ends at the first multiple of the step at which it has so many positives and negatives, or is this long."""


class ProbabilityScores(Struct):
    """The scores of a span of examples. A score that is undefined is None.

    An example with no prediction gave every class 0, and log loss leaves it out.
    """

    labelled: int = 0
    target: Target = "rarer_class"
    """What ROC AUC and average precision are of: the setting's class, the rarer of two, or all classes pooled."""
    positive_class: str | None = None
    """None for the micro average, and until there are two classes."""
    positives: int | None = None
    """The examples of `positive_class`."""
    roc_auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    """Over all classes."""

    @property
    def positive_rate(self) -> float | None:
        """The average precision that guessing would have."""
        return None if self.positives is None else ratio(self.positives, self.labelled)


class ProbabilitySummary(Struct):
    """The scores since the model began, and those of its last whole period together with the present one."""

    overall: ProbabilityScores = field(default_factory=ProbabilityScores)
    recent: ProbabilityScores = field(default_factory=ProbabilityScores)

    @property
    def spans(self) -> dict[str, ProbabilityScores]:
        return {"overall": self.overall, "recent": self.recent}


class SpanCounts(Struct, frozen=True):
    """The counts of a span of examples, whose size does not depend on the number of classes. They add up."""

    examples: int = 0
    answered: int = 0
    loss: int = 0
    classes: int = 0
    """The most that a prediction had."""
    by_class: dict[str, bytes] = field(default_factory=dict)
    """The packed ranks of `positive_class`, or else of each class while there are at most two."""
    pooled: bytes = b""
    """With more classes, the sum of all their ranks in place of those."""

    def plus(self, other: "SpanCounts") -> "SpanCounts":
        if not (self.examples and other.examples):
            return self if self.examples else other
        by_class = {name: unpack_ranks(packed) for name, packed in other.by_class.items()}
        pooled = unpack_ranks(other.pooled) if other.pooled else None
        return self._plus(other.examples, other.answered, other.loss, other.classes, by_class, pooled)

    def plus_examples(self, labels: list[str], given: list[Probabilities], positive: str | None) -> "SpanCounts":
        answered, loss, classes, pooled = 0, 0, 0, None
        by_class: dict[str, Ranks] = defaultdict(no_ranks)
        for block in blocks(given):
            own_labels, names = list(block.select(labels)), block.classes.names
            truth = block.classes.columns_of(own_labels)
            if names:
                answered, loss = answered + len(truth), loss + int(losses(block.at(truth)).sum())
                classes = max(classes, len(names))
            if positive is None and len(names) > 2:
                ranks = count_ranks(bins_of(block.matrix), truth[:, None] == np.arange(len(names)))
                ranks[1, 0] += np.count_nonzero(truth == ABSENT)
                pooled = ranks if pooled is None else pooled + ranks
                continue
            for name in {*names, *own_labels} if positive is None else [positive]:
                if (column := block.classes.columns.get(name)) is None:
                    by_class[name][1, 0] += own_labels.count(name)
                else:
                    by_class[name] += count_ranks(bins_of(block.matrix[:, column]), truth == column)
        return self._plus(len(labels), answered, loss, classes, by_class, pooled)

    def _plus(
        self, examples: int, answered: int, loss: int, classes: int, by_class: dict[str, Ranks], pooled: Ranks | None
    ) -> "SpanCounts":
        sums = self.examples + examples, self.answered + answered, self.loss + loss, max(self.classes, classes)
        for name, packed in self.by_class.items():
            by_class[name] = by_class.get(name, 0) + unpack_ranks(packed)
        if pooled is None and not self.pooled and len(by_class) <= 2:
            return SpanCounts(*sums, {name: pack_ranks(by_class[name]) for name in sorted(by_class)})
        total = sum(by_class.values(), unpack_ranks(self.pooled) if self.pooled else no_ranks())
        return SpanCounts(*sums, pooled=pack_ranks(total if pooled is None else total + pooled))

    def scores(self, positive: str | None, rarer: str | None = None) -> ProbabilityScores:
        """`rarer` names the rarer class, where a longer span has settled that."""
        log_loss = ratio(self.loss, UNITS_PER_NAT * self.answered)
        if self.pooled:
            of_all = ranking_scores(unpack_ranks(self.pooled), self.examples * self.classes)
            return ProbabilityScores(self.examples, "micro_average", None, None, *of_all, log_loss)
        by_class = {name: unpack_ranks(packed) for name, packed in self.by_class.items()}
        name = positive or rarer
        if name is None and len(by_class) == 2:
            name = rarer_class({name: int(ranks[1].sum()) for name, ranks in by_class.items()})
        if name is None:
            return ProbabilityScores(self.examples, log_loss=log_loss)
        ranks = by_class.get(name, no_ranks())
        target: Target = "rarer_class" if positive is None else "positive_class"
        of_class = ranking_scores(ranks, self.examples)
        return ProbabilityScores(self.examples, target, name, int(ranks[1].sum()), *of_class, log_loss)


class ProbabilityCounts(Struct):
    """One model's running counts. Periods are counted in examples, so batching cannot alter them."""

    positive_class: str | None = None
    ended: SpanCounts = field(default_factory=SpanCounts)
    """All periods that have ended."""
    last: SpanCounts = field(default_factory=SpanCounts)
    """The last of those."""
    present: SpanCounts = field(default_factory=SpanCounts)

    def configure(self, positive_class: str | None) -> None:
        """Start again if the counts are of another class."""
        if positive_class != self.positive_class:
            self.positive_class = positive_class
            self.ended = self.last = self.present = SpanCounts()

    def update(self, labels: list[str], given: list[Probabilities]) -> None:
        start = 0
        while start < len(labels):
            stop = start + _PERIOD_STEP - self.present.examples % _PERIOD_STEP
            self.present = self.present.plus_examples(labels[start:stop], given[start:stop], self.positive_class)
            if stop <= len(labels) and self._period_is_complete():
                self.ended, self.last, self.present = self.ended.plus(self.present), self.present, SpanCounts()
            start = stop

    def summary(self) -> ProbabilitySummary:
        return summarise_counts([self])

    def _period_is_complete(self) -> bool:
        scores = self.present.scores(self.positive_class)
        fewer = min(scores.positives or 0, scores.labelled - (scores.positives or 0))
        return scores.target == "micro_average" or fewer >= _PERIOD_POSITIVES or scores.labelled >= _LONGEST_PERIOD


PROBABILITY_SCORES = Section("probability_scores", ProbabilityCounts, of_model=True)


def summarise_counts(partitions: Sequence[ProbabilityCounts]) -> ProbabilitySummary:
    """The scores of these partitions' examples taken together. Undefined if they differ in `positive_class`."""
    if len({counts.positive_class for counts in partitions}) != 1:
        return ProbabilitySummary()
    positive = partitions[0].positive_class
    overall = reduce(SpanCounts.plus, [span for one in partitions for span in (one.ended, one.present)])
    recent = reduce(SpanCounts.plus, [span for one in partitions for span in (one.last, one.present)])
    scores = overall.scores(positive)
    return ProbabilitySummary(scores, recent.scores(positive, scores.positive_class))


def rarer_class(examples: dict[str, int]) -> str:
    """The class with the fewest examples. A tie goes to the name that sorts last, as 1, true and yes do.

    >>> rarer_class({"fraud": 3, "ok": 997}), rarer_class({"no": 5, "yes": 5})
    ('fraud', 'yes')
    """
    return min(sorted(examples, reverse=True), key=examples.__getitem__)
