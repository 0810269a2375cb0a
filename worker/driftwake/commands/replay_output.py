"""What `driftwake replay` prints."""

from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from driftwake.commands.terminal import counted, say, show_table
from driftwake.ops.logs import printable
from driftwake.records import ALL_CAUSES, GUARD_CAUSES
from driftwake.replay import alert_figures, figures
from driftwake.replay.formatting import MISSING, format_time, percent
from driftwake.replay.sources import Source
from driftwake.replay.summary import Summary
from driftwake.replay.text_plots import text_plots
from driftwake.replay.threshold_counts import ThresholdSummary

_EPISODES_SHOWN = 5
"""Of each cause."""
_REASONS_SHOWN = 5


def show_replay(source: Source, summaries: list[Summary], out: Path | None) -> None:
    """Print the scores, thresholds, alerts and episodes, with one summary for each learner."""
    # The join, the baselines and so the counts are the same for every learner.
    first = summaries[0]
    say(f"{source.path}: {counted(first.rows, 'row')}, {first.labelled:,} labelled, {first.rejected:,} rejected")
    if source.columns:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(source.column_types.values()).items())
        label = "" if source.label_column is None else f"Label column: {source.label_column!r}. "
        classes = f"Classes: {len(first.classes):,}. " if first.classes else ""
        say(f"{label}{classes}Feature columns: {kinds}.")
    say()
    _show_scores({summary.learner: figures.scores(summary) for summary in summaries})
    if first.comparison:
        rows = counted(first.comparison.labelled, "labelled row")
        say(alert_figures.users_rule(first))
        say(f"{first.positive_class!r} against the rest, on the {rows} with a value of {first.score_field!r}:")
        _show_scores(figures.compared_scores(summaries))
    if first.labelled:
        majority, last = percent(first.majority_accuracy), percent(first.last_label_accuracy)
        say(f"Baselines: the majority class scores {majority}, and repeating the last label {last}.")
    for sentence in *figures.about_ranking(first), *figures.about_expected_accuracy(first):
        say(sentence)
    _show_thresholds(summaries)
    _show_alerts(summaries)
    _show_episodes(first, source.timed)
    for reason, rejected in first.rejections.items():
        say(f"Rejected, {reason}: {rejected.count:,}. The first: {rejected.first}")
    if first.waiting_features or first.waiting_labels:
        features, labels = counted(first.waiting_features, "feature"), counted(first.waiting_labels, "label")
        say(f"Still waiting at the end: {features} and {labels}.")
    say(f"Report: {out / 'report.html'}" if out else "For the predictions, the flags and a report, add --out DIR.")


def _show_scores(columns: dict[str, dict[str, str]]) -> None:
    """A column for each model, without the scores that none of them has."""
    table = Table("", box=None, pad_edge=False)
    for model in columns:
        table.add_column(model, justify="right")
    for name in next(iter(columns.values())):
        if {*(values := [column[name] for column in columns.values()])} != {MISSING}:
            table.add_row(Text(printable(name)), *values)
    Console().print(table)
    say()


def _show_episodes(summary: Summary, timed: bool) -> None:
    """The largest episodes of each cause, in order of time."""
    by_size = sorted(summary.episodes, key=lambda episode: -episode.event.count)
    shown = [
        episode for cause in ALL_CAUSES for episode in [one for one in by_size if one.cause == cause][:_EPISODES_SHOWN]
    ]
    for episode in sorted(shown, key=lambda episode: episode.raised):
        start, end = (format_time(time, timed) for time in (episode.raised, episode.event.timestamp))
        extent = "still open" if episode.end is None else f"until {end}"
        kind = "Label guard" if episode.cause in GUARD_CAUSES else "Drift"
        say(f"{kind} at {start}: {episode.started_summary} [{episode.cause}, {extent}]")
        if episode.end is not None:
            say(f"  At its end: {episode.ending}")
    if summary.counts.episodes > len(shown):
        totals = ", ".join(f"{counts.episodes:,} {cause}" for cause, counts in summary.causes.items())
        say(f"Those are the largest episodes. In all: {totals}.")


def _show_thresholds(summaries: list[Summary]) -> None:
    """Each model's table, and a line on its calibration. The plots are only for a class that the user has named."""
    first, views = summaries[0], alert_figures.threshold_views(summaries)
    for view in views:
        for name, _, own, _ in view.models:
            say()
            say(f"Thresholds of {name} for {own.positive_class!r}, on {view.rows}:")
            rows = alert_figures.table_rows(own, first.alert_rate)
            cells = [[*row.cells, "this run" * row.is_run] for row in rows]
            show_table([*alert_figures.table_headings(own), ""], cells, numbers=True)
            _show_calibration(own)
        if first.positive_class is not None and (lines := text_plots(view.models)):
            for line in "", *lines:
                say(line)
    if views:
        say()
    for sentence in alert_figures.about_thresholds(summaries):
        say(sentence)


def _show_calibration(own: ThresholdSummary) -> None:
    if examples := sum(one.examples for one in own.calibration):
        mean = sum(one.mean_score * one.examples for one in own.calibration) / examples
        rate, top = sum(one.positives for one in own.calibration) / examples, own.calibration[0]
        highest = f"; from {top.low:g} up, {percent(top.mean_score)} and {percent(top.positive_rate)}"
        say(
            f"Calibration: the mean score is {percent(mean)}, and {percent(rate)} were positive"
            f"{highest if top.low else ''}."
        )


def _show_alerts(summaries: list[Summary]) -> None:
    if summaries[0].alerts:
        say(alert_figures.decision_rule(summaries[0]))
    for summary in summaries:
        if (alerts := summary.alerts) and alerts.reasons:
            shares = (f"{one.name} ({one.alerts / alerts.count:.0%})" for one in alerts.reasons[:_REASONS_SHOWN])
            say(f"Most often a reason, in {counted(alerts.count, 'alert')} of {summary.learner}: {', '.join(shares)}.")
