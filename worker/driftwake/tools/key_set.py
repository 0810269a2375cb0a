"""A compact set of changelog keys."""

import re
from collections.abc import Collection, Iterator

from driftwake.state.changelog import store_of

_STORE_KEY = re.compile(rb"([a-z]+/)([0-9a-f]{12})(\+\d+|)")
_PAGE_BITS = 1024
_MOST_OTHER_KEYS = 100_000


class KeySet:
    """The keys that have a value in one changelog partition.

    A store numbers its keys in sequence, so they are kept as paged bitmaps: 50,000,000 in a row take about 13 MB.

    >>> keys = KeySet()
    >>> keys.apply(b"label/00000000002a+1", b"value")
    >>> list(keys)
    [b'label/00000000002a+1']
    """

    def __init__(self) -> None:
        self._pages: dict[tuple[bytes, bytes, int], int] = {}
        """By the key's prefix, its suffix and the page's number. None is empty."""
        self.others: dict[bytes, None] = {}
        """The keys that are no store's."""
        self.overflowed = False
        """Whether there were too many of those to keep."""

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take in the changelog's next record."""
        if (match := _STORE_KEY.fullmatch(key)) is not None:
            page, bit = _locate(match)
            bits = self._pages.get(page, 0)
            if bits := bits & ~bit if value is None else bits | bit:
                self._pages[page] = bits
            else:
                self._pages.pop(page, None)
        elif value is None:
            self.others.pop(key, None)
        elif len(self.others) < _MOST_OTHER_KEYS:
            self.others[key] = None
        else:
            self.overflowed = True

    @property
    def has_store_keys(self) -> bool:
        return bool(self._pages)

    def __bool__(self) -> bool:
        return bool(self._pages or self.others)

    def __contains__(self, key: bytes) -> bool:
        if (match := _STORE_KEY.fullmatch(key)) is None:
            return key in self.others
        page, bit = _locate(match)
        return bool(self._pages.get(page, 0) & bit)

    def __iter__(self) -> Iterator[bytes]:
        yield from self.others
        for page in self._pages:
            yield from self._keys_in(page)

    def of_stores(self, stores: Collection[str]) -> Iterator[bytes]:
        """The keys of these stores, with no time spent on those of the rest."""
        yield from (key for key in self.others if store_of(key) in stores)
        for page in self._pages:
            if store_of(page[0]) in stores:
                yield from self._keys_in(page)

    def _keys_in(self, page: tuple[bytes, bytes, int]) -> list[bytes]:
        prefix, suffix, number = page
        digits = enumerate(reversed(f"{self._pages[page]:b}"), number * _PAGE_BITS)
        return [b"%b%012x%b" % (prefix, one, suffix) for one, digit in digits if digit == "1"]


def _locate(match: re.Match[bytes]) -> tuple[tuple[bytes, bytes, int], int]:
    """A key's page, and its bit there as a mask."""
    prefix, digits, suffix = match.groups()
    page, bit = divmod(int(digits, 16), _PAGE_BITS)
    return (prefix, suffix, page), 1 << bit
