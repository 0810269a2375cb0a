"""The settings of a task."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, model_validator

from driftwake.config import Config, Duration
from driftwake.drift.config import FlagConfig
from driftwake.durations import DAY, HOUR, MINUTE
from driftwake.errors import UsageError
from driftwake.learning.config import LearnerConfig
from driftwake.records import Topology

C = TypeVar("C", bound=Config)


class TopologyConfig(Config):
    """How the work is divided among tasks. A change needs a reset."""

    topology: Topology = "partitioned"
    """partitioned: co-partitioned inputs, and a model for each partition. shared: any two topics, and one model."""

    @property
    def shared(self) -> bool:
        return self.topology == "shared"

    @property
    def given(self) -> Topology | None:
        """The topology if the user has set one, for a tool that can otherwise find it out."""
        return self.topology if "topology" in self.model_fields_set else None


class JoinConfig(Config):
    """How labels are paired with features. These may change without a reset."""

    label_timeout: Duration = 7 * DAY
    """How long a feature waits for its label, in stream time."""
    early_label_timeout: Duration = HOUR
    """How long a label that comes first waits for its feature, in stream time."""
    max_pending: int = Field(default=1_000_000, ge=1)
    """The most features that wait in one partition or, in the shared topology, in all."""
    learn_at: Literal["arrival", "timeout"] | None = None
    """Learn when the label arrives, or hold every example to its timeout. Unset, it follows default_label."""
    default_label: str | None = Field(default=None, min_length=1)
    """The label of an example that got none by its timeout. Implies learn_at = timeout."""
    join_sample: float = Field(default=1.0, gt=0, le=1)
    """The share of features, chosen by a hash of the id, that wait for a label. All are predicted."""
    outcomes: bool = False
    """Publish every example that leaves the join, with its prediction and label."""
    skip_suspect_labels: bool = False
    """Let the examples of a flood or a silence of the labels pass unlearned. Either is reported whatever this says."""
    stop_on_bad_stream: bool = True
    """Stop when nearly all of an input is rejected or its labels are all different. Switch off to get past that."""

    @model_validator(mode="after")
    def _default_label_needs_holding(self) -> Self:
        if self.default_label is not None and self.learn_at == "arrival":
            raise ValueError(
                "default_label needs learn_at = timeout: learning some classes sooner than others skews the model"
            )
        return self

    @property
    def holds(self) -> bool:
        """Whether examples are held to their timeout."""
        return self.learn_at == "timeout" or self.default_label is not None

    @property
    def jump(self) -> int:
        """A step in time beyond this is accepted only once a run of records has made it."""
        harmless = max(self.label_timeout // 20, MINUTE)  # a false step cuts every wait short by its length
        return max(1, min(harmless, self.label_timeout, self.early_label_timeout, HOUR))

    @property
    def skew(self) -> int:
        """How far apart the two inputs' next records may be before the merge doubts their timestamps."""
        return max(1, min(self.jump, self.label_timeout // 20))

    @property
    def early_margin(self) -> int:
        """How far the labels may be taken ahead of the features, with no risk that they time out first."""
        return max(self.jump, self.early_label_timeout // 4)


class DecisionConfig(Config):
    """How probabilities become a predicted label."""

    positive_class: str | None = Field(default=None, min_length=1)
    """The class of interest. Scores then include its precision and recall. It is the class of score_field."""
    threshold: float | None = Field(default=None, gt=0, le=1)
    """Predict positive_class when its probability is at least this. Unset, the likeliest class is predicted."""
    alert_rate: float | None = Field(default=None, gt=0, lt=1)
    """In place of threshold: the share of predictions that are to be positive_class, such as 0.01 for 1%."""

    @model_validator(mode="after")
    def _threshold_needs_a_class(self) -> Self:
        if self.threshold is not None and self.alert_rate is not None:
            raise ValueError("threshold and alert_rate are both set. Keep one: a fixed threshold, or a fixed share")
        if self.raises_alerts and self.positive_class is None:
            name = "alert_rate" if self.threshold is None else "threshold"
            raise ValueError(f"{name} needs positive_class, the class that it applies to")
        return self

    @property
    def raises_alerts(self) -> bool:
        """Whether positive_class is predicted by a threshold, fixed or not."""
        return self.threshold is not None or self.alert_rate is not None

    @property
    def alert_class(self) -> str | None:
        """The class whose predictions get reasons."""
        return self.positive_class if self.raises_alerts else None


class SnapshotConfig(Config):
    """The past snapshots of a model, to which `rollback` can return. These may change without a reset."""

    snapshots: int = Field(default=12, ge=0, le=100)
    """How many past snapshots of each model the state topic keeps: the older, the further apart. 0 keeps none."""
    snapshot_interval: Duration = Field(default=HOUR, gt=0)
    """The least stream time between two past snapshots."""
    snapshot_retention: Duration = Field(default=30 * DAY, gt=0)
    """The stream time after which a past snapshot is deleted, unless it is the latest."""


@dataclass(frozen=True)
class TaskConfig:
    """The settings of all the stages."""

    learner: LearnerConfig = field(default_factory=LearnerConfig)
    flags: FlagConfig = field(default_factory=FlagConfig)
    join: JoinConfig = field(default_factory=JoinConfig)
    decision: DecisionConfig = field(default_factory=DecisionConfig)
    score_field: str | None = None
    """The name by which episodes call the user's own score, if records have one."""
    topology: TopologyConfig = field(default_factory=TopologyConfig)
    snapshots: SnapshotConfig = field(default_factory=SnapshotConfig)

    @property
    def named_classes(self) -> list[str]:
        """The classes that the settings name."""
        return [name for name in (self.decision.positive_class, self.join.default_label) if name is not None]

    def check_score_class(self) -> None:
        """Refuse a score whose class is not named. Only a file, whose labels are known beforehand, can do without."""
        if self.score_field is not None and self.decision.positive_class is None:
            raise UsageError(
                f"score_field needs positive_class, the class whose probability {self.score_field!r} holds"
            )


def config_of(kind: type[C], settings: dict[str, Any]) -> C:
    """One section of some stored settings, which are JSON values by name."""
    return kind(**{name: value for name, value in settings.items() if name in kind.model_fields})
