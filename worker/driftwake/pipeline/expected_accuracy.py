"""Expected accuracy: the chance that a prediction is right, estimated when it is made and checked by its label."""

from collections.abc import Collection
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.learning.batches import NOT_IN_BATCH
from driftwake.pipeline.batches import CERTAIN, PendingBatch, ScoredBatch, answered, hits
from driftwake.pipeline.calibration import Calibration
from driftwake.pipeline.join_result import JoinResult
from driftwake.pipeline.recent_sums import WINDOW, RecentSums
from driftwake.pipeline.scores import ratio
from driftwake.probabilities import Probabilities, probability_of
from driftwake.records import Cause
from driftwake.state.manifest import Section

Caveat: TypeAlias = Literal["few_labels", "recent_error", "label_changed", "input_changed"]

CAVEATS: dict[Caveat, str] = {
    "few_labels": "fewer than 1,000 predictions have been checked against their labels",
    "recent_error": "it was over 5 points from the real accuracy on the latest labels",
    "label_changed": "a label_changed episode is open",
    "input_changed": "an input_changed episode is open",
}
"""The known reasons not to trust the expected accuracy, as they are told to a person."""
BLIND_SPOT = "Expected accuracy cannot see a change of label until its labels come."

_LARGEST_ERROR = 0.05
"""About three standard errors of an accuracy over the window, at worst."""


class ExpectedAccuracy(Struct):
    """The mean calibrated probability of the predicted class. A figure is None until it has a prediction to count."""

    latest: float | None = None
    """Over about the last 1,000 predictions, whether or not their labels have come."""
    labelled_expected: float | None = None
    """What had been expected of about the last 1,000 predictions that were labelled."""
    labelled_real: float | None = None
    """The real accuracy of those same predictions."""
    caveats: list[Caveat] = field(default_factory=list)
    """The known reasons not to trust `latest`. Even with none, it cannot see a change of label before the labels."""

    @property
    def error(self) -> float | None:
        """Expected less real accuracy, over the labelled predictions."""
        if self.labelled_expected is None or self.labelled_real is None:
            return None
        return self.labelled_expected - self.labelled_real


class AccuracyEstimator(Struct):
    """Gives each prediction its expected accuracy, from the labels that came before it. It alters no prediction."""

    calibration: Calibration = field(default_factory=Calibration)
    predictions: RecentSums = field(default_factory=RecentSums)
    """Of expected accuracy."""
    labelled: RecentSums = field(default_factory=RecentSums)
    """Of expected accuracy and of hits."""

    def estimate(self, pending: PendingBatch, joined: JoinResult, first_order: int) -> list[int]:
        """The expected accuracy of each prediction, in basis points. Examples before `first_order` teach nothing."""
        # An example was predicted in this batch, or else its stored prediction goes behind the batch's own.
        size, rows = len(pending), np.array(joined.order.prediction_rows, np.intp)
        predicted = pending.predicted + joined.predicted
        rows[rows == NOT_IN_BATCH] = np.arange(size, len(predicted))
        confidences = _confidences(predicted, pending.probabilities + joined.probabilities)
        is_hit = hits(joined.examples.labels, gather(rows.tolist())(predicted))
        has_class, positions = answered(predicted), np.array(joined.order.positions, np.int64)
        usable, has_class = has_class[rows], has_class[:size]
        if first_order:
            usable &= np.array(joined.examples.orders, np.int64) >= first_order
        expected = self.calibration.apply(
            confidences[:size], confidences[rows[usable]], is_hit[usable], positions[usable]
        )
        self.predictions.add(expected[has_class])
        listed: list[int] = (expected * has_class).tolist()
        return listed

    def check(self, scored: ScoredBatch) -> None:
        """Set what was expected of these predictions against their labels."""
        rows = answered(scored.predicted)
        self.labelled.add(np.array(scored.expected, np.int64)[rows], hits(scored.labels, scored.predicted)[rows])

    def summary(self, open_causes: Collection[Cause]) -> ExpectedAccuracy:
        """`open_causes` are those of the open drift episodes."""
        predictions, latest = self.predictions.totals(1)
        labelled, expected, right = self.labelled.totals(2)
        result = ExpectedAccuracy(
            ratio(latest, CERTAIN * predictions), ratio(expected, CERTAIN * labelled), ratio(right, labelled)
        )
        if labelled < WINDOW:
            result.caveats.append("few_labels")
        elif abs(result.error or 0) > _LARGEST_ERROR:
            result.caveats.append("recent_error")
        result.caveats += [caveat for caveat in CAVEATS if caveat in open_causes]
        return result


EXPECTED = Section("expected_accuracy", AccuracyEstimator, of_model=True)


def _confidences(predicted: list[str | None], probabilities: list[Probabilities]) -> NDArray[np.int64]:
    """The probability of each predicted class, in basis points."""
    return np.rint(CERTAIN * probability_of(probabilities, predicted)).astype(np.int64)
