"""How a table's cells are written. The reader of tables applies these rules in SQL, and a loaded model in Python."""

import re
from math import isfinite

from driftwake.records import Value, as_text

_EXPONENT = r"([eE][+-]?\d+)?"
NUMBER_PATTERNS = {
    ".": rf"[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}",
}
"""By decimal mark."""
MISSING_PATTERN = r"(?i)|n/?a|n\.a\.|-?nan|null|none|nil|\\n|<na>|[-–—?.]+|[+-]?inf(inity)?|#(n/a|[a-z/0]+[!?])"
NEGATIVE_PATTERN = r"^\((.+)\)$|^(.+)-$"
"""Accountants' signs."""
SPACES = " \xa0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"
"""Unicode's space separators, which SQL's `trim` removes."""
THOUSANDS_PATTERN = rf"[{SPACES}'’](\d{{3}})\b"

_BOOLEANS = {"true": True, "false": False}
_NUMBER_KIND = re.compile(r"number(?: in (\S+))?( with a decimal comma)?")


def number_kind(unit: str, mark: str) -> str:
    """The kind of a column of numbers, as a model file keeps it.

    >>> number_kind("", "."), number_kind("€", ",")
    ('number', 'number in € with a decimal comma')
    """
    return "number" + f" in {unit}" * bool(unit) + " with a decimal comma" * (mark == ",")


def read_cell(value: Value, kind: str) -> Value:
    """A value as a table's column of this kind holds it, whichever type the caller's own reader has given it.

    A `category` is of delimited text, and a `string` of a format that has types. Raises ValueError.
    """
    if value is None or kind == "mixed":
        return value
    if kind == "string":
        return as_text(value)
    if kind == "category":
        return as_text(value).strip(SPACES) or None
    if not isinstance(value, str):
        return value
    if re.fullmatch(MISSING_PATTERN, text := value.strip()):
        return None
    if number := _NUMBER_KIND.fullmatch(kind):
        return _number(text, number[1] or "", "," if number[2] else ".")
    if text.lower() not in _BOOLEANS:
        raise ValueError(text)
    return _BOOLEANS[text.lower()]


def _number(text: str, unit: str, mark: str) -> float | None:
    digits = re.sub(NEGATIVE_PATTERN, r"-\1\2", text.replace("−", "-").replace(unit, "").strip(SPACES))
    digits = re.sub(THOUSANDS_PATTERN, r"\1", digits)
    if not re.fullmatch(NUMBER_PATTERNS[mark], digits):
        raise ValueError(text)
    number = float(digits.replace("," if mark == "." else ".", "").replace(",", "."))
    return number if isfinite(number) else None
