"""An input partition and an offset in one number, by which the shared task's join knows where a record came from."""

_OFFSET_BITS = 48


def pack_offsets(partition: int, offsets: list[int]) -> list[int]:
    return list(map(((partition + 1) << _OFFSET_BITS).__add__, offsets))


def unpack_offset(packed: int) -> tuple[int | None, int]:
    """The partition and the offset. An offset that was never packed has no partition.

    >>> unpack_offset(pack_offsets(3, [7])[0]), unpack_offset(7)
    ((3, 7), (None, 7))
    """
    partition, offset = divmod(packed, 1 << _OFFSET_BITS)
    return partition - 1 if partition else None, offset


def unpack_offsets(packed: list[int]) -> tuple[list[int], list[int]]:
    """The partitions and the offsets of a column that was packed."""
    return [(one >> _OFFSET_BITS) - 1 for one in packed], [one % (1 << _OFFSET_BITS) for one in packed]
