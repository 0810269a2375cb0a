"""The compact form in which a waiting feature is stored."""

import msgspec

from driftwake.pipeline.batches import CERTAIN
from driftwake.pipeline.name_table import NameTable
from driftwake.pipeline.pending import PendingFeature
from driftwake.probabilities import Probabilities
from driftwake.records import Features, Value
from driftwake.state.changelog import pack
from driftwake.state.journal import LogStore
from driftwake.state.store import Keyed, Serde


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
