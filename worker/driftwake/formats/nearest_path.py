"""Finds the path in a record that is most like one that the record lacks."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from driftwake.formats.paths import look_up

_MAX_PATHS = 1000
_MAX_FIELDS = 200
"""Of one object, so that a wide one does not use up the search."""
_MAX_ITEMS = 3
_MAX_PATH_LENGTH = 120
_LEAST_SIMILARITY = 0.4
_SEPARATORS = re.compile(r"[\W_]+")


def nearest_path(document: object, wanted: Iterable[str], *, nested: bool = False) -> str | None:
    """The path of a value that is spelled most like one of `wanted`, or else the longest start of one that exists.

    With `nested`, the value is an object or a list. The work is bounded, whatever the record's size.

    >>> nearest_path({"order": {"id": 1, "createdAt": 5}}, ["order.created_at"])
    'order.createdAt'
    >>> nearest_path({"order": {"id": 1}}, ["order.created_at"])
    'order'
    """
    wanted = tuple(wanted)
    start = max((_existing_start(document, path) for path in wanted), key=len)
    found = tuple(
        path
        for path, value in islice(_walk(document, start), _MAX_PATHS)
        if isinstance(value, dict | list) == nested and value is not None and path not in wanted
    )
    return _most_similar(wanted, found) or start or None


def _existing_start(document: object, path: str) -> str:
    while path := path.rpartition(".")[0]:
        if isinstance(look_up(document, path), dict | list):
            break
    return path


def _walk(document: object, start: str) -> Iterator[tuple[str, Any]]:
    """Paths and their values, breadth first, beginning with the fields at `start`."""
    queue = deque([(start + ".", look_up(document, start))] if start else [])
    queue.append(("", document))
    while queue:
        prefix, parent = queue.popleft()
        for name, value in _children(parent):
            if len(prefix) + len(name) <= _MAX_PATH_LENGTH:
                yield (path := prefix + name), value
                if path != start and isinstance(value, dict | list):
                    queue.append((path + ".", value))


def _children(parent: object) -> Iterable[tuple[str, Any]]:
    if isinstance(parent, dict):
        return islice(parent.items(), _MAX_FIELDS)
    return [(str(index), item) for index, item in enumerate(parent[:_MAX_ITEMS])] if isinstance(parent, list) else ()


@lru_cache(16)  # A producer's mistake gives many records of one shape.
def _most_similar(wanted: tuple[str, ...], found: tuple[str, ...]) -> str | None:
    """By the last name, with the whole path to settle a tie."""
    by_name = {
        (one, path): _similarity(one.rpartition(".")[2], path.rpartition(".")[2]) for path in found for one in wanted
    }
    if (best := max(by_name.values(), default=0.0)) < _LEAST_SIMILARITY:
        return None
    return max((pair for pair, score in by_name.items() if score == best), key=lambda pair: _similarity(*pair))[1]


def _similarity(one: str, other: str) -> float:
    """The Dice coefficient of the letter pairs, ignoring case and punctuation. Unlike difflib, it takes linear time."""
    ours, theirs = _letter_pairs(one), _letter_pairs(other)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))


@lru_cache(256)
def _letter_pairs(name: str) -> frozenset[tuple[str, str]]:
    return frozenset(pairwise(f" {_SEPARATORS.sub('', name).casefold()} "))
