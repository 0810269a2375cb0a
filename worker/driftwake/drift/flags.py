"""Drift flags as columns. They can outnumber the examples, so their numbers stay in arrays until they are encoded."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.batches import column_of, gather
from driftwake.drift.instances import InstanceRef, ObservedBatch
from driftwake.records import CAUSES, DriftFlag

_LEVELS = "below_alpha", "confirmed"
NO_CAUSE, LABEL_CHANGED, STOPPED_ARRIVING = range(3)
"""The values of a column of causes. A `below_alpha` flag has none, which is what tells the levels apart."""
_CAUSES = None, *CAUSES


class RaisedFlags(NamedTuple):
    """Flags as one level of the detector raises them."""

    refs: list[InstanceRef]
    triggers: NDArray[np.intp]
    """The row of the example that triggered each."""
    weights: NDArray[np.float64]
    phis: NDArray[np.float64]
    silences: NDArray[np.int64]
    p_values: NDArray[np.float64]
    """NaN for a `below_alpha` flag, which has none."""
    causes: NDArray[np.int64]

    @classmethod
    def concat(cls, parts: Sequence["RaisedFlags"]) -> "RaisedFlags":
        return cls(*map(_concat, zip(*parts, strict=True)))

    def where(self, kept: NDArray[np.bool_]) -> "RaisedFlags":
        columns: list[Any] = [column[kept] for column in self[1:]]
        return RaisedFlags(list(compress(self.refs, kept.tobytes())), *columns)


class FlagBatch(Struct, eq=False):
    """The flags of one detector, in the order of their triggers. Iterating gives each with its Kafka key."""

    alpha: float
    partition: int
    refs: list[InstanceRef]
    trigger_ids: list[str]
    timestamps: NDArray[np.int64]
    weights: NDArray[np.float64]
    phis: NDArray[np.float64]
    silences: NDArray[np.int64]
    p_values: NDArray[np.float64]
    causes: NDArray[np.int64]

    @classmethod
    def empty(cls) -> Self:
        integers, floats = np.empty(0, np.int64), np.empty(0)
        return cls(0.0, 0, [], [], integers, floats, floats, integers, floats, integers)

    @classmethod
    def of(cls, raised: Sequence[RaisedFlags], examples: ObservedBatch, alpha: float, partition: int) -> Self:
        """The flags that these examples triggered. Those of one trigger keep their order."""
        if not raised:
            return cls.empty()
        numbers: list[Any]
        refs, triggers, *numbers = raised[0] if len(raised) == 1 else RaisedFlags.concat(raised)
        if (triggers[1:] < triggers[:-1]).any():
            order = triggers.argsort(kind="stable")
            refs, triggers, numbers = gather(order.tolist())(refs), triggers[order], [one[order] for one in numbers]
        take = gather(triggers.tolist())
        timestamps = np.fromiter(take(examples.timestamps), np.int64, len(refs))
        return cls(alpha, partition, refs, take(examples.ids), timestamps, *numbers)

    @classmethod
    def concat(cls, batches: Iterable[Self]) -> Self:
        parts = list(filter(None, batches))
        if len(parts) < 2:
            return parts[0] if parts else cls.empty()
        columns = (_concat(column_of(parts, name)) for name in cls.__struct_fields__[2:])
        return cls(parts[0].alpha, parts[0].partition, *columns)

    @property
    def keys(self) -> list[bytes | None]:
        """The key of each flagged instance's feature."""
        return column_of(self.refs, "key")

    @property
    def confirmed(self) -> NDArray[np.bool_]:
        return self.causes > NO_CAUSE

    def records(self) -> list[DriftFlag]:
        return list(map(DriftFlag, *self.columns()))

    def columns(self) -> tuple[list[Any], ...]:
        """A column for each field of a `DriftFlag`."""
        confirmed, p_values = self.confirmed, self.p_values.astype(object)
        p_values[~confirmed] = None
        return (
            column_of(self.refs, "id"),
            column_of(self.refs, "label"),
            gather(confirmed.tolist())(_LEVELS),
            self.weights.tolist(),
            [self.alpha] * len(self),
            self.phis.tolist(),
            self.silences.tolist(),
            p_values.tolist(),
            self.trigger_ids,
            [self.partition] * len(self),
            self.timestamps.tolist(),
            column_of(self.refs, "timestamp"),
            gather(self.causes.tolist())(_CAUSES),
        )

    def __len__(self) -> int:
        return len(self.refs)

    def __iter__(self) -> Iterator[tuple[bytes | None, DriftFlag]]:
        return zip(self.keys, self.records(), strict=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FlagBatch) and list(self) == list(other)


def _concat(parts: Sequence[Any]) -> Any:
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts)
