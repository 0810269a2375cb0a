"""The join's stores, and the ways in which a record leaves them: learned, defaulted, expired, evicted or orphaned."""

from collections.abc import Sequence

from driftwake.config import format_duration
from driftwake.pipeline.circuit_breaker import check_classes
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join_result import JoinOutput
from driftwake.pipeline.join_state import FEATURE_STORE, JOIN, LABEL_STORE
from driftwake.pipeline.join_stores import add_closed, count_due, is_due
from driftwake.pipeline.label_guard.guard import LabelGuard
from driftwake.pipeline.label_guard.state import LABEL_GUARD
from driftwake.pipeline.label_rejections import label_rejection, orphan_detail
from driftwake.pipeline.pending import ClosedId, PendingFeature, PendingLabel
from driftwake.pipeline.pending_serde import PendingFeatureSerde
from driftwake.pipeline.redrive.messages import ORPHAN_LABEL, letter_id
from driftwake.pipeline.redrive.orphans import RecentOrphans
from driftwake.pipeline.withdrawal import is_withdrawn
from driftwake.records import MAX_CLASSES, NO_TIME, OutcomeStatus
from driftwake.state.registry import StoreRegistry
from driftwake.state.store import Keyed, Serde

_CLASSES_PER_COST = 8
"""Predicting and learning take time in proportion to the classes: so many cost as much again as a record with two."""


class JoinExits:
    """The part of `JoinStage` that owns the stores, and times records out."""

    def __init__(
        self,
        config: JoinConfig,
        partition: int,
        stores: StoreRegistry,
        named: Sequence[str] = (),
        positive_class: str | None = None,
    ) -> None:
        """`named` are the classes that the settings name, whose spelling holds."""
        self._named_classes = named
        self.state = stores.section(JOIN)
        self.state.class_arrivals.adopt(self.state.classes)
        self.features = stores.keyed(FEATURE_STORE, PendingFeatureSerde(*stores.log("names")))
        self.early_labels = stores.keyed(LABEL_STORE, Serde(PendingLabel))
        self._closed = stores.keyed("departed", Serde(ClosedId))
        self.orphans = RecentOrphans(stores)
        self._undefaulted = stores.keyed("undefaulted", Serde(Keyed))
        """The waiting features that were re-driven, and whose label may be lost."""
        self._guard = LabelGuard(config, positive_class, partition, stores.section(LABEL_GUARD), self.state)
        self._alarms = self._guard.alarms
        self._config, self._partition = config, partition
        # Read for every record, and a setting is slower to read than an attribute.
        self._holds, self._outcomes = config.holds, config.outcomes
        self._max_pending, self._label_timeout = config.max_pending, config.label_timeout
        self._sampling = config.join_sample < 1
        self._time, self._counts = self.state.stream_time, self.state.counts
        self._near_full = False
        """Whether this batch could take the waiting features to `max_pending`."""
        self._overfull = False
        """Whether more records wait than `max_pending`, which has been lowered."""
        self._early_timeout = config.early_label_timeout
        self._jump, self._default = config.jump, config.default_label
        self._least_delay, self._most_delay = -config.early_margin, config.label_timeout + config.jump
        """A label's delay beyond these shows a wrong clock."""
        self._output, self._limit, self._cost, self._by_cost = JoinOutput(0), 0, 1, False
        self._read_limit, self._redriving = 0, False

    @property
    def read_bytes(self) -> int:
        """The stored size of all the records that labels and timeouts have taken out of the stores."""
        return self.features.read_bytes + self.early_labels.read_bytes

    def count_due(self) -> int:
        """How many of the waiting features have waited for longer than `label_timeout`."""
        return count_due(self.features, self._label_timeout, self._time)

    def time_out_now(self, feature: PendingFeature) -> None:
        """End a feature's wait ahead of those that came before it."""
        self.features.pop(feature.id)
        self._leave(feature, timed_out=True)

    def _time_out(self) -> None:
        """Let all that is due leave, or as much as this `match` has room for."""
        output = self._output
        self.state.overdue = True
        while output.work < self._limit:
            if not (self._time_out_feature() or (self.early_labels.oldest is not None and self._time_out_label())):
                self.state.overdue = False
                return
            output.timed_out += 1
            output.work += self._cost
            if self.read_bytes > self._read_limit:
                output.work = max(output.work, self._limit)

    def _time_out_feature(self) -> bool:
        if (example := self.features.oldest) is None:
            return False
        timed_out = is_due(self.features, self._label_timeout, self._time)
        if not timed_out and (self._holds or len(self.features) <= self._max_pending):
            return False
        self.features.pop(example.id)
        self._leave(example, timed_out)
        return True

    def _leave(self, example: PendingFeature, timed_out: bool) -> None:
        """End the wait of a feature that was taken out of the store."""
        counts, time, default = self._counts, self._time, self._default
        if self._undefaulted.oldest is not None and self._undefaulted.pop(example.id):
            default = None
        if example.label is not None:
            self.state.held_labels -= 1
        if self.state.start.labels is not None and self.state.start.precedes_labels(example, self._config):
            counts.labels_before_start += example.label is not None
            example.label = example.delay = example.inherited_at = default = None
        if (self.state.withdrawn and is_withdrawn(example.label_time, self.state.withdrawn)) or (
            self._alarms.skipping and self._alarms.doubts(example)
        ):
            # Some labels of the span may have been right, so the default would be a guess too.
            self._withdraw(example)
            default = None
        if example.label is not None:
            counts.learned += 1
            self._emit_labelled(example, "learned", time.timestamp)
        elif not timed_out:
            counts.evicted += 1
            self._emit_unlabelled(example, "evicted")
        elif default is not None and self._admit_class(default):
            counts.defaulted += 1
            example.label = default
            self._emit_labelled(example, "defaulted", time.timestamp)
            self._close(example.id, defaulted=True)
        else:
            counts.expired += 1
            self._emit_unlabelled(example, "expired")

    def _withdraw(self, example: PendingFeature) -> None:
        self._counts.labels_withdrawn += example.label is not None
        example.label = example.delay = None

    def _time_out_label(self) -> bool:
        time, oldest = self._time, self.early_labels.oldest
        if oldest is None:
            return False
        timeout = self._early_timeout
        if is_due(self.early_labels, timeout, time):
            when = f"within {format_duration(timeout)} of it"
        elif len(self.early_labels) > self._max_pending:
            when = f"before {self._max_pending} other labels were waiting"
        else:
            return False
        self.early_labels.pop(oldest.id)
        if oldest.from_snapshot:  # A table's whole history would otherwise become dead letters.
            self._counts.labels_not_admitted += 1
        elif self.state.start.may_precede_features(oldest, self._config, time.start):
            self._counts.labels_before_start += 1
        else:
            self._orphan(oldest, f"{orphan_detail(oldest.id)}, and none came {when}")
            return True
        self.state.last_dropped_label = max(oldest.timestamp, self.state.last_dropped_label or NO_TIME)
        return True

    def _orphan(self, label: PendingLabel, detail: str) -> None:
        self._counts.labels_orphaned += 1
        self._output.rejections.append(rejection := label_rejection(label, ORPHAN_LABEL, detail))
        partition = self._partition if rejection.partition is None else rejection.partition
        self.orphans.add(label, letter_id(rejection, partition), self._counts.labels_orphaned)

    def _admit_class(self, label: str) -> bool:
        classes, arrivals = self.state.classes, self.state.class_arrivals
        seen = classes.get(label, 0)
        if not seen and len(classes) >= MAX_CLASSES:
            arrivals.add(None, classes)  # It counts, or room would never come free while every label is refused.
            return False
        classes[label] = seen + 1
        arrivals.add(label, classes)
        if self._by_cost:
            self._cost = self._record_cost()
        if not seen and self._config.stop_on_bad_stream and not self._redriving:
            check_classes(classes)
        return True

    def _emit_labelled(self, example: PendingFeature, status: OutcomeStatus, now: int) -> None:
        output, oldest = self._output, self.features.oldest
        output.labelled.append(example)
        output.learned_at.append(now)
        output.oldest_waiting.append(None if oldest is None else oldest.order)
        output.positions.append(len(output.label_offsets))
        if self._outcomes:
            output.completed.append((example, status))

    def _emit_unlabelled(self, example: PendingFeature, status: OutcomeStatus) -> None:
        if self._outcomes:
            self._output.completed.append((example, status))

    def _close(self, id: str, defaulted: bool) -> None:
        order = self._counts.defaulted + self._counts.not_admitted
        add_closed(self._closed, ClosedId(id, order, self._time.now, defaulted), self._config)

    def _record_cost(self) -> int:
        """What one record costs the later stages, where one of a stream with a few classes costs 1."""
        return 1 + len(self.state.classes) // _CLASSES_PER_COST if self._by_cost else 1
