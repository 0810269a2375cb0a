"""The episodes of `label_changed`: their start, the flags of the instances that they outdate, and their end."""

from collections import Counter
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
from driftwake.drift.labels.coverage import covered, partly_seen
from driftwake.drift.labels.events import describe
from driftwake.drift.labels.transition import likelihood_ratios
from driftwake.drift.segments import Segment
from driftwake.records import DriftEvent

_MAX_CHANGES, _MAX_BIASES = 16, 6
_FLAG_EVIDENCE, _LAST_FLAG_EVIDENCE = 60.0, 25.0
"""A flag cannot be taken back, so flags wait until the segment is well known, or else until the episode ends."""
_OUTDATED = 0.8
"""An instance is outdated if the change has left its label at most this share of its former probability."""
_RECENT = 1024
_REVIEW_GROWTH = 0.5
_REFINED = 0.9
"""A new segment has to keep this share of a change's evidence, which it cannot if the change has been undone."""
_DURATION = 2000
"""The examples after its onset from which a new concept can be learned."""
_SAME_ONSET = 4.0
"""An onset whose log-likelihood is so near to the best cannot be told from it."""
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
        for candidate in search.candidates(self._baseline, self._end)[:_TESTS_PER_STEP]:
            self._charge(_TEST_COST)
            verdict = search.test(self._baseline, candidate, self._end)
            if verdict.is_change and self._refine_changes(candidate):
                verdict = search.test(self._baseline, candidate, self._end)
            if verdict.is_change:
                self._accept(candidate._replace(onset=verdict.onset))
                return
            if verdict.bias and len(state.adjustments) - len(self._changes()) < _MAX_BIASES:
                state.adjustments.append(verdict.bias)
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
        related = [one for one in self._changes() if _share_a_feature(one.segment, candidate.segment)]
        return bool(self._changes()) and self._state.debt < _MAX_DEBT and self._refine((related or self._changes())[-1])

    def _refine(self, change: Adjustment) -> bool:
        """Search again for the segment of a change, and return whether another explains it as well."""
        refined = structs.replace(change)
        self._narrow(refined, self._baseline.without(change))
        if refined.segment == change.segment or refined.evidence < _REFINED * change.evidence:
            return False
        self._state.adjustments[self._state.adjustments.index(change)] = refined
        self._baseline.refresh()
        if change.episode in self._state.open:
            self._report(change.episode, None)
        return True

    def _accept(self, candidate: search.Candidate) -> None:
        """Take a significant change as the end of an open episode, as more of a known change, or as a new one."""
        baseline, state = self._baseline, self._state
        for other in self._changes():
            if other.episode in state.open and self._has_reverted(other, candidate):
                if not self._refine(other):
                    self._finish(other.episode, reverted_at=candidate.onset)
                return
        change = Adjustment(0, candidate.segment, self._window.first + candidate.onset, [])
        self._narrow(change, baseline.current)
        same = [other for other in self._changes() if self._is_same_change(other, change)]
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

    def _has_reverted(self, change: Adjustment, candidate: search.Candidate) -> bool:
        """Whether the old concept has held again in a change's whole segment since the candidate's onset."""
        rows, former = slice(candidate.onset, self._end), self._baseline.without(change)
        inside = members(self._window, change.segment, rows) & former.usable[rows]
        ratios = likelihood_ratios(former.proba[rows], self._baseline.labels[rows], np.array(change.transition))
        is_later = self._window.first + candidate.onset > change.onset
        return is_later and -float(np.log(ratios[inside]).sum()) >= max(search.SIGNIFICANT, candidate.score / 2)

    def _is_same_change(self, known: Adjustment, change: Adjustment) -> bool:
        """Whether a new segment adds to a known one: it shares a feature, and may have begun at the same time."""
        if not _share_a_feature(known.segment, change.segment):
            return False
        baseline = self._baseline
        weights = search.refit(baseline, structs.replace(change), baseline.current, self._end)
        between = slice(*sorted(baseline.row_of(one.onset) for one in (known, change)))
        lost = abs(float(weights[between][members(self._window, change.segment, between)].sum()))
        return lost <= max(_SAME_ONSET, change.evidence / 2) or between.stop - between.start <= 4 * search.STEP

    def _review(self, change: Adjustment, is_last: bool = False) -> None:
        former = change.segment
        self._narrow(change, self._baseline.without(change))
        self._baseline.refresh()
        self._reviewed(change, former, is_last)
        self._report(change.episode, None)

    def _reviewed(self, change: Adjustment, former: Segment, is_last: bool) -> None:
        change.next_review = self._now + int(_REVIEW_GROWTH * (self._now - change.onset))
        if change.evidence >= (_LAST_FLAG_EVIDENCE if is_last else _FLAG_EVIDENCE):
            self._flag(change, former, is_last)

    def _flag(self, change: Adjustment, former: Segment, is_last: bool) -> None:
        """Confirm the segment's instances from before the onset whose labels the change has made less likely.

        They lie in the `former` estimate of the segment too, and in the part of it that has been seen since the onset.
        When the episode ends, those that came just before the onset count as seen.
        """
        baseline, examples = self._baseline, self._window.examples
        onset, inside = baseline.row_of(change.onset), members(self._window, change.segment, slice(self._end))
        rows = np.flatnonzero(inside[:onset] & (examples["flagged"][:onset] == 0) & (examples["outdated"][:onset] == 0))
        codes = baseline.grid(slice(self._end)).codes
        seen = covered(codes[rows], partly_seen(codes[:onset], codes[onset:])) | (is_last & (rows >= onset - _RECENT))
        rows = rows[seen & members(self._window, former, slice(onset))[rows]]
        proba = baseline.without(change).proba[rows]
        ratios = likelihood_ratios(proba, baseline.labels[rows], np.array(change.transition))
        rows, weights = rows[ratios <= _OUTDATED], ratios[ratios <= _OUTDATED]
        if not len(rows):
            return
        examples["flagged"][rows] = 1
        refs, episode = gather(rows.tolist())(self._window.refs), self._state.open[change.episode]
        episode.flags = dict(Counter(episode.flags) + Counter(column_of(refs, "label")))
        episode.last_flag = self._trigger.timestamp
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


def _share_a_feature(one: Segment, other: Segment) -> bool:
    """Whether two segments name a common feature, or either is the whole stream."""
    return not (one and other) or not set(column_of(one, "name")).isdisjoint(column_of(other, "name"))
