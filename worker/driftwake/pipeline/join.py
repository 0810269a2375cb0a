"""The join stage: pairs delayed labels with their features by id, and times out those that stay alone."""

from collections.abc import Sequence
from itertools import chain

from msgspec import structs

from driftwake.batches import FEATURE, UNUSABLE, InputBatch, OutcomeBatch
from driftwake.pipeline.batches import PendingBatch, ScoredBatch
from driftwake.pipeline.join_result import JoinOutput, JoinResult
from driftwake.pipeline.join_runs import JoinRuns
from driftwake.pipeline.pending import PendingFeature, PendingLabel, pending_label
from driftwake.records import Rejection, Side, Tombstone
from driftwake.state.store import Keyed

_MOST_READ_BYTES = 4 * 1024 * 1024
"""A `match` ends early once it has taken so much out of the stores, since all later stages hold and copy that."""
_SHORTEST_RUN, _AFTER_SHORT_RUN = 8, 32
"""A shorter run does not repay the start of the fast path, and so many records then pass before the next attempt."""


class JoinStage(JoinRuns):
    """A stream-stream join in stream time. Features and early labels wait in its stores.

    A batch takes two calls. `match` reads no prediction, so it can run over the whole batch before the model does,
    and fix the order in which the model predicts and learns. `complete` then takes the predictions.
    """

    def match(self, batch: InputBatch, limit: int, by_cost: bool = False) -> JoinResult:
        """Take records from the start of the batch, until about `limit` have been taken or timed out."""
        self.begin(limit, by_cost)
        if self.room:
            self.take(batch)
        return self.end()

    def begin(self, limit: int, by_cost: bool = False) -> None:
        """Begin a `match` whose records come in pieces, with the timeouts that the last one left over.

        `by_cost` makes each record count for more against `limit`, the more classes there are.
        """
        self._by_cost, self._redriving = by_cost, False
        self._output, self._limit, self._cost = JoinOutput(self._counts.predicted), limit, self._record_cost()
        self._read_limit = self.read_bytes + _MOST_READ_BYTES
        if self.state.overdue:
            self._time_out()

    @property
    def room(self) -> int:
        """How many more records this `match` can take, if none times out."""
        return 0 if self.state.overdue else max(-((self._output.work - self._limit) // self._cost), 0)

    def take(self, batch: InputBatch) -> int:
        """Take records from the start of one piece, and say how many. Unless it is all of them, there is no `room`."""
        waiting, early, output = self.features, self.early_labels, self._output
        ids, free = batch.features.ids, self._max_pending - len(waiting)
        self._near_full, self._overfull = len(ids) > free, free < 0 or len(early) > self._max_pending
        waiting.prefetch(chain(ids, batch.labels.ids))
        early.prefetch(ids)
        self._closed.prefetch(ids)
        arrived, kinds = output.add_features(batch.features), batch.kinds
        row = features = labels = 0
        next_run = len(kinds) if self._sampling or self._near_full or self._overfull else 0
        while row < len(kinds) and output.work < self._limit:
            if row == next_run:
                start, unusable = row, row - features - labels
                if len(kinds) - row >= _SHORTEST_RUN:
                    features, labels = self._take_run(batch, arrived, row, features, labels)
                row = features + labels + unusable
                next_run = row + (1 if row - start >= _SHORTEST_RUN else _AFTER_SHORT_RUN)
                continue
            if (kind := kinds[row]) == UNUSABLE:
                self._skip(batch.unusable[row - features - labels])
            elif kind == FEATURE:
                if not self._reach(feature := arrived[features], kind):
                    break
                self._take_feature(feature)
                features += 1
            else:
                if not self._reach(label := pending_label(batch.labels, labels), kind):
                    break
                self.take_label(label)
                labels += 1
            row += 1
            output.work += self._cost
            if waiting.read_bytes + early.read_bytes > self._read_limit:
                output.work = max(output.work, self._limit)
            if self.state.overdue:
                self._time_out()
        output.taken += row
        return row

    def _reach(self, record: PendingFeature | PendingLabel, kind: int) -> bool:
        """Move stream time for a record, and let all leave that timed out before it. False if some have yet to."""
        state, time, timeout = self.state, self._time, self._label_timeout
        if state.observed != kind:
            time.observe(record.timestamp, kind, self._jump, timeout, self.features)
        oldest, early, now = self.features.oldest, self.early_labels.oldest, time.now
        if now >= self._guard.state.next_check:
            self._check_guard(record.id)
        if not (oldest is None or now - timeout <= oldest.since <= now) or (
            early is not None and (self._overfull or not now - self._early_timeout <= early.since <= now)
        ):
            self._time_out()
            if state.overdue:
                state.observed = Side(kind)
                return False
        record.since, state.observed = now, None
        return True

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
        if self._default is not None:
            self._undefaulted.add(Keyed(feature.id, feature.order, feature.since))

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
