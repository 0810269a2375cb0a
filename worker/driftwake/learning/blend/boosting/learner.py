"""The boosted trees as a base learner: fitted anew from time to time, a tree at a time, while the last fit votes."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import DerivedLearner, Votes, softmax, zero_pad
from driftwake.learning.blend.boosting import growing, trees
from driftwake.learning.blend.boosting import sample as sampling
from driftwake.learning.blend.boosting.sample import MISSING_NUMBER, Sample
from driftwake.learning.blend.boosting.training_set import (
    MAX_GROUPS,
    MAX_NUMBERS,
    NO_GROUP,
    TrainingSet,
    begin_fit,
    no_ensemble,
    no_training_set,
)
from driftwake.learning.blend.boosting.trees import N_TREES, ROWS_AT_ONCE, Ensemble
from driftwake.learning.blend.boosting.validation import ABSENT_COLUMN, check_ensemble, check_fit, check_sample
from driftwake.learning.derived import MISSING, Derived
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import COUNTER, DROPPED, PREDICT, Arrays, Column, Kept, load_in_place
from driftwake.learning.scaling import StandardizedBatch

SHORTEST_INTERVAL, LONGEST_INTERVAL, INTERVAL_GROWTH = 200, 6000, 4
"""The examples between two fits: a quarter of those learned, within these bounds. Many classes lengthen it."""
FIT_SHARE = 4
"""A fit is spread over one in so many of the examples until the next."""
COLUMN_SHARE, FEWEST_COLUMNS, MOST_COLUMNS = 0.35, 4, 32
"""Each tree is grown on a random choice of the columns."""
SHARE_HORIZON = 2000.0

LEARNED, SAMPLED, NEXT_FIT, NEXT_TREE, STRIDE, GROWN = range(6)
"""The items of the schedule, all counted in examples but the last, the trees of the fit under way."""


class _Scratch(NamedTuple):
    table: NDArray[np.float32]
    """Columns × ROWS_AT_ONCE: the rows of the next predictions."""
    leaves: NDArray[np.int32]
    """Trees × ROWS_AT_ONCE: the leaves that they reach."""
    scores: NDArray[np.float64]
    totals: NDArray[np.float64]


class BoostedTrees(DerivedLearner):
    """One vote, from the numbers and the history features. It abstains until its first fit is complete."""

    smoothing = (1e-5,)

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._schedule = np.array([0, 0, SHORTEST_INTERVAL, 0, 0, 0], np.int64)
        self._sample = sampling.new_sample()
        """Its first `schedule[SAMPLED]` rows are in use."""
        self._voting, self._growing, self._data = no_ensemble(0), no_ensemble(0), no_training_set()
        self._shares = np.zeros(0)
        """The recent share of each class, which stands in for the trees where a class has no group of its own."""
        self._numeric = np.zeros(0, np.int64)
        table = np.full((ABSENT_COLUMN + 1, ROWS_AT_ONCE), MISSING_NUMBER, np.float32)
        self._scratch = _Scratch(
            table, np.zeros((N_TREES, ROWS_AT_ONCE), np.int32), np.zeros(MAX_GROUPS), np.zeros(MAX_GROUPS)
        )

    def grow(self, columns: list[Column], classes: int) -> None:
        _load_kernels()
        numeric = [index for index, column in enumerate(columns) if column.category is None]
        self._numeric, self._shares = np.array(numeric[:MAX_NUMBERS], np.int64), zero_pad(self._shares, classes)
        self._voting, self._growing = (
            one._replace(groups=np.append(one.groups, np.full(classes - len(one.groups), NO_GROUP, np.int64)))
            for one in (self._voting, self._growing)
        )

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes. The trees take a retired column as missing until they are replaced."""
        self._make_room(0, 0)
        stays, sample = np.flatnonzero(np.isin(self._numeric, kept.columns)), self._in_use()
        labels = kept.class_numbers[sample.labels].astype(np.int32)
        sample = sample._replace(numbers=sample.numbers.take(stays, axis=1), labels=labels)
        self._sample = sampling.take(sample, np.flatnonzero(labels != DROPPED))
        self._schedule[SAMPLED] = len(self._sample.labels)
        moved = np.arange(ABSENT_COLUMN + 1)
        moved[:MAX_NUMBERS] = ABSENT_COLUMN
        moved[stays] = np.arange(len(stays))
        self._voting, self._growing = (
            one._replace(columns=moved[one.columns], groups=one.groups[kept.classes])
            for one in (self._voting, self._growing)
        )
        self._data, self._shares = self._data._replace(sources=moved[self._data.sources]), self._shares[kept.classes]

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, derived: Derived, votes: Votes) -> None:
        schedule, step = self._schedule, 0
        size = sampling.target_size(len(self._numeric))
        self._scratch.table[MAX_NUMBERS + derived.history.shape[1] : ABSENT_COLUMN] = MISSING
        while step < len(rows):
            room = max(size + size // 4 - schedule[SAMPLED], 1)
            due = schedule[NEXT_TREE if len(self._data.bins) else NEXT_FIT] - schedule[LEARNED]
            examples = max(min(room, due), 1)
            self._make_room(room, derived.history.shape[1])
            state = self._voting, self._sample, schedule, self._shares, self._scratch
            until = schedule[LEARNED] + examples
            step = _run(*state, self._numeric, rows, derived.history, inputs.labels, step, until, votes[0])
            if schedule[LEARNED] == until:
                if room <= examples:
                    schedule[SAMPLED] = len(sampling.thin(self._in_use(), size, int(until), self._seed).labels)
                if due <= examples:
                    self._advance_fit()

    def _advance_fit(self) -> None:
        """Do the next slice of work: begin a fit, or grow its next tree."""
        schedule, learned = self._schedule, int(self._schedule[LEARNED])
        if not len(self._data.bins):
            begun = begin_fit(self._in_use(), learned, len(self._shares))
            longest = LONGEST_INTERVAL * max(len(begun[0].intercepts) // 3 if begun else 1, 1)
            interval = min(max(learned // INTERVAL_GROWTH, SHORTEST_INTERVAL), longest)
            schedule[NEXT_FIT], schedule[STRIDE] = learned + interval, interval // (FIT_SHARE * N_TREES)
            if begun:
                self._growing, self._data = begun
            else:
                self._voting = no_ensemble(len(self._shares))
        else:
            width = len(self._data.sources)
            count = min(max(round(COLUMN_SHARE * width), FEWEST_COLUMNS), MOST_COLUMNS)
            chosen = np.sort(np.random.default_rng([self._seed, learned]).permutation(width)[:count])
            growing.add_tree(self._growing, int(schedule[GROWN]), self._data, chosen)
            schedule[GROWN] = (schedule[GROWN] + 1) % N_TREES
            if not schedule[GROWN]:
                self._voting, self._growing = self._growing, no_ensemble(len(self._shares))
                self._data = no_training_set()
        schedule[NEXT_TREE] = learned + schedule[STRIDE]

    def _in_use(self) -> Sample:
        return sampling.take(self._sample, slice(self._schedule[SAMPLED]))

    def _make_room(self, examples: int, history: int) -> None:
        (rows, numbers), known = self._sample.numbers.shape, self._sample.history.shape[1]
        needed = int(self._schedule[SAMPLED]) + examples
        if needed > rows or numbers < len(self._numeric) or known < history:
            self._sample = sampling.enlarged(self._in_use(), max(rows, needed), len(self._numeric), max(known, history))

    def state(self) -> Arrays:
        """The sample, the trees that vote, and the fit under way."""
        self._make_room(0, 0)
        sample = self._in_use()
        width = np.flatnonzero((sample.history != MISSING).any(axis=0)).max(initial=-1) + 1
        parts = {
            "sample": sample._replace(history=sample.history[:, :width])._asdict(),
            "voting": self._voting._asdict(),
            "growing": self._growing._asdict(),
            "data": self._data._asdict(),
        }
        arrays = {f"{name}.{key}": array for name, part in parts.items() for key, array in part.items()}
        return arrays | {
            "schedule": self._schedule,
            "shares": self._shares,
            "history_width": np.array([width], np.int64),
        }

    def load(self, state: Arrays, classes: int) -> None:
        load_in_place({"schedule": self._schedule, "shares": self._shares}, state, {"schedule": COUNTER})
        self._sample = Sample._make(state[f"sample.{key}"] for key in Sample._fields)
        self._voting = Ensemble._make(state[f"voting.{key}"] for key in Ensemble._fields)
        self._growing = Ensemble._make(state[f"growing.{key}"] for key in Ensemble._fields)
        self._data = TrainingSet._make(state[f"data.{key}"] for key in TrainingSet._fields)
        self._data = self._data._replace(bins=np.asfortranarray(self._data.bins))
        check_sample(self._sample, self._schedule[SAMPLED], self._schedule[LEARNED], len(self._numeric), classes)
        check_ensemble(self._voting, classes)
        check_fit(self._growing, self._data, self._schedule[GROWN], classes)
        if state["history_width"].tolist() != [self._sample.history.shape[1]]:
            raise ValueError("the array sample.history has the wrong size")
        if ((self._shares < 0) | (self._shares > 1)).any():
            raise ValueError("the array shares holds a value out of range")


@cache
def _load_kernels() -> None:
    """Fit a tree to two examples, so that the kernels are compiled at start-up and not inside a later transaction."""
    sample = sampling.new_sample(2, 1)
    sample.labels[1] = sample.numbers[1] = 1
    if begun := begin_fit(sampling.thin(sample, 2, 2, 0), 2, 2):
        growing.add_tree(begun[0], 0, begun[1], np.zeros(1, np.int64))


@noalloc_kernel
def _run(
    ensemble: Ensemble,
    sample: Sample,
    schedule: NDArray[np.int64],
    shares: NDArray[np.float64],
    scratch: _Scratch,
    numeric: NDArray[np.int64],
    rows: NDArray[np.float64],
    history: NDArray[np.int16],
    labels: NDArray[np.int32],
    first: int,
    until: int,
    votes: NDArray[np.float64],
) -> int:
    """Run the steps from `first` on, until that many examples are learned in all. Returns the next step."""
    lane = ROWS_AT_ONCE
    for step in range(first, len(labels)):
        if labels[step] == PREDICT:
            if len(ensemble.intercepts):
                if lane == ROWS_AT_ONCE:
                    _gather_predictions(numeric, rows, history, labels, step, scratch.table)
                    trees.find_leaves(ensemble, scratch.table, scratch.leaves)
                    lane = 0
                _predict(ensemble, shares, scratch, lane, votes[step])
                lane += 1
            continue
        at = schedule[SAMPLED]
        for index in range(len(numeric)):
            value = rows[step, np.uint64(numeric[index])]
            sample.numbers[at, index] = MISSING_NUMBER if np.isnan(value) else value
        for column in range(sample.history.shape[1]):
            sample.history[at, column] = history[step, column] if column < history.shape[1] else MISSING
        sample.labels[at], sample.ordinals[at], sample.chances[at] = labels[step], schedule[LEARNED], 1
        schedule[SAMPLED] += 1
        schedule[LEARNED] += 1
        rate = 1 / min(schedule[LEARNED], SHARE_HORIZON)
        for label in range(len(shares)):
            shares[label] += rate * ((label == labels[step]) - shares[label])
        if schedule[LEARNED] == until:
            return step + 1
    return len(labels)


@inline_kernel
def _gather_predictions(
    numeric: NDArray[np.int64],
    rows: NDArray[np.float64],
    history: NDArray[np.int16],
    labels: NDArray[np.int32],
    step: int,
    table: NDArray[np.float32],
) -> None:
    """Fill the table with the next predictions from `step` on."""
    lane = 0
    while step < len(labels) and lane < ROWS_AT_ONCE:
        if labels[step] == PREDICT:
            for index in range(len(numeric)):
                value = rows[step, np.uint64(numeric[index])]
                table[index, lane] = MISSING_NUMBER if np.isnan(value) else value
            for column in range(history.shape[1]):
                table[MAX_NUMBERS + column, lane] = history[step, column]
            lane += 1
        step += 1


@inline_kernel
def _predict(
    ensemble: Ensemble, shares: NDArray[np.float64], scratch: _Scratch, lane: int, proba: NDArray[np.float64]
) -> None:
    """Write the class probabilities of one row of the table."""
    outputs, groups, totals = len(ensemble.intercepts), ensemble.groups, scratch.totals
    scores = scratch.scores[: max(outputs, 2)]
    scores[0] = 0
    for output in range(outputs):
        score = np.float64(ensemble.intercepts[output])
        for tree in range(len(ensemble.values)):
            score += ensemble.values[tree, np.uint32(scratch.leaves[tree, lane]), output]
        scores[len(scores) - outputs + output] = score
    softmax(scores)
    for group in range(len(scores)):
        totals[group] = 0
    for label in range(len(groups)):
        if groups[label] != NO_GROUP:
            totals[groups[label]] += shares[label] + 1e-9
    for label in range(len(groups)):
        group, share = groups[label], shares[label] + 1e-9
        proba[label] = share if group == NO_GROUP else scores[group] * share / totals[group]
