"""Says what happened to a column, in the user's names and units."""

from bisect import bisect_left, bisect_right
from statistics import median

from driftwake.drift.inputs.column import Change, ColumnMonitor
from driftwake.drift.inputs.summary import PREDICTIONS, QUANTILES
from driftwake.drift.segments import abbreviate
from driftwake.records import RegionFeature


def describe(change: Change, column: ColumnMonitor, positive_class: str | None) -> str:
    """A change that has just been confirmed, as a phrase."""
    deviation, condition = change.deviation, change.deviation.condition
    name, value = printable(change.name), _value(deviation.subject)
    if change.name == PREDICTIONS:
        label = "the likeliest class" if positive_class is None else _value(positive_class)
        name = f"the predicted probability of {label}"
    rates = f"{_percent(change.rate_since)} of records ({_percent(change.rate_before)} before)"
    match deviation.kind:
        case "missing":
            return f"{name} is missing from {rates}"
        case "became_text":
            return f"{name} holds text in place of a number in {rates}"
        case "became_number":
            return f"{name} holds a number in place of text in {rates}"
        case "stuck":
            return f"{name} is stuck on {value}"
        case "common_value" | "category_rose":
            return f"{name} is {value} in {rates}"
        case "above_range" | "below_range":
            side, fence = ("above", condition.low) if deviation.kind == "above_range" else ("below", condition.high)
            _, typical, _ = _affected(change, column)
            usual = _median(column)
            medians = f": their median is {_rounded(typical)}, and the usual one {_rounded(usual)}" if usual else ""
            return f"{name} is {side} {_rounded(fence)}, far beyond its usual range, in {rates}{medians}"
        case "new_category":
            gone = "" if deviation.replaces is None else f", and {_value(deviation.replaces)} has vanished"
            return f"{name} has the new category {value} in {_percent(change.rate_since)} of records{gone}"
        case "unseen_categories":
            return f"nearly all values of {name} are new"
        case "category_vanished":
            return f"{name} is no longer {value}, which it was in {_percent(change.rate_before)} of records"
        case "varies":
            return f"{name} was always {value}, and now varies"
        case "shifted_up":
            return f"{name} has shifted up: it is {_rounded(condition.low, 6)} or more in {rates}"
        case "shifted_down":
            return f"{name} has shifted down: it is {_rounded(condition.high, 6)} or less in {rates}"


def region_feature(change: Change, column: ColumnMonitor) -> RegionFeature:
    """The changed column as an event names it, with the category or the numbers of the affected records."""
    condition = change.deviation.condition
    feature = RegionFeature(change.name, "", round(abs(change.rate_since - change.rate_before), 3))
    if condition.categories:
        feature.category = condition.categories[0]
    elif condition.low <= condition.high and not condition.negated:
        feature.low, feature.typical, feature.high = _affected(change, column)
    return feature


def printable(name: str) -> str:
    """A user's text on one short line.

    >>> print(printable("unit\\nprice"))
    unit\\nprice
    """
    clipped = abbreviate(name)
    return clipped if clipped.isprintable() else repr(clipped)[1:-1]


def _affected(change: Change, column: ColumnMonitor) -> tuple[float | None, float | None, float | None]:
    """About the 5th, 50th and 95th percentile of the latest numbers that meet the change's condition."""
    condition = change.deviation.condition
    numbers = sorted(number for held in column.held for number in held.summary.quantiles)
    inside = numbers[bisect_left(numbers, condition.low) : bisect_right(numbers, condition.high)]
    if not inside:
        return None, None, None
    return inside[len(inside) // 20], inside[len(inside) // 2], inside[-1 - len(inside) // 20]


def _median(column: ColumnMonitor) -> float | None:
    medians = [window.quantiles[QUANTILES // 2] for window in column.usual if window.quantiles]
    return median(medians) if medians else None


def _value(value: str | float | None) -> str:
    if isinstance(value, str):
        return repr(abbreviate(value))
    return _rounded(value, 10)


def _rounded(number: float | None, digits: int = 3) -> str:
    return "" if number is None else f"{float(f'{number:.{digits}g}'):.15g}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"
