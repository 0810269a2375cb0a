"""Derived features: what the blend reads of a record beside its encoded row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SCALE = 512.0
"""A history feature is an int16 in units of 1/`SCALE`, since it waits with its record for the label."""
MISSING = -32768
MAX_COLUMNS = 640
"""The most history features."""
MAX_TOKENS = 8192
"""The most tokens of one record."""
KIND_MASK = np.uint64(3)
"""A token's two lowest bits hold its kind."""
NO_DELAY = -1


class Categories(NamedTuple):
    """The string values of some records, hashed. Those of record n are `starts[n]` to `starts[n + 1]`."""

    starts: NDArray[np.int64]
    names: NDArray[np.uint64]
    """The hash of each one's feature. Those of one record are in this order, whatever the record's."""
    keys: NDArray[np.uint64]
    """The hash of each one's feature and value together."""


class Tokens(NamedTuple):
    """The distinct tokens of each record's text, sorted. Those of record n are `starts[n]` to `starts[n + 1]`."""

    starts: NDArray[np.int64]
    hashes: NDArray[np.uint64]


class Derived(NamedTuple):
    """The derived features of a batch's steps."""

    categories: Categories
    tokens: Tokens
    history: NDArray[np.int16]
    """Steps × history features. An example has those of its prediction."""
    delays: NDArray[np.int64]
    """For an example: how many were learned between its prediction and it, or NO_DELAY."""

    @classmethod
    def empty(cls, steps: int) -> "Derived":
        """Those of records that have none."""
        starts, nothing = np.zeros(steps + 1, np.int64), np.zeros(0, np.uint64)
        history, delays = np.zeros((steps, 0), np.int16), np.full(steps, NO_DELAY, np.int64)
        return cls(Categories(starts, nothing, nothing), Tokens(starts, nothing), history, delays)

    def slice(self, start: int, stop: int) -> "Derived":
        return Derived(
            self.categories._replace(starts=self.categories.starts[start : stop + 1]),
            self.tokens._replace(starts=self.tokens.starts[start : stop + 1]),
            self.history[start:stop],
            self.delays[start:stop],
        )
