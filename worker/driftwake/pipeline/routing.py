"""The partition that a key belongs to, as Kafka's Java producer chooses it."""

_MASK = 0xFFFFFFFF
_M = 0x5BD1E995


def partition_for(key: bytes, partitions: int) -> int:
    """
    >>> partition_for(b"order-17", 1)
    0
    """
    return (murmur2(key) & 0x7FFFFFFF) % partitions if partitions > 1 else 0


def murmur2(data: bytes) -> int:
    """The 32-bit MurmurHash2 of `data`, with Kafka's seed."""
    whole = len(data) & ~3
    state = 0x9747B28C ^ len(data)
    for start in range(0, whole, 4):
        word = int.from_bytes(data[start : start + 4], "little") * _M & _MASK
        state = (state * _M ^ (word ^ word >> 24) * _M) & _MASK
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * _M & _MASK
    state = (state ^ state >> 13) * _M & _MASK
    return state ^ state >> 15
