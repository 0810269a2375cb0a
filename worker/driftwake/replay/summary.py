"""The result of a replay, as summary.json holds it."""

from collections.abc import Sequence

from msgspec import Struct, structs

from driftwake.config import format_duration
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.expected_accuracy import CAVEATS, Caveat
from driftwake.pipeline.probability_scores import ProbabilitySummary, summarise_counts
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.pipeline.status import Counts
from driftwake.records import Cause, Topology
from driftwake.replay.alerts import Alerts
from driftwake.replay.delays import Delays
from driftwake.replay.episodes import CauseCounts, Episode
from driftwake.replay.evaluation import Evaluation
from driftwake.replay.history import History, Rejected, Window
from driftwake.replay.prediction_windows import PredictionWindow, Unlabelled
from driftwake.replay.sources import Source
from driftwake.replay.threshold_counts import ThresholdSummary
from driftwake.replay.threshold_sweep import ComparedThresholds

_NOTABLE_SHARE = 0.05


class Confusion(Struct):
    """One cell of the confusion matrix."""

    label: str
    predicted: str | None
    count: int


class Summary(Evaluation):
    """The scores, counts, episodes and warnings of one learner's replay."""

    learner: str
    rows: int
    """Feature records, the rejected among them."""
    rejected: int
    """Dead letters of both inputs."""
    probability_scores: ProbabilitySummary
    """As `inspect` would give them for all partitions."""
    flags: dict[str, int]
    causes: dict[Cause, CauseCounts]
    unlabelled: Unlabelled
    expected_accuracy_caveats: list[Caveat]
    """The reasons not to trust it that held in any partition at the end."""
    seconds: float
    """From the first event to the last."""
    rows_per_second: float
    partitions: int
    """Of the features."""
    topology: Topology
    label_column: str | None
    columns: dict[str, str] | None
    positive_class: str | None
    threshold: float | None
    score_field: str | None
    counts: Counts
    waiting_features: int
    waiting_labels: int
    delays: Delays | None
    rejections: dict[str, Rejected]
    warnings: list[str]
    confusion: list[Confusion]
    episodes: list[Episode]
    """The largest of each cause, if there are very many; `counts` has the number of all."""
    windows: list[Window]
    prediction_windows: list[PredictionWindow]
    alert_rate: float | None = None
    alerts: Alerts | None = None
    """None without `threshold` or `alert_rate`."""
    thresholds: ThresholdSummary | None = None
    """Of `positive_class`, or else of the rarer of two classes."""
    compared_thresholds: ComparedThresholds | None = None


def summarise(
    source: Source, config: TaskConfig, tasks: Sequence[StageRunner], history: History, seconds: float
) -> Summary:
    """The summary over all partitions."""
    statuses = [task.status() for task in tasks]
    counts = Counts(**{name: sum(getattr(one.counts, name) for one in statuses) for name in Counts.__struct_fields__})
    waiting = sum(status.waiting_features for status in statuses)
    warnings = [*source.notes, *history.notices.values()]
    if not history.total.size:
        warnings.append(_why_nothing_was_scored(config, counts, waiting, source.timed))
    unanswered = history.total.size - history.total.answered
    if unanswered > max(len(tasks), _NOTABLE_SHARE * history.total.size):
        warnings.append(
            f"{unanswered:,} of {history.total.size:,} examples came before anything was learned, so they have no "
            "prediction and count as wrong. A longer file or --warm-start gives a fairer score."
        )
    caveats = {caveat for one in statuses if one.counts.predicted for caveat in one.expected_accuracy.caveats}
    scores, ranked = history.total.evaluate(), summarise_counts([task.probability_counts() for task in tasks])
    return Summary(
        **structs.asdict(scores),
        learner=config.learner.learner,
        rows=counts.features,
        rejected=sum(rejected.count for rejected in history.rejections.values()),
        probability_scores=ranked,
        flags={"below_alpha": counts.flags_below_alpha, "confirmed": counts.flags_confirmed},
        causes=history.episodes.causes,
        unlabelled=history.predictions.unlabelled(),
        expected_accuracy_caveats=[caveat for caveat in CAVEATS if caveat in caveats],
        seconds=seconds,
        rows_per_second=counts.features / seconds,
        partitions=source.partitions,
        topology=source.topology,
        label_column=source.label_column,
        columns=source.columns,
        positive_class=config.decision.positive_class,
        threshold=config.decision.threshold,
        score_field=config.score_field,
        counts=counts,
        waiting_features=waiting,
        waiting_labels=sum(status.waiting_labels for status in statuses),
        delays=history.delays.summary(),
        rejections=history.rejections,
        warnings=warnings,
        confusion=[Confusion(*pair, count) for pair, count in history.total.confusion.most_common()],
        episodes=history.episodes.largest(history.total.size),
        windows=history.windows,
        prediction_windows=history.predictions.windows(),
        alert_rate=config.decision.alert_rate,
        alerts=history.alerts.summary() if history.alerts else None,
        thresholds=history.sweep.thresholds(ranked.overall.positive_class),
        compared_thresholds=history.sweep.compared(),
    )


def _why_nothing_was_scored(config: TaskConfig, counts: Counts, waiting: int, timed: bool) -> str:
    timeout = f"label_timeout ({format_duration(config.join.label_timeout)})"
    if config.join.holds and waiting:
        cause = f"examples are held for {timeout}, and the file ends before that"
        cause += "" if timed else ". With no time column, a row is 1ms"
    elif not counts.labels:
        cause = "the file holds no labels. Only input_changed episodes can be found without them"
    elif counts.labels_unsampled == counts.labels:
        cause = "join_sample left out every labelled row"
    elif counts.expired:
        cause = f"features expired before their labels came. Check the ids, or raise {timeout}"
    else:
        cause = "no label found its feature. Check that both have the same ids"
    return f"Nothing was learned or scored: {cause}."
