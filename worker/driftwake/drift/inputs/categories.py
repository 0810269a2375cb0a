"""The baseline of a column's categories: the shares of the common ones, and a filter of all that have been seen."""

from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.drift.inputs.deviations import FEWEST_WINDOWS, Deviation, stabilized
from driftwake.drift.inputs.envelope import Envelope
from driftwake.drift.inputs.summary import FEWEST_VALUES, ColumnSummary, is_among
from driftwake.drift.segments import Condition
from driftwake.learning.jit import compact_kernel

_KNOWN_CATEGORIES = 256
_FILTER_BYTES = 2**16 // 8
_NEW_MARGIN = 0.1
_RISE_MARGIN = 0.25
_UNSEEN_SHARE, _UNSEEN_MARGIN = 0.9, 0.3
_RECENT_WINDOWS = 5
_RENAMED_COUNT = 7
"""A renamed category is expected at least so often in the windows that lack it."""
_RENAMED_SHARE = 0.025
"""Below this share, a new name must also be commoner than any category has been on its arrival."""
_VANISHED_SHARE = 0.1


class Novelty(NamedTuple):
    """How new a window was when it came."""

    unseen: float = 0.0
    """The share of its distinct texts that had not been seen."""
    newcomer: float = 0.0
    """The share of its texts that the commonest unknown category had."""


_ALL_NEW = Novelty(1.0)


class _Category(Struct, array_like=True, gc=False):
    first: int
    last: int
    """The numbers of the first and the last window in which it was repeated."""
    windows: int = 0
    total: float = 0.0
    """The sum of its shares, and below, the largest."""
    peak: float = 0.0


class CategoryBaseline(Struct, array_like=True):
    """Finds a category that is new, renamed, far more common or gone, and a column whose values are all new."""

    windows: int = 0
    returning: int = 0
    """The windows in which a value came back after another. A date, a weekday or a unique id has few."""
    known: dict[str, _Category] = {}
    seen: bytearray = bytearray()
    """A Bloom filter with one hash."""
    unseen: list[float] = []
    """`Novelty.unseen` of the latest windows."""
    newcomers: Envelope = field(default_factory=Envelope)

    def __post_init__(self) -> None:
        if len(self.seen) != (_FILTER_BYTES if self.windows else 0):
            raise ValueError("a filter of categories has the wrong size")

    @property
    def is_mixed(self) -> bool:
        """Whether the categories come in any order, and not in one run each, as dates and weekdays do."""
        return self.windows >= FEWEST_WINDOWS and 4 * self.returning >= self.windows

    def novelty(self, window: ColumnSummary, unusual: Collection[object]) -> Novelty:
        """The `unusual` categories, which have been reported, are left out."""
        if not (window.fingerprints and self.windows):
            return _ALL_NEW
        hashes = np.frombuffer(window.fingerprints, "<u2")
        seen = probe_filter(np.frombuffer(self.seen, np.uint8), hashes, False)
        known, counts = self.known, window.categories
        newcomer = next((counts[text] for text in counts if text not in known and text not in unusual), 0)
        return Novelty(1 - seen / len(hashes), newcomer / window.texts)

    def learn(self, window: ColumnSummary, novelty: Novelty, unusual: Collection[object]) -> None:
        """Take a window as usual, but for its `unusual` categories."""
        if not window.fingerprints:
            return
        self.windows = number = self.windows + 1
        self.returning += window.changes >= window.distinct
        self.unseen = [*self.unseen[1 - _RECENT_WINDOWS :], novelty.unseen]
        if novelty.newcomer not in [window.categories.get(str(text), 0) / window.texts for text in unusual]:
            self.newcomers.add_one(novelty.newcomer)
        if novelty.unseen:
            self.seen = self.seen or bytearray(_FILTER_BYTES)
            probe_filter(np.frombuffer(self.seen, np.uint8), np.frombuffer(window.fingerprints, "<u2"), True)
        known, texts = self.known, window.texts
        for text, count in window.categories.items():
            if text in unusual:
                continue
            category = known.get(text) or known.setdefault(text, _Category(number, number))
            category.last = number
            category.windows += 1
            category.total += (share := count / texts)
            if share > category.peak:
                category.peak = share
        if len(known) > _KNOWN_CATEGORIES:
            ranked = sorted(known, key=lambda text: known[text].peak / (number - known[text].last + 100) ** 0.5)
            for text in ranked[: len(known) - _KNOWN_CATEGORIES * 3 // 4]:
                del known[text]

    def start_period(self) -> None:
        self.newcomers.start_period()

    def deviations(self, name: str, window: ColumnSummary, novelty: Novelty) -> list[Deviation]:
        if not window.fingerprints or self.windows < FEWEST_WINDOWS:
            return []
        all_new = window.distinct >= FEWEST_VALUES and novelty.unseen >= _UNSEEN_SHARE
        if all_new and stabilized(novelty.unseen) > stabilized(max(self.unseen)) + _UNSEEN_MARGIN:
            return [Deviation("unseen_categories", Condition(name, missing=True, negated=True))]
        if not self.is_mixed and window.changes < window.distinct + 4:
            return []
        found = []
        usual = stabilized(self._largest_newcomer())
        for text, count in window.categories.items():
            share, category = count / window.texts, self.known.get(text)
            if share < 0.04:
                break
            if category is None:
                if stabilized(share) > usual + _NEW_MARGIN:
                    found.append(Deviation("new_category", Condition(name, (text,)), text))
            elif share > category.peak and stabilized(share) > stabilized(category.peak) + _RISE_MARGIN + usual:
                found.append(Deviation("category_rose", Condition(name, (text,)), text))
        return found

    def vanished(self, name: str, windows: Sequence[ColumnSummary]) -> list[Deviation]:
        """The common categories that every usual window has had, and that these windows lack."""
        if len(self.known) > _KNOWN_CATEGORIES // 2 or not all(window.fingerprints for window in windows):
            return []
        least, latest = _VANISHED_SHARE * self.windows, windows[-1].categories
        common = [text for text, one in self.known.items() if one.total >= least and one.windows == self.windows]
        gone = [text for text in common if text not in latest and _lack(windows, text)]
        return [Deviation("category_vanished", Condition(name, (text,)), text) for text in gone]

    def renamed(self, name: str, windows: Sequence[ColumnSummary], taken: Collection[str]) -> list[Deviation]:
        """New categories in these windows, each with a regular one of about its share that they lack.

        No category in `taken` is paired again.
        """
        counts: dict[str, int] = {}
        for window in windows:
            for text in filterfalse(self.known.__contains__, window.categories):
                counts[text] = counts.get(text, 0) + window.categories[text]
        if max(counts.values(), default=0) < _RENAMED_COUNT:
            return []
        texts = sum(window.texts for window in windows)
        least = max(_RENAMED_COUNT, texts * min(self._largest_newcomer(), _RENAMED_SHARE))
        new = sorted((-count, text) for text, count in counts.items() if count >= least)
        if not new or not all(window.fingerprints for window in windows):
            return []
        gone = {
            text: expected
            for text, one in self.known.items()
            if one.windows >= max(0.4 * (age := self.windows - one.first + 1), 5)
            and one.last >= self.windows - _RECENT_WINDOWS
            and (expected := one.total / age * texts) >= _RENAMED_COUNT
            and text not in taken
            and _lack(windows, text)
        }
        found = []
        for count, text in new:
            if text in taken or not gone or sum(_lack([window], text) for window in windows) > len(windows) // 4:
                continue
            old = min(gone, key=lambda one: (one.casefold() != text.casefold(), abs(gone[one] + count)))
            if 1 / 3 < -count / gone[old] < 3:
                found.append(Deviation("new_category", Condition(name, (text,)), text, old))
                del gone[old]
        return found

    def _largest_newcomer(self) -> float:
        return max(self.newcomers.high, default=0.0)


@compact_kernel
def probe_filter(bits: NDArray[np.uint8], hashes: NDArray[np.uint16], add: bool) -> int:
    """How many of the hashes a Bloom filter holds. It can `add` them as well."""
    held = 0
    for one in hashes:
        held += bits[one >> 3] >> (one & 7) & 1
        bits[one >> 3] |= add << (one & 7)
    return held


def _lack(windows: Sequence[ColumnSummary], text: str) -> bool:
    if any(text in window.categories for window in windows):
        return False
    return not is_among(text, b"".join(window.fingerprints for window in windows))
