"""A task's books and scores, as `inspect`, the metrics and `replay` show them."""

from msgspec import Struct


class Counts(Struct):
    """Every record that a task has taken, by what became of it.

    features = features_rejected + predicted
    predicted = learned + defaulted + expired + evicted + replaced + unsampled + not_admitted + waiting features
    labels = labels_rejected + learned + labels_orphaned + labels_superseded + labels_unsampled + labels_not_admitted
             + labels_after_default + waiting labels
    """

    features: int = 0
    features_rejected: int = 0
    predicted: int = 0
    learned: int = 0
    defaulted: int = 0
    expired: int = 0
    evicted: int = 0
    replaced: int = 0
    unsampled: int = 0
    not_admitted: int = 0
    labels: int = 0
    labels_rejected: int = 0
    labels_orphaned: int = 0
    labels_superseded: int = 0
    labels_unsampled: int = 0
    labels_not_admitted: int = 0
    labels_after_default: int = 0
    tombstones: int = 0
    flags_below_alpha: int = 0
    flags_confirmed: int = 0
    episodes: int = 0


class ScoreSummary(Struct):
    """Scores of the stored predictions. No prediction counts as wrong; a score that is undefined is None."""

    labelled: int
    accuracy: float | None
    kappa: float | None
    kappa_temporal: float | None
    majority_accuracy: float | None
    last_label_accuracy: float | None
    recent_accuracy: float | None
    """Over the last 1,000 labelled examples, as are the next two."""
    recent_majority_accuracy: float | None
    recent_last_label_accuracy: float | None
    precision: float | None
    """Of `positive_class`, as is the recall."""
    recall: float | None


class TaskStatus(Struct):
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
    """The size of the stored snapshot and journal."""
    counts: Counts
    scores: ScoreSummary
