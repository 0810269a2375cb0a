"""The join's state besides its waiting records: its stream time, its counts and its offsets."""

from msgspec import Struct, field

from driftwake.pipeline.circuit_breaker import RejectionBreaker
from driftwake.pipeline.class_arrivals import ClassArrivals
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.stream_time import StreamTime
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.records import Side
from driftwake.state.manifest import Section

FEATURE_STORE, LABEL_STORE = "feature", "label"


class _KeywordCounts(Struct, kw_only=True):
    """The counts that are given only by name, so that the others keep their positions in the public `Counts`."""

    labels_before_start: int = 0
    labels_withdrawn: int = 0
    features_redriven: int = 0
    labels_redriven: int = 0


class JoinCounts(_KeywordCounts):
    """Every record that the join has taken, by what became of it.

    features = features_rejected + predicted
    predicted = learned + defaulted + expired + evicted + replaced + unsampled + not_admitted + waiting features
    labels = labels_rejected + learned + labels_orphaned + labels_superseded + labels_unsampled + labels_not_admitted
             + labels_after_default + labels_before_start + labels_withdrawn + waiting labels

    A dead letter that is re-driven is taken twice, and counts twice.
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


def good_records(counts: JoinCounts, side: Side) -> int:
    """How many records of an input were not rejected."""
    if side == Side.FEATURES:
        return counts.predicted - counts.features_redriven
    return counts.labels - counts.labels_rejected - counts.labels_redriven


class JoinState(Struct):
    """The join's section of the manifest."""

    stream_time: StreamTime = field(default_factory=StreamTime)
    counts: JoinCounts = field(default_factory=JoinCounts)
    breaker: RejectionBreaker = field(default_factory=RejectionBreaker)
    offsets: list[int | None] = field(default_factory=lambda: [None, None])
    """For each side, one past the last record taken."""
    classes: dict[str, int] = field(default_factory=dict)
    """How many labels of each class have found their feature. A class that stops arriving leaves."""
    class_arrivals: ClassArrivals = field(default_factory=ClassArrivals)
    held_labels: int = 0
    """Labels that wait with their feature for its timeout."""
    overdue: bool = False
    """More records may have to leave before the next one is taken."""
    observed: Side | None = None
    """The side whose next record has moved stream time, and is to be taken once what that timed out has left."""
    paired_at: int | None = None
    """How many features had been predicted when a label last showed that the two inputs were level."""
    repeated_ids: int = 0
    """Features whose id was known to have come before."""
    skewed_labels: int = 0
    """Labels that found their feature, though stamped far before it or more than the timeout after it."""
    start: InputStart = field(default_factory=InputStart)
    withdrawn: list[TimeSpan] = field(default_factory=list)
    """The spans whose labels a rollback has withdrawn."""
    last_dropped_label: int | None = None
    """The latest time of a label that found no feature and left no dead letter."""


JOIN = Section("join", JoinState)
