"""Counts the ways in which the cells of each column are written, in one pass over the file."""

from collections import Counter
from dataclasses import dataclass, field

import duckdb

from driftwake.files.tables.times import DATE_PATTERN
from driftwake.files.tables.view import TextView, literal
from driftwake.formats.table_cells import MISSING_PATTERN, NEGATIVE_PATTERN, NUMBER_PATTERNS, THOUSANDS_PATTERN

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
NUMBER_FORMS = ("whole", ".", ",", ".?", ",?")
"""No mark, a decimal point, a decimal comma, and the two that could also mark thousands: 1.234 and 1,234."""


@dataclass
class ColumnProfile:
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
        if not self.is_mostly(*NUMBER_FORMS) or not self.count(".", ","):
            return None
        return "." if self.count(".", ".?") >= self.count(",", ",?") or not self.count(",") else ","

    def is_mostly(self, *forms: str) -> bool:
        """Whether over half of the cells that are not missing have these forms."""
        return 2 * self.count(*forms) > self.counts.total() - self.count("missing")


def profile_columns(
    database: duckdb.DuckDBPyConnection, table: TextView, columns: list[int]
) -> dict[int, ColumnProfile]:
    """The profile of each of these columns, by index. It defines the macros that their parsers use."""
    profiles = {index: ColumnProfile() for index in columns}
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
        SELECT i, form, if(form IN {NUMBER_FORMS}, unit, ''), count(*), bool_and(plain), min(row), first(v), {kind}
        FROM formed GROUP BY 1, 2, 3, 8""").fetchall()
    for index, form, unit, count, plain, row, text, kind in sorted(found, key=lambda group: group[:6]):
        profile = profiles[index]
        profile.counts[form, unit] += count
        profile.types.update(filter(None, [kind]))
        profile.first[form, unit] = (row, text[:80])
        profile.plain &= plain or form == "missing"
    return profiles
