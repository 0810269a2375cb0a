"""What the join does with one feature or one label: pair it, let it wait, or count why it may not."""

from driftwake.pipeline.id_hash import is_sampled
from driftwake.pipeline.join_exits import JoinExits
from driftwake.pipeline.join_state import good_records
from driftwake.pipeline.label_rejections import label_rejection
from driftwake.pipeline.pending import PendingFeature, PendingLabel
from driftwake.pipeline.redrive.messages import TOO_MANY_CLASSES
from driftwake.pipeline.withdrawal import is_withdrawn
from driftwake.records import MAX_CLASSES, NO_TIME, Rejection, class_spelling, other_id

_LONGEST_DELAY = 2**62


class JoinPairing(JoinExits):
    """The part of `JoinStage` that takes a record in, once stream time has moved for it."""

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

    def _check_guard(self, trigger_id: str) -> None:
        self._guard.check(trigger_id)
        if self._alarms.events:
            self._place_alarms()

    def _place_alarms(self) -> None:
        self._output.add_alarms(self._alarms.take_events())

    def _dead_letter(self, rejection: Rejection) -> None:
        if self._redriving or (rejection.partition is not None and rejection.reason != TOO_MANY_CLASSES):
            pass  # It says nothing of the input, or its source has a breaker of its own.
        elif self._config.stop_on_bad_stream:
            self.state.breaker.check(rejection, good_records(self._counts, rejection.side))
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
            if not self._redriving:
                self._guard.count(label.label, label.timestamp, example)
                if self._alarms.events:
                    self._place_alarms()
        if example.label is not None:
            counts.labels_superseded += 1
            self.state.held_labels -= 1
        example.label, example.inherited_at = label.label, None
        self._set_delay(example, label.timestamp)
        # A label that lags does not show the inputs level, unless it is stamped before its own feature.
        reach = label.timestamp - self._least_delay
        if reach >= self._time.now - self._time.shift or reach < example.timestamp:
            self.state.paired_at = counts.predicted
        self._hold_or_learn(example, now)
        return True

    def _set_delay(self, example: PendingFeature, label_time: int) -> None:
        if NO_TIME in (label_time, example.timestamp):
            example.delay = None
        else:
            delay = example.delay = label_time - example.timestamp
            if not self._least_delay <= delay <= self._most_delay:
                example.delay = max(min(delay, _LONGEST_DELAY), -_LONGEST_DELAY)
                self.state.skewed_labels += 1

    def _hold_or_learn(self, example: PendingFeature, now: int) -> None:
        if self._holds:
            self.state.held_labels += 1
        elif self._alarms.skipping and self._alarms.doubts(example):
            self._withdraw(example)
            self._counts.expired += 1
            self._emit_unlabelled(example, "expired")
        else:
            self._counts.learned += 1
            self._emit_labelled(example, "learned", now)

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
