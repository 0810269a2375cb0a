"""The records that wait in the join, and the compact form in which a waiting feature is stored."""

from itertools import count, repeat

import msgspec

from driftwake.batches import FeatureBatch, LabelBatch
from driftwake.pipeline.batches import CERTAIN
from driftwake.pipeline.name_table import NameTable
from driftwake.probabilities import NO_PROBABILITIES, Probabilities
from driftwake.records import Features, Value
from driftwake.state.changelog import pack
from driftwake.state.journal import LogStore
from driftwake.state.store import Keyed, Serde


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


class _StoredFeature(Keyed, omit_defaults=True):
    """A `PendingFeature` without what it would repeat. A list is the number of its names, and then the values."""

    offset: int
    timestamp: int | None
    """None where it equals `since`."""
    key: bytes | bool | None
    """True where it is the id."""
    features: list[Value] | Features
    last_label: str | None
    majority: str | None
    context: bytes
    predicted: str | None = None
    probabilities: bytes | list[int | float] | dict[str, float] | None = None
    """Packed, in the order of `classes`. Format 1 stored them as it did the features."""
    label: str | None = None
    delay: int | None = None
    score: float | None = None
    expected: int | None = None
    """None in a record of format 1."""
    classes: bytes = b""
    inherited_at: int | None = None
    user_alert: bool = False
    labelled_at: int | None = None


_decode = msgspec.msgpack.Decoder(_StoredFeature).decode


def held_label_time(value: bytes) -> int | None:
    """The `label_time` of a stored waiting feature."""
    one = _decode(value)
    timestamp = one.since if one.timestamp is None else one.timestamp
    return PendingFeature("", 0, 0, 0, timestamp, None, {}, delay=one.delay, inherited_at=one.inherited_at).label_time


class PendingFeatureSerde(Serde[PendingFeature]):
    """Packs waiting features tightly, since there may be millions. Each list of names is interned in `names`."""

    def __init__(self, names: LogStore, restored: list[bytes]) -> None:
        self._names = NameTable(names, restored)

    def serialize(self, one: PendingFeature) -> bytes:
        timestamp, key = None if one.timestamp == one.since else one.timestamp, one.key == one.id.encode() or one.key
        stored = _StoredFeature(
            one.id, one.order, one.since, one.offset, timestamp, key, self._names.intern(one.features),
            one.last_label, one.majority, one.context, one.predicted, one.probabilities.packed, one.label, one.delay,
            one.score, one.expected, self._names.pack_classes(one.probabilities.classes), one.inherited_at,
            one.user_alert, one.labelled_at,
        )  # fmt: skip
        return pack(stored)

    def deserialize(self, value: bytes) -> PendingFeature:
        one = _decode(value)
        timestamp = one.since if one.timestamp is None else one.timestamp
        key = one.id.encode() if isinstance(one.key, bool) else one.key
        if isinstance(one.probabilities, bytes):
            probabilities = Probabilities(self._names.unpack_classes(one.classes), one.probabilities)
        else:
            probabilities = Probabilities.of(self._names.expand(one.probabilities or {}))
        expected = one.expected
        if expected is None:
            expected = 0 if one.predicted is None else round(CERTAIN * probabilities.get(one.predicted, 0))
        return PendingFeature(
            one.id, one.order, one.since, one.offset, timestamp, key, self._names.expand(one.features), one.score,
            one.last_label, one.majority, one.context, one.predicted, probabilities, one.label, one.delay, expected,
            one.inherited_at, one.user_alert, one.labelled_at,
        )  # fmt: skip
