"""What is expected of each label in the window: the reference model, adjusted for the changes that are known."""

from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.outcomes import DISAGREEMENT
from driftwake.drift.labels.reference import Expected, Reference
from driftwake.drift.labels.scan import Scanner
from driftwake.drift.labels.statistics import Sample, logit
from driftwake.drift.labels.transition import apply_transition, fit_transition, likelihood_ratios
from driftwake.drift.labels.window import ExampleWindow
from driftwake.drift.segments import Segment

_UNEXPLAINED = 0.3
_REGIME_ROWS, _REGIME_EVIDENCE = 256, 10.0


class Adjustment(Struct, eq=False):
    """A segment in which labels follow the reference only after a transition matrix.

    It is the change of an episode, which is kept after its end until the reference has learned it. With `episode` 0, it
    is a bias that the reference always had there.
    """

    episode: int
    segment: Segment
    onset: int
    """The stream index of the first example that it applies to."""
    transition: list[list[float]]
    evidence: float = 0.0
    next_review: int = 0
    """The stream index at which the segment is searched for again."""


class Adjusted(NamedTuple):
    proba: NDArray[np.float32]
    """Rows × the reference's columns."""
    usable: NDArray[np.bool_]
    """False where the reference abstains, and for examples of a concept that has since changed."""


class Baseline:
    """The probabilities that the window's labels are tested against. All its arrays follow from stored state."""

    def __init__(
        self, window: ExampleWindow, reference: Reference, expected: Expected, adjustments: list[Adjustment]
    ) -> None:
        self.window, self.reference, self.adjustments = window, reference, adjustments
        self._expected = expected
        self.scanner = Scanner(reference.is_category, np.array([bins.size for bins in reference.bins], np.int64))
        self.refresh()

    @property
    def labels(self) -> NDArray[np.int16]:
        return self._expected.labels

    @property
    def codes(self) -> NDArray[np.uint8]:
        """Rows × binned features."""
        return self._expected.codes

    def row_of(self, stream_index: int) -> int:
        """The row of an example in the window, or 0 if it has left."""
        return max(stream_index - self.window.first, 0)

    def score_drop(self, before: NDArray[np.intp], since: NDArray[np.intp], event: int) -> float:
        """How far the user's score has lowered an event's log-odds between these rows, beyond what features explain."""
        expected, gaps = self._expected, []
        for rows in before, since:
            known = rows[~np.isnan(expected.by_forest[rows])]
            if not len(known):
                return 0.0
            by_forest = logit(self._of_event(expected.by_forest, known, event).mean(keepdims=True))[0]
            by_score = logit(self._of_event(expected.proba[:, 0], known, event).mean(keepdims=True))[0]
            gaps.append(float(by_forest - by_score))
        return gaps[1] - gaps[0]

    def forest_explains(self, since: Sample, event: int) -> bool:
        """Whether the forest expected most of an excess over the user's score: then the traffic has changed.

        It cannot say so in the segment of a known change, which it may not have learned.
        """
        known = ~np.isnan(self._expected.by_forest[since.rows])
        for change in self.adjustments:
            if change.episode:
                known &= ~members(self.window, change.segment, slice(None))[since.rows]
        rows, outcomes, expected = since.where(known)
        excess = outcomes.sum() - expected.sum()
        left = outcomes.sum() - self._of_event(self._expected.by_forest, rows, event).sum()
        return 2 * len(rows) > len(known) and bool(left < _UNEXPLAINED * excess)

    def _of_event(self, first: NDArray[Any], rows: NDArray[np.intp], event: int) -> NDArray[Any]:
        """An event's probability in these rows, from that of the first of two classes."""
        is_first = self.current.proba[rows, 0] < 0.5 if event == DISAGREEMENT else event == 0
        return np.where(is_first, first[rows], 1 - first[rows])

    def new_regime(self) -> int | None:
        """The row from which nearly all records have been novel, if the reference was wrong on them from the first.

        Then the examples before it say nothing about those since, whether or not the meaning of a label has changed.
        """
        expected = self._expected
        votes = np.where(expected.known, -4, 1)[::-1].cumsum()
        start = len(votes) - 1 - int(votes.argmax())
        if self.reference.is_score or votes.max() < _REGIME_ROWS:
            return None
        rows = slice(start, start + _REGIME_ROWS)
        proba, labels = self.current.proba[rows], expected.labels[rows]
        ratios = likelihood_ratios(proba, labels, fit_transition(proba, labels, np.arange(len(labels))))
        return start if np.log(ratios).sum() >= _REGIME_EVIDENCE else None

    def extend(self) -> None:
        """Take in the rows that the window has gained."""
        start = len(self.labels)
        added = self.reference.expect(self.window, start)
        self._expected = _joined(self._expected, added)
        adjusted = self._adjusted(start, len(self.adjustments))
        self.current: Adjusted = _joined(self.current, adjusted)

    def refresh(self) -> None:
        """Apply the adjustments again, after they have changed."""
        self.current = self._adjusted(0, len(self.adjustments))

    def without(self, adjustment: Adjustment) -> Adjusted:
        """What would be expected but for this adjustment. The rows that later changes hold are not usable."""
        return self._adjusted(0, self.adjustments.index(adjustment))

    def _adjusted(self, start: int, count: int) -> Adjusted:
        rows, expected = slice(start, len(self.labels)), self._expected
        proba, usable = (
            expected.proba[rows].copy(),
            expected.known[rows] & (self.window.examples["outdated"][rows] == 0),
        )
        for place, adjustment in enumerate(self.adjustments):
            if place == count or (place > count and not adjustment.episode):
                continue
            inside, onset = members(self.window, adjustment.segment, rows), self.row_of(adjustment.onset - start)
            if place < count:
                apply_transition(proba, onset + np.flatnonzero(inside[onset:]), np.array(adjustment.transition))
                usable[:onset] &= ~inside[:onset]
            else:
                usable[onset:] &= ~inside[onset:]
        return Adjusted(proba, usable)


def _joined(first: Any, second: Any) -> Any:
    """Two named tuples of arrays as one."""
    return first._make([np.concatenate(pair) for pair in zip(first, second, strict=True)])
