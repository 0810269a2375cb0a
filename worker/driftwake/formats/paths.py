"""Dotted paths into a parsed record."""

from itertools import repeat
from operator import contains, itemgetter
from typing import Any


def look_up(document: object, path: str, absent: object = None) -> Any:
    """The value at a dotted path, or `absent`. A name may itself hold dots.

    >>> look_up({"a": [{"b.c": 1}]}, "a.0.b.c")
    1
    """
    if isinstance(document, dict) and path in document:
        return document[path]
    if isinstance(document, list):
        head, dot, rest = path.partition(".")
        if not head.isdecimal() or int(head) >= len(document):
            return absent
        return look_up(document[int(head)], rest, absent) if dot else document[int(head)]
    if not isinstance(document, dict):
        return absent
    cut = -1
    while (cut := path.find(".", cut + 1)) >= 0:
        if path[:cut] in document:
            return look_up(document[path[:cut]], path[cut + 1 :], absent)
    return absent


def look_up_all(documents: list[Any], path: str) -> list[Any]:
    """`look_up` in each document.

    >>> look_up_all([{"a": {"b": 1}}, {"a": {}}], "a.b")
    [1, None]
    """
    if set(map(type, documents)) == {dict}:
        head, dot, rest = path.partition(".")
        if not dot:
            return list(map(dict.get, documents, repeat(path)))
        if all(map(contains, documents, repeat(head))) and not any(map(contains, documents, repeat(path))):
            return look_up_all(list(map(itemgetter(head), documents)), rest)
    return list(map(look_up, documents, repeat(path)))
