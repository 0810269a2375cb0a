"""How the join takes re-driven records, which are old and come out of their inputs' order."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from driftwake.batches import FeatureBatch, LabelBatch
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join import JoinStage
from driftwake.pipeline.join_result import JoinOutput, JoinResult
from driftwake.pipeline.pending import PendingFeature, pending_label
from driftwake.pipeline.redrive.ledger import Ledger
from driftwake.pipeline.redrive.messages import LabelLetter, RedriveRequest
from driftwake.pipeline.redrive.orphans import KEPT_ORPHANS
from driftwake.pipeline.stream_time import NEVER
from driftwake.records import NO_TIME, Feature, Label
from driftwake.state.registry import StoreRegistry


def may_be_label_of(label_time: int, feature_time: int, config: JoinConfig) -> bool:
    """False for a label that would not have waited for the feature. It is that of an earlier one with the same id."""
    return NO_TIME in (label_time, feature_time) or feature_time - label_time <= config.early_label_timeout


class RedriveIntake:
    """Gives the join the dead letters of a request that the ledger does not have.

    A feature is predicted, and then gets its labels. If its timeout has passed it leaves at once. Otherwise it waits
    for a whole `label_timeout` from now, since the join's store is in order of arrival.
    """

    def __init__(self, config: JoinConfig, join: JoinStage, stores: StoreRegistry) -> None:
        self._config, self._join, self._counts, self._time = config, join, join.state.counts, join.state.stream_time
        self.ledger = Ledger(stores)

    def match(self, request: RedriveRequest) -> JoinResult:
        """As `JoinStage.match`, for a whole request. Stream time stays, and nothing else times out."""
        self.ledger.forget_deleted(request.oldest_letter)
        letters = [
            one._replace(labels=[*one.labels, *self._orphaned_since(one.feature, request.orphans_seen)])
            for one in request.features
        ]
        new = self.ledger.unseen(structs.replace(request, features=letters).letter_ids())
        self.ledger.add(new, request.written_at)
        orphans_missed = self._counts.labels_orphaned - request.orphans_seen > KEPT_ORPHANS
        fresh = [one for one in letters if one.id in new]
        alone = [*request.labels, *(label for one in letters if one.id not in new for label in one.labels)]
        with self._out_of_order() as output:
            for letter in alone:
                if _take_once(new, letter.id):
                    self._take_label(letter.label, may_wait=letter.label.value is not None)
            arrived = output.add_features(FeatureBatch.of([one.feature for one in fresh]))
            for feature, one in zip(arrived, fresh, strict=True):
                labels = [letter.label for letter in one.labels if _take_once(new, letter.id)]
                self._take_feature(feature, labels, one.label_may_be_lost or orphans_missed)
        return structs.replace(self._join.end(), redriven=True)

    def _orphaned_since(self, feature: Feature, seen: int) -> list[LabelLetter]:
        found = self._join.orphans.of(feature, seen)
        return [one for one in found if may_be_label_of(one.label.timestamp, feature.timestamp, self._config)]

    @contextmanager
    def _out_of_order(self) -> Iterator[JoinOutput]:
        """Keep what the join knows of its inputs' positions and clocks, of which these records say nothing."""
        state, before = self._join.state, self._counts.features_redriven + self._counts.labels_redriven
        kept = list(state.offsets), state.paired_at, state.skewed_labels, state.repeated_ids
        yield (output := self._join.begin_redrive())
        state.offsets[:], state.paired_at, state.skewed_labels, state.repeated_ids = kept
        output.label_offsets[:] = [state.offsets[1] or 0] * len(output.label_offsets)
        output.work = output.taken = self._counts.features_redriven + self._counts.labels_redriven - before

    def _take_feature(self, feature: PendingFeature, labels: list[Label], label_may_be_lost: bool) -> None:
        join, timed_out = self._join, self._has_timed_out(feature)
        self._counts.features_redriven += 1
        feature.since = self._time.now
        namesake = join.features.get(feature.id)
        if namesake is not None and namesake.timestamp >= feature.timestamp:
            join.take_replaced(feature)
        else:
            join.take_old(feature, needs_room=not timed_out)
        for label in sorted(labels, key=lambda one: one.timestamp):
            self._take_label(structs.replace(label, id=feature.id), may_wait=False)
        if join.features.get(feature.id) is feature:
            if label_may_be_lost or self._label_may_be_dropped(feature):
                join.never_default(feature)
            if timed_out:
                join.time_out_now(feature)

    def _take_label(self, label: Label, may_wait: bool) -> None:
        """A label that `may_wait` for its feature becomes an orphan if none comes."""
        self._counts.labels_redriven += 1
        if self._is_superseded(label, may_wait):
            self._counts.labels += 1
            self._counts.labels_superseded += 1
        else:
            pending = pending_label(LabelBatch.of([label]), 0)
            pending.since = self._time.now
            self._join.take_label(pending)

    def _is_superseded(self, label: Label, may_wait: bool) -> bool:
        """Whether a later label or a later feature has taken its place, or its feature has just been learned."""
        if (feature := self._join.features.get(label.id)) is not None:
            has_later = feature.label is not None and label.timestamp <= (feature.label_time or label.timestamp)
            return has_later or not may_be_label_of(label.timestamp, feature.timestamp, self._config)
        if self._join.is_settled(label.id):
            return False
        early = self._join.early_labels.get(label.id)
        return not may_wait or (early is not None and early.timestamp >= label.timestamp)

    def _has_timed_out(self, feature: PendingFeature) -> bool:
        """Whether it would have left by now. That is not known if the features' timestamps do not keep the time."""
        time = self._time
        if time.now == NEVER or time.labels_lead or feature.timestamp == NO_TIME:
            return False
        return feature.timestamp < time.timestamp - self._config.label_timeout

    def _label_may_be_dropped(self, feature: PendingFeature) -> bool:
        latest = self._join.state.last_dropped_label
        return latest is not None and may_be_label_of(latest, feature.timestamp, self._config)


def _take_once(ids: set[int], id: int) -> bool:
    """Remove an id, and tell whether it was there. A request and the recent orphans may have the same letter."""
    found = id in ids
    ids.discard(id)
    return found
