"""Batches of records as columns: what decoders, stages and encoders pass to one another.

A column is a plain list, so work on it is a slice, a `map` or a NumPy call. Iterating over a batch gives its records
one at a time, which is for tools and tests.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import compress, repeat
from operator import attrgetter, eq, iadd, itemgetter, setitem
from typing import Any, ClassVar, Generic, Self, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from driftwake.probabilities import Probabilities, as_dicts
from driftwake.records import (
    Feature,
    Features,
    Input,
    Label,
    Outcome,
    OutcomeStatus,
    Prediction,
    Reason,
    Rejection,
    SkippedChange,
    Tombstone,
)

T = TypeVar("T")

FEATURE, LABEL, UNUSABLE = range(3)
"""The values of `InputBatch.kinds`."""


def gather(rows: Sequence[Any]) -> Callable[[Any], list[Any]]:
    """A function that takes these rows from a column, or these keys from a dict.

    >>> gather([2, 0])("abc"), gather([1])("abc"), gather([])("abc")
    (['c', 'a'], ['b'], [])
    """
    if len(rows) < 2:
        return lambda column: [column[row] for row in rows]
    getter = itemgetter(*rows)
    return lambda column: list(getter(column))


def column_of(records: Iterable[object], field: str) -> list[Any]:
    """One field of each record."""
    return list(map(attrgetter(field), records))


def concatenated(columns: Iterable[Iterable[T]]) -> list[T]:
    """A new column of these, end to end."""
    return reduce(iadd, columns, [])


def to_dicts(names: Sequence[str], columns: Iterable[Iterable[T]], size: int) -> list[dict[str, T]]:
    """A dict for each of `size` rows. Filling copies of one dict takes half the time of building each.

    >>> to_dicts(["a", "b"], [[1, 2], [3, 4]], 2)
    [{'a': 1, 'b': 3}, {'a': 2, 'b': 4}]
    """
    rows: list[Any] = list(map(dict.copy, repeat(dict.fromkeys(names), size)))
    for name, column in zip(names, columns, strict=True):
        deque(map(setitem, rows, repeat(name), column), maxlen=0)
    return rows


class Columns(Struct):
    """The base of a batch whose fields are lists of one length. Batches share columns, so none is ever edited."""

    @classmethod
    def empty(cls) -> Self:
        return cls(*[[] for _ in cls.__struct_fields__])

    @classmethod
    def of(cls, records: Sequence[Struct]) -> Self:
        """The batch of records whose fields are in the order of the columns."""
        return cls(*map(list, zip(*map(astuple, records), strict=True))) if records else cls.empty()

    @classmethod
    def concat(cls, batches: Iterable[Self]) -> Self:
        parts = list(filter(None, batches))
        if len(parts) < 2:
            return parts[0] if parts else cls.empty()
        return cls(*map(concatenated, zip(*map(astuple, parts), strict=True)))

    def __len__(self) -> int:
        return len(getattr(self, self.__struct_fields__[0]))

    def slice(self, start: int, stop: int | None = None) -> Self:
        if start == 0 and (stop is None or stop >= len(self)):
            return self
        return type(self)(*[column[start:stop] for column in astuple(self)])

    def take(self, rows: Sequence[int]) -> Self:
        return type(self)(*map(gather(rows), astuple(self)))

    def where(self, mask: Sequence[object]) -> Self:
        return type(self)(*[list(compress(column, mask)) for column in astuple(self)])


class FeatureBatch(Columns):
    """`Feature` records."""

    ids: list[str]
    features: list[Features]
    keys: list[bytes | None]
    offsets: list[int]
    timestamps: list[int]
    passthrough: list[Features | None]
    scores: list[float | None]


class LabelBatch(Columns):
    """`Label` records."""

    ids: list[str]
    labels: list[str]
    keys: list[bytes | None]
    offsets: list[int]
    timestamps: list[int]
    values: list[bytes | None]
    from_snapshot: list[bool]


_KINDS = {Feature: FEATURE, Label: LABEL, Tombstone: UNUSABLE, SkippedChange: UNUSABLE, Rejection: UNUSABLE}


class InputBatch(Struct):
    """Decoded records of one input or both. Each kind has its own columns, and `kinds` gives their order."""

    kinds: list[int]
    features: FeatureBatch
    labels: LabelBatch
    unusable: list[Tombstone | Rejection]

    @classmethod
    def empty(cls) -> Self:
        return cls([], FeatureBatch.empty(), LabelBatch.empty(), [])

    @classmethod
    def of(cls, records: Iterable[Input]) -> Self:
        """The batch of these records, in their order."""
        kinds: list[int] = []
        by_kind: tuple[list[Any], ...] = [], [], []
        for record in records:
            kinds.append(kind := _KINDS[type(record)])
            by_kind[kind].append(record)
        return cls(kinds, FeatureBatch.of(by_kind[FEATURE]), LabelBatch.of(by_kind[LABEL]), by_kind[UNUSABLE])

    @classmethod
    def of_one_side(cls, records: FeatureBatch | LabelBatch) -> Self:
        if isinstance(records, FeatureBatch):
            return cls([FEATURE] * len(records), records, LabelBatch.empty(), [])
        return cls([LABEL] * len(records), FeatureBatch.empty(), records, [])

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        return cls(
            concatenated(batch.kinds for batch in batches),
            FeatureBatch.concat(batch.features for batch in batches),
            LabelBatch.concat(batch.labels for batch in batches),
            concatenated(batch.unusable for batch in batches),
        )

    @classmethod
    def interleave(cls, features: Self, labels: Self, sides: list[int]) -> Self:
        """One batch from a batch of each input. `sides` says, for each position, whose next record goes there."""
        if not (features.unusable or labels.unusable):
            return cls(sides, features.features, labels.labels, [])
        kinds = _interleave(sides, features.kinds, labels.kinds)
        unusable_sides = [side for side, kind in zip(sides, kinds, strict=True) if kind == UNUSABLE]
        unusable = _interleave(unusable_sides, features.unusable, labels.unusable)
        return cls(kinds, features.features, labels.labels, unusable)

    def __len__(self) -> int:
        return len(self.kinds)

    def __iter__(self) -> Iterator[Input]:
        features, labels = map(Feature, *astuple(self.features)), map(Label, *astuple(self.labels))
        return iter(_interleave(self.kinds, features, labels, self.unusable))

    def in_order(self, features: Iterable[T], labels: Iterable[T], unusable: Iterable[T]) -> list[T]:
        """One column over all records, from a column for each kind."""
        return _interleave(self.kinds, features, labels, unusable)

    def of_kind(self, kind: int, column: Iterable[T]) -> Iterator[T]:
        """Of a column over all records, the items of one kind. It undoes `in_order`."""
        return compress(column, map(eq, self.kinds, repeat(kind)))

    def offsets(self) -> list[int]:
        return self.in_order(self.features.offsets, self.labels.offsets, column_of(self.unusable, "offset"))

    def unseen(self, offset: int) -> tuple[Self, int]:
        """Of one partition's records, those from `offset` on that repeat no earlier one. Also the offset after them."""
        offsets = self.offsets()
        if not offsets or (offsets[0] >= offset and offsets == sorted(set(offsets))):
            return self, offsets[-1] + 1 if offsets else offset
        records = []
        for record in self:
            if record.offset >= offset:
                offset = record.offset + 1
                records.append(record)
        return self.of(records), offset

    def take_each(self, selections: Iterable[Sequence[int]]) -> Iterator[Self]:
        """For each list of positions, the records at them, in that order."""
        in_own_column = self.in_order(*[range(len(self))] * 3)
        for select in map(gather, selections):
            kinds, rows = select(self.kinds), select(in_own_column)
            features, labels, unusable = (list(compress(rows, map(eq, kinds, repeat(kind)))) for kind in range(3))
            yield type(self)(
                kinds, self.features.take(features), self.labels.take(labels), gather(unusable)(self.unusable)
            )

    def split(self, count: int) -> tuple[Self, Self]:
        """The first `count` records, and the rest."""
        if count >= len(self):
            return self, self.empty()
        return self.slice(0, count), self.slice(count, len(self))

    def slice(self, start: int, stop: int) -> Self:
        if start == 0 and stop >= len(self.kinds):
            return self
        kinds = self.kinds[start:stop]
        if len(self.features.ids) == len(self.kinds):
            return type(self)(kinds, self.features.slice(start, stop), self.labels, [])
        if len(self.labels.ids) == len(self.kinds):
            return type(self)(kinds, self.features, self.labels.slice(start, stop), [])
        before = self.kinds[:start]
        feature, label = before.count(FEATURE), before.count(LABEL)
        features = self.features.slice(feature, feature + kinds.count(FEATURE))
        labels = self.labels.slice(label, label + kinds.count(LABEL))
        return type(self)(kinds, features, labels, self.unusable[start - feature - label :][: kinds.count(UNUSABLE)])


def _interleave(sources: Sequence[int], *columns: Iterable[T]) -> list[T]:
    iterators = [iter(column) for column in columns]
    return list(map(next, map(iterators.__getitem__, sources)))


class RoutedBatch(Struct):
    """Records of several partitions in one order, as a file holds them."""

    partitions: list[int]
    inputs: InputBatch

    @classmethod
    def of(cls, records: Sequence[tuple[int, Input]]) -> Self:
        """The batch of these records, each with its partition."""
        return cls([partition for partition, _ in records], InputBatch.of(record for _, record in records))

    def __len__(self) -> int:
        return len(self.partitions)

    def __iter__(self) -> Iterator[tuple[int, Input]]:
        return zip(self.partitions, self.inputs, strict=True)

    def by_partition(self) -> dict[int, InputBatch]:
        """The records of each partition that has any."""
        inputs, present = self.inputs, set(self.partitions)
        if len(present) == 1:
            return {present.pop(): inputs}
        rows: dict[int, list[int]] = {partition: [] for partition in present}
        for row, partition in enumerate(self.partitions):
            rows[partition].append(row)
        return dict(zip(rows, inputs.take_each(rows.values()), strict=True))


class KeyedBatch(Columns, Generic[T]):
    """The base of a batch of output records: the Kafka keys, then the record's fields in order.

    Each has a column `probabilities`.
    """

    record_type: ClassVar[Callable[..., Any]]
    keys: list[bytes | None]
    """The key of each record's feature."""

    def records(self) -> list[T]:
        return self.records_with(as_dicts(attrgetter("probabilities")(self)))

    def records_with(self, probabilities: Sequence[object]) -> list[T]:
        """The records with these values as their probabilities, for an encoder that has its own form of them."""
        return list(map(type(self).record_type, *astuple(replace(self, probabilities=probabilities))[1:]))

    def __iter__(self) -> Iterator[tuple[bytes | None, T]]:
        return zip(self.keys, self.records(), strict=True)


class PredictionBatch(KeyedBatch[Prediction]):
    record_type = Prediction
    ids: list[str]
    labels: list[str | None]
    probabilities: list[Probabilities]
    partitions: list[int]
    offsets: list[int]
    timestamps: list[int]
    label_offsets: list[int]
    model_versions: list[int]
    passthrough: list[Features | None]
    episodes: list[int | None]
    thresholds: list[float | None]
    reasons: list[list[Reason] | None]


class OutcomeBatch(KeyedBatch[Outcome]):
    record_type = Outcome
    ids: list[str]
    statuses: list[OutcomeStatus]
    features: list[Features]
    predictions: list[str | None]
    probabilities: list[Probabilities]
    labels: list[str | None]
    delays: list[int | None]
    partitions: list[int]
    offsets: list[int]
    timestamps: list[int]
