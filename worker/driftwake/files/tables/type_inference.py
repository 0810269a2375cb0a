"""Infers each column's type: number, boolean, category or date. In a format that has types, a string stays one.

Every cell of the file is examined, not a sample, so that an invalid value far down changes nothing in silence.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import duckdb

from driftwake.errors import UsageError
from driftwake.files.tables.times import DATE_PATTERN
from driftwake.files.tables.view import TextView, literal
from driftwake.formats.table_cells import MISSING_PATTERN, NEGATIVE_PATTERN, NUMBER_PATTERNS, THOUSANDS_PATTERN

_MAX_INVALID_SHARE = 0.05
"""Up to this share of a numeric column may be other text, and costs those rows. More, and the user must decide."""

_UNIT = r"\p{Sc}|[%\p{L}°][\p{L}/²³]{0,7}$"

_MACROS = rf"""
-- Without its unit, accountants' signs, and spaces or apostrophes between thousands.
CREATE OR REPLACE MACRO bare(v, unit) AS regexp_replace(
    regexp_replace(trim(replace(replace(v, '−', '-'), unit, '')), '{NEGATIVE_PATTERN}', '-\1\2'),
    {literal(THOUSANDS_PATTERN)}, '\1', 'g');
CREATE OR REPLACE MACRO is_missing(v) AS regexp_full_match(trim(v), '{MISSING_PATTERN}');
CREATE OR REPLACE MACRO is_plain(v) AS
    isfinite(try_cast(v AS DOUBLE)) AND NOT contains(v, '_');
-- It begins with a letter that cannot be its unit's, so it is no number.
CREATE OR REPLACE MACRO is_word(v) AS CASE WHEN v >= 'A' AND v < '{{' THEN NOT contains(v[2:], v[1]) ELSE false END;
CREATE OR REPLACE MACRO plain_form(v) AS CASE
    WHEN NOT contains(v, '.') THEN 'whole'
    WHEN v LIKE '%.___' AND regexp_full_match(v, '{NUMBER_PATTERNS[","]}') THEN '.?'
    ELSE '.' END;
CREATE OR REPLACE MACRO number_form(v) AS CASE
    WHEN is_plain(v) THEN plain_form(v)
    WHEN regexp_full_match(v, '{NUMBER_PATTERNS["."]}')
        THEN CASE WHEN regexp_full_match(v, '{NUMBER_PATTERNS[","]}') THEN ',?' ELSE '.' END
    WHEN regexp_full_match(v, '{NUMBER_PATTERNS[","]}') THEN ','
    ELSE 'text' END;
CREATE OR REPLACE MACRO other_form(v, digits) AS CASE
    WHEN is_missing(v) THEN 'missing'
    WHEN lower(v) IN ('true', 'false') THEN 'boolean'
    WHEN NOT regexp_matches(v, '\d') THEN 'text'
    WHEN regexp_full_match(v, '{DATE_PATTERN}') THEN 'date'
    ELSE number_form(digits) END;
"""
_NUMBER_FORMS = ("whole", ".", ",", ".?", ",?")
"""No mark, a decimal point, a decimal comma, and the two that could also mark thousands: 1.234 and 1,234."""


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


@dataclass
class _ColumnProfile:
    """How the cells of one column are written: counts by form, such as `whole`, `date` or `missing`, and by unit."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By form and unit."""
    first: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)
    """The row and text of the first such cell."""
    plain: bool = True
    """Whether a cast reads every number."""
    types: set[str] = field(default_factory=set)
    """In a format that has types, those of the values: `string`, `boolean` and `number`."""

    def count(self, *forms: str) -> int:
        """The cells of these forms."""
        return sum(count for (form, _), count in self.counts.items() if form in forms)

    def decimal_mark(self) -> str | None:
        """The decimal mark, if the column is numeric and shows it."""
        if not self.is_mostly(*_NUMBER_FORMS) or not self.count(".", ","):
            return None
        return "." if self.count(".", ".?") >= self.count(",", ",?") or not self.count(",") else ","

    def is_mostly(self, *forms: str) -> bool:
        """Whether over half of the cells that are not missing have these forms."""
        return 2 * self.count(*forms) > self.counts.total() - self.count("missing")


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
    profiles = _profile_columns(database, table, columns)
    marks = {mark for profile in profiles.values() if (mark := profile.decimal_mark())}
    table_mark = decimal or (marks.pop() if len(marks) == 1 else None)
    parsers = {index: _infer_type(table, index, profile, table_mark) for index, profile in profiles.items()}
    if codes := [i for i, one in profiles.items() if one.types == {"string"} and one.is_mostly(*_NUMBER_FORMS)]:
        names = ", ".join(repr(table.names[index]) for index in codes[:5]) + ", ..." * (len(codes) > 5)
        note = f"the numbers in strings of {names} stay strings, as in a worker"
        parsers[codes[0]] = replace(parsers[codes[0]], note=note)
    return parsers


def _profile_columns(
    database: duckdb.DuckDBPyConnection, table: TextView, columns: list[int]
) -> dict[int, _ColumnProfile]:
    profiles = {index: _ColumnProfile() for index in columns}
    if not columns:
        return profiles
    database.execute(_MACROS)
    strings = "NULL::BOOLEAN" if table.delimiter else f"unnest([{', '.join(f's{i}' for i in columns)}])"
    kind = "CASE WHEN s THEN 'string' WHEN NOT s AND form <> 'missing' THEN if(form = 'boolean', form, 'number') END"
    # In stages, since each mention of a pattern is compiled separately, and one with all letters takes long.
    found = database.execute(f"""
        WITH cell AS (SELECT row, unnest({columns}) AS i, unnest([{", ".join(f"c{i}" for i in columns)}]) AS v,
                             {strings} AS s FROM {table.view} WHERE problem IS NULL),
             sifted AS (SELECT *, is_word(v) AS word FROM cell),
             tried AS (SELECT *, if(word, false, coalesce(is_plain(v), false)) AS plain FROM sifted),
             measured AS (SELECT *, if(plain OR word, '', regexp_extract(v, '{_UNIT}')) AS unit FROM tried),
             stripped AS (SELECT *, if(plain OR word, NULL, bare(v, unit)) AS digits FROM measured),
             formed AS (SELECT *, if(plain, plain_form(v), other_form(v, digits)) AS form FROM stripped)
        SELECT i, form, if(form IN {_NUMBER_FORMS}, unit, ''), count(*), bool_and(plain), min(row), first(v), {kind}
        FROM formed GROUP BY 1, 2, 3, 8""").fetchall()
    for index, form, unit, count, plain, row, text, kind in sorted(found, key=lambda group: group[:6]):
        profile = profiles[index]
        profile.counts[form, unit] += count
        profile.types.update(filter(None, [kind]))
        profile.first[form, unit] = (row, text[:80])
        profile.plain &= plain or form == "missing"
    return profiles


def _infer_type(table: TextView, index: int, profile: _ColumnProfile, table_mark: str | None) -> ColumnParser:
    if profile.is_mostly("date"):
        return ColumnParser("date", category_parser(index).value)
    if len(profile.types) > 1:
        note = f"column {table.names[index]!r} mixes {' and '.join(sorted(profile.types))} values; each keeps its type"
        return replace(typed_parser(index), note=f"{note}, as in a worker. Write null for a missing one")
    if "string" in profile.types:
        return ColumnParser("category", f"CASE WHEN s{index} THEN c{index} END")
    if profile.is_mostly(*_NUMBER_FORMS):
        return _number_parser(table, index, profile, _decimal_mark(table, index, profile, table_mark))
    if profile.count("boolean") and profile.count("boolean", "missing") == profile.counts.total():
        return ColumnParser("boolean", f"try_cast(c{index} AS BOOLEAN)")
    return category_parser(index)


def _decimal_mark(table: TextView, index: int, profile: _ColumnProfile, table_mark: str | None) -> str:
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


def _number_parser(table: TextView, index: int, profile: _ColumnProfile, mark: str) -> ColumnParser:
    name, cell = table.names[index], f"c{index}"
    units: Counter[str] = Counter()
    for (form, unit), count in profile.counts.items():
        units[unit] += count * (form in _NUMBER_FORMS)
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
