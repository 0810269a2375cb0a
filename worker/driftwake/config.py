"""The parts that every layer's settings are made of: the base class, durations, times and secrets."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, SecretStr

from driftwake.errors import UsageError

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


def parse_time(text: str) -> int:
    """Milliseconds since 1970, of a time in ISO 8601 (UTC unless it says otherwise) or an age such as `7d`."""
    with suppress(ValueError):
        if text[-1:] in ("s", "m", "h", "d"):
            return time.time_ns() // 1_000_000 - parse_duration(text)
        moment = datetime.fromisoformat(text)
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    raise ValueError("write a time such as 2025-03-01T12:00, or an age such as 7d")


def check_token_url(url: str | None, prefix: str) -> str | None:
    """Validate an OAuth token endpoint, which messages show. `prefix` starts the names of that login's settings."""
    if url is not None and not url.startswith(("https://", "http://")):
        raise ValueError("it must start with https:// or http://")
    if url is not None and ("@" in url or "secret=" in url):
        raise ValueError(f"give credentials as {prefix}_client_id and DRIFTWAKE_{prefix.upper()}_CLIENT_SECRET instead")
    return url


def read_secret(value: SecretStr | None, file: Path | None) -> str | None:
    """A secret given as a value or a file: the file's text without its last line break, or else the value."""
    if file is None:
        return None if value is None else value.get_secret_value()
    try:
        return file.read_text(encoding="utf-8").rstrip("\r\n")
    except OSError as error:
        raise UsageError(f"cannot read the secret in {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"the secret in {file} is not UTF-8 text") from None
