"""What `driftwake inspect` prints of the alerts and of the label guard."""

from collections.abc import Iterator

from driftwake.commands.terminal import say, show_table
from driftwake.pipeline.alert_quality import AlertScores, AlertSummary, Share
from driftwake.pipeline.status import TaskStatus
from driftwake.records import GUARD_CAUSES
from driftwake.replay.formatting import format_time
from driftwake.tools.inspect import Inspection

_ADVICE = {
    "label_flood": "If those labels are wrong, see DriftwakeLabelFlood in the runbook.",
    "label_silence": "If their feed is down, see DriftwakeLabelSilence in the runbook.",
}


def show_guard(inspection: Inspection) -> None:
    """Print each open episode of the label guard, and where to read what to do."""
    episodes = [
        (one.status.partition, episode)
        for one in inspection.partitions
        for episode in one.status.open_episodes
        if episode.cause in GUARD_CAUSES
    ]
    for partition, one in episodes:
        where = "" if inspection.shared else f" in partition {partition}"
        since = format_time(one.timestamp, timed=True)
        say((f"The labels are suspect{where} since {since} UTC", "bold red"), f": {one.summary}")
    for cause in sorted({one.cause for _, one in episodes}):
        say(_ADVICE[cause])


def show_alerts(inspection: Inspection) -> None:
    """Print the share of alerts, their precision and their recall: of the deployment, and then of each partition."""
    statuses, whole = [one.status for one in inspection.partitions], inspection.alerts()
    if not any(one.alerts for one in statuses):
        return
    say()
    if whole is None:
        say(
            ("The partitions were stored under different values of positive_class, so they are not added up.", "yellow")
        )
    else:
        say(f"Alerts are predictions of {whole.positive_class!r}{_threshold_clause(statuses)}.")
        show_table(("span", "alerts", "precision", "recall"), _spans(whole), numbers=True)
        recent = {"precision": whole.recent.precision.since, "recall": whole.recent.recall.since}
        if reach := [f"{name} to {format_time(time, timed=True)}" for name, time in recent.items() if time is not None]:
            say(f"Recent scores go back: {' and '.join(reach)} UTC.")
    if len(statuses) > 1:
        say()
        headings = "partition", "threshold", "recent\nalerts", "recent\nprecision", "recent\nrecall"
        rows = (
            [str(one.partition), _threshold(one.threshold), *_cells(one.alerts.recent)]
            for one in statuses
            if one.alerts
        )
        show_table(headings, rows, numbers=True)


def _threshold_clause(statuses: list[TaskStatus]) -> str:
    if not (thresholds := sorted(one.threshold for one in statuses if one.threshold is not None)):
        return ""
    return ", at a threshold of " + " to ".join(dict.fromkeys(map(_threshold, (thresholds[0], thresholds[-1]))))


def _threshold(threshold: float | None) -> str:
    return "-" if threshold is None else f"{threshold:.4g}"


def _spans(summary: AlertSummary) -> Iterator[list[str]]:
    yield ["recent", *_cells(summary.recent)]
    yield ["overall", *_cells(summary.overall)]


def _cells(scores: AlertScores) -> list[str]:
    return [_share(scores.alerts, ".2%"), _share(scores.precision, ".1%"), _share(scores.recall, ".1%")]


def _share(share: Share, style: str) -> str:
    return "-" if share.ratio is None else f"{share.ratio:{style}} ({share.count:,} of {share.of:,})"
