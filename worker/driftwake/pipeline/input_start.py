"""Where a deployment began to read its inputs, and what the join may not conclude from records before that."""

from msgspec import Struct

from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.pending import PendingFeature, PendingLabel


class InputStart(Struct):
    """The event times from which each input is known to be whole. None: as far back as it matters."""

    features: int | None = None
    labels: int | None = None

    def may_precede_features(self, label: PendingLabel, config: JoinConfig) -> bool:
        """Whether the feature of a label that found none may lie before the start."""
        return self.features is not None and label.timestamp <= self.features + config.label_timeout

    def precedes_labels(self, feature: PendingFeature, config: JoinConfig) -> bool:
        """Whether the label of a feature that got none may lie before the labels' history."""
        return self.labels is not None and feature.timestamp < self.labels
