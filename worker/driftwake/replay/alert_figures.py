"""Formats alerts and thresholds for the terminal and the report."""

from collections.abc import Sequence
from typing import NamedTuple

from driftwake.pipeline.comparison import BinaryScores
from driftwake.replay.covered_time import DAY
from driftwake.replay.figures import MISSING, duration, percent
from driftwake.replay.summary import Summary
from driftwake.replay.threshold_counts import OperatingPoint, Thresholds, as_decimal


class ModelThresholds(NamedTuple):
    """One model in the tables and plots. `style` is its CSS class, and `run` has its precision and recall as it ran."""

    name: str
    style: str
    thresholds: Thresholds
    run: OperatingPoint | BinaryScores | None


class ThresholdView(NamedTuple):
    """Models that are judged on the same rows, and the words for those rows."""

    rows: str
    models: list[ModelThresholds]


class TableRow(NamedTuple):
    """The cells of a row of the threshold table, and whether it is the run's own."""

    cells: list[str]
    is_run: bool


def threshold_views(summaries: Sequence[Summary]) -> list[ThresholdView]:
    """The learners on all rows, and the user's model beside them. If it left rows out, that takes a second view."""
    first = summaries[0]
    ours = [
        ModelThresholds(one.learner, one.learner, one.thresholds, one.thresholds.operating_point)
        for one in summaries
        if one.thresholds
    ]
    views = [ThresholdView("all rows", ours)] if ours else []
    if first.compared_thresholds:
        run = first.comparison.user if first.comparison else None
        user = ModelThresholds("your model", "user", first.compared_thresholds.user, run)
        if user.thresholds.predictions == sum(window.size for window in first.prediction_windows):
            ours.append(user)
        else:
            beside = [
                ModelThresholds(
                    one.learner, one.learner, compared.driftwake, one.comparison.driftwake if one.comparison else None
                )
                for one in summaries
                if (compared := one.compared_thresholds)
            ]
            rows = f"the {user.thresholds.predictions:,} rows with a value of {first.score_field!r}"
            views.append(ThresholdView(rows, [*beside, user]))
    return [view for view in views if any(model.thresholds.table for model in view.models)]


def table_headings(thresholds: Thresholds) -> list[str]:
    """Those of `table_rows`."""
    return ["threshold", "alerts", "share", *["alerts a day"] * bool(thresholds.days), "precision", "recall"]


def table_rows(thresholds: Thresholds, alert_rate: float | None) -> list[TableRow]:
    """The formatted table, with the run's own row in its place."""
    run = thresholds.operating_point
    points = [point for point in thresholds.table if not run or point.threshold != run.threshold]
    unfixed = "likeliest" if alert_rate is None else "varies"
    return [
        TableRow(
            [
                unfixed if point.threshold is None else as_decimal(point.threshold),
                f"{point.alerts:,}",
                percent(point.share),
                *[per_day(point.alerts_per_day)] * bool(thresholds.days),
                percent(point.precision),
                percent(point.recall),
            ],
            point is run,
        )
        for point in sorted([*points, *filter(None, [run])], key=lambda point: point.alerts)
    ]


def per_day(alerts: float | None) -> str:
    """
    >>> per_day(0.0123), per_day(16.78), per_day(1234.5)
    ('0.012', '16.8', '1,234')
    """
    if alerts is None:
        return MISSING
    return f"{alerts:.2g}" if alerts < 1 else f"{alerts:,.{1 if alerts < 100 else 0}f}"


def score(probability: float | None) -> str:
    """A probability with three significant digits, and more near 1.

    >>> score(0.0001234), score(0.5), score(0.99561), score(0.99996)
    ('0.000123', '0.500', '0.9956', '0.99996')
    """
    if probability is None:
        return MISSING
    if probability >= 0.9995:
        return f"{probability:.6g}"
    return f"{probability:#.{3 if probability < 0.99 else 4}g}"


def decision_rule(summary: Summary) -> str:
    """A sentence on which predictions were alerts."""
    name = repr(summary.positive_class)
    if summary.alert_rate is not None:
        rate, share = as_decimal(summary.alert_rate), f"{100 * summary.alert_rate:g}%"
        return f"With alert_rate {rate}, the threshold moves so that {share} of the predictions are {name}."
    if summary.threshold is not None:
        return f"With threshold {as_decimal(summary.threshold)}, a score of that or more is a prediction of {name}."
    return "This run had no threshold or alert_rate, so it predicted the likeliest class and gave no reasons."


def users_rule(summary: Summary) -> str:
    """A sentence on when the user's own model is taken to predict the positive class."""
    name = repr(summary.positive_class)
    if summary.alert_rate is not None:
        share = f"{100 * summary.alert_rate:g}%"
        return f"Your model predicts {name} for {share} of its labelled rows, by a threshold that follows its scores."
    return f"Your model predicts {name} at a score of {as_decimal(summary.threshold or 0.5)} or more."


def about_thresholds(summary: Summary) -> list[str]:
    """Sentences on what the table's figures are of, and on how to use it. Or on why there is none."""
    if (own := summary.thresholds) is None:
        return ["With more than two classes, thresholds need --positive-class."] if len(summary.classes) > 2 else []
    if not own.table:
        return [f"{summary.learner} has no thresholds, since it never gave {own.positive_class!r} a score above 0."]
    span = f" in {duration(round(own.days * DAY), timed=True)}" if own.days else ""
    sentences = [
        f"Alerts are counted among the {own.predictions:,} predictions that had a score{span}, and precision and "
        f"recall among the {own.labelled:,} labelled rows, of which {own.positives:,} are {own.positive_class!r}."
    ]
    if not own.days:
        sentences.append("Alerts a day need rows with different times: see --time.")
    elif own.days < 1:
        sentences.append("Alerts a day are extrapolated from less than a day.")
    needs = "" if summary.positive_class else f", with positive_class {own.positive_class!r},"
    return [*sentences, f"Set threshold{needs} to a row's value to get that row, or alert_rate to keep a share."]
