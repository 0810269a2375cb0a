"""Whether what the search has found belongs to a change that is already known: as more of it, or as its end."""

import numpy as np
from msgspec import structs

from driftwake.batches import column_of
from driftwake.drift.labels import search
from driftwake.drift.labels.baseline import Adjustment, Baseline
from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.transition import likelihood_ratios
from driftwake.drift.segments import Segment

_OVERLAP, _NESTED = 0.4, 0.8
_SAME_ONSET = 4.0
"""An onset whose log-likelihood is so near to the best cannot be told from it."""


def has_reverted(baseline: Baseline, change: Adjustment, candidate: search.Candidate, end: int) -> bool:
    """Whether the old concept has held again in a change's whole segment since the candidate's onset."""
    if baseline.window.first + candidate.onset <= change.onset:
        return False
    rows, former = slice(candidate.onset, end), baseline.without(change)
    inside = members(baseline.window, change.segment, rows) & former.usable[rows]
    ratios = likelihood_ratios(former.proba[rows], baseline.labels[rows], np.array(change.transition))
    return -float(np.log(ratios[inside]).sum()) >= max(search.SIGNIFICANT, candidate.score / 2)


def is_same_change(baseline: Baseline, known: Adjustment, change: Adjustment, end: int, is_open: bool) -> bool:
    """Whether a new segment adds to a known one.

    It does if it shares a feature or many rows with it and may have begun at the same time, or if the known change
    has gone further in a part of its own segment.
    """
    since = slice(baseline.row_of(change.onset), end)
    old, new = (members(baseline.window, one.segment, since) for one in (known, change))
    if not share_a_feature(known.segment, change.segment) and (old & new).sum() < _OVERLAP * new.sum():
        return False
    weights = search.refit(baseline, structs.replace(change), baseline.current, end)
    if is_open and known.segment and weights[since][old & new].sum() >= _NESTED * weights[since][new].sum():
        proba, labels = baseline.without(known).proba[since], baseline.labels[since]
        if np.log(likelihood_ratios(proba, labels, np.array(known.transition))[old & new]).sum() > 0:
            return True
    between = slice(*sorted(baseline.row_of(one.onset) for one in (known, change)))
    lost = abs(float(weights[between][members(baseline.window, change.segment, between)].sum()))
    return lost <= max(_SAME_ONSET, change.evidence / 2) or between.stop - between.start <= 4 * search.STEP


def share_a_feature(one: Segment, other: Segment) -> bool:
    """Whether two segments name a common feature, or either is the whole stream."""
    return not (one and other) or not set(column_of(one, "name")).isdisjoint(column_of(other, "name"))
