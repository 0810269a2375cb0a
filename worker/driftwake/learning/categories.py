"""The string values of a batch of records, hashed, so that a feature needs no column for each of its values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import Categories
from driftwake.learning.hashing import combine, hash_name
from driftwake.learning.jit import inline_kernel, kernel
from driftwake.records import Features


class Strings(NamedTuple):
    """The string values of some records. Those of record n are `starts[n]` to `starts[n + 1]` of the other fields."""

    starts: NDArray[np.int64]
    names: NDArray[np.uint64]
    """The hash of each one's feature."""
    values: list[str]


def find_strings(records: list[Features]) -> Strings:
    if _all_numbers(records):
        return Strings(np.zeros(len(records) + 1, np.int64), np.zeros(0, np.uint64), [])
    starts, names, values = [0], [], []
    for record in records:
        for name, value in record.items():
            if isinstance(value, str):
                names.append(name)
                values.append(value)
        starts.append(len(names))
    hashes = {name: hash_name(name) for name in set(names)}
    return Strings(np.array(starts, np.int64), np.array(list(map(hashes.__getitem__, names)), np.uint64), values)


def _all_numbers(records: list[Features]) -> bool:
    """Adding the values up tells this in a tenth of the time that asking each for its type takes."""
    try:
        sum(map(sum, map(dict.values, records)))  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        return False
    return True


def code_points(values: list[str]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """The characters of all the values, and where each value starts among them, with the end last."""
    starts = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=starts[1:])
    return np.frombuffer("".join(values).encode("utf-32-le", "surrogatepass"), "<u4"), starts


def hash_categories(strings: Strings) -> Categories:
    categories = Categories(strings.starts, strings.names.copy(), np.empty(len(strings.names), np.uint64))
    _hash_and_sort(categories, *code_points(strings.values))
    return categories


@kernel
def _hash_and_sort(categories: Categories, points: NDArray[np.uint32], bounds: NDArray[np.int64]) -> None:
    starts, names, keys = categories
    for record in range(len(starts) - 1):
        for value in range(starts[record], starts[record + 1]):
            key = combine(names[value], bounds[value + 1] - bounds[value])
            for at in range(bounds[value], bounds[value + 1]):
                key = combine(key, points[at])
            keys[value] = key
        _sort(names[starts[record] : starts[record + 1]], keys[starts[record] : starts[record + 1]])


@inline_kernel
def _sort(names: NDArray[np.uint64], keys: NDArray[np.uint64]) -> None:
    """Shellsort by name, and by key where two names have the same hash."""
    gap = 1
    while gap < len(names) // 9:
        gap = 3 * gap + 1
    while gap:
        for value in range(gap, len(names)):
            name, key, place = names[value], keys[value], value
            while place >= gap and (names[place - gap], keys[place - gap]) > (name, key):
                names[place], keys[place] = names[place - gap], keys[place - gap]
                place -= gap
            names[place], keys[place] = name, key
        gap //= 3
