"""The join stage: pairs delayed labels with their features by id, and times out those that stay alone."""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import chain
from typing import Any

from msgspec import structs

from driftwake.batches import FEATURE, LABEL, UNUSABLE, InputBatch, OutcomeBatch
from driftwake.pipeline.batches import PendingBatch, ScoredBatch
from driftwake.pipeline.join_exits import JoinExits
from driftwake.pipeline.join_result import JoinOutput, JoinResult
from driftwake.pipeline.label_rejections import label_rejection
from driftwake.pipeline.pending import PendingFeature, PendingLabel, pending_labels
from driftwake.pipeline.redrive.messages import TOO_MANY_CLASSES
from driftwake.pipeline.withdrawal import is_withdrawn
from driftwake.records import (
    MAX_CLASSES,
    NO_TIME,
    Rejection,
    Side,
    Tombstone,
    class_spelling,
    other_id,
)
from driftwake.state.store import Keyed

_MOST_READ_BYTES = 4 * 1024 * 1024
"""A `match` ends early once it has taken so much out of the stores, since all later stages hold and copy that."""
_LONGEST_DELAY = 2**62


class JoinStage(JoinExits):
    """A stream-stream join in stream time. Features and early labels wait in its stores.

    A batch takes two calls. `match` reads no prediction, so it can run over the whole batch before the model does,
    and fix the order in which the model predicts and learns. `complete` then takes the predictions.
    """

    def match(self, batch: InputBatch, limit: int) -> JoinResult:
        """Take records from the start of the batch, until about `limit` have been taken or timed out."""
        self.begin(limit)
        self.take(batch)
        return self.end()

    def begin(self, limit: int, by_cost: bool = False) -> None:
        """Begin a `match` whose records come in pieces, with the timeouts that the last one left over.

        `by_cost` makes each record count for more against `limit`, the more classes there are.
        """
        self._by_cost, self._redriving = by_cost, False
        self._output, self._limit, self._cost = JoinOutput(self._counts.predicted), limit, self._record_cost()
        self._read_limit = self.features.read_bytes + self.early_labels.read_bytes + _MOST_READ_BYTES
        if self.state.overdue:
            self._time_out()

    @property
    def room(self) -> int:
        """How many more records this `match` can take, if none times out."""
        return 0 if self.state.overdue else max(-((self._output.work - self._limit) // self._cost), 0)

    def take(self, batch: InputBatch) -> int:
        """Take records from the start of one piece, and say how many. Unless it is all of them, there is no `room`."""
        state, time, waiting, early, output = self.state, self._time, self.features, self.early_labels, self._output
        self._near_full = len(waiting) + len(batch.features) > self._max_pending
        features, labels = iter(output.add_features(batch.features)), pending_labels(batch.labels)
        unusable, guard = iter(batch.unusable), self._guard.state
        for store in waiting, early, self._closed:
            store.prefetch(chain(batch.features.ids, batch.labels.ids if store is waiting else ()))
        jump, timeout, limit, taken = self._jump, self._label_timeout, self._limit, 0
        for kind in batch.kinds:
            if output.work >= limit:
                break
            if kind == UNUSABLE:
                self._skip(next(unusable))
            else:
                # Stream time moves first, and whatever timed out before this record came leaves before it is taken.
                record: Any = next(labels if kind == LABEL else features)
                if state.observed != kind:
                    time.observe(record.timestamp, kind, jump, timeout, len(waiting))
                oldest, now = waiting.oldest, time.now
                if now >= guard.next_check and (events := self._guard.check(record.id)):
                    output.add_alarms(events)
                if early.oldest is not None or not (oldest is None or now - timeout <= oldest.since <= now):
                    self._time_out()
                    if state.overdue:
                        state.observed = Side(kind)
                        break
                record.since, state.observed = now, None
                if kind == FEATURE:
                    self._take_feature(record)
                else:
                    self.take_label(record)
            taken += 1
            output.work += self._cost
            if waiting.read_bytes + early.read_bytes > self._read_limit:
                output.work = max(output.work, limit)
            if state.overdue:
                self._time_out()
        output.taken += taken
        return taken

    def end(self) -> JoinResult:
        """What came of the pieces since `begin`."""
        self._counts.features += len(self._output.label_offsets)
        return self._output.result()

    def complete(
        self, pending: PendingBatch, expected: list[int], score_from: int = 0, user_alerts: Sequence[bool] = ()
    ) -> tuple[ScoredBatch, OutcomeBatch]:
        """Store the predictions of the last `match`. Returns its examples from the order `score_from`, and outcomes."""
        output, self._output = self._output, JoinOutput(0)
        output.attach(pending, expected, user_alerts)
        return output.scored(score_from), output.outcomes(self._partition)

    def start_model(self, classes: list[str]) -> None:
        """Count classes for a new model, which begins with these. The old counts stay while labels are held."""
        if not self.state.held_labels:
            self.state.classes.clear()
        for name in classes:
            self.state.classes.setdefault(name, 2)  # 2: a class known from before is no sign of unique labels
        self.state.class_arrivals.adopt(self.state.classes)

    def seek(self, side: Side, offset: int) -> None:
        """Expect this offset next on a side."""
        self.state.offsets[side], self.state.observed = offset, None

    def is_settled(self, id: str) -> bool:
        """Whether it is known that no feature will wait for a label of this id."""
        return id in self._closed or (self._sampling and not self._sampled(id))

    def advance_time(self, timestamp: int) -> None:
        """Move stream time as if later records had come."""
        self._time.advance(timestamp)
        self.state.overdue = True

    def begin_redrive(self) -> JoinOutput:
        """Begin a `match` whose records come by `take_label` and the methods below. Returns what it collects."""
        self._output, self._redriving = JoinOutput(self._counts.predicted), True
        return self._output

    def take_old(self, feature: PendingFeature, needs_room: bool) -> None:
        """Take a feature that moves no time. One that will leave at once needs no room under `max_pending`."""
        self._near_full = needs_room
        self._take_feature(feature)

    def take_replaced(self, feature: PendingFeature) -> None:
        """Take a feature whose id a later one has, which goes on waiting."""
        self._counts.predicted += 1
        self._counts.replaced += 1
        self._output.label_offsets.append(0)
        self._output.timed_out_before.append(0)
        self._emit_unlabelled(feature, "replaced")

    def never_default(self, feature: PendingFeature) -> None:
        """Let a waiting feature expire if it gets no label."""
        if self._config.default_label is not None:
            self._undefaulted.add(Keyed(feature.id, feature.order, feature.since))

    def _take_feature(self, feature: PendingFeature) -> None:
        offsets = self.state.offsets
        offsets[0] = feature.offset + 1
        self._counts.predicted += 1
        self._output.label_offsets.append(offsets[1] or 0)
        self._output.timed_out_before.append(self._output.timed_out)
        if (self._sampling or self._near_full) and not self._admit(feature.id):
            return
        if (replaced := self.features.add(feature)) is not None:
            self._replace(replaced, feature)
        if (self._closed.oldest is not None and self._closed.pop(feature.id)) or replaced:
            self.state.repeated_ids += 1
        if self.early_labels.oldest is not None and (label := self._early_label(feature)) is not None:
            self._give_label(label, feature.timestamp)
        if self._near_full and len(self.features) > self._max_pending:
            self.state.overdue = True

    def _early_label(self, feature: PendingFeature) -> PendingLabel | None:
        label = self.early_labels.pop(feature.id)
        if label is None and (other := other_id(feature.id, feature.key)) and (label := self.early_labels.pop(other)):
            label.id = feature.id
        return label

    def _admit(self, id: str) -> bool:
        """Whether a feature may wait. One that may not is counted."""
        if id in self.features:
            return True
        if self._sampling and not self._sampled(id) and id not in self.early_labels:
            self._counts.unsampled += 1
            return False
        if self._holds and len(self.features) >= self._max_pending:
            self._counts.not_admitted += 1
            self._close(id, defaulted=False)
            if self.early_labels.pop(id) is not None:
                self._counts.labels_not_admitted += 1
            return False
        return True

    def take_label(self, label: PendingLabel) -> None:
        """Give a label to its feature, or let it wait. It moves no time."""
        counts = self._counts
        self.state.offsets[1] = label.offset + 1
        counts.labels += 1
        if self._give_label(label, label.timestamp):
            return
        if (other := other_id(label.id, label.key)) and (other in self.features or other in self._closed):
            label.id = other
            if self._give_label(label, label.timestamp):
                return
        if (closed := self._closed.get(label.id)) is not None:
            if closed.defaulted:
                counts.labels_after_default += 1
            else:
                counts.labels_not_admitted += 1
        elif self._sampling and not self._sampled(label.id):
            counts.labels_unsampled += 1
        else:
            label.order = counts.labels
            if self.early_labels.add(label) is not None:
                counts.labels_superseded += 1
            if len(self.early_labels) > self._max_pending:
                self.state.overdue = True

    def _skip(self, record: Tombstone | Rejection) -> None:
        """Count an unusable record. It moves no time: a tombstone leaves no output for a recording to go by."""
        counts = self._counts
        self.state.offsets[record.side] = record.offset + 1
        if isinstance(record, Tombstone):
            counts.tombstones += 1
        elif record.side == Side.FEATURES:
            counts.features += 1
            counts.features_rejected += 1
            self._dead_letter(structs.replace(record, label_offset=self.state.offsets[1] or 0))
        else:
            counts.labels += 1
            counts.labels_rejected += 1
            self._dead_letter(record)

    def _dead_letter(self, rejection: Rejection) -> None:
        if self._redriving or (rejection.partition is not None and rejection.reason != TOO_MANY_CLASSES):
            pass  # It says nothing of the input, or its source has a breaker of its own.
        elif self._config.stop_on_bad_stream:
            self.state.breaker.check(rejection, self._counts.good_records(rejection.side))
        else:
            self.state.breaker.reset(rejection)
        self._output.rejections.append(rejection)

    def _sampled(self, id: str) -> bool:
        return is_sampled(id, self._config.join_sample)

    def _give_label(self, label: PendingLabel, now: int) -> bool:
        """Give a label to the feature that waits for it. False if none does."""
        counts, classes = self._counts, self.state.classes
        if self.state.withdrawn and self._drops_withdrawn(label):
            counts.labels_withdrawn += 1
            return True
        if not label.label.isascii():
            label.label = class_spelling(label.label, self._named_classes, classes)
        known = label.label in classes
        if not known and label.id in self.features and not self._admit_class(label.label):
            detail = f"{label.label!r} would be one class more than {MAX_CLASSES}"
            counts.labels_rejected += 1
            self._dead_letter(label_rejection(label, TOO_MANY_CLASSES, detail))
            return True
        example = self.features.edit(label.id) if self._holds else self.features.pop(label.id)
        if example is None:
            return False
        if known:
            classes[label.label] += 1
            self.state.class_arrivals.add(label.label, classes)
        if example.label != label.label:
            example.labelled_at = self._time.now
            if not self._redriving and (events := self._guard.count(label, example)):
                self._output.add_alarms(events)
        if example.label is not None:
            counts.labels_superseded += 1
            self.state.held_labels -= 1
        example.label, example.inherited_at = label.label, None
        if label.timestamp == NO_TIME or example.timestamp == NO_TIME:
            example.delay = None
        else:
            delay = example.delay = label.timestamp - example.timestamp
            if not -self._early_margin <= delay <= self._label_timeout + self._jump:
                example.delay = max(min(delay, _LONGEST_DELAY), -_LONGEST_DELAY)
                self.state.skewed_labels += 1
        # A label that lags does not show the inputs level, unless it is stamped before its own feature.
        margin = self._early_margin
        if label.timestamp + margin >= self._time.timestamp or label.timestamp + margin < example.timestamp:
            self.state.paired_at = counts.predicted
        if self._holds:
            self.state.held_labels += 1
        elif self._alarms.skipping and self._alarms.doubts(example):
            self._withdraw(example)
            counts.expired += 1
            self._emit_unlabelled(example, "expired")
        else:
            counts.learned += 1
            self._emit_labelled(example, "learned", now)
        return True

    def _drops_withdrawn(self, label: PendingLabel) -> bool:
        """Whether to drop a label now. One that is held instead keeps its feature from getting the default."""
        if not is_withdrawn(label.timestamp, self.state.withdrawn) or (feature := self.features.get(label.id)) is None:
            return False
        return not self._holds or feature.label is not None

    def _replace(self, old: PendingFeature, new: PendingFeature) -> None:
        """Count a feature that another of its id has replaced. A held label belongs to the id, so it passes on."""
        if self._time.run and old.timestamp != NO_TIME and new.timestamp - old.timestamp > self._label_timeout:
            self._leave(old, timed_out=True)  # Stream time has yet to follow a gap, after which the id came again.
            return
        new.inherited_at, new.labelled_at = old.label_time, old.labelled_at
        new.label, new.delay, old.label, old.delay = old.label, old.delay, None, None
        self._counts.replaced += 1
        self._emit_unlabelled(old, "replaced")


def is_sampled(id: str, share: float) -> bool:
    """Whether an id is in the sample of this share. A smaller sample is part of a larger one."""
    return int.from_bytes(blake2b(id.encode(), digest_size=6).digest()) < share * 2**48
