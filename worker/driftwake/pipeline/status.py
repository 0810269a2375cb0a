"""A task's counts and scores, as `inspect`, the metrics and `replay` show them."""

from collections.abc import Mapping

from msgspec import Struct, field, structs

from driftwake.drift.episode_log import OpenEpisode
from driftwake.pipeline.alert_quality import ALERT_COUNTS, AlertSummary, summarise_alerts
from driftwake.pipeline.alert_rate import ALERT_BUDGET
from driftwake.pipeline.comparison import COMPARISON, ComparisonSummary
from driftwake.pipeline.detect import DETECT, EPISODES
from driftwake.pipeline.expected_accuracy import EXPECTED, ExpectedAccuracy
from driftwake.pipeline.join_state import FEATURE_STORE, JOIN, LABEL_STORE, JoinCounts
from driftwake.pipeline.learn import LEARN
from driftwake.pipeline.probability_scores import PROBABILITY_SCORES, ProbabilitySummary
from driftwake.pipeline.scores import SCORES, ScoreSummary
from driftwake.pipeline.shared.state import SHARED
from driftwake.pipeline.stream_time import NEVER
from driftwake.state.changelog import Entries
from driftwake.state.manifest import Manifest, read_manifest


class Counts(JoinCounts):
    """Every record that a task has taken, by what became of it, and the flags and episodes that it has published.

    `JoinCounts` says how they add up.
    """

    flags_below_alpha: int = 0
    flags_confirmed: int = 0
    episodes: int = 0


class TaskStatus(Struct):
    """One partition's position, waiting records, model, counts and scores."""

    partition: int
    format_version: int
    learner: str
    feature_offset: int | None
    """The next offset to read; None before anything was read."""
    label_offset: int | None
    stream_time: int | None
    waiting_features: int
    waiting_labels: int
    """Labels that came first, and labels held with their feature until its timeout."""
    classes: list[str]
    model_version: int
    model_bytes: int
    """The size of the stored snapshots and journals, of the model and of the drift detector."""
    counts: Counts
    scores: ScoreSummary
    expected_accuracy: ExpectedAccuracy = field(default_factory=ExpectedAccuracy)
    comparison: ComparisonSummary | None = None
    """The user's own model beside Driftwake's. None without `score_field`."""
    open_episodes: list[OpenEpisode] = field(default_factory=list)
    probability_scores: ProbabilitySummary = field(default_factory=ProbabilitySummary)
    """ROC AUC, average precision and log loss."""
    stream_time_stalled_for: int = 0
    """The features taken since stream time last moved."""
    alerts: AlertSummary | None = None
    """The predictions of `positive_class`, with their precision and recall. None without that setting."""
    threshold: float | None = None
    """The one in force, which moves under `alert_rate`. None if the likeliest class is predicted."""


def task_status(manifest: Manifest, sizes: Mapping[str, int]) -> TaskStatus:
    """The status in a manifest's sections. `sizes` has the number of records in each keyed store."""
    join, learn = manifest.section(JOIN), manifest.section(LEARN)
    now = join.stream_time.timestamp
    episodes = manifest.section(EPISODES).open_episodes()
    counts = Counts(**structs.asdict(join.counts), **structs.asdict(manifest.section(DETECT)))
    manifest.section(SHARED).add_unsampled(counts)
    alerts, budget = manifest.section(ALERT_COUNTS), manifest.section(ALERT_BUDGET)
    return TaskStatus(
        partition=manifest.partition,
        format_version=manifest.format,
        learner=learn.learner,
        feature_offset=manifest.offsets[0],
        label_offset=manifest.offsets[1],
        stream_time=None if now == NEVER else now,
        waiting_features=sizes[FEATURE_STORE],
        waiting_labels=sizes[LABEL_STORE] + join.held_labels,
        classes=list(learn.classes),
        model_version=learn.version,
        model_bytes=manifest.model_bytes,
        counts=counts,
        scores=manifest.section(SCORES).summary(),
        expected_accuracy=manifest.section(EXPECTED).summary({episode.cause for episode in episodes}),
        comparison=manifest.section(COMPARISON).summary(),
        open_episodes=episodes,
        probability_scores=manifest.section(PROBABILITY_SCORES).summary(),
        stream_time_stalled_for=join.stream_time.stalled_for,
        alerts=summarise_alerts([alerts]),
        threshold=min(budget.cutoff.threshold, 1.0) if budget.rate else alerts.threshold,
    )


def describe(entries: Entries) -> TaskStatus:
    """The status that a partition has committed. Only the manifest is read."""
    manifest = read_manifest(entries)
    return task_status(manifest, {name: digest.count for name, digest in manifest.stores.items()})
