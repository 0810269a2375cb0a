"""The records that wait in the join, and the compact form in which a waiting feature is stored."""

from collections.abc import Iterator
from itertools import count, repeat
from typing import Any

import msgspec

from driftwake.batches import FeatureBatch, LabelBatch
from driftwake.errors import RESET
from driftwake.pipeline.batches import CERTAIN
from driftwake.records import Features, Value
from driftwake.state.changelog import pack, unpack
from driftwake.state.journal import LogStore
from driftwake.state.store import Keyed, Serde

_MOST_NAME_BYTES = 256 * 1024
"""Lists of names are never removed. Once they take this much, a record with a new one carries its own names."""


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
    probabilities: dict[str, float] | None = None
    label: str | None = None
    """Set once it has one. With `learn_at = timeout` it goes on waiting."""
    delay: int | None = None
    expected: int = 0
    """The chance that the prediction is right, in basis points."""


class PendingLabel(Keyed):
    """A label that came before its feature, with its bytes for the dead letter that it may become."""

    offset: int
    timestamp: int
    key: bytes | None
    label: str
    value: bytes | None


class ClosedId(Keyed):
    """The id of an example that can take no label any more, kept to say why when one comes."""

    defaulted: bool


def pending_features(batch: FeatureBatch, first_order: int) -> list[PendingFeature]:
    """A record for each feature. The join sets `since` when it takes one."""
    columns = batch.offsets, batch.timestamps, batch.keys, batch.features, batch.scores
    return list(map(PendingFeature, batch.ids, count(first_order), repeat(0), *columns))


def pending_labels(batch: LabelBatch) -> Iterator[PendingLabel]:
    """A record for each label. The join sets `since` when it takes one, and `order` if it is to wait."""
    columns = batch.offsets, batch.timestamps, batch.keys, batch.labels, batch.values
    return map(PendingLabel, batch.ids, repeat(0), repeat(0), *columns)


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
    probabilities: list[int | float] | dict[str, float] | None = None
    label: str | None = None
    delay: int | None = None
    score: float | None = None
    expected: int | None = None
    """None in a record of format 1."""


_decode = msgspec.msgpack.Decoder(_StoredFeature).decode


class PendingFeatureSerde(Serde[PendingFeature]):
    """Packs waiting features tightly, since there may be millions. Each list of names is interned in `names`."""

    def __init__(self, names: LogStore, restored: list[bytes]) -> None:
        self._log = names
        # A digest does not cover keys, so each list bears its own number.
        numbered = sorted(unpack(value, tuple[int, tuple[str, ...]], RESET) for value in restored)
        self._names = [names for _, names in numbered]
        self._numbers = {names: number for number, names in enumerate(self._names)}

    def serialize(self, one: PendingFeature) -> bytes:
        timestamp, key = None if one.timestamp == one.since else one.timestamp, one.key == one.id.encode() or one.key
        features, probabilities = self._intern_names(one.features), self._intern_names(one.probabilities)
        stored = _StoredFeature(
            one.id, one.order, one.since, one.offset, timestamp, key, features,
            one.last_label, one.majority, one.context, one.predicted, probabilities, one.label, one.delay, one.score,
            one.expected,
        )  # fmt: skip
        return pack(stored)

    def deserialize(self, value: bytes) -> PendingFeature:
        one = _decode(value)
        timestamp = one.since if one.timestamp is None else one.timestamp
        key = one.id.encode() if isinstance(one.key, bool) else one.key
        features, probabilities = self._expand_names(one.features), self._expand_names(one.probabilities)
        expected = one.expected
        if expected is None:
            expected = round(CERTAIN * probabilities.get(one.predicted, 0)) if probabilities else 0
        return PendingFeature(
            one.id, one.order, one.since, one.offset, timestamp, key, features, one.score,
            one.last_label, one.majority, one.context, one.predicted, probabilities, one.label, one.delay, expected,
        )  # fmt: skip

    def _intern_names(self, named: dict[str, Any] | None) -> Any:
        if not named:
            return named
        names = tuple(named)
        number = self._numbers.get(names)
        if number is None:
            if self._log.digest.size >= _MOST_NAME_BYTES:
                return named
            number = self._numbers[names] = len(self._names)
            self._names.append(names)
            self._log.append(pack((number, names)))
        return [number, *named.values()]

    def _expand_names(self, interned: list[Any] | dict[str, Any] | None) -> Any:
        if not isinstance(interned, list):
            return interned
        return dict(zip(self._names[interned[0]], interned[1:]))  # noqa: B905 - a keyword is slow
