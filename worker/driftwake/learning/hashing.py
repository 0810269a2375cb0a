"""64-bit hashing for the hashing trick. Stored tables are addressed by these hashes, so they are part of the format."""

import zlib

import numpy as np

from driftwake.learning.jit import inline_kernel

_OFFSET = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


@inline_kernel
def combine(first: np.integer | int, second: np.integer | int) -> np.uint64:
    """The hash of an ordered pair of hashes or of numbers that are not negative."""
    mixed = (np.uint64(first) + _OFFSET) * _MULTIPLIER
    mixed = (mixed ^ (mixed >> _HALF) ^ np.uint64(second)) * _MULTIPLIER
    return mixed ^ (mixed >> _HALF)


def hash_name(name: str) -> int:
    """The hash of a feature's name."""
    return zlib.crc32(name.encode(errors="surrogatepass"))
