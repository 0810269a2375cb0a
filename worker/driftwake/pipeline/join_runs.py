"""The join's fast path, for a run of ordinary records. It does what `JoinStage` would do for each, in one loop."""

from driftwake.batches import FEATURE, LABEL, InputBatch
from driftwake.pipeline.join_pairing import JoinPairing
from driftwake.pipeline.pending import PendingFeature
from driftwake.pipeline.stream_time import FIRST_DATE, NEVER
from driftwake.pipeline.withdrawal import is_withdrawn
from driftwake.records import LAST_DATE, NO_TIME, Side, other_id
from driftwake.state.store import Keyed

_NOT_DUE = -NEVER


class JoinRuns(JoinPairing):
    """The part of `JoinStage` that takes ordinary records.

    Such a record has a time within a jump of stream time. It is a feature with a new id, or the first label of a
    waiting feature, of a known class.
    """

    def _take_run(self, batch: InputBatch, arrived: list[PendingFeature], row: int, f: int, n: int) -> tuple[int, int]:
        """Take the ordinary records from `row` on, where feature `f` and label `n` are next. Gives the next two.

        Counts stay in local variables until the end. A record that turns out not to be ordinary after it has moved
        stream time is left as `state.observed`.
        """
        state, time, counts, output = self.state, self._time, self._counts, self._output
        waiting, early, closed, guard, alarms = (
            self.features,
            self.early_labels,
            self._closed,
            self._guard,
            self._alarms,
        )
        now, shift, clock, jump = time.now, time.shift, time.timestamp, self._jump
        # Where dates and row numbers mix, `StreamTime` must decide which input keeps the time.
        low, high = (FIRST_DATE, LAST_DATE) if max(clock, time.last_label) >= FIRST_DATE else (0, FIRST_DATE)
        if time.run or state.observed is not None or not low <= clock < high or (state.held_labels and not self._holds):
            return f, n
        kinds, labels, classes, withdrawn = batch.kinds, batch.labels, state.classes, state.withdrawn
        ids, names, label_times, label_offsets = labels.ids, labels.labels, labels.timestamps, labels.offsets
        find, add_class = waiting.edit if self._holds else waiting.pop, state.class_arrivals.add
        only_learns = not (self._holds or self._outcomes)
        timeout, least_delay, most_delay = self._label_timeout, self._least_delay, self._most_delay
        first_f, first_n, before, label_offset = f, n, counts.predicted - f, state.offsets[1] or 0
        work, limit, cost, read_limit = output.work, self._limit, self._cost, self._read_limit - early.read_bytes
        stalled_for, last_label, paired_at, learned = time.stalled_for, time.last_label, state.paired_at, 0
        next_check, due_at, early_due_at = guard.state.next_check, NEVER, NEVER
        for position in range(row, len(kinds)):
            if work >= limit:
                break
            if (kind := kinds[position]) == FEATURE:
                feature = arrived[f]
                timestamp = feature.timestamp
                if timestamp > clock:
                    if timestamp - clock > jump or timestamp >= high:
                        break
                elif timestamp != clock and (clock - timestamp > jump or timestamp < low):
                    break
                stalled_for += 1
            elif kind == LABEL:
                timestamp = label_times[n]
                if timestamp > clock:
                    if timestamp - clock > jump or timestamp >= high:
                        break
                elif timestamp < low:
                    break
                last_label = timestamp
            else:
                break
            if timestamp > clock:
                clock, stalled_for = timestamp, 0
                now = time.now = timestamp + shift
            if now >= next_check:
                counts.predicted, time.last_label = before + f, last_label
                self._check_guard(feature.id if kind == FEATURE else ids[n])
                next_check = guard.state.next_check
            if now > due_at or now > early_due_at:
                output.work = work
                self._time_out()
                work, cost, read_limit = output.work, self._cost, self._read_limit - early.read_bytes
                if state.overdue:
                    state.observed = Side(kind)
                    break
                due_at = now + timeout if waiting.oldest is None else _due_at(waiting.oldest, timeout, now)
                early_due_at = _NOT_DUE if early.oldest is None else _due_at(early.oldest, self._early_timeout, now)
            if kind == FEATURE:
                feature.since = now
                if (early.oldest is not None and self._has_early_label(feature)) or not waiting.add_new(feature):
                    state.observed = Side.FEATURES
                    break
                if closed.oldest is not None and closed.pop(feature.id):
                    state.repeated_ids += 1
                output.label_offsets.append(label_offset)
                output.timed_out_before.append(output.timed_out)
                f += 1
                work += cost
                continue
            name = names[n]
            if (
                not (name in classes and name.isascii())
                or (withdrawn and is_withdrawn(timestamp, withdrawn))
                or (example := find(ids[n])) is None
                or example.label is not None
            ):
                state.observed = Side.LABELS
                break
            classes[name] += 1
            add_class(name, classes)
            counts.predicted = predicted = before + f
            guard.count(name, timestamp, example)
            if alarms.events:
                self._place_alarms()
            example.label, example.labelled_at, delay = name, now, timestamp - example.timestamp
            if least_delay <= delay <= most_delay and example.timestamp != NO_TIME:
                example.delay = delay
            else:
                self._set_delay(example, timestamp)
            if timestamp == clock or timestamp - least_delay >= clock or delay < least_delay:
                paired_at = predicted
            if (oldest := waiting.oldest) is not None:
                due_at = oldest.since + timeout if oldest.since <= now else NEVER
            if alarms.skipping or not only_learns:
                self._hold_or_learn(example, timestamp)
            else:
                learned += 1
                output.labelled.append(example)
                output.learned_at.append(timestamp)
                output.oldest_waiting.append(None if oldest is None else oldest.order)
                output.positions.append(predicted - output.first_order)
            label_offset = label_offsets[n] + 1
            n += 1
            work += cost
            if waiting.read_bytes > read_limit:
                work = max(work, limit)
        output.work, counts.predicted, state.paired_at = work, before + f, paired_at
        time.stalled_for, time.last_label = stalled_for, last_label
        counts.labels += n - first_n
        counts.learned += learned
        if f > first_f or state.observed == Side.FEATURES:
            time.labels_lead = False
        if f > first_f:
            state.offsets[0] = arrived[f - 1].offset + 1
        if n > first_n:
            state.offsets[1] = label_offset
        return f, n

    def _has_early_label(self, feature: PendingFeature) -> bool:
        other = other_id(feature.id, feature.key)
        return feature.id in self.early_labels or (other is not None and other in self.early_labels)


def _due_at(oldest: Keyed, timeout: int, now: int) -> int:
    """The stream time up to which a store's oldest record is surely not due."""
    return oldest.since + timeout if oldest.since <= now else NEVER
