"""The hashes by which Kafka's producers choose a key's partition, and which of them fit the keys of a topic."""

from collections.abc import Callable, Collection
from typing import Literal, TypeAlias
from zlib import crc32

from confluent_kafka import fnv1a, murmur2

Partitioner: TypeAlias = Literal["murmur2", "crc32", "fnv1a"]

PARTITIONERS: dict[Partitioner, Callable[[bytes, int], int]] = {
    "murmur2": murmur2,
    "crc32": lambda key, partitions: crc32(key) % partitions,
    "fnv1a": fnv1a,
}
"""The defaults of Java's client, of librdkafka and of Sarama."""
SAMPLED_KEYS = 50
"""So many of each partition's latest records tell how its producers place keys."""


def fitting_partitioners(placed: Collection[tuple[bytes, int]], partitions: int) -> list[Partitioner]:
    """Those that put each key in the partition that comes with it.

    >>> fitting_partitioners([(b"a", 4), (b"b", 6)], 10), fitting_partitioners([(b"a", 7), (b"b", 1)], 10)
    (['murmur2'], ['crc32'])
    """
    return [name for name, hash in PARTITIONERS.items() if all(hash(key, partitions) == own for key, own in placed)]
