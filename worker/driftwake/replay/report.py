"""Renders report.html: one file with no script and nothing to fetch. Its lists are bounded, and so is its size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from driftwake.ops.logs import printable
from driftwake.records import Cause
from driftwake.replay import alert_figures, figures, formatting, plots
from driftwake.replay.chart import Chart, chart_of_examples, chart_of_predictions
from driftwake.replay.episodes import Episode
from driftwake.replay.sources import Source
from driftwake.replay.summary import Summary

_MATRIX_CLASSES = 20
_NOTABLE_SHARE = 0.05
_MEANINGS = {
    "label_changed": "Records like earlier ones now get other labels.",
    "stopped_arriving": "Examples of a class no longer come from a region.",
    "input_changed": "A feature or a model's output differs from its past. It needs no labels, and flags no instances.",
    "label_flood": "Labels of a class come far faster than they used to. They may be false.",
    "label_silence": "Labels that were due have not come. Their feed may be down.",
}
_HEADLINES = 2
_BY_URGENCY: tuple[Cause, ...] = "label_changed", "label_flood", "label_silence", "input_changed", "stopped_arriving"


@dataclass(frozen=True)
class ConfusionMatrix:
    """The confusion matrix of the commonest classes. The rest share a last row and column."""

    classes: list[str]
    has_others: bool
    rows: list[list[int]]
    """For each label, its count by prediction, and last the count of those with none."""


def render_report(source: Source, summaries: Sequence[Summary]) -> str:
    """The HTML report of a replay, with one summary for each learner."""
    environment = Environment(
        loader=PackageLoader("driftwake.replay"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "number": "{:.6g}".format,
        "percent": formatting.percent,
        "decimal": formatting.decimal,
        "duration": partial(formatting.duration, timed=source.timed),
        "time": partial(formatting.format_time, timed=source.timed),
        "score": alert_figures.score,
        "per_day": alert_figures.per_day,
        "text": _truncate,
    }
    environment.globals |= {
        "ranking": figures.ranking,
        "decision_rule": alert_figures.decision_rule,
        "users_rule": alert_figures.users_rule,
        "table_headings": alert_figures.table_headings,
        "table_rows": alert_figures.table_rows,
        "precision_recall_plot": plots.precision_recall_plot,
        "calibration_plot": plots.calibration_plot,
    }
    first = summaries[0]
    of_predictions = _prediction_chart(first, source.timed)
    return environment.get_template("report.html.j2").render(
        source=source,
        summaries=summaries,
        first=first,
        counts=first.counts,
        guard_episodes=figures.guard_episodes(first),
        headlines=_headlines(first),
        threshold_views=alert_figures.threshold_views(summaries),
        about_thresholds=alert_figures.about_thresholds(summaries),
        chart=chart_of_examples(summaries, source.timed, all_episodes=not of_predictions) if first.windows else None,
        prediction_chart=of_predictions,
        meanings=_MEANINGS,
        about_expected=figures.about_expected_accuracy(first),
        about_ranking=figures.about_ranking(first),
        compared=figures.compared_scores(summaries),
        scores=[figures.scores(summary) for summary in summaries],
        matrices=[_confusion_matrix(summary) for summary in summaries],
    )


def _headlines(summary: Summary) -> list[tuple[int, Episode]]:
    """The episodes for the top of the page, each with its position from 1: the largest of the most urgent causes."""
    by_size = sorted(enumerate(summary.episodes, 1), key=lambda pair: pair[1].event.count)
    largest = {episode.cause: (position, episode) for position, episode in by_size}
    return [largest[cause] for cause in _BY_URGENCY if cause in largest][:_HEADLINES]


def _prediction_chart(summary: Summary, timed: bool) -> Chart | None:
    """None if nearly every row was labelled, since the first chart then shows it all, or if it would be empty."""
    if summary.labelled >= (1 - _NOTABLE_SHARE) * summary.counts.predicted:
        return None
    chart = chart_of_predictions(summary, timed)
    return chart if chart.lines or chart.causes else None


def _truncate(text: str, max_length: int = 60) -> str:
    """A user's text, cut to a length that the layout can take."""
    shown = printable(text[: max_length + 1])
    return shown if len(shown) <= max_length else shown[: max_length - 1] + "…"


def _confusion_matrix(summary: Summary) -> ConfusionMatrix:
    support = Counter({name: scores.support for name, scores in summary.classes.items()})
    classes = sorted(name for name, _ in support.most_common(_MATRIX_CLASSES))
    has_others = len(support) > len(classes)
    size = len(classes) + has_others
    indices: dict[str | None, int] = {None: size, **{name: index for index, name in enumerate(classes)}}
    rows = [[0] * (size + 1) for _ in range(size)]
    for cell in summary.confusion:
        rows[indices.get(cell.label, len(classes))][indices.get(cell.predicted, len(classes))] += cell.count
    return ConfusionMatrix(classes, has_others, rows)
