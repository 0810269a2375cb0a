"""Lengths of time, in milliseconds as everywhere."""

from driftwake.config import parse_duration

SECOND, MINUTE, HOUR, DAY = map(parse_duration, ("1s", "1m", "1h", "1d"))
_UNITS = ("days", DAY), ("hours", HOUR), ("minutes", MINUTE), ("seconds", SECOND)


def in_words(milliseconds: float, number_format: str = ",.0f") -> str:
    """A length of time in the largest unit of which it has two.

    >>> in_words(5_400_000), in_words(250), in_words(2.25 * DAY, ".3g")
    ('90 minutes', '250 ms', '2.25 days')
    """
    unit, size = next((one for one in _UNITS if milliseconds >= 2 * one[1]), ("ms", 1))
    return f"{milliseconds / size:{number_format}} {unit}"
