"""The episodes of `label_changed`: their start, the flags of the instances that they outdate, and their end."""

from collections import Counter
from itertools import islice
from math import exp
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field, structs

from driftwake.batches import column_of, gather
from driftwake.drift.findings import Finding
from driftwake.drift.flags import LABEL_CHANGED, RaisedFlags
from driftwake.drift.labels import search
from driftwake.drift.labels.baseline import Adjusted, Adjustment, Baseline
from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.events import describe
from driftwake.drift.labels.matching import has_reverted, is_same_change, share_a_feature
from driftwake.drift.labels.outdated import outdated_rows
from driftwake.drift.segments import Segment
from driftwake.records import DriftEvent

_MAX_CHANGES, _MAX_BIASES = 16, 6
_FLAG_EVIDENCE, _LAST_FLAG_EVIDENCE = 60.0, 25.0
"""A flag cannot be taken back, so flags wait until the segment is well known, or else until the episode ends."""
_REVIEW_GROWTH = 0.5
_REFINED = 0.9
"""A new segment has to keep this share of a change's evidence, which it cannot if the change has been undone."""
_DURATION = 2000
"""The examples after its onset from which a new concept can be learned."""
_TEST_COST, _SEARCH_COST, _MAX_DEBT = 128, 512, 8192
"""A token bucket, in examples, bounds the work on streams whose labels never settle."""
_TESTS_PER_STEP = 3


class Trigger(NamedTuple):
    """The example that completes a step: its row in the batch, its id, and the time at which it was learned."""

    row: int
    id: str
    timestamp: int


class Episode(Struct):
    """An open episode: when it was raised, and its flags so far."""

    started: int
    last_flag: int
    flags: dict[str, int] = field(default_factory=dict)


class EpisodesState(Struct):
    count: int = 0
    open: dict[int, Episode] = field(default_factory=dict)
    adjustments: list[Adjustment] = field(default_factory=list)
    debt: int = 0
    """The examples that have yet to come to pay for the tests and searches so far."""


class Step:
    """One look at the window up to the row `end`. It changes `state`, and collects flags and findings."""

    def __init__(
        self,
        state: EpisodesState,
        baseline: Baseline,
        end: int,
        trigger: Trigger,
        partition: int,
        positive_class: str | None,
    ) -> None:
        self.flags: list[RaisedFlags] = []
        self.findings: list[Finding] = []
        self._state, self._baseline, self._window = state, baseline, baseline.window
        self._end, self._trigger = end, trigger
        self._now = baseline.window.first + end
        self._partition, self._positive_class = partition, positive_class

    def run(self) -> None:
        state = self._state
        state.debt = max(state.debt - search.STEP, 0)
        if state.debt >= _MAX_DEBT and self._now % search.LONG_SCAN_EVERY:
            return
        for change in self._changes():
            if self._now >= change.next_review and change.episode in state.open and state.debt < _MAX_DEBT:
                self._review(change)
        for candidate in islice(search.candidates(self._baseline, self._end), _TESTS_PER_STEP):
            self._charge(_TEST_COST)
            verdict = search.test(self._baseline, candidate, self._end)
            if verdict.is_change and self._refine_changes(candidate):
                verdict = search.test(self._baseline, candidate, self._end)
            if verdict.is_change:
                self._accept(candidate._replace(onset=verdict.onset))
                return
            if verdict.biased is not None and len(state.adjustments) - len(self._changes()) < _MAX_BIASES:
                state.adjustments.append(search.bias(self._baseline, candidate.segment, verdict.biased))
                self._baseline.refresh()
                return

    def _charge(self, cost: int) -> None:
        self._state.debt = min(self._state.debt + cost, 2 * _MAX_DEBT)

    def _narrow(self, change: Adjustment, expected: Adjusted) -> None:
        self._charge(_SEARCH_COST)
        search.narrow(self._baseline, change, expected, self._end)

    def end_episodes(self, every: bool) -> None:
        """End `every` episode, or those whose new concept the reference can now learn. Call it before a refit."""
        for number in list(self._state.open):
            if every or self._now - self._changes(number)[0].onset >= min(_DURATION, self._window.length // 2):
                for change in self._changes(number):
                    self._review(change, is_last=True)
                self._finish(number)

    def _changes(self, episode: int | None = None) -> list[Adjustment]:
        return [one for one in self._state.adjustments if one.episode and episode in (None, one.episode)]

    def _refine_changes(self, candidate: search.Candidate) -> bool:
        """`_refine` the known change that a candidate is likeliest to be a part of."""
        related = [one for one in self._changes() if share_a_feature(one.segment, candidate.segment)]
        return bool(self._changes()) and self._state.debt < _MAX_DEBT and self._refine((related or self._changes())[-1])

    def _refine(self, change: Adjustment) -> bool:
        """Search again for the segment of a change, and return whether another explains it as well."""
        refined = structs.replace(change)
        self._narrow(refined, self._baseline.without(change))
        if refined.segment == change.segment or refined.evidence < _REFINED * change.evidence:
            return False
        self._replace(change, refined)
        if change.episode in self._state.open:
            self._report(change.episode, None)
        return True

    def _accept(self, candidate: search.Candidate) -> None:
        """Take a significant change as the end of an open episode, as more of a known change, or as a new one."""
        baseline, state = self._baseline, self._state
        for other in self._changes():
            if other.episode in state.open and has_reverted(baseline, other, candidate, self._end):
                if not self._refine(other):
                    self._finish(other.episode, reverted_at=candidate.onset)
                return
        change = Adjustment(0, candidate.segment, self._window.first + candidate.onset, [])
        self._narrow(change, baseline.current)
        same = [
            one
            for one in self._changes()
            if is_same_change(baseline, one, change, self._end, one.episode in state.open)
        ]
        if len(self._changes()) >= _MAX_CHANGES:
            if same:
                return
            self._drop_oldest()
        if not same:
            state.count += 1
            state.open[state.count] = Episode(self._trigger.timestamp, self._trigger.timestamp)
        change.episode = same[0].episode if same else state.count
        state.adjustments.append(change)
        baseline.refresh()
        if change.episode in state.open:
            self._reviewed(change, candidate.segment, is_last=False)
            self._report(change.episode, None if same else self._event(change.episode, ""))

    def _drop_oldest(self) -> None:
        number = self._changes()[0].episode
        if number in self._state.open:
            self._finish(number)
        for change in self._changes(number):
            self._state.adjustments.remove(change)

    def _review(self, change: Adjustment, is_last: bool = False) -> None:
        former, narrowed = change.segment, structs.replace(change)
        self._narrow(narrowed, self._baseline.without(change))
        if narrowed.evidence < search.SIGNIFICANT and not is_last:
            self._withdraw(change)
            return
        change = self._replace(change, narrowed)
        self._reviewed(change, former, is_last)
        self._report(change.episode, None)

    def _replace(self, change: Adjustment, other: Adjustment) -> Adjustment:
        self._state.adjustments[self._state.adjustments.index(change)] = other
        self._baseline.refresh()
        return other

    def _withdraw(self, change: Adjustment) -> None:
        """Drop a change that later examples have not borne out, and end its episode if it has no other."""
        number = change.episode
        if self._changes(number) == [change]:
            self._report(number, structs.replace(self._event(number, ", but that did not last"), kind="ended"))
            del self._state.open[number]
        self._state.adjustments.remove(change)
        self._baseline.refresh()
        if number in self._state.open:
            self._report(number, None)

    def _reviewed(self, change: Adjustment, former: Segment, is_last: bool) -> None:
        change.next_review = self._now + int(_REVIEW_GROWTH * (self._now - change.onset))
        if change.evidence >= (_LAST_FLAG_EVIDENCE if is_last else _FLAG_EVIDENCE):
            self._flag(change, former, is_last)

    def _flag(self, change: Adjustment, former: Segment, is_last: bool) -> None:
        examples, onset = self._window.examples, self._baseline.row_of(change.onset)
        rows, weights = outdated_rows(self._baseline, change, former, self._end, is_last)
        if not len(rows):
            return
        examples["flagged"][rows] = 1
        refs, episode = gather(rows.tolist())(self._window.refs), self._state.open[change.episode]
        episode.flags = dict(Counter(episode.flags) + Counter(column_of(refs, "label")))
        episode.last_flag = self._trigger.timestamp
        inside = members(self._window, change.segment, slice(self._end))
        constants = float(inside.mean()), int(inside[onset:].sum()), exp(-min(change.evidence, 700)), LABEL_CHANGED
        triggers, *columns = (np.full(len(rows), value) for value in (self._trigger.row, *constants))
        self.flags.append(RaisedFlags(refs, triggers, weights, *columns))

    def _finish(self, number: int, reverted_at: int | None = None) -> None:
        """End an episode, and set aside the examples of the concept that has passed: the old, or the reverted one."""
        remark = "" if reverted_at is None else ", and then changed back"
        self._report(number, structs.replace(self._event(number, remark), kind="ended"))
        for change in self._changes(number):
            onset = self._baseline.row_of(change.onset)
            rows = slice(onset) if reverted_at is None else slice(onset, reverted_at)
            self._window.examples["outdated"][rows] |= members(self._window, change.segment, rows)
            if reverted_at is not None:
                self._state.adjustments.remove(change)
        del self._state.open[number]
        self._baseline.refresh()

    def _event(self, number: int, remark: str) -> DriftEvent:
        episode = self._state.open[number]
        event = describe(self._baseline, self._changes(number), self._end, self._partition, self._positive_class)
        count, before, since = sum(episode.flags.values()), event.accuracy_before, event.accuracy_since
        notes = [f"{count:,} instances confirmed"] if count else []
        if before is not None and since is not None:
            notes.append(f"accuracy was {before:.0%} before and {since:.0%} since")
        return structs.replace(
            event,
            summary=event.summary + remark + (f" ({'; '.join(notes)})" if notes else ""),
            first_timestamp=episode.started,
            last_timestamp=episode.last_flag,
            count=count,
            classes=dict(episode.flags),
            trigger_id=self._trigger.id,
            timestamp=self._trigger.timestamp,
        )

    def _report(self, number: int, event: DriftEvent | None) -> None:
        changes, refs = self._changes(number), self._window.refs
        onset = refs[min(self._baseline.row_of(changes[0].onset), self._end - 1)].order
        segments = [change.segment for change in changes]
        self.findings.append(Finding(self._trigger.row, number, event, segments, onset, refs[self._end - 1].order))
