"""Where a deployment began to read its inputs, and what the join may not conclude from records before that."""

from msgspec import Struct, field

from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.pending import PendingFeature, PendingLabel
from driftwake.pipeline.stream_time import FIRST_DATE, NEVER
from driftwake.records import NO_TIME, Side
from driftwake.state.manifest import overwrite


class InputStart(Struct):
    """The start of one task's inputs. Its driver sets it before the first record, and it never changes afterwards."""

    features: int | None = None
    """The event time up to which features were skipped or deleted. None if all of them are read."""
    labels: int | None = None
    """The event time at which the labels' history begins. None unless that is after the first feature."""
    start_from: str = "earliest"
    """The setting, as it was then."""
    offsets: tuple[dict[int, int], dict[int, int]] = field(default_factory=lambda: ({}, {}))
    """By side and partition, where reading began. A partition that is left out began at its first record."""

    def set(self, other: "InputStart") -> None:
        """Become a copy of `other`."""
        overwrite(self, other)

    def offset(self, side: Side, partition: int) -> int | None:
        return self.offsets[side].get(partition)

    def may_precede_features(self, label: PendingLabel, config: JoinConfig, began: int = NEVER) -> bool:
        """Whether the feature of a label that found none may lie before the start. Stream time `began` there.

        One `label_timeout` later, the label would be an orphan even if its feature had been read.
        """
        if self.features is None:
            return False
        return max(label.timestamp, label.since) <= max(self.features, began) + config.label_timeout

    def precedes_labels(self, feature: PendingFeature, config: JoinConfig) -> bool:
        """Whether an example is from before the labels' history, where having no label does not mean `default_label`.

        Such an example is not learned even if it has a label, or the model would see only those classes of that span.
        """
        if self.labels is None or config.default_label is None:
            return False
        undated = feature.timestamp == NO_TIME or feature.timestamp < FIRST_DATE <= self.labels
        return (feature.since if undated else feature.timestamp) < self.labels
