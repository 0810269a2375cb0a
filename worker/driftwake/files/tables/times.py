"""Detects the format of a time column, and parses it to milliseconds since 1970."""

from itertools import product

import duckdb

from driftwake.errors import UsageError
from driftwake.files.tables.view import TextView, literal
from driftwake.records import LAST_DATE

DATE_PATTERN = (
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d)?\d\d|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d\d?[ -][a-z]{3,9}[ -](\d\d)?\d\d|[a-z]{3,9} \d\d?,? \d{4})([ T,]+\d\d?:\d\d.*)?"
)

_DATE_FORMATS = [
    f"{order.replace(' ', mark)}{mark}{year}" for order in ("%d %m", "%m %d") for mark in "/-." for year in ("%Y", "%y")
]
_DATE_FORMATS += ["%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"]
_TIME_OF_DAY_FORMATS = ["", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"]
_MILLISECONDS = {"ms": 1, "s": 1000, "us": 0.001, "ns": 0.000001, "d": 86_400_000}
_MAX_TIMESTAMP = LAST_DATE - 1
_SAMPLE_ROWS = 200


def time_expression(database: duckdb.DuckDBPyConnection, table: TextView, index: int, time_format: str | None) -> str:
    """SQL for the column's times in milliseconds, null where a cell holds none. An ambiguous column is refused."""
    cell = f"c{index}"
    non_empty = f"(SELECT row, {cell} FROM {table.view} WHERE problem IS NULL AND {cell} <> '')"
    where = f"{table.path}: column {table.names[index]!r}"
    database.execute(f"CREATE OR REPLACE TABLE sample AS FROM {non_empty} LIMIT {_SAMPLE_ROWS}")
    [(size, example, typical)] = database.execute(
        f"SELECT count(*), first({cell})[:80], CASE WHEN 2 * count({_number(cell)}) > count(*)"
        f" THEN median({_number(cell)}) END FROM sample"
    ).fetchall()
    if not size:
        raise UsageError(f"{where} has no times in it")

    candidates = _candidate_expressions(cell, time_format, typical)
    if not candidates:
        raise UsageError(
            f"{where} holds numbers such as {example!r}, in no evident unit of time. Give it with --time-format:"
            " ms, s or d (days, as spreadsheets count), or a pattern such as %Y%m%d"
        )
    [counts] = database.execute(
        f"SELECT {', '.join(f'count({sql})' for sql in candidates.values())} FROM sample"
    ).fetchall()
    matching = [name for name, count in zip(candidates, counts, strict=True) if count]
    if 2 * max(counts) <= size and len(matching) < 2:
        complaint = f"does not fit --time-format {time_format}" if time_format else "holds no times in a known spelling"
        raise UsageError(
            f"{where} {complaint}: it starts with {example!r}. Give a --time-format such as '%d/%m/%Y %H:%M'"
        )
    if len(matching) == 1:
        return candidates[matching[0]]

    # Only the whole column can tell 01/02 from 02/01: its first 13th may come late.
    [counts] = database.execute(
        f"SELECT {', '.join(f'count({candidates[n]})' for n in matching)} FROM {non_empty}"
    ).fetchall()
    best, *ties = [name for name, count in zip(matching, counts, strict=True) if count == max(counts)]
    for tie in ties:
        for (text,) in database.execute(
            f"SELECT {cell} FROM {non_empty} WHERE {candidates[best]} <> {candidates[tie]} LIMIT 1"
        ).fetchall():
            raise UsageError(
                f"{where} has dates such as {text!r}, which may put the day or the month first."
                f" Say which: --time-format {best} or --time-format {tie}"
            )
    return candidates[best]


def _candidate_expressions(cell: str, time_format: str | None, typical_number: float | None) -> dict[str, str]:
    """SQL for each format that the column might have, by the format's name."""
    if time_format in _MILLISECONDS:
        return {time_format: _from_epoch(cell, time_format)}
    if time_format:
        return {time_format: _from_pattern(cell, time_format)}
    if typical_number is not None:
        # A count since 1970 shows its unit by its size, for times from 1980 to 2100.
        units = [unit for unit in ("s", "ms", "us", "ns") if 3e11 < typical_number * _MILLISECONDS[unit] < 4.1e12]
        return {unit: _from_epoch(cell, unit) for unit in units}
    # The cast would take the 31 of 31/01/24 for a year.
    iso = rf"CASE WHEN regexp_matches({cell}, '^\d{{4}}\D') THEN epoch_ms(try_cast({cell} AS TIMESTAMPTZ)) END"
    return {"%Y-%m-%d": _in_range(iso)} | {day: _from_pattern(cell, day) for day in _DATE_FORMATS}


def _number(cell: str) -> str:
    return f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"


def _from_epoch(cell: str, unit: str) -> str:
    days_to_1970 = 25_569 if unit == "d" else 0  # spreadsheets count from 30 December 1899
    return _in_range(f"try_cast(({_number(cell)} - {days_to_1970}) * {_MILLISECONDS[unit]} AS BIGINT)")


def _from_pattern(cell: str, pattern: str) -> str:
    patterns = (
        [pattern] if "%H" in pattern or "%I" in pattern else map("".join, product([pattern], _TIME_OF_DAY_FORMATS))
    )
    return _in_range(f"epoch_ms(try_strptime({cell}, [{', '.join(map(literal, patterns))}]))")


def _in_range(sql: str) -> str:
    """Null for a time before 1970, which Kafka cannot carry, or past any calendar."""
    return f"CASE WHEN {sql} BETWEEN 0 AND {_MAX_TIMESTAMP - 1} THEN {sql} END"
