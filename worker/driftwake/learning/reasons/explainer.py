"""The part of a model that explains its alerts, by a reference model that it renews at fixed counts of examples.

A learner runs a whole batch in one call, so by the time an alert is known it has learned the batch's later examples.
Reasons from that state would depend on batching. The reference model is the same in any batches, and after a restore.
"""

from collections.abc import Callable, Collection
from copy import deepcopy
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.learning.config import LearnerConfig
from driftwake.learning.deriver import Deriver
from driftwake.learning.learner import PREDICT, Column, Kept, Learner
from driftwake.learning.reasons.reference import Alert, Reference
from driftwake.learning.reasons.typical import SAMPLE_SIZE, Encoded, Sample
from driftwake.learning.snapshot import StoredArray, read_arrays, store_arrays
from driftwake.probabilities import Probabilities
from driftwake.records import Features, Reason

AlertTest: TypeAlias = Callable[[list[Probabilities]], list[bool]]
"""Says which of a batch's next predictions are alerts. It is given every prediction once, in order."""

_INTERVAL, _DIWE_INTERVAL = 1024, 256
"""The most examples between two copies. DiwE is quick to copy, and holds only the latest examples."""
_FIRST_POSITIVES = 16
"""Each of so many examples of the class changes what the model knows of it, and is followed by a copy."""
_SAMPLE_STRIDE = 31
"""A prime, so that the sample meets each kind of record where kinds take turns."""


class Call(NamedTuple):
    """The steps of one call of the learner, as it read them."""

    records: list[Features]
    rows: NDArray[np.float64]
    labels: NDArray[np.int32]
    history: NDArray[np.int16]


class _StoredReference(Struct):
    columns: list[Column]
    classes: list[str]
    typical: Encoded
    learner: dict[str, StoredArray]


class StoredExplainer(Struct):
    label: str
    examples: int = 0
    positives: int = 0
    sample: Sample = field(default_factory=Sample)
    reference: _StoredReference | None = None


class Explainer:
    """Keeps the reference model for the alerts of one class."""

    def __init__(self, label: str, config: LearnerConfig) -> None:
        self.label = label
        self._interval = _DIWE_INTERVAL if config.learner in ("diwe", "diwe-paper") else _INTERVAL
        self.reference: Reference | None = None
        self._state = StoredExplainer(label)

    def copies_after(self, labels: list[str]) -> list[int]:
        """Those of the next examples after which `renew` is due."""
        seen = self._state.examples
        due, count = set(), seen
        while (count := _next_copy(count, self._interval)) <= seen + len(labels):
            due.add(count - seen - 1)
        if (first := _FIRST_POSITIVES - self._state.positives) > 0:
            due.update([row for row, label in enumerate(labels) if label == self.label][:first])
        return sorted(due)

    def explain(self, call: Call, is_alert: list[bool], deriver: Deriver | None) -> list[list[Reason] | None]:
        """For each of a call's predictions, its reasons if it is an alert."""
        steps = compress(np.flatnonzero(call.labels == PREDICT).tolist(), is_alert)
        alerts = [
            Alert(call.records[at], call.rows[at], call.history[at], deriver.history.sources_at(at) if deriver else ())
            for at in steps
        ]
        derive = deriver.with_history if deriver else None
        found = iter(self.reference.explain(alerts, self.label, derive) if self.reference else ())
        return [next(found, []) if alert else None for alert in is_alert]

    def add(self, call: Call, classes: list[str]) -> None:
        """Count the examples that a call has learned, and sample those of other classes."""
        state, steps = self._state, np.flatnonzero(call.labels != PREDICT)
        is_positive = call.labels[steps] == (classes.index(self.label) if self.label in classes else PREDICT)
        numbers = state.examples + np.arange(len(steps))
        sampled = ((numbers < SAMPLE_SIZE) | (numbers % _SAMPLE_STRIDE == 0)) & ~is_positive
        for step in steps[sampled].tolist():
            state.sample.add(Encoded.of(call.rows[step], call.history[step]))
        state.examples += len(steps)
        state.positives += int(is_positive.sum())

    def drop(self, kept: Kept) -> None:
        """Follow the retiring of columns. `renew` must come next."""
        self._state.sample.keep_columns(kept.columns)

    def renew(self, learner: Learner, columns: list[Column], classes: list[str]) -> None:
        """Make the reference model a copy of this learner."""
        self.reference = None  # There is never more than one copy.
        self.reference = Reference(deepcopy(learner), columns, classes, self._state.sample.typical(columns))

    def state(self) -> StoredExplainer:
        state, reference = self._state, self.reference
        stored = None
        if reference:
            arrays = store_arrays(reference.learner.state())
            stored = _StoredReference(reference.columns, reference.classes, reference.typical, arrays)
        return StoredExplainer(state.label, state.examples, state.positives, state.sample, stored)

    def load(self, state: StoredExplainer, build: Callable[[Collection[str]], Learner]) -> None:
        """Restore a stored state. `build` makes a new learner for arrays of these names. Raises ValueError."""
        self._state = StoredExplainer(state.label, state.examples, state.positives, state.sample)
        if stored := state.reference:
            learner = build(stored.learner)
            learner.grow(stored.columns, len(stored.classes))
            learner.load(read_arrays(stored.learner, like=learner.state()))
            self.reference = Reference(learner, stored.columns, stored.classes, stored.typical)


def _next_copy(count: int, longest: int) -> int:
    """The count of examples at the next copy. A young model is copied whenever it has grown by a quarter at most.

    >>> [_next_copy(count, 1024) for count in (0, 16, 100, 1024, 9000)]
    [16, 32, 112, 1280, 9216]
    """
    interval = min(max(1 << count.bit_length() >> 3, 16), longest)
    return (count // interval + 1) * interval
