"""Formats numbers, durations and times for the terminal and the report."""

from datetime import UTC, datetime, timedelta

from driftwake.durations import in_words

MISSING = "-"


def percent(share: float | None) -> str:
    """A share from 0 to 1 as a percentage, or a dash for None."""
    return MISSING if share is None else f"{share:.2%}"


def decimal(score: float | None) -> str:
    """A score with three decimals, or a dash for None."""
    return MISSING if score is None else f"{score:.3f}"


def duration(milliseconds: int, timed: bool) -> str:
    """A duration in a fitting unit, or in rows if the source has no times.

    >>> duration(5_400_000, timed=True), duration(100, timed=False)
    ('90 minutes', '100 rows')
    """
    if not timed:
        return f"{milliseconds:,} row{'s' * (milliseconds != 1)}"
    return in_words(milliseconds, ",.4g")


def format_time(timestamp: int, timed: bool) -> str:
    """A timestamp in milliseconds as UTC, or as a row number if the source has no times.

    >>> format_time(86_400_000, timed=True), format_time(1234, timed=False)
    ('1970-01-02 00:00:00', 'row 1,234')
    """
    if not timed:
        return f"row {timestamp:,}"
    try:
        return f"{datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=timestamp):%Y-%m-%d %H:%M:%S}"
    except OverflowError:  # a producer's clock can say anything
        return f"{timestamp} ms"
