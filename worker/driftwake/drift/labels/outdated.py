"""The instances that a change of label has outdated."""

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.baseline import Adjustment, Baseline
from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.coverage import covered, partly_seen
from driftwake.drift.labels.transition import likelihood_ratios
from driftwake.drift.segments import Segment

_OUTDATED = 0.8
"""An instance is outdated if the change has left its label at most this share of its former probability."""
_RECENT = 1024


def outdated_rows(
    baseline: Baseline, change: Adjustment, former: Segment, end: int, is_last: bool
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The unflagged rows from before the onset whose labels the change has made less likely, and by what factor.

    They lie in the `former` estimate of the segment too, and in the part of it that has been seen since the onset.
    At the last review, those that came just before the onset count as seen.
    """
    window, onset, codes = baseline.window, baseline.row_of(change.onset), baseline.grid(slice(end)).codes
    before = window.examples[:onset]
    inside = members(window, change.segment + former, slice(onset))
    rows = np.flatnonzero(inside & (before["flagged"] == 0) & (before["outdated"] == 0))
    rows = rows[covered(codes[rows], partly_seen(codes[:onset], codes[onset:])) | (is_last & (rows >= onset - _RECENT))]
    ratios = likelihood_ratios(baseline.without(change).proba[rows], baseline.labels[rows], np.array(change.transition))
    return rows[ratios <= _OUTDATED], ratios[ratios <= _OUTDATED]
