"""Reads ARFF, the format of Weka and MOA, by way of JSON Lines."""

import io
import re
from collections.abc import Iterator

import arff
import duckdb
import msgspec

from driftwake.errors import UsageError
from driftwake.files.tables.file import TableFile
from driftwake.files.tables.json_file import json_cells, spool
from driftwake.files.tables.view import Cells

_VALUE = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s,{}'"]++)"""
_NOMINAL = rf"\{{\s*{_VALUE}(?:\s*,\s*{_VALUE})*\s*\}}"
_TYPES = {"numeric": "real", "real": "real", "integer": "real", "string": "string", "date": "string"}
"""As liac-arff is told them: it knows no dates, and would cut the fraction from an integer, which Weka keeps."""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_VALUE})\s*({_NOMINAL}|{'|'.join(_TYPES)})")
_WEIGHT = re.compile(r",\s*\{[\d.]+\}$")


def read_arff(database: duckdb.DuckDBPyConnection, file: TableFile) -> Cells:
    """The cells of an ARFF file. Nominal values are strings, whatever they look like."""
    number, line = 0, ""

    def lines() -> Iterator[str]:
        nonlocal number, line
        # Old data sets have Latin-1 in their comments, so only what reaches the spool must be valid.
        with io.TextIOWrapper(file.open(), file.config.encoding, "surrogateescape") as text:
            for line in text:
                number += 1
                yield _standard(line.lstrip("\ufeff").strip())

    try:
        table = arff.load(lines(), return_type=arff.DENSE_GEN)
        names = [name for name, _ in table["attributes"]]
        source = spool(file.spool, (msgspec.json.encode(dict(zip(names, row, strict=True))) for row in table["data"]))
    except UnicodeError:
        raise
    except (arff.ArffException, ValueError):
        raise UsageError(
            f"{file.path}: line {number}, {line.strip()[:80]!r}, is not ARFF that can be read. After @relation come"
            " distinct attributes that are numeric, nominal, string or date, then @data, and then rows with one valid"
            " value for each, between commas. A value with a space needs quotes, and a comment a line of its own"
        ) from None
    return json_cells(database, source)


def _standard(line: str) -> str:
    """The line in the one spelling that liac-arff takes: with no row's weight, nor the comma that MOA ends it with."""
    if not line.startswith("@"):
        return "" if line.startswith("%") else _WEIGHT.sub("", line.rstrip(","))
    if line.lower().startswith("@relation"):
        return "@relation table"
    if found := _ATTRIBUTE.match(line):
        return f"@attribute {found[1]} {_TYPES.get(found[2].lower(), found[2])}"
    if line.lower().startswith("@attribute"):
        raise ValueError(line)  # on a malformed list of values, the library's own pattern would never finish
    return line
