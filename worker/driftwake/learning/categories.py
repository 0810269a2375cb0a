"""The string values of a batch of records, hashed, so that a feature needs no column for each of its values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import Categories
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.hashing import combine, hash_name
from driftwake.learning.jit import noalloc_kernel


class Strings(NamedTuple):
    """The string values of some records. Those of record n are `starts[n]` to `starts[n + 1]`."""

    starts: NDArray[np.int64]
    names: NDArray[np.uint64]
    """The hash of each one's feature."""
    values: list[str]
    points: NDArray[np.uint32]
    bounds: NDArray[np.int64]
    """`points` and `bounds` are the `code_points` of the values."""


def find_strings(table: FeatureTable) -> Strings:
    starts, features, values = table.strings
    hashes = np.fromiter(map(hash_name, table.names), np.uint64)
    return Strings(starts, hashes[features], values, *code_points(values))


def code_points(values: list[str]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """The characters of all the values, and where each value starts among them, with the end last."""
    starts = np.zeros(len(values) + 1, np.int64)
    np.fromiter(map(len, values), np.int64, len(values)).cumsum(out=starts[1:])
    return np.frombuffer("".join(values).encode("utf-32-le", "surrogatepass"), "<u4"), starts


def hash_categories(strings: Strings) -> Categories:
    categories = Categories(strings.starts, strings.names.copy(), np.empty(len(strings.names), np.uint64))
    _hash_and_sort(*categories, strings.points, strings.bounds)
    return categories


@noalloc_kernel
def _hash_and_sort(
    starts: NDArray[np.int64],
    names: NDArray[np.uint64],
    keys: NDArray[np.uint64],
    points: NDArray[np.uint32],
    bounds: NDArray[np.int64],
) -> None:
    for value in range(len(keys)):
        key = combine(names[value], np.uint64(bounds[value + 1] - bounds[value]))
        for at in range(bounds[value], bounds[value + 1]):
            key = combine(key, np.uint64(points[at]))
        keys[value] = key
    # Shellsort by name, and by key where two names have the same hash.
    for record in range(len(starts) - 1):
        first, stop, gap = starts[record], starts[record + 1], 1
        while gap < (stop - first) // 9:
            gap = 3 * gap + 1
        while gap:
            for value in range(first + gap, stop):
                name, key, at = names[value], keys[value], value - gap
                while at >= first and (names[at] > name or (names[at] == name and keys[at] > key)):
                    names[at + gap], keys[at + gap] = names[at], keys[at]
                    at -= gap
                names[at + gap], keys[at + gap] = name, key
            gap //= 3
