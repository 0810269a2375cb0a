"""Withdrawn labels: spans of event time whose labels are not to be learned."""

from collections.abc import Iterable
from typing import NamedTuple


class TimeSpan(NamedTuple):
    """From `start` up to, but not including, `end`."""

    start: int
    end: int


def is_withdrawn(timestamp: int | None, spans: Iterable[TimeSpan]) -> bool:
    """Whether a label of this time is withdrawn. One with no time never is.

    >>> [is_withdrawn(timestamp, [TimeSpan(10, 20)]) for timestamp in (None, 9, 10, 19, 20)]
    [False, False, True, True, False]
    """
    return timestamp is not None and any(start <= timestamp < end for start, end in spans)
