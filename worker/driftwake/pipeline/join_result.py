"""What the join makes of one batch of input."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from msgspec import Struct

from driftwake.batches import FeatureBatch, OutcomeBatch
from driftwake.learning.batches import NOT_IN_BATCH, Interleaving
from driftwake.pipeline.batches import ExampleBatch, PendingBatch, ScoredBatch
from driftwake.pipeline.pending import PendingFeature, pending_features
from driftwake.probabilities import Probabilities
from driftwake.records import DriftEvent, OutcomeStatus, Rejection


class PlacedAlarm(NamedTuple):
    """An event of the label guard, after so many of the batch's features and examples."""

    features: int
    examples: int
    event: DriftEvent


class JoinResult(Struct):
    """The features to predict and the examples to learn, with their order among one another."""

    work: int
    """Records taken plus records timed out, each counted by its cost."""
    taken: int
    """The records that were taken, from the start of the batch."""
    features: FeatureBatch
    label_offsets: list[int]
    """For each feature, the next label offset at that moment, from which `record` recovers the order."""
    examples: ExampleBatch
    order: Interleaving
    rejections: list[Rejection]
    predicted: list[str | None]
    """For each example whose feature is of an earlier batch, its stored prediction, and below, its probabilities."""
    probabilities: list[Probabilities]
    first_order: int
    """The position of the first of `features` among all of the partition's."""
    timed_out: int = 0
    """The records that left because they were due, or to make room."""
    timed_out_before: list[int] = []
    """For each feature, how many of them had left when it was taken."""
    label_times: list[int | None] = []
    """For each example, the time of its label. None for a default."""
    redriven: bool = False
    """Whether the records are re-driven dead letters, and so no sample of the present traffic."""
    alarms: list[PlacedAlarm] = []


class JoinOutput:
    """What the join collects while it goes through a batch, and turns into columns at the end."""

    def __init__(self, first_order: int) -> None:
        self.arrived: list[PendingFeature] = []
        self.label_offsets: list[int] = []
        """One for each feature taken so far, as has the next."""
        self.timed_out_before: list[int] = []
        self.labelled: list[PendingFeature] = []
        self.learned_at: list[int] = []
        """One for each labelled example, as have the next two."""
        self.oldest_waiting: list[int | None] = []
        self.positions: list[int] = []
        """The number of features that had been taken."""
        self.completed: list[tuple[PendingFeature, OutcomeStatus]] = []
        """Every example that left the join, if outcomes are published."""
        self.rejections: list[Rejection] = []
        self._alarms: list[PlacedAlarm] = []
        self.taken = self.timed_out = self.work = 0
        self._features: list[FeatureBatch] = []
        self._examples: ExampleBatch
        """Set by `result`."""
        self.first_order = first_order

    def add_features(self, features: FeatureBatch) -> list[PendingFeature]:
        """A waiting record for each of the features that come next. All earlier ones must have been taken."""
        records = pending_features(features, self.first_order + len(self.arrived))
        self._features.append(features)
        self.arrived += records
        return records

    def add_alarms(self, events: list[DriftEvent]) -> None:
        self._alarms += [PlacedAlarm(len(self.label_offsets), len(self.labelled), event) for event in events]

    def result(self) -> JoinResult:
        del self.arrived[len(self.label_offsets) :]
        records, first_order = self.labelled, self.first_order
        orders = [one.order for one in records]
        self._examples = ExampleBatch(
            ids=[one.id for one in records],
            keys=[one.key for one in records],
            features=[one.features for one in records],
            labels=[one.label or "" for one in records],
            contexts=[one.context for one in records],
            feature_timestamps=[one.timestamp for one in records],
            timestamps=self.learned_at,
            orders=orders,
            oldest_waiting=self.oldest_waiting,
            scores=[one.score for one in records],
        )
        rows = [order - first_order if order >= first_order else NOT_IN_BATCH for order in orders]
        stored = [one for one in records if one.order < first_order]
        return JoinResult(
            work=self.work,
            taken=self.taken,
            features=FeatureBatch.concat(self._features).slice(0, len(self.arrived)),
            label_offsets=self.label_offsets,
            examples=self._examples,
            order=Interleaving(self.positions, rows),
            rejections=self.rejections,
            predicted=[one.predicted for one in stored],
            probabilities=[one.probabilities for one in stored],
            first_order=first_order,
            timed_out=self.timed_out,
            timed_out_before=self.timed_out_before,
            label_times=[one.label_time for one in records],
            alarms=self._alarms,
        )

    def attach(self, pending: PendingBatch, expected: list[int], user_alerts: Sequence[bool]) -> None:
        """Keep each prediction, its expected accuracy and the user's own model's decision with its feature."""
        columns = pending.predicted, pending.probabilities, pending.contexts, pending.last_labels, pending.majorities
        rows = zip(self.arrived, *columns, expected, strict=True)
        for record, predicted, probabilities, context, last_label, majority, chance in rows:
            record.predicted, record.probabilities, record.context = predicted, probabilities, context
            record.last_label, record.majority, record.expected = last_label, majority, chance
        for record in compress(self.arrived, user_alerts):
            record.user_alert = True

    def scored(self, first_order: int) -> ScoredBatch:
        """The labelled examples from that order on."""
        records, examples = self.labelled, self._examples
        scored = ScoredBatch(
            labels=examples.labels,
            predicted=[one.predicted for one in records],
            probabilities=[one.probabilities for one in records],
            last_labels=[one.last_label for one in records],
            majorities=[one.majority for one in records],
            timestamps=examples.feature_timestamps,
            delays=[one.delay for one in records],
            scores=examples.scores,
            expected=[one.expected for one in records],
            orders=examples.orders,
            user_alerts=[one.user_alert for one in records],
        )
        if first_order and min(scored.orders, default=first_order) < first_order:
            return scored.where([order >= first_order for order in scored.orders])
        return scored

    def outcomes(self, partition: int) -> OutcomeBatch:
        records = [record for record, _ in self.completed]
        return OutcomeBatch(
            keys=[one.key for one in records],
            ids=[one.id for one in records],
            statuses=[status for _, status in self.completed],
            features=[one.features for one in records],
            predictions=[one.predicted for one in records],
            probabilities=[one.probabilities for one in records],
            labels=[one.label for one in records],
            delays=[one.delay for one in records],
            partitions=[partition] * len(records),
            offsets=[one.offset for one in records],
            timestamps=[one.timestamp for one in records],
        )
