"""Reads a label column as the classes that a worker would see, and warns where they may differ."""

import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from unicodedata import normalize

import duckdb

from driftwake.files.tables.view import TextView, literal
from driftwake.formats.table_cells import MISSING_PATTERN

_MAX_SPELLINGS = 2000
_NUMBER = re.compile(r"[+-]?\d{1,20}(\.\d*|,\d\d?)?([eE][+-]?\d\d?)?", re.ASCII)
_KEEP = "To keep every label as it is written, name the column in --categorical"


def label_expression(
    database: duckdb.DuckDBPyConnection, table: TextView, index: int, as_written: bool, named: Collection[str]
) -> tuple[str, list[str]]:
    """SQL for each row's class, which is empty for no label, and warnings. `named` are the classes in the settings."""
    cell = f"c{index}"
    is_string: dict[str, bool] = dict(
        database.execute(
            f"SELECT {cell}, bool_or({'false' if table.delimiter else f's{index}'}) FROM {table.view}"
            f" WHERE problem IS NULL AND {cell} <> '' GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {_MAX_SPELLINGS}"
        ).fetchall()
    )
    renamed, notes = ({}, []) if as_written else _respell(is_string, named, typed=not table.delimiter)
    # Letter case is kept, since a producer may send any as a string.
    classes = {normalize("NFC", renamed.get(label, label)) for label in is_string} - {""}
    folded = Counter(map(str.casefold, classes))
    if alike := [name for name in classes if folded[name.casefold()] > 1]:
        notes.append(f"{_quoted(alike)} differ only in letter case, and are separate classes")
    elif folded.keys() <= {"true", "false"} and classes - folded.keys() and not as_written:
        notes.append(
            f"the classes are {_quoted(classes)}, which a live boolean does not match: that is 'true' or 'false'."
            " Write them in lower case, unless live labels are these same strings"
        )
    cases = "".join(f" WHEN {literal(old)} THEN {literal(new)}" for old, new in renamed.items())
    sql = f"nfc_normalize({f'CASE {cell}{cases} ELSE {cell} END' if cases else cell})"
    return sql, [f"in the label column {table.names[index]!r}, {note}" for note in notes]


def _respell(is_string: dict[str, bool], named: Collection[str], typed: bool) -> tuple[dict[str, str], list[str]]:
    """New names for the labels that are missing values or whole numbers, where all the others are numbers."""
    markers = [label for label in is_string if re.fullmatch(MISSING_PATTERN, label) and label not in named]
    others = [label for label in is_string if label not in markers]
    numeric = bool(others) and all(
        not is_string[label] and (_NUMBER.fullmatch(label) or label.lower() in ("true", "false")) for label in others
    )
    renamed = {label: "" for label in markers if numeric or (typed and not is_string[label])}
    notes = [f"a row with {_quoted(renamed)} has no label. {_KEEP}"] if renamed else []
    if kept := [label for label in markers if label not in renamed]:
        notes.append(f"a row with {_quoted(kept)} has that class. If it means that there is no label, empty the cell")
    numbers = {label: Decimal(label.replace(",", ".")) for label in others if numeric and _NUMBER.fullmatch(label)}
    live = {label: f"{number.normalize() + 0:f}" for label, number in numbers.items()}
    # 007 is a code, and so are 250.0 and 250.00 beside 401.9.
    if clashes := [label for label in live if live[label] != label and not re.match(r"-?0\d", label)]:
        written, seen = clashes[0], live[clashes[0]]
        if all(number == int(number) for number in numbers.values()) and not set(clashes) & set(named):
            renamed |= {label: live[label] for label in clashes}
            notes.append(f"{written!r} is read as {seen!r}, the class of that number when it comes live. {_KEEP}")
        else:
            notes.append(f"the class {written!r} does not match that number when it comes live, as {seen!r}")
    return renamed, notes


def _quoted(labels: Collection[str]) -> str:
    return " or ".join(map(repr, sorted(labels)[:5]))
