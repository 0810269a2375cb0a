"""Describes a change of label: the segment in the user's names and units, with the rates before and since."""

from math import inf
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import column_of
from driftwake.drift.labels.baseline import Adjustment, Baseline
from driftwake.drift.labels.bins import MISSING, OTHER
from driftwake.drift.labels.boxes import members
from driftwake.drift.labels.coverage import partly_seen
from driftwake.drift.labels.scan import MAX_CONDITIONS
from driftwake.drift.labels.window import ExampleWindow
from driftwake.drift.segments import Condition, Segment
from driftwake.records import DriftEvent, RegionFeature

_EXAMPLE_IDS, _LEAST_ROWS = 5, 20
_ACCURACY_ROWS = 1000
_LONGEST_TEXT, _CATEGORIES_NAMED = 60, 5
_SIMILAR_RATES = 1.25
"""Rates that differ by less than this factor hide the change, as when two classes swap."""


def describe(
    baseline: Baseline, changes: list[Adjustment], end: int, partition: int, positive_class: str | None
) -> DriftEvent:
    """A `started` event for an episode's changes, at the row `end`. It has no flags or trigger yet."""
    window, change = baseline.window, changes[0]
    onset, proba = min(baseline.row_of(change.onset), end - 1), baseline.without(change).proba[:end]
    rows = np.flatnonzero(members(window, change.segment, slice(end)) & (window.examples["outdated"][:end] == 0))
    before, since = rows[rows < onset], rows[rows >= onset]
    labels, hits = window.examples["label"], window.examples["hit"]
    label = _changed_class(window, labels[before], labels[since], positive_class)
    rates = [_share(labels[side] == window.classes.index(label)) for side in (before, since)]
    summary = f"the rate of {_shorten(label)!r} went from {_percent(rates[0])} to {_percent(rates[1])}"
    low, high = sorted(rate or 0.0 for rate in rates)
    agrees = proba.argmax(axis=1) == baseline.labels[:end]
    if high < _SIMILAR_RATES * low or len(window.classes) > 2:
        shares = _percent(_share(agrees[before])), _percent(_share(agrees[since]))
        summary += ", and that of the label that used to be likeliest from {} to {}".format(*shares)
    seen = [] if change.segment else _seen_so_far(baseline, before, since)
    implied = _implied(baseline, change.segment, rows)
    if change.segment:
        where = "where " + " or ".join(filter(None, (_phrase(one.segment) for one in changes)))
        where += f" (all of which have {_phrase(implied)})" if implied and len(changes) == 1 else ""
    else:
        where = f"in all records so far, in which {_phrase(seen)}" if seen else "in the whole stream"
    accuracies = [_share(side[side >= 0]) for side in (hits[max(onset - _ACCURACY_ROWS, 0) : onset], hits[onset:end])]
    segments = [seen, *(one.segment for one in changes), implied]
    features = [one for segment in segments for test in segment for one in _features(window, segment, test, label, end)]
    return DriftEvent(
        kind="started",
        partition=partition,
        episode=change.episode,
        summary=f"{where}, {summary}",
        first_timestamp=0,
        last_timestamp=0,
        count=0,
        classes={},
        example_ids=[window.refs[row].id for row in before[agrees[before]][-_EXAMPLE_IDS:].tolist()],
        accuracy_before=accuracies[0],
        accuracy_since=accuracies[1],
        features=features,
        trigger_id="",
        timestamp=0,
        cause="label_changed",
        label=label,
        rate_before=rates[0],
        rate_since=rates[1],
    )


def _seen_so_far(baseline: Baseline, before: NDArray[np.intp], since: NDArray[np.intp]) -> Segment:
    """The narrowest segment of a change that all records since have shown: they may all be of one hour of the day."""
    codes, window = baseline.codes, baseline.window
    segment = []
    for limit in partly_seen(codes[before], codes[since])[:MAX_CONDITIONS]:
        bins = baseline.reference.bins[limit.feature]
        name, values = window.features[bins.feature].name, window.values[bins.feature, since]
        categories = sorted(text for code, text in enumerate(bins.categories, 1) if limit.seen[code])
        if categories and not limit.seen[[MISSING, OTHER]].any():
            segment.append(Condition(name, tuple(categories)))
        elif not bins.categories and not limit.seen[MISSING]:
            segment.append(Condition(name, low=float(values.min()), high=float(values.max())))
    return segment


def _implied(baseline: Baseline, segment: Segment, rows: NDArray[np.intp]) -> Segment:
    """Other categories that all of a segment's rows have, and most others lack. Any of them may be the real cause."""
    codes, named, found = baseline.codes[: rows[-1] + 1 if len(rows) else 0], column_of(segment, "name"), []
    for index, bins in enumerate(baseline.reference.bins if len(rows) >= _LEAST_ROWS else []):
        name, code = baseline.window.features[bins.feature].name, int(codes[rows[0], index])
        if bins.categories and name not in named and code not in (MISSING, OTHER):
            has = codes[:, index] == code
            if has[rows].all() and has.mean() < 0.5:
                found.append((has.sum(), Condition(name, (bins.categories[code - 1],))))
    return [condition for _, condition in sorted(found, key=itemgetter(0))[:MAX_CONDITIONS]]


def _changed_class(
    window: ExampleWindow, before: NDArray[np.int16], since: NDArray[np.int16], positive_class: str | None
) -> str:
    """The class whose share rose most. Of two classes it is the positive one, or else the rarer."""
    size = int(max(before.max(initial=0), since.max(initial=0))) + 1
    old, new = (np.bincount(side, minlength=size) / max(len(side), 1) for side in (before, since))
    present = np.flatnonzero(old + new).tolist()
    if len(present) != 2:
        return window.classes[int((new - old).argmax())]
    names = [window.classes[number] for number in present]
    # Classes are numbered as they first come, so the later one tends to be the rarer.
    return positive_class if positive_class in names else names[1]


def _features(
    window: ExampleWindow, segment: Segment, condition: Condition, label: str, end: int
) -> list[RegionFeature]:
    rows = slice(end)
    inside, meets = members(window, segment, rows), members(window, [condition], rows)
    separation = round(1 - (_share(meets[~inside]) or 0.0), 3)
    if condition.categories:
        return [RegionFeature(condition.name, label, separation, category) for category in condition.categories]
    values = np.sort(window.column(condition.name, False, rows)[inside])
    if condition.missing or not len(values):
        return [RegionFeature(condition.name, label, separation)]
    low = float(values[0]) if condition.low == -inf else condition.low
    high = float(values[-1]) if condition.high == inf else condition.high
    return [RegionFeature(condition.name, label, separation, None, low, float(values[len(values) // 2]), high)]


def _phrase(segment: Segment) -> str:
    """A segment in words.

    >>> _phrase([Condition("origin", ("JFK",)), Condition("distance", low=1500.0, high=inf)])
    'origin = JFK and distance ≥ 1500'
    """
    phrases = []
    for condition in segment:
        low, high, categories = condition.low, condition.high, list(map(_shorten, condition.categories))
        if len(categories) > 1:
            more = ", …" if len(categories) > _CATEGORIES_NAMED else ""
            test = f"is one of {', '.join(categories[:_CATEGORIES_NAMED])}{more}"
        elif categories or low == high:
            test = f"= {categories[0] if categories else format(low, '.15g')}"
        elif condition.missing:
            test = "is missing"
        elif low > -inf:
            test = f"is {low:.15g} to {high:.15g}" if high < inf else f"≥ {low:.15g}"
        else:
            test = f"≤ {high:.15g}" if high < inf else "is present"
        phrases.append(f"{_shorten(condition.name)} {test}")
    return " and ".join(phrases)


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _share(outcomes: NDArray[np.bool_] | NDArray[np.int8]) -> float | None:
    return int(outcomes.sum()) / len(outcomes) if len(outcomes) else None


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"
