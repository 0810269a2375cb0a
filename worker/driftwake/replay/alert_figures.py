"""Formats alerts and thresholds for the terminal and the report."""

from collections.abc import Sequence
from typing import NamedTuple

from driftwake.durations import DAY
from driftwake.replay.formatting import MISSING, duration, format_time, percent
from driftwake.replay.summary import Summary
from driftwake.replay.threshold_counts import OperatingPoint, RunScores, ThresholdSummary, as_decimal


class ModelThresholds(NamedTuple):
    """One model in the tables and plots. `style` is its CSS class, and `run` has its precision and recall as it ran."""

    name: str
    style: str
    thresholds: ThresholdSummary
    run: OperatingPoint | RunScores | None


class ThresholdView(NamedTuple):
    """Models that are judged on the same rows, and the words for those rows."""

    rows: str
    models: list[ModelThresholds]


class TableRow(NamedTuple):
    """The cells of a row of the threshold table, and whether it is the run's own."""

    cells: list[str]
    is_run: bool


def threshold_views(summaries: Sequence[Summary]) -> list[ThresholdView]:
    """The learners, and the user's model beside them. If it left rows out, that takes a second view.

    A model with no table is in neither: `about_thresholds` says why.
    """
    first = summaries[0]
    if first.thresholds is None:
        return []
    ours = [
        ModelThresholds(one.learner, one.learner, one.thresholds, one.thresholds.operating_point)
        for one in summaries
        if one.thresholds
    ]
    size = sum(window.size for window in first.prediction_windows) - first.thresholds.left_out
    views = [ThresholdView(f"the last {size:,} rows" if first.thresholds.left_out else "all rows", ours)]
    if (theirs := first.compared_thresholds) and theirs.user.table:
        user = ModelThresholds("your model", "user", theirs.user, theirs.runs["user"])
        if theirs.user.predictions == size:
            ours.append(user)
        else:
            beside = [
                ModelThresholds(one.learner, one.learner, compared.driftwake, compared.runs["driftwake"])
                for one in summaries
                if (compared := one.compared_thresholds)
            ]
            among = f", among the last {size:,}" if theirs.user.left_out else ""
            rows = f"the {theirs.user.predictions:,} rows with a value of {first.score_field!r}{among}"
            views.append(ThresholdView(rows, [*beside, user]))
    shown = [ThresholdView(rows, [model for model in models if model.thresholds.table]) for rows, models in views]
    return [view for view in shown if view.models]


def table_headings(thresholds: ThresholdSummary) -> list[str]:
    """Those of `table_rows`."""
    return ["threshold", "alerts", "share", *["alerts a day"] * bool(thresholds.days), "precision", "recall"]


def table_rows(thresholds: ThresholdSummary, alert_rate: float | None) -> list[TableRow]:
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
        return f"Your model predicts {name} for {share} of its rows, labelled or not, as its own threshold moves."
    return f"Your model predicts {name} at a score of {as_decimal(summary.threshold or 0.5)} or more."


def about_thresholds(summaries: Sequence[Summary]) -> list[str]:
    """Sentences on what the tables' figures are of, and on how to use them. Or on why a model has none."""
    summary = summaries[0]
    if summary.thresholds is None:
        return ["With more than two classes, thresholds need --positive-class."] if len(summary.classes) > 2 else []
    models = {one.learner: one.thresholds for one in summaries}
    if summary.compared_thresholds or summary.comparison:
        models["Your model"] = summary.compared_thresholds.user if summary.compared_thresholds else None
    name, later = repr(summary.thresholds.positive_class), " in the later rows" * bool(summary.thresholds.left_out)
    missing = [
        f"{model} has no thresholds, since it never gave {name} a score above 0{later}."
        for model, own in models.items()
        if not (own and own.table)
    ]
    if not (own := next((own for own in models.values() if own and own.table), None)):
        return missing
    needs = "" if summary.positive_class else f", with positive_class {name},"
    use = (
        f"Set threshold{needs} to a row's value to get that row. alert_rate keeps a share at all times instead, which "
        "is less precise where positives come in bursts."
    )
    return [*missing, *_about_the_start(summary, own), *_about_the_counts(own), use]


def _about_the_start(summary: Summary, own: ThresholdSummary) -> list[str]:
    if not own.left_out:
        return []
    time = next(window.first_timestamp for window in summary.prediction_windows if window.start == own.left_out)
    until = f", until {format_time(time, timed=True)}" if own.days else ""
    return [
        f"A young model scores differently, so these tables and plots leave out the first {own.left_out:,} rows{until}:"
        " they hold up to a third of the labelled rows that had a score. All other figures include them."
    ]


def _about_the_counts(own: ThresholdSummary) -> list[str]:
    span = f" in {duration(round(own.days * DAY), timed=True)}" if own.days else ""
    sentences = [
        f"Alerts are counted among the {own.predictions:,} predictions that had a score{span}, and precision and "
        f"recall among the {own.labelled:,} labelled rows, of which {own.positives:,} are {own.positive_class!r}."
    ]
    if not own.days:
        sentences.append("Alerts a day need rows with different times: see --time.")
    elif own.days < 1:
        sentences.append("Alerts a day are extrapolated from less than a day.")
    return sentences
