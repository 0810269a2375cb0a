"""The detector behind `label_changed`: it tests each label, given its features, against a slow reference model."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec import Struct

from driftwake.batches import column_of, gather
from driftwake.drift.config import FlagConfig
from driftwake.drift.findings import Finding
from driftwake.drift.flags import RaisedFlags
from driftwake.drift.instances import InstanceRef, ObservedBatch
from driftwake.drift.labels.baseline import Baseline
from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.episodes import EpisodesState, Step, Trigger
from driftwake.drift.labels.reference import Learned, Reference, ReferenceState
from driftwake.drift.labels.search import STEP, refit
from driftwake.drift.labels.window import ExampleWindow, LabelledBatch, WindowState
from driftwake.drift.reorder import ReorderBuffer
from driftwake.learning.feature_table import FeatureTable
from driftwake.records import Features

_REFIT_EVERY = 32 * STEP
_LEAST_ROWS, _SETTLED_ROWS = 768, 5000
_HELD_OUT = 512
"""The latest examples, at most a quarter of all, which the reference is not trained on."""
_MAX_LEARNED = 4
_WORTH_SHARING = 256
"""A table of fewer examples is quicker to read again, with its neighbours, than to append by itself."""
_LEARNED = 8.0
"""A change that explains the labels no better than this, in nats, has been learned by the reference."""
_decode = msgspec.msgpack.Decoder(tuple[Features, float | None]).decode


class LabelState(Struct):
    """The label detector as it is stored."""

    window: WindowState
    reference: ReferenceState | None
    episodes: EpisodesState
    reorder: ReorderBuffer
    waiting: LabelledBatch
    positive_class: str | None


class LabelDetector:
    """Finds segments in which the label has changed, and flags the instances that this has outdated.

    It acts after every `STEP` examples, counted from the first, so its results do not depend on batching.
    """

    def __init__(self, config: FlagConfig, partition: int, positive_class: str | None) -> None:
        """With `positive_class`, the examples' own scores are the reference, where they have them."""
        self._reorder_limit = config.flag_reorder_limit
        self._partition, self._positive_class = partition, positive_class
        self._window, self._episodes = ExampleWindow(), EpisodesState()
        self._baseline: Baseline | None = None
        self._reorder = ReorderBuffer()
        self._waiting = LabelledBatch.empty()
        """The examples since the last step."""

    def update(
        self, examples: ObservedBatch, refs: list[InstanceRef], tables: Sequence[FeatureTable]
    ) -> tuple[list[RaisedFlags], list[Finding]]:
        """`tables` hold the features of the examples in consecutive parts, or there are none."""
        released, triggers = self._in_order(examples, refs)
        batch, earlier = LabelledBatch.concat([self._waiting, released]), len(self._waiting)
        tables = tables if released.refs is refs else ()
        done, whole = 0, len(batch) - len(batch) % STEP
        flags: list[RaisedFlags] = []
        findings: list[Finding] = []
        while done < whole:
            steps: list[Step] = []  # They hold their baseline, so a long batch must not keep them all.
            start = len(self._window)
            seen = self._window.first + start
            due = (seen // _REFIT_EVERY + 1) * _REFIT_EVERY
            size = min(whole - done, due - seen)
            self._append(batch, done, done + size, tables, earlier)
            if self._baseline:
                self._baseline.extend()
                for offset in range(STEP, size + 1, STEP):
                    row = triggers[done + offset - 1 - earlier]
                    trigger = Trigger(row, examples.ids[row], examples.timestamps[row])
                    context = self._episodes, self._baseline, start + offset, trigger
                    steps.append(Step(*context, self._partition, self._positive_class))
                    steps[-1].run()
            if seen + size == due:
                self._renew_reference(steps[-1] if self._baseline else None)
            flags += [one for step in steps for one in step.flags]
            findings += [one for step in steps for one in step.findings]
            done += size
        self._waiting = batch.slice(whole)
        return flags, findings

    def _append(self, batch: LabelledBatch, start: int, stop: int, tables: Sequence[FeatureTable], offset: int) -> None:
        """Add these rows of a batch to the window. `tables` hold its features from the row `offset` on."""
        for table in tables:
            first, last = max(start, offset), min(stop, offset + len(table))
            if last - first >= _WORTH_SHARING:
                if start < first:
                    self._window.append(batch.slice(start, first))
                self._window.append(batch.slice(first, last), table.slice(first - offset, last - offset))
                start = last
            offset += len(table)
        if start < stop:
            self._window.append(batch.slice(start, stop))

    def _renew_reference(self, step: Step | None) -> None:
        """End the episodes that are over and fit the reference again: every other time, once it has seen enough."""
        regime = self._baseline.new_regime() if self._baseline else None
        window = self._window
        if step:
            was_open = len(self._episodes.open)
            step.end_episodes(every=regime is not None)
            is_same = regime is None and len(self._episodes.open) == was_open
            is_settled = is_same and len(window) >= min(_SETTLED_ROWS, window.length)
            if is_settled and (window.first + len(window)) % (2 * _REFIT_EVERY):
                return
        self._fit_reference(regime)

    def _in_order(self, examples: ObservedBatch, refs: list[InstanceRef]) -> tuple[LabelledBatch, list[int]]:
        """The examples that are next in the order of their features, and the row of the one that released each."""
        guesses = zip(examples.likeliest, examples.labels, strict=True)
        hits = [-1 if likeliest is None else int(likeliest == label) for likeliest, label in guesses]
        batch = LabelledBatch(refs, examples.features, examples.scores, hits)

        def pack(rows: list[int]) -> tuple[Iterable[bytes], list[int], list[int], list[InstanceRef]]:
            take = gather(rows)
            packed = map(msgspec.msgpack.encode, zip(take(examples.features), take(examples.scores), strict=True))
            return packed, [0] * len(rows), take(hits), take(refs)

        released = self._reorder.release(examples.orders, examples.oldest_waiting, self._reorder_limit, pack)
        if earlier := released.earlier:
            features, scores = map(list, zip(*map(_decode, column_of(earlier, "row")), strict=True))
            held = LabelledBatch(column_of(earlier, "ref"), features, scores, column_of(earlier, "predicted"))
            batch = LabelledBatch.concat([held, batch])
        if not released.is_whole(len(refs)):
            batch = batch.take(released.positions.tolist())
        return batch, released.triggers.tolist()

    def _fit_reference(self, regime: int | None) -> None:
        """Fit the reference again, from the row `regime` on. In an open episode's segment it keeps the old concept."""
        window = self._window
        changes = [one for one in self._episodes.adjustments if one.episode and regime is None]
        adjustments = self._episodes.adjustments = []
        window.trim(regime or 0)
        if len(window) < _LEAST_ROWS:
            self._baseline = None
            return
        valid, changed = window.examples["outdated"] == 0, np.zeros(len(window), np.bool_)
        for change in changes:
            since = slice(max(change.onset - window.first, 0), None)
            inside = members(window, change.segment, since)
            changed[since] |= inside
            if change.episode in self._episodes.open:
                valid[since] &= ~inside
        held_out = min(len(window) // 4, _HELD_OUT)
        learned = self._baseline.reference.learned if self._baseline else []
        ended = [Learned(one.segment, one.onset) for one in changes if one.episode not in self._episodes.open]
        learned = [*learned, *(one for one in ended if one.segment and one not in learned)]
        learned = [one for one in learned if one.onset >= window.first][-_MAX_LEARNED:]
        reference, expected = Reference.fit(window, held_out, valid, changed, learned, self._positive_class)
        window.keep_categories([text for bins in reference.bins for text in bins.categories])
        baseline = self._baseline = Baseline(window, reference, expected, adjustments)
        for change in changes:
            refit(baseline, change, baseline.current, len(window))
            if change.episode in self._episodes.open or change.evidence >= _LEARNED:
                adjustments.append(change)
                baseline.refresh()

    def monitored(self) -> list[InstanceRef]:
        """The instances that it may yet flag."""
        return [*self._window.refs, *self._waiting.refs, *column_of(self._reorder.heap, "ref")]

    def state(self) -> LabelState:
        reference = self._baseline.reference.state() if self._baseline else None
        return LabelState(
            self._window.state(), reference, self._episodes, self._reorder, self._waiting, self._positive_class
        )

    def load(self, state: LabelState) -> None:
        """Restore a state. Raises ValueError if it is damaged."""
        window = self._window = ExampleWindow.restore(state.window)
        self._episodes, self._reorder, self._waiting = state.episodes, state.reorder, state.waiting
        if (window.first + len(window)) % STEP or len(state.waiting) >= STEP:
            raise ValueError("the label detector is not at the end of a step")
        if state.reference:
            reference = Reference.restore(state.reference, window)
            size = len(reference.classes) + 1
            if any(list(map(len, one.transition)) != [size] * size for one in state.episodes.adjustments):
                raise ValueError("a change of label does not fit the reference model's classes")
            self._baseline = Baseline(window, reference, reference.expect(window, 0), state.episodes.adjustments)
        if state.positive_class != self._positive_class and np.isfinite(window.examples["score"]).any():
            window.examples["score"] = np.nan  # They are of another class.
            if self._baseline:
                self._fit_reference(None)
