"""Prequential ROC AUC, average precision and log loss of the published probabilities, overall and recent."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, Self, TypeAlias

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


class _Span(Struct):
    """`SpanCounts` with its ranks unpacked, to be added to."""

    examples: int = 0
    answered: int = 0
    loss: int = 0
    classes: int = 0
    by_class: dict[str, Ranks] = field(default_factory=dict)
    pooled: Ranks | None = None

    @classmethod
    def of(cls, *spans: SpanCounts) -> Self:
        """The sum of these."""
        total = cls()
        for one in spans:
            by_class = {name: unpack_ranks(packed) for name, packed in one.by_class.items()}
            pooled = unpack_ranks(one.pooled) if one.pooled else None
            total.add(cls(one.examples, one.answered, one.loss, one.classes, by_class, pooled))
        return total

    def packed(self) -> SpanCounts:
        by_class = {name: pack_ranks(self.by_class[name]) for name in sorted(self.by_class)}
        pooled = b"" if self.pooled is None else pack_ranks(self.pooled)
        return SpanCounts(self.examples, self.answered, self.loss, self.classes, by_class, pooled)

    def add(self, other: "_Span") -> None:
        self.examples, self.answered = self.examples + other.examples, self.answered + other.answered
        self.loss, self.classes = self.loss + other.loss, max(self.classes, other.classes)
        for name, ranks in other.by_class.items():
            self.by_class[name] = self.by_class[name] + ranks if name in self.by_class else ranks
        pools = [one for one in (self.pooled, other.pooled) if one is not None]
        if pools or len(self.by_class) > 2:
            self.by_class, self.pooled = {}, reduce(np.add, [*pools, *self.by_class.values()])

    def add_examples(self, labels: list[str], given: list[Probabilities], positive: str | None) -> None:
        for block in blocks(given):
            own_labels, names = list(block.select(labels)), block.classes.names
            truth, new = block.classes.columns_of(own_labels), _Span(len(own_labels), classes=len(names))
            if names:
                new.answered, new.loss = len(truth), int(losses(block.at(truth)).sum())
            if positive is None and len(names) > 2:
                new.pooled = count_ranks(bins_of(block.matrix), truth[:, None] == np.arange(len(names)))
                new.pooled[1, 0] += np.count_nonzero(truth == ABSENT)
            else:
                for name in {*names, *own_labels} if positive is None else [positive]:
                    if (column := block.classes.columns.get(name)) is None:
                        new.by_class[name] = no_ranks()
                        new.by_class[name][1, 0] = own_labels.count(name)
                    else:
                        new.by_class[name] = count_ranks(bins_of(block.matrix[:, column]), truth == column)
            self.add(new)

    def scores(self, positive: str | None, rarer: str | None = None) -> ProbabilityScores:
        """`rarer` names the rarer class, where a longer span has settled that."""
        log_loss = ratio(self.loss, UNITS_PER_NAT * self.answered)
        if self.pooled is not None:
            of_all = ranking_scores(self.pooled, self.examples * self.classes)
            return ProbabilityScores(self.examples, "micro_average", None, None, *of_all, log_loss)
        if (name := positive or rarer or self._rarer_class()) is None:
            return ProbabilityScores(self.examples, log_loss=log_loss)
        target: Target = "rarer_class" if positive is None else "positive_class"
        of_class = ranking_scores(self.by_class.get(name, no_ranks()), self.examples)
        return ProbabilityScores(self.examples, target, name, self._positives(name), *of_class, log_loss)

    def is_whole_period(self, positive: str | None) -> bool:
        positives = self._positives(positive or self._rarer_class())
        fewer = min(positives, self.examples - positives)
        return self.pooled is not None or fewer >= _PERIOD_POSITIVES or self.examples >= _LONGEST_PERIOD

    def _rarer_class(self) -> str | None:
        return rarer_class({name: self._positives(name) for name in self.by_class}) if len(self.by_class) == 2 else None

    def _positives(self, name: str | None) -> int:
        return int(self.by_class[name][1].sum()) if name in self.by_class else 0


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
        present, periods, start = _Span.of(self.present), [], 0
        while start < len(labels):
            stop = start + _PERIOD_STEP - present.examples % _PERIOD_STEP
            present.add_examples(labels[start:stop], given[start:stop], self.positive_class)
            if stop <= len(labels) and present.is_whole_period(self.positive_class):
                periods.append(present)
                present = _Span()
            start = stop
        if periods:
            ended = _Span.of(self.ended)
            for period in periods:
                ended.add(period)
            self.ended, self.last = ended.packed(), periods[-1].packed()
        self.present = present.packed()

    def summary(self) -> ProbabilitySummary:
        return summarise_counts([self])


PROBABILITY_SCORES = Section("probability_scores", ProbabilityCounts, of_model=True)


def summarise_counts(partitions: Sequence[ProbabilityCounts]) -> ProbabilitySummary:
    """The scores of these partitions' examples taken together. Undefined if they differ in `positive_class`."""
    if len({counts.positive_class for counts in partitions}) != 1:
        return ProbabilitySummary()
    positive = partitions[0].positive_class
    overall = _Span.of(*[span for one in partitions for span in (one.ended, one.present)])
    recent = _Span.of(*[span for one in partitions for span in (one.last, one.present)])
    scores = overall.scores(positive)
    return ProbabilitySummary(scores, recent.scores(positive, scores.positive_class))


def rarer_class(examples: dict[str, int]) -> str:
    """The class with the fewest examples. A tie goes to the name that sorts last, as 1, true and yes do.

    >>> rarer_class({"fraud": 3, "ok": 997}), rarer_class({"no": 5, "yes": 5})
    ('fraud', 'yes')
    """
    return min(sorted(examples, reverse=True), key=examples.__getitem__)
