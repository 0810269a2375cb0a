"""The records that wait in the join."""

from itertools import count, repeat

from driftwake.batches import FeatureBatch, LabelBatch
from driftwake.probabilities import NO_PROBABILITIES, Probabilities
from driftwake.records import Features
from driftwake.state.store import Keyed


class PendingFeature(Keyed):
    """A feature that waits for its label, with what was predicted for it. It stays raw, to outlive its model."""

    offset: int
    timestamp: int
    key: bytes | None
    features: Features
    score: float | None = None
    last_label: str | None = None
    """What the last-label baseline predicted, and below, the majority baseline."""
    majority: str | None = None
    context: bytes = b""
    predicted: str | None = None
    probabilities: Probabilities = NO_PROBABILITIES
    label: str | None = None
    """Set once it has one. With `learn_at = timeout` it goes on waiting."""
    delay: int | None = None
    expected: int = 0
    """The chance that the prediction is right, in basis points."""
    inherited_at: int | None = None
    """The time of a label that it took over from the feature that it replaced."""
    user_alert: bool = False
    """Whether `score` met the threshold of the user's own model when the feature came."""
    labelled_at: int | None = None
    """The stream time at which its label came, whatever that is stamped with."""

    @property
    def label_time(self) -> int | None:
        """None if it has no label, or if the label or the feature has no time."""
        if self.inherited_at is not None:
            return self.inherited_at
        return None if self.delay is None else self.timestamp + self.delay


class PendingLabel(Keyed):
    """A label that came before its feature, with its bytes for the dead letter that it may become."""

    offset: int
    timestamp: int
    key: bytes | None
    label: str
    value: bytes | None
    from_snapshot: bool = False


class ClosedId(Keyed):
    """The id of an example that can take no label any more, kept to say why when one comes."""

    defaulted: bool


def pending_features(batch: FeatureBatch, first_order: int) -> list[PendingFeature]:
    """A record for each feature. The join sets `since` when it takes one."""
    columns = batch.offsets, batch.timestamps, batch.keys, batch.features, batch.scores
    return list(map(PendingFeature, batch.ids, count(first_order), repeat(0), *columns))


def pending_label(batch: LabelBatch, row: int) -> PendingLabel:
    """The record of one label. The join sets `since` when it takes it, and `order` if it is to wait."""
    return PendingLabel(
        batch.ids[row], 0, 0, batch.offsets[row], batch.timestamps[row], batch.keys[row], batch.labels[row],
        batch.values[row], batch.from_snapshot[row],
    )  # fmt: skip
