"""What the join makes of one batch of input."""

from collections.abc import Sequence
from itertools import compress
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from driftwake.batches import FeatureBatch, OutcomeBatch, column_of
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
    """For each example, its stored prediction, and below, its probabilities. Empty if it is yet to be predicted."""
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
        self.labelled: list[tuple[PendingFeature, int, int | None, int]] = []
        """Each with the time, the order of the oldest feature still waiting, and the number of features taken."""
        self.completed: list[tuple[PendingFeature, OutcomeStatus]] = []
        """Every example that left the join, if outcomes are published."""
        self.rejections: list[Rejection] = []
        self._alarms: list[PlacedAlarm] = []
        self.taken = self.timed_out = self.work = 0
        self._features: list[FeatureBatch] = []
        self._first_order = first_order

    def add_features(self, features: FeatureBatch) -> list[PendingFeature]:
        """A waiting record for each of the features that come next. All earlier ones must have been taken."""
        records = pending_features(features, self._first_order + len(self.arrived))
        self._features.append(features)
        self.arrived += records
        return records

    def add_alarms(self, events: list[DriftEvent]) -> None:
        self._alarms += [PlacedAlarm(len(self.label_offsets), len(self.labelled), event) for event in events]

    def result(self) -> JoinResult:
        del self.arrived[len(self.label_offsets) :]
        records, timestamps, oldest, positions = (list(map(itemgetter(item), self.labelled)) for item in range(4))
        first_order = self._first_order
        orders = column_of(records, "order")
        examples = ExampleBatch(
            ids=column_of(records, "id"),
            keys=column_of(records, "key"),
            features=column_of(records, "features"),
            labels=column_of(records, "label"),
            contexts=column_of(records, "context"),
            feature_timestamps=column_of(records, "timestamp"),
            timestamps=timestamps,
            orders=orders,
            oldest_waiting=oldest,
            scores=column_of(records, "score"),
        )
        rows = [order - first_order if order >= first_order else NOT_IN_BATCH for order in orders]
        features = FeatureBatch.concat(self._features).slice(0, len(self.arrived))
        order = Interleaving(positions, rows)
        stored = column_of(records, "predicted"), column_of(records, "probabilities")
        matched = features, self.label_offsets, examples, order, self.rejections
        before, times = self.timed_out_before, column_of(records, "label_time")
        return JoinResult(
            self.work, self.taken, *matched, *stored, first_order, self.timed_out, before, times, alarms=self._alarms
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
        records = [labelled[0] for labelled in self.labelled if labelled[0].order >= first_order]
        return ScoredBatch(
            labels=column_of(records, "label"),
            predicted=column_of(records, "predicted"),
            probabilities=column_of(records, "probabilities"),
            last_labels=column_of(records, "last_label"),
            majorities=column_of(records, "majority"),
            timestamps=column_of(records, "timestamp"),
            delays=column_of(records, "delay"),
            scores=column_of(records, "score"),
            expected=column_of(records, "expected"),
            orders=column_of(records, "order"),
            user_alerts=column_of(records, "user_alert"),
        )

    def outcomes(self, partition: int) -> OutcomeBatch:
        records = [record for record, _ in self.completed]
        return OutcomeBatch(
            keys=column_of(records, "key"),
            ids=column_of(records, "id"),
            statuses=[status for _, status in self.completed],
            features=column_of(records, "features"),
            predictions=column_of(records, "predicted"),
            probabilities=column_of(records, "probabilities"),
            labels=column_of(records, "label"),
            delays=column_of(records, "delay"),
            partitions=[partition] * len(records),
            offsets=column_of(records, "offset"),
            timestamps=column_of(records, "timestamp"),
        )
