"""An input partition and an offset in one number, by which the shared task's join knows where a record came from."""

from operator import or_

from msgspec import structs

from driftwake.batches import FEATURE, LABEL, UNUSABLE, InputBatch, RoutedBatch
from driftwake.records import Rejection

_OFFSET_BITS = 48


def with_packed_offsets(batch: RoutedBatch) -> InputBatch:
    """The records with their partitions: in the offsets of features and labels, and in a field of each rejection."""
    inputs, partitions = batch.inputs, batch.partitions
    bases = {partition: pack_offset(partition, 0) for partition in set(partitions)}

    def packed(kind: int, offsets: list[int]) -> list[int]:
        return list(map(or_, map(bases.__getitem__, inputs.of_kind(kind, partitions)), offsets))

    return InputBatch(
        inputs.kinds,
        structs.replace(inputs.features, offsets=packed(FEATURE, inputs.features.offsets)),
        structs.replace(inputs.labels, offsets=packed(LABEL, inputs.labels.offsets)),
        [
            structs.replace(one, partition=partition) if isinstance(one, Rejection) else one
            for one, partition in zip(inputs.unusable, inputs.of_kind(UNUSABLE, partitions), strict=False)
        ],
    )


def pack_offset(partition: int, offset: int) -> int:
    """The inverse of `unpack_offset`."""
    return (partition + 1) << _OFFSET_BITS | offset


def unpack_offset(packed: int) -> tuple[int | None, int]:
    """The partition and the offset. An offset that was never packed has no partition.

    >>> unpack_offset(4 * 2**48 + 7), unpack_offset(7)
    ((3, 7), (None, 7))
    """
    partition, offset = divmod(packed, 1 << _OFFSET_BITS)
    return partition - 1 if partition else None, offset


def unpack_offsets(packed: list[int]) -> tuple[list[int], list[int]]:
    """The partitions and the offsets of a column that was packed."""
    return [(one >> _OFFSET_BITS) - 1 for one in packed], [one % (1 << _OFFSET_BITS) for one in packed]
