"""Deviations: the ways in which one window of a column can differ from all that is usual for it."""

from math import asin, sqrt
from typing import Literal, TypeAlias

from msgspec import Struct

from driftwake.drift.segments import Condition

Kind: TypeAlias = Literal[
    "missing",
    "became_text",
    "became_number",
    "stuck",
    "above_range",
    "below_range",
    "common_value",
    "new_category",
    "unseen_categories",
    "shifted_up",
    "shifted_down",
    "category_rose",
    "category_vanished",
    "varies",
]

SHIFTS: frozenset[Kind] = frozenset(("shifted_up", "shifted_down", "category_rose", "category_vanished", "varies"))
"""The kinds that a first night or a first weekend can cause as well as a fault."""
FEWEST_WINDOWS = 4
"""A baseline of numbers or of categories finds nothing until it has learned so many windows."""


class Deviation(Struct, frozen=True, array_like=True):
    """What is unusual about a column, and the condition that the records concerned meet."""

    kind: Kind
    condition: Condition
    subject: str | float | None = None
    """The category or the number concerned, if there is just one."""
    replaces: str | None = None
    """The category that vanished as a new one appeared."""

    @property
    def key(self) -> str:
        """Equal for deviations of several windows that have one cause."""
        return f"{self.kind} {self.subject!r}"


def stabilized(share: float) -> float:
    """The arcsine transform, after which every share of 200 independent records has a standard error of 0.035."""
    return asin(sqrt(min(max(share, 0.0), 1.0)))
