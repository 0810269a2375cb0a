"""The plain values that go into a task and come out of it. Times are milliseconds since the epoch."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from itertools import chain
from typing import Literal, TypeAlias
from unicodedata import normalize

from msgspec import Struct, field, json

__all__ = ["DriftEvent", "DriftFlag", "Outcome", "Prediction", "Reason", "RegionFeature", "Rejection", "Side"]

Value: TypeAlias = float | int | bool | str | None
"""An int fits in 64 signed bits, and text is valid Unicode."""
Features: TypeAlias = dict[str, Value]
Headers: TypeAlias = list[tuple[str, bytes | None]]
OutcomeStatus: TypeAlias = Literal["learned", "defaulted", "expired", "evicted", "replaced"]
Cause: TypeAlias = Literal["label_changed", "stopped_arriving", "input_changed", "label_flood", "label_silence"]

Topology: TypeAlias = Literal["partitioned", "shared"]

CAUSES: tuple[Cause, ...] = "label_changed", "stopped_arriving", "input_changed"
"""The causes of drift."""
GUARD_CAUSES: tuple[Cause, ...] = "label_flood", "label_silence"
"""The causes of the label guard's episodes."""
ALL_CAUSES = *CAUSES, *GUARD_CAUSES
NO_TIME = -1
"""The timestamp of a record that has none, as in Kafka."""
LAST_DATE = 253_402_300_800_000
"""The year 10000. From there on, a timestamp is no time at all."""
MAX_CLASSES = 1000


class Side(IntEnum):
    FEATURES = 0
    LABELS = 1


def as_text(value: float | int | bool | str) -> str:
    """The text by which an id or a class is compared.

    >>> [as_text(value) for value in (1, 1.0, True, "007", 0.5)]
    ['1', '1', 'true', '007', '0.5']
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def class_spelling(label: str, named: Iterable[str], known: Collection[str] = ()) -> str:
    r"""The name of a label's class, which is the same for every Unicode normal form of the label.

    That is the composed form (NFC), unless a setting has `named` it in another, or it is `known` only in another.

    >>> class_spelling("e\u0301", ["x"]) == "\xe9", class_spelling("\xe9", [], ["e\u0301"]) == "e\u0301"
    (True, True)
    """
    composed = normalize("NFC", label)
    spellings = chain(named, () if composed in known else known)
    return next((name for name in spellings if normalize("NFC", name) == composed), composed)


def other_id(id: str, key: bytes | None) -> str | None:
    r"""The other of the two ids that a binary or JSON key can give: its text, or the one value that it holds.

    The inputs may give different ones, and older stored state has only the text.

    >>> other_id("65", b"\0\0\0A"), other_id('{"n":65}', b'{"n":65}'), other_id("65", b"A")
    ('\x00\x00\x00A', '65', None)
    """
    if not key or (key[0] >= 0x20 and key[0] not in b'{"'):
        return None
    try:
        if (text := key.decode()) != id:
            return text
        value = json.decode(key)
    except (ValueError, RecursionError):
        return None
    if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
        value = value["payload"]
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return as_text(value) if isinstance(value, str | int | float) else None


class Feature(Struct, gc=False):
    id: str
    features: Features
    key: bytes | None
    offset: int
    timestamp: int
    passthrough: Features | None = None
    score: float | None = None
    """The user's own model's probability of `positive_class`, from `score_field`."""


class Label(Struct, gc=False):
    id: str
    label: str
    key: bytes | None
    offset: int
    timestamp: int
    value: bytes | None = None
    """The record as it came, for the dead letter that it may yet become."""
    from_snapshot: bool = False
    """Whether it is a row that a table held when its changes began to be captured. Its feature need not come."""


class Tombstone(Struct, gc=False):
    side: Side
    offset: int


class SkippedChange(Tombstone, gc=False):
    """A change event that is no feature or label, such as a delete. Like a tombstone, it leaves no output."""

    kind: str
    """Its operation, or why it holds no label."""


class Rejection(Struct, gc=False):
    """A record that cannot be used. A decoder offers it to the task like any other, and it leaves as a dead letter."""

    side: Side
    reason: str
    detail: str
    key: bytes | None
    value: bytes | None
    offset: int
    label_offset: int | None = None
    """Set by the task, for a feature: the next label offset unprocessed at that moment."""
    partition: int | None = None
    """The input partition, in the shared topology. Otherwise that is the task's own."""
    record_time: int | None = None
    """The record's Kafka timestamp or, for a label that the join rejects, its event time."""


Input: TypeAlias = Feature | Label | Tombstone | Rejection


class Reason(Struct, gc=False):
    """A feature that raised an alert's score, in the user's own name."""

    name: str
    contribution: float


class Prediction(Struct, gc=False, omit_defaults=True):
    id: str
    label: str | None
    probabilities: dict[str, float]
    partition: int
    offset: int
    timestamp: int
    label_offset: int
    model_version: int
    passthrough: Features | None = None
    episode: int | None = field(default_factory=lambda: None)  # a factory, so that JSON has the null too
    """The open episode of this partition whose segment holds the record."""
    threshold: float | None = field(default_factory=lambda: None)
    """With `threshold` or `alert_rate`: the probability of `positive_class` from which this record is an alert."""
    reasons: list[Reason] | None = field(default_factory=lambda: None)
    """For such an alert: up to three features that raised its score most, the strongest first."""


class DriftFlag(Struct, gc=False):
    id: str
    label: str
    level: Literal["below_alpha", "confirmed"]
    weight: float
    alpha: float
    phi: float
    silence: int
    p_value: float | None
    trigger_id: str
    partition: int
    timestamp: int
    """When the flag was raised: the time at which the trigger was learned."""
    feature_timestamp: int
    """The time of the flagged instance's feature record."""
    cause: Cause | None = None
    """None for `below_alpha`."""


class RegionFeature(Struct):
    """One feature that sets a flagged region apart, in the user's own name and units."""

    name: str
    label: str
    """The class whose region it describes."""
    separation: float
    """From 0 to 1: how well this feature alone tells flagged instances from the rest."""
    category: str | None = None
    low: float | None = None
    typical: float | None = None
    high: float | None = None


class DriftEvent(Struct):
    """The start or the end of a drift episode."""

    kind: Literal["started", "ended"]
    partition: int
    episode: int
    """Counts from 1 in each partition, and pairs an end with its start."""
    summary: str
    first_timestamp: int
    last_timestamp: int
    count: int
    classes: dict[str, int]
    example_ids: list[str]
    accuracy_before: float | None
    accuracy_since: float | None
    features: list[RegionFeature]
    trigger_id: str
    timestamp: int
    cause: Cause | None = None
    """None only in a record of a release that had no causes."""
    label: str | None = None
    """The class that the two rates count, if they count one."""
    rate_before: float | None = None
    """The share of the segment that had `label` before the onset; with no `label`, the segment's share of records."""
    rate_since: float | None = None


class Outcome(Struct, gc=False):
    """An example as it leaves the join."""

    id: str
    status: OutcomeStatus
    features: Features
    prediction: str | None
    probabilities: dict[str, float]
    label: str | None
    delay: int | None
    """From the feature's time to its label's; null when no label came."""
    partition: int
    offset: int
    timestamp: int
