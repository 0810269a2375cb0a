"""What every layer's settings are made of."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


class Config(BaseModel):
    """A frozen group of settings. A field's name is its flag, variable and file key; its docstring is its help."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


def parse_duration(value: object) -> int:
    """Milliseconds in a duration such as `100ms`, `1.5h` or `7d`. A bare number is milliseconds."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(ms|s|m|h|d)?", str(value).strip())
    if match is None:
        raise ValueError(f"{value!r} is not a duration; write a number and one of ms, s, m, h or d, such as 90s")
    milliseconds = round(float(match[1]) * _UNITS[match[2] or "ms"])
    if milliseconds > 1000 * 365 * _UNITS["d"]:
        raise ValueError(f"{value!r} is longer than 1,000 years")
    return milliseconds


def format_duration(milliseconds: int) -> str:
    """The duration in the largest unit that divides it."""
    unit = next(unit for unit, size in _UNITS.items() if milliseconds % size == 0)
    return f"{milliseconds // _UNITS[unit]}{unit}"


Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json")]
"""Milliseconds."""
