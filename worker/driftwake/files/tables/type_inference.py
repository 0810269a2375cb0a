"""Infers each column's type: number, boolean, category or date. In a format that has types, a string stays one.

Every cell of the file is examined, not a sample, so that an invalid value far down changes nothing in silence.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import duckdb

from driftwake.errors import UsageError
from driftwake.files.tables.column_profile import NUMBER_FORMS, ColumnProfile, profile_columns
from driftwake.files.tables.view import TextView, literal
from driftwake.formats.table_cells import NUMBER_PATTERNS

_MAX_INVALID_SHARE = 0.05
"""Up to this share of a numeric column may be other text, and costs those rows. More, and the user must decide."""


@dataclass(frozen=True)
class ColumnParser:
    """A column's inferred type, with the SQL that parses its text and any warning for the user."""

    kind: Literal["number", "boolean", "category", "date", "mixed"]
    value: str
    """SQL for the value."""
    invalid: str | None = None
    """SQL that is true for a cell that ought to be a number and is not."""
    note: str | None = None
    unit: str = ""
    mark: str = "."
    """With `unit`, how a column of numbers is written."""


def category_parser(index: int) -> ColumnParser:
    """The parser that keeps a column as text, with null for an empty cell."""
    return ColumnParser("category", f"nullif(c{index}, '')")


def typed_parser(index: int) -> ColumnParser:
    """The parser that gives each cell the type that it has in the file, as a worker does with each record's field."""
    cell, union = f"c{index}", "UNION(string VARCHAR, boolean BOOLEAN, whole BIGINT, number DOUBLE)"
    number = f"try_cast({cell} AS DOUBLE)"
    return ColumnParser(
        "mixed",
        f"CASE WHEN s{index} THEN {cell}::{union} WHEN {cell} IN ('true', 'false') THEN {cell}::BOOLEAN::{union}"
        f" WHEN try_cast({cell} AS BIGINT)::VARCHAR = {cell} THEN {cell}::BIGINT::{union}"
        f" WHEN isfinite({number}) THEN {number}::{union}"
        f" WHEN {number} IS NULL AND {cell} <> '' THEN {cell}::{union} END",
    )


def infer_types(
    database: duckdb.DuckDBPyConnection, table: TextView, columns: list[int], decimal: str | None
) -> dict[int, ColumnParser]:
    """A parser for each of these columns, by index. `decimal` is the user's decimal mark, if one was given."""
    profiles = profile_columns(database, table, columns)
    marks = {mark for profile in profiles.values() if (mark := profile.decimal_mark())}
    table_mark = decimal or (marks.pop() if len(marks) == 1 else None)
    parsers = {index: _infer_type(table, index, profile, table_mark) for index, profile in profiles.items()}
    if codes := [i for i, one in profiles.items() if one.types == {"string"} and one.is_mostly(*NUMBER_FORMS)]:
        names = ", ".join(repr(table.names[index]) for index in codes[:5]) + ", ..." * (len(codes) > 5)
        note = f"the numbers in strings of {names} stay strings, as in a worker"
        parsers[codes[0]] = replace(parsers[codes[0]], note=note)
    return parsers


def _infer_type(table: TextView, index: int, profile: ColumnProfile, table_mark: str | None) -> ColumnParser:
    if profile.is_mostly("date"):
        return ColumnParser("date", category_parser(index).value)
    if len(profile.types) > 1:
        note = f"column {table.names[index]!r} mixes {' and '.join(sorted(profile.types))} values; each keeps its type"
        return replace(typed_parser(index), note=f"{note}, as in a worker. Write null for a missing one")
    if "string" in profile.types:
        return ColumnParser("category", f"CASE WHEN s{index} THEN c{index} END")
    if profile.is_mostly(*NUMBER_FORMS):
        return _number_parser(table, index, profile, _decimal_mark(table, index, profile, table_mark))
    if profile.count("boolean") and profile.count("boolean", "missing") == profile.counts.total():
        return ColumnParser("boolean", f"try_cast(c{index} AS BOOLEAN)")
    return category_parser(index)


def _decimal_mark(table: TextView, index: int, profile: ColumnProfile, table_mark: str | None) -> str:
    if mark := profile.decimal_mark():
        return mark
    # 1.234 is ambiguous only where decimal commas are common: in CSV files that are not separated by commas.
    if not profile.count(",?") and (table.delimiter in (None, ",") or not profile.count(".?")):
        return "."
    if table_mark:
        return table_mark
    if not profile.count(",?") and table.delimiter != ";":
        return "."
    row, text = min(first for (form, _), first in profile.first.items() if form in (".?", ",?"))
    raise UsageError(
        f"{table.path}: {text!r} in column {table.names[index]!r}, row {row}, may have a decimal mark or a thousands"
        " mark, and no other number tells which. Give the decimal mark: --decimal . or --decimal ,"
    )


def _number_parser(table: TextView, index: int, profile: ColumnProfile, mark: str) -> ColumnParser:
    name, cell = table.names[index], f"c{index}"
    units: Counter[str] = Counter()
    for (form, unit), count in profile.counts.items():
        units[unit] += count * (form in NUMBER_FORMS)
    unit = units.most_common(1)[0][0]
    valid = [(form, unit) for form in ("whole", ".?", ",?", mark)]
    invalid = [key for key in profile.counts if key not in valid and key[0] != "missing"]
    n_invalid = sum(profile.counts[key] for key in invalid)
    filled = profile.counts.total() - profile.count("missing")

    if n_invalid > max(2, _MAX_INVALID_SHARE * filled):
        row, text = min(profile.first[key] for key in invalid)
        if unit or 2 * n_invalid >= filled:
            note = (
                f"column {name!r} mixes units or ways to write numbers, such as {text!r}, so it is read as categories"
            )
            return ColumnParser("category", category_parser(index).value, note=note)
        raise UsageError(
            f"{table.path}: column {name!r} is mostly numbers, but {n_invalid:,} of its {filled:,} values are not,"
            f" such as {text!r} in row {row}. Correct or empty those cells, read the column as categories with"
            " --categorical, or leave it out with --exclude"
        )

    if profile.plain and mark == ".":
        return ColumnParser("number", f"CASE WHEN isfinite(try_cast({cell} AS DOUBLE)) THEN {cell}::DOUBLE END"
                       if profile.count("missing") else f"try_cast({cell} AS DOUBLE)")  # fmt: skip
    thousands = "," if mark == "." else "."
    digits = f"bare({cell}, {literal(unit)})"
    value = (
        f"CASE WHEN contains({cell}, {literal(unit)}) AND regexp_full_match({digits}, '{NUMBER_PATTERNS[mark]}')"
        f" THEN try_cast(replace(replace({digits}, '{thousands}', ''), ',', '.') AS DOUBLE) END"
    )
    if not unit:  # most cells need no pattern
        with_point = cell if mark == "." else f"replace(replace({cell}, '.', '_'), ',', '.')"
        value = f"CASE WHEN is_plain({with_point}) THEN {with_point}::DOUBLE ELSE {value} END"
    return ColumnParser(
        "number",
        value,
        invalid=f"({value}) IS NULL AND NOT is_missing({cell})" if invalid else None,
        note=f"column {name!r} is read as numbers, without its unit {unit!r}" if unit else None,
        unit=unit,
        mark=mark,
    )
