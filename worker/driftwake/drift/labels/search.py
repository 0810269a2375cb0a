"""Finds changes of label: scans the latest examples, tests what the scan proposes, and narrows down the segment."""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.baseline import Adjusted, Adjustment, Baseline
from driftwake.drift.labels.boxes import members, sharpened, to_segment
from driftwake.drift.labels.coverage import partly_seen, with_new_values
from driftwake.drift.labels.outcomes import fill_terms, likeliest_events, sample_of
from driftwake.drift.labels.scan import MAX_CONDITIONS, Box
from driftwake.drift.labels.statistics import RARE, Sample, burstiness, compare, earliest_onset
from driftwake.drift.labels.transition import fit_transition, likelihood_ratios
from driftwake.drift.segments import Condition, Segment

STEP = 32
"""The examples from one scan to the next."""
LONG_SCAN_EVERY = 16 * STEP
_SCALES = (128, STEP, 10.0), (512, 4 * STEP, 6.0), (2560, LONG_SCAN_EVERY, 3.0)
"""The rows that a scan covers, the examples between two such scans, and the odds ratio that it looks for."""
SIGNIFICANT = 13.0
"""The evidence, in nats and less the box's penalty, at which a change is accepted."""
_SIGNIFICANT_BY_SCORE = 12.0
"""Less will do against the user's own score, which lacks the forest's errors."""
_LEAST_SCAN_SCORE, _LEAST_SCORE = 5.0, 10.0
"""A box with a lower score is not worth testing: at the scan's odds ratio, and at its own likeliest."""
_LEAST_TOLERANCE, _TOLERANCE = 0.15, 0.6
"""The forest's likely error in log-odds: anywhere, and in a spell of alike examples, such as those of one weekday."""
_TOLERANCE_IF_NEW, _MINORITY = 1.5, 0.4
"""Rows with values that have no past, such as the first evening's, count only in a minority, with this tolerance,
or for a rare event, with twice that."""
_YOUNG, _YOUNG_PENALTY = 2048, 4.0
"""A forest of fewer examples makes larger errors, so a change needs more evidence."""
_SCORE_MOVED = 0.5
"""A user's score whose log-odds move so far from the forest's may be broken, or be that of a new model."""
_LEAST_BEFORE = 20
_LEAST_BIAS = 4.0
_ROW_COST = 0.05
"""A segment pays this share of its mean evidence for each row, and so leaves out those that have not changed."""
_LARGEST = float(np.finfo(float).max)


class Candidate(NamedTuple):
    """A box that the scan proposes, for a rise in an event's odds from the row `onset` on."""

    score: float
    """The log-likelihood ratio of the likeliest odds ratio, less the box's penalty."""
    penalty: float
    event: int
    segment: Segment
    onset: int


def candidates(baseline: Baseline, end: int) -> Iterator[Candidate]:
    """What the scans that are due at the row `end` propose, best first."""
    due = (scale for scale in _SCALES if not (baseline.window.first + end) % scale[1])
    found = [one for length, _, odds in due for one in _scan(baseline, slice(max(end - length, 0), end), odds)]
    for score, event, onset, box in sorted(found, key=itemgetter(0), reverse=True):
        segment = to_segment(box, baseline.reference.bins, baseline.window)
        yield Candidate(score, box[0][2] + box[1][2] + box[2][2], event, segment, onset)


def _scan(baseline: Baseline, rows: slice, odds_ratio: float) -> Iterator[tuple[float, int, int, Box]]:
    """The score, event, onset and box of each rise by about `odds_ratio` in these rows that is worth a test."""
    proba, labels, usable = baseline.current.proba[rows], baseline.labels[rows], baseline.current.usable[rows]
    codes, terms = baseline.codes[rows], np.empty((3, len(labels)))
    for event in likeliest_events(proba, labels, usable):
        if fill_terms(proba, labels, usable, event, odds_ratio, terms) < _LEAST_SCAN_SCORE:
            continue
        box, score, onset, inside = baseline.scanner.search(codes, terms)
        if score >= _LEAST_SCAN_SCORE:
            since = inside[inside.searchsorted(onset) :].astype(np.intp)
            _, ratio = sample_of(proba, labels, since[usable[since]], event).fit()
            if (score := ratio - box[0][2] - box[1][2] - box[2][2]) >= _LEAST_SCORE:
                yield score, event, rows.start + onset, box


class Verdict(NamedTuple):
    """Whether a candidate is a change; and if not, any rows of its segment that show a bias of the reference."""

    is_change: bool
    biased: NDArray[np.intp] | None = None
    onset: int = 0


def test(baseline: Baseline, candidate: Candidate, end: int) -> Verdict:
    """Compare a candidate's segment since its onset with the reference, and with the same segment before."""
    usable, event = baseline.current.usable[:end], candidate.event
    inside = members(baseline.window, candidate.segment, slice(end))
    (rows,) = (inside & usable).nonzero()
    if not len(rows) or rows[-1] < candidate.onset:
        return Verdict(False)
    sample = _sample(baseline, rows, event)
    onset = earliest_onset(sample, candidate.onset)
    before, since = sample.split(onset)
    if len(before.rows) < _LEAST_BEFORE:
        # With no past, what the segment shows now is all that is known of it.
        return Verdict(False, rows if candidate.score >= SIGNIFICANT else None)
    least, counted, tolerance = _SIGNIFICANT_BY_SCORE, since, None
    if not baseline.reference.is_score:
        least = SIGNIFICANT + _YOUNG_PENALTY * (end < _YOUNG)
        is_new = with_new_values(baseline.codes[:onset], baseline.codes.take(since.rows, axis=0))
        new = np.count_nonzero(is_new)
        if new and len(is_new) < _MINORITY * np.count_nonzero(usable[onset:]):
            tolerance = _TOLERANCE_IF_NEW
        elif new and sample.expected.mean() < RARE:
            tolerance = 2 * _TOLERANCE_IF_NEW
        elif new == len(is_new):
            return Verdict(False)
        elif new:
            counted = since.where(~is_new)
    if tolerance is None:
        tolerance = _tolerance(baseline, before.rows, since.rows, ~inside & usable, event)
    least += candidate.penalty
    ratio, bias = compare(before, counted, tolerance, least)
    if ratio:
        if baseline.reference.is_score and baseline.forest_explains(since, event):
            return Verdict(False, since.rows)
        if ratio / burstiness(_sample(baseline, usable[:onset].nonzero()[0], event)) >= least:
            return Verdict(True, onset=onset)
    return Verdict(False, before.rows if bias >= _LEAST_BIAS else None)


def _sample(baseline: Baseline, rows: NDArray[np.intp], event: int) -> Sample:
    return sample_of(baseline.current.proba, baseline.labels, rows, event)


def _tolerance(
    baseline: Baseline, before: NDArray[np.intp], since: NDArray[np.intp], outside: NDArray[np.bool_], event: int
) -> float:
    """The error of the reference to allow for. In a spell of alike rows, those `outside` the segment show some."""
    if baseline.reference.is_score:
        drop = baseline.score_drop(before, since, event)
        return drop + _TOLERANCE if drop >= _SCORE_MOVED else 0.0
    if not partly_seen(baseline.codes.take(before, axis=0), baseline.codes.take(since, axis=0)):
        return _LEAST_TOLERANCE
    steps = np.zeros(len(outside) // STEP + 1, np.bool_)
    steps[since // STEP] = True
    (others,) = (outside & steps.repeat(STEP)[: len(outside)]).nonzero()
    offset, _ = _sample(baseline, others, event).fit()
    allowed = max(offset, 0.0) + _TOLERANCE * len(since) / (len(since) + len(others))
    return min(max(allowed, _LEAST_TOLERANCE), _TOLERANCE)


def bias(baseline: Baseline, segment: Segment, rows: NDArray[np.intp]) -> Adjustment:
    """The adjustment for a bias of the reference in a segment, which these rows show."""
    return Adjustment(0, segment, 0, fit_transition(baseline.current.proba, baseline.labels, rows).tolist())


def refit(baseline: Baseline, change: Adjustment, expected: Adjusted, end: int) -> NDArray[np.float64]:
    """Fit a change's transition to the rows that it holds. Returns every row's log-likelihood ratio for it."""
    onset, labels, proba = baseline.row_of(change.onset), baseline.labels[:end], expected.proba[:end]
    since = slice(onset, end)
    rows = onset + np.flatnonzero(members(baseline.window, change.segment, since) & expected.usable[since])
    transition = fit_transition(proba, labels, rows)
    weights = np.log(likelihood_ratios(proba, labels, transition)) * expected.usable[:end]
    change.transition, change.evidence = transition.tolist(), float(weights[rows].sum())
    return weights


def narrow(baseline: Baseline, change: Adjustment, expected: Adjusted, end: int) -> None:
    """Estimate a change's transition, segment and onset again, from all the examples so far."""
    window, weights = baseline.window, refit(baseline, change, expected, end)
    for _ in range(3):
        onset = baseline.row_of(change.onset)
        since = slice(onset, end)
        former = members(window, change.segment, since)
        part = weights[since] - _ROW_COST * max(change.evidence, 0) / (np.count_nonzero(former) or 1)
        terms = np.array([part, part - part.mean(), np.full(len(part), part.var())])
        box, score, _, _ = baseline.scanner.search(baseline.codes[since], terms)
        segment = sharpened(window, to_segment(box, baseline.reference.bins, window), since, part)
        segment = _bounded_in_spell(baseline, segment, since, part)
        inside = members(window, segment, slice(end))
        if score <= 0 or 2 * (part * (former & inside[since])).clip(0).sum() < (part * former).clip(0).sum() / 2:
            return  # The search has gone off to another change.
        suffixes = (weights * inside)[::-1].cumsum()
        moved = window.first + end - 1 - int(suffixes.argmax())
        settled = (segment, moved) == (change.segment, change.onset)
        change.segment, change.onset = segment, moved
        if settled:
            return
        weights = refit(baseline, change, expected, end)


def _bounded_in_spell(baseline: Baseline, segment: Segment, since: slice, weights: NDArray[np.float64]) -> Segment:
    """The segment with a bound on a number that moves slowly, such as the hour, if the change has just passed it.

    The search cannot find that bound while all the rows beyond it are still in the same bin.
    """
    window, codes = baseline.window, baseline.codes
    inside = members(window, segment, since)
    if len(segment) >= MAX_CONDITIONS or (weights * inside)[::-1].cumsum().min() > -SIGNIFICANT:
        return segment
    best, most = segment, weights[inside].sum() + SIGNIFICANT
    for limit in partly_seen(codes[: since.start], codes[since])[:MAX_CONDITIONS]:
        feature = window.features[baseline.reference.bins[limit.feature].feature]
        if not feature.is_category and all(condition.name != feature.name for condition in segment):
            for low, high in (-np.inf, _LARGEST), (-_LARGEST, np.inf):
                bounded = sharpened(window, [*segment, Condition(feature.name, low=low, high=high)], since, weights)
                if (total := weights[members(window, bounded, since)].sum()) > most:
                    best, most = bounded, total
    return best
