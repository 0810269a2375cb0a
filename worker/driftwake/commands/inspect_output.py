"""The tables that `driftwake inspect` prints."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from rich.filesize import decimal

from driftwake.commands.inspect_alerts import show_alerts, show_guard
from driftwake.commands.terminal import counted, say, show_table
from driftwake.pipeline.comparison import ComparisonSummary
from driftwake.pipeline.expected_accuracy import BLIND_SPOT, CAVEATS
from driftwake.pipeline.probability_scores import ProbabilityScores
from driftwake.pipeline.status import TaskStatus
from driftwake.pipeline.stream_time import NEVER
from driftwake.replay.formatting import format_time
from driftwake.tools.inspect import Inspection, PartitionState, SharedProgress


def show(name: str, inspection: Inspection) -> None:
    """Print tables of the partitions, and their open episodes."""
    workers, partitions = inspection.workers, inspection.partitions
    say(f"{name}: {counted(len(workers), 'worker')} running{': ' if workers else '.'}{', '.join(workers)}")
    if inspection.local_stores is not None:
        _show_local_stores(inspection.local_stores)
    if not partitions:
        if not inspection.unreadable:
            say("No state is stored.")
        return
    show_guard(inspection)
    if inspection.shared:
        _show_shared(inspection.shared)
    for describe in _progress, _model, _scores:
        _show_rows(inspection, [{"partition": str(one.status.partition), **describe(one)} for one in partitions])
    statuses = [one.status for one in partitions]
    show_alerts(inspection)
    _show_probability_scores(inspection)
    _show_expected_accuracy(inspection, statuses)
    for rows_of in _comparison, _compared_ranking:
        _show_rows(inspection, [row for status in statuses for row in rows_of(status)])
    _show_snapshots(inspection)
    _show_episodes(inspection, statuses)
    totals: Counter[str] = Counter()
    for one in partitions:
        totals.update(msgspec.structs.asdict(one.status.counts))
    say()
    say("In all: " + ", ".join(f"{name} {count:,}" for name, count in totals.items() if count))


def snapshot_time(timestamp: int) -> str:
    """A past snapshot's time, rounded up to the second so that `rollback --to` chooses that snapshot."""
    return "start" if timestamp == NEVER else format_time(timestamp + 1000, timed=True)


def _show_snapshots(inspection: Inspection) -> None:
    rows = [
        {
            "partition": str(one.status.partition),
            "past snapshot (UTC)": snapshot_time(snapshot.timestamp),
            "examples": _number(snapshot.version),
            "size": decimal(snapshot.size),
        }
        for one in inspection.partitions
        for snapshot in one.snapshots
    ]
    _show_rows(inspection, rows)
    for span in sorted({span for one in inspection.partitions for span in one.withdrawn}):
        start, end = (format_time(time, timed=True) for time in span)
        say(f"Labels from {start} until {end} UTC are withdrawn.")


def _show_local_stores(sizes: dict[int, int]) -> None:
    each = ", ".join(f"{decimal(size)} for partition {partition}" for partition, size in sorted(sizes.items()))
    say(f"Stores on this host's disk: {each or 'none'}.")


def _show_shared(shared: SharedProgress) -> None:
    lag = shared.repartition_lag
    repartition = "is missing" if lag is None else f"has a lag of {lag:,}"
    say(f"Shared topology: one model, at position {shared.position:,}. The repartition topic {repartition}.")
    say()
    rows = [(one.topic, str(one.partition), _number(one.offset), _number(one.lag)) for one in shared.inputs]
    show_table(("input", "partition", "offset", "lag"), rows, numbers=True)


def _show_rows(inspection: Inspection, rows: list[dict[str, str]]) -> None:
    """A table without its empty columns, or nothing if only that of the partition is left. The shared task has none."""
    headings = [heading for heading in rows[0] if any(row[heading] != "-" for row in rows)] if rows else []
    if len(headings) > 1:
        say()
        headings = headings[1:] if inspection.shared else headings
        show_table(headings, ([row[heading] for heading in headings] for row in rows), numbers=True)


def _show_probability_scores(inspection: Inspection) -> None:
    summaries = {str(one.status.partition): one.status.probability_scores for one in inspection.partitions}
    if len(summaries) > 1:
        summaries["all"] = inspection.probability_scores()
    rows = [
        {
            "partition": partition,
            "span": span,
            "labelled": _number(scores.labelled),
            "log\nloss": _score(scores.log_loss),
            "ROC\nAUC": _score(scores.roc_auc),
            "average\nprecision": _score(scores.average_precision),
            "of": _target(scores),
            "positives": _number(scores.positives),
        }
        for partition, summary in summaries.items()
        for span, scores in summary.spans.items()
        if scores.labelled
    ]
    _show_rows(inspection, rows)


def _target(scores: ProbabilityScores) -> str:
    if scores.positive_class is None:
        return "micro average" if scores.target == "micro_average" else "-"
    return scores.positive_class + " (rarer)" * (scores.target == "rarer_class")


def _show_expected_accuracy(inspection: Inspection, statuses: list[TaskStatus]) -> None:
    estimates = {one.partition: one.expected_accuracy for one in statuses if one.expected_accuracy.latest is not None}
    if not estimates:
        return
    rows = [
        {
            "partition": str(partition),
            "latest predictions:\nexpected accuracy": _percent(estimate.latest),
            "latest labelled:\nexpected accuracy": _percent(estimate.labelled_expected),
            "latest labelled:\nreal accuracy": _percent(estimate.labelled_real),
        }
        for partition, estimate in estimates.items()
    ]
    _show_rows(inspection, rows)
    say(BLIND_SPOT)
    for caveat, reason in CAVEATS.items():
        if numbers := [str(partition) for partition, estimate in estimates.items() if caveat in estimate.caveats]:
            where = "" if inspection.shared else f" in partition{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
            say((f"Do not trust it{where}: {reason}.", "yellow"))


def _show_episodes(inspection: Inspection, statuses: list[TaskStatus]) -> None:
    episodes = [(status.partition, episode) for status in statuses for episode in status.open_episodes]
    say()
    say(f"{counted(len(episodes), 'drift episode')} open{':' if episodes else '.'}")
    for partition, one in episodes:
        since = format_time(one.timestamp, timed=True)
        episode = "Episode" if inspection.shared else f"Partition {partition}, episode"
        say(f"{episode} {one.episode}, {one.cause} since {since} UTC: {one.summary}")


def _progress(one: PartitionState) -> dict[str, str]:
    return {
        "feature\noffset": _number(one.status.feature_offset),
        "feature\nlag": _number(one.feature_lag),
        "label\noffset": _number(one.status.label_offset),
        "label\nlag": _number(one.label_lag),
        "waiting\nfeatures": _number(one.status.waiting_features),
        "waiting\nlabels": _number(one.status.waiting_labels),
        "waiting\nsize": decimal(one.waiting_bytes),
    }


def _model(one: PartitionState) -> dict[str, str]:
    status = one.status
    return {
        "learner": status.learner or "-",
        "examples": _number(status.model_version),
        "classes": _number(len(status.classes)),
        "model size": decimal(status.model_bytes),
        "format version": str(status.format_version),
    }


def _scores(one: PartitionState) -> dict[str, str]:
    scores = one.status.scores
    shares = {
        "accuracy": scores.accuracy,
        "last\n1,000": scores.recent_accuracy,
        "majority\nbaseline": scores.majority_accuracy,
        "last-label\nbaseline": scores.last_label_accuracy,
        "precision": scores.precision,
        "recall": scores.recall,
    }
    return {name: _percent(share) for name, share in shares.items()} | {"kappa": _score(scores.kappa)}


def _comparison(status: TaskStatus) -> Iterator[dict[str, str]]:
    """A row for Driftwake's model and one for the user's own, over the labelled records that have a score."""
    if (comparison := status.comparison) is None:
        return
    for model, scores in comparison.overall.models.items():
        yield {
            "partition": str(status.partition),
            "model": _model_name(status.learner, comparison, model),
            "labelled\nwith a score": _number(comparison.overall.labelled),
            "accuracy": _percent(scores.accuracy),
            "last\n1,000": _percent(comparison.recent.models[model].accuracy),
            "precision": _percent(scores.precision),
            "recall": _percent(scores.recall),
            "log loss": _score(scores.log_loss),
        }


def _compared_ranking(status: TaskStatus) -> Iterator[dict[str, str]]:
    """Both models' ROC AUC and average precision on the same records, once there is a positive among them."""
    if (comparison := status.comparison) is None or comparison.overall.user.average_precision is None:
        return
    for model, scores in comparison.overall.models.items():
        recent = comparison.recent.models[model]
        yield {
            "partition": str(status.partition),
            "model": _model_name(status.learner, comparison, model),
            "ROC AUC": _score(scores.roc_auc),
            "recent\nROC AUC": _score(recent.roc_auc),
            "average\nprecision": _score(scores.average_precision),
            "recent average\nprecision": _score(recent.average_precision),
        }


def _model_name(learner: str, comparison: ComparisonSummary, model: str) -> str:
    return f"yours ({comparison.score_field})" if model == "user" else learner


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:.3f}"


def _number(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"
