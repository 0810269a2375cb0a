"""Finds the header among the first rows of a CSV file, and tells when there is none."""

import re

from driftwake.errors import UsageError
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.file import TableFile
from driftwake.files.tables.json_file import NOT_ONLY_JSON
from driftwake.formats.table_cells import MISSING_PATTERN

_TITLE_ROWS = 50
_SENTENCE_WORDS = 5
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


def find_header(file: TableFile, top: list[list[str]]) -> tuple[list[str], int, int]:
    """The columns' names, the number of title rows, and the index of the first row of data. Raises UsageError."""
    # The sniffer misses a title that is padded with delimiters, so take the first row that reaches the last column.
    sample = top[:_TITLE_ROWS]
    in_use = [index for index in range(len(top[0])) if 2 * sum(bool(line[index]) for line in sample) > len(sample)]
    row = next((number for number, line in enumerate(sample) if in_use and line[in_use[-1]]), 0)
    if names := list(file.config.columns):
        if not max(in_use, default=0) < len(names) < len(top[0]):
            raise UsageError(f"--columns has {len(names)} names, but {file.path} has {len(_filled(top[row]))} columns")
        titles = next((number for number, line in enumerate(top[:row]) if len(_filled(line)) > 1), row)
        return (names, row, row + 1) if _filled(top[row]) == names else (names, titles, titles)

    # A comment may have as many commas as a row, but numpy begins the header itself with #.
    while top[row][0].startswith("#") and top[row + 2 :] and _is_header(top[row + 1 :], file.config):
        row += 1
    names, above = _filled(top[row]), _filled(top[row - 1]) if row else []
    if not _names_a_role(top[row:], file.config):
        _refuse_other_formats(file)
    is_data = not _is_header(top[row:], file.config) and _is_data(top[row:])
    row_names = {line[0] for line in top[row:]}
    if (is_data or names[0] == "1") and len(above) == len(names) - 1 > 1 and len(row_names) == len(top) - row:
        return ["", *above], row - 1, row  # R's write.table gives no name to its column of row names
    if not is_data:
        return names, row, row + 1
    raise UsageError(
        f"{file.path} seems to have no header, since its first row holds data: {', '.join(map(repr, names))[:100]}."
        " Add a row of column names, or name the columns with --columns a,b,label (not for a file of --labels)."
        " If those are the names, name the label column with --label"
    )


def _refuse_other_formats(file: TableFile) -> None:
    """Refuse JSON and ARFF, whose commas would pass for those of CSV."""
    lines = file.head.lower().splitlines()
    if 2 * sum(b'{"' in line and line.rstrip().endswith(b"}") for line in lines) > len(lines):
        raise UsageError(f"{file.path} {NOT_ONLY_JSON}")
    if any(line.startswith((b"@attribute ", b"@attribute\t")) for line in lines):
        raise UsageError(f"{file.path} seems to be ARFF; name it .arff, or give --table-format arff")


def _is_header(rows: list[list[str]], config: TableConfig) -> bool:
    """Whether the first row is plainly names: it names a role's column, or has a word above a column of numbers."""
    return _names_a_role(rows, config) or any(
        shape not in below and 2 * below.count("0") > len(below) for shape, below in _shapes(rows)
    )


def _is_data(rows: list[list[str]]) -> bool:
    """Whether the first row is plainly data: most of its cells, sentences aside, recur in their columns."""
    numbers = [cell for cell in rows[0] if _NUMBER.fullmatch(cell)]
    if len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]:
        return False  # pandas numbers the columns that have no names
    recurs = [shape in below for shape, below in _shapes(rows) if len(shape.split()) < _SENTENCE_WORDS]
    # A column may be named after one of its classes, as in `text,spam`, so half is enough only with a number.
    return 2 * sum(recurs) + (numbers not in ([], ["0"])) > len(recurs)


def _names_a_role(rows: list[list[str]], config: TableConfig) -> bool:
    """Whether the first row has the name of the label, id or time column, other than as a word that recurs below."""
    roles = {name.casefold() for name in (config.label or "label", config.id or "id", config.time) if name}
    return any(name.casefold() in roles and not (name.isalpha() and name in below) for name, below in _columns(rows))


def _columns(rows: list[list[str]]) -> list[tuple[str, list[str]]]:
    """Each cell of the first row, with the filled cells below it."""
    others = [row for row in rows if row != rows[0]]  # files that were joined repeat their header
    return [(cell, [row[index] for row in others if row[index]]) for index, cell in enumerate(rows[0])]


def _shapes(rows: list[list[str]]) -> list[tuple[str, list[str]]]:
    """The columns whose first cell is not missing, with every number written as 0, so that all numbers are alike."""
    return [
        (_NUMBER.sub("0", first), [_NUMBER.sub("0", cell) for cell in below])
        for first, below in _columns(rows)
        if not re.fullmatch(MISSING_PATTERN, first)
    ]


def _filled(row: list[str]) -> list[str]:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=1)]
