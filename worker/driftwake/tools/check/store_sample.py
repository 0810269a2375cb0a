"""A sample of one store's values, taken from its changelog within a bound on memory."""

from driftwake.state.changelog import Entries

MOST_BYTES = 32_000_000
_ENTRY_BYTES = 150
"""What an entry takes besides its value: its key, and its share of the dict."""
_HASHES = 1 << 64
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
"""Fibonacci hashing picks numbers at nearly even intervals, and yet follows no period that the stream may have."""


class StoreSample:
    """The latest values of the keys whose numbers hash below a limit, which is halved whenever they take too much.

    All parts of a long value have one number, so a value is in the sample whole or not at all.
    """

    def __init__(self) -> None:
        self.entries: Entries = {}
        self._limit, self._bytes = _HASHES, 0

    @property
    def whole(self) -> bool:
        """Whether it holds every value of the store."""
        return self._limit == _HASHES

    @property
    def depleted(self) -> bool:
        """Whether it was thinned for a store that has since lost most of its values."""
        return not self.whole and self._bytes < MOST_BYTES // 4

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take in the store's next changelog record."""
        if _hash(key) >= self._limit:
            return
        if (old := self.entries.pop(key, None)) is not None:
            self._bytes -= len(old) + _ENTRY_BYTES
        if value is not None:
            self.entries[key] = value
            self._bytes += len(value) + _ENTRY_BYTES
            while self._bytes > MOST_BYTES:
                self._thin()

    def _thin(self) -> None:
        self._limit //= 2
        self.entries = {key: value for key, value in self.entries.items() if _hash(key) < self._limit}
        self._bytes = sum(map(len, self.entries.values())) + _ENTRY_BYTES * len(self.entries)


def _hash(key: bytes) -> int:
    try:
        return int(key.partition(b"/")[2][:12], 16) * _GOLDEN_RATIO % _HASHES
    except ValueError:
        return 0  # Kept, so that the store's digest shows it.
