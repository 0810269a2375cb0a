"""The CRC-32 of many texts at once, with no Python call for each."""

import zlib
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.feature_table import checksums
from driftwake.learning.jit import compact_kernel

_ONES = 0xFFFFFFFF
_TABLE = np.array([zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)], np.uint32)


def crc32_of(texts: Collection[str]) -> NDArray[np.uint32]:
    """`checksums`, several times quicker.

    >>> [crc32_of(texts).tolist() == checksums(texts).tolist() for texts in ([], [""], ["a", "", "é𝄞"], ["a\\0b", "c"])]
    [True, True, True, True]
    """
    found = np.empty(len(texts), np.uint32)
    joined = np.frombuffer("\0".join(texts).encode() + b"\0", np.uint8)
    return found if _fill(joined, found) == len(texts) else checksums(texts)


@compact_kernel
def _fill(joined: NDArray[np.uint8], found: NDArray[np.uint32]) -> int:
    """Fill `found` from texts that each end in a zero byte, and count them. They are more if one holds a zero."""
    count, crc = 0, _ONES
    for byte in joined:
        if count < len(found):
            found[count] = crc ^ _ONES
        following = _TABLE[(crc ^ byte) & 255] ^ crc >> 8
        count, crc = count + (byte == 0), following if byte else _ONES
    return count
