"""The words of a field's name, however it is spelled."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words in lower case.

    >>> words("order.createdAt"), words("CARD_ID"), words("userID2")
    (('order', 'created', 'at'), ('card', 'id'), ('user', 'id', '2'))
    """
    return tuple(word.lower() for word in _WORD.findall(name))
