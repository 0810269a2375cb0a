"""The examples that the detector takes, and its references to those that it monitors."""

from msgspec import Struct

from driftwake.batches import Columns
from driftwake.records import Features


class ObservedBatch(Columns):
    """Labelled examples, as the detector takes them. Its journal stores this, so its fields are a format."""

    ids: list[str]
    keys: list[bytes | None]
    features: list[Features]
    labels: list[str]
    likeliest: list[str | None]
    """The class that the model had found likeliest, which an episode's accuracy counts. None with no prediction."""
    feature_timestamps: list[int]
    timestamps: list[int]
    """When each was learned."""
    orders: list[int]
    """The position of its feature among the partition's features."""
    oldest_waiting: list[int | None]
    """The order of the oldest feature that still waited for a label, if any did."""
    scores: list[float | None]
    """The user's own model's probability of the positive class."""


class InstanceRef(Struct, array_like=True, gc=False):
    """What a flag says of its instance, which kernels know only by its index. Stored by position."""

    id: str
    label: str
    key: bytes | None
    timestamp: int
    """Of its feature record, as is the key."""
    order: int = -1
    """The position of its feature among the partition's features. -1 in state of format 1."""
