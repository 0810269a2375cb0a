"""The instances that a change of label has outdated."""

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels import forest
from driftwake.drift.labels.baseline import Adjustment, Baseline
from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.coverage import covered, partly_seen
from driftwake.drift.labels.transition import likelihood_ratios
from driftwake.drift.segments import Segment

_OUTDATED = 0.8
"""An instance is outdated if the change has left its label at most this share of its former probability."""
_STILL_HOLDS, _MAY_STILL_HOLD = 0.6, 0.25
"""The examples like it since the change must agree. At the last review they may leave it this share, or the root of
what the whole segment does if that is more; before that, the second share."""
_RECENT, _CONFIDENCE_BINS = 1024, 20


def outdated_rows(
    baseline: Baseline, change: Adjustment, former: Segment, end: int, is_last: bool
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The unflagged rows from before the onset whose labels the change has made less likely, and by what factor.

    They lie in the `former` estimate of the segment too, and in the part of it that has been seen since the onset.
    At the last review, those that came just before the onset count as seen.
    """
    window, onset, codes = baseline.window, baseline.row_of(change.onset), baseline.codes[:end]
    before = window.examples[:onset]
    inside = members(window, change.segment + former, slice(onset))
    rows = np.flatnonzero(inside & (before["flagged"] == 0) & (before["outdated"] == 0))
    rows = rows[
        covered(codes.take(rows, axis=0), partly_seen(codes[:onset], codes[onset:]))
        | (is_last & (rows >= onset - _RECENT))
    ]
    proba = baseline.without(change).proba[:end]
    ratios = likelihood_ratios(proba.take(rows, axis=0), baseline.labels[rows], np.array(change.transition))
    rows, ratios = rows[ratios <= _OUTDATED], ratios[ratios <= _OUTDATED]
    if not len(rows):
        return rows, ratios
    since = onset + np.flatnonzero(members(window, change.segment, slice(onset, end)))
    most = np.sqrt(ratios).clip(min=_STILL_HOLDS) if is_last else _MAY_STILL_HOLD
    outdated = _ratios_by_forest(baseline, proba, since, rows) <= most
    return rows[outdated], ratios[outdated]


def _ratios_by_forest(
    baseline: Baseline, proba: NDArray[np.float32], since: NDArray[np.intp], rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    """The probability of each row's label by a forest of the rows `since`, over that in `proba`.

    A transition matrix treats a whole segment alike, though a boundary that moves changes only a band of it.
    """
    codes, labels = baseline.codes[: len(proba)], baseline.labels[: len(proba)]
    likeliest = proba.argmax(axis=1)
    confidence = proba.take(np.arange(len(proba)) * proba.shape[1] + likeliest) * _CONFIDENCE_BINS
    codes = np.ascontiguousarray(np.column_stack([codes, likeliest.astype(np.uint8), confidence.astype(np.uint8)]))
    is_category = np.append(baseline.reference.is_category, [True, False])
    trees = forest.fit(codes, is_category, labels, proba.shape[1], since, 0)
    now = forest.Predictor(trees, len(is_category)).predict(codes.take(rows, axis=0), 0)
    return now[np.arange(len(rows)), labels[rows]] / np.maximum(proba[rows, labels[rows]], np.float32(1e-6))
