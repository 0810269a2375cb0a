"""The column with the user's own model's score: the SQL that reads it, and warnings about what it holds."""

import duckdb

from driftwake.files.tables.type_inference import ColumnParser
from driftwake.files.tables.view import TextView
from driftwake.formats.score_reader import SCORE_ADVICE
from driftwake.formats.table_cells import MISSING_PATTERN


def score_parser(index: int) -> ColumnParser:
    """The parser of the column's numbers, in range or not. A probability has no thousands, so a comma is decimal."""
    number = f"try_cast(replace(c{index}, ',', '.') AS DOUBLE)"
    return ColumnParser("number", f"CASE WHEN isfinite({number}) THEN {number} END")


def probability(index: int | None) -> str:
    """SQL for a row's score, which is null unless it is a number from 0 to 1."""
    if index is None:
        return "NULL"
    number = score_parser(index).value
    return f"CASE WHEN ({number}) BETWEEN 0 AND 1 THEN {number} END"


def score_warnings(database: duckdb.DuckDBPyConnection, rows: TextView, index: int | None) -> list[str]:
    """A warning if the column has cells that are no probabilities, and one if it has empty cells."""
    if index is None:
        return []
    cell, name = f"c{index}", rows.names[index]
    [(total, valid, invalid, row, text)] = database.execute(f"""
        SELECT count(*), count(score), count(bad), min(row) FILTER (bad IS NOT NULL), arg_min(bad, row)
        FROM (SELECT row, {probability(index)} AS score,
                     CASE WHEN score IS NULL AND NOT regexp_full_match(trim({cell}), '{MISSING_PATTERN}')
                     THEN {cell}[:40] END AS bad
              FROM {rows.view} WHERE problem IS NULL)""").fetchall()
    warnings = []
    if invalid:
        warnings.append(
            f"{invalid:,} of the {valid + invalid:,} scores in column {name!r} are not numbers from 0 to 1, such as"
            f" {text!r} in row {row}, and count as missing. {SCORE_ADVICE}"
        )
    if missing := total - valid - invalid:
        warnings.append(
            f"{missing:,} of the {total:,} rows have no score in column {name!r}, so your model is not watched on those"
        )
    return warnings
