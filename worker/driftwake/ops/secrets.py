"""Secrets that are given as a value or as a file."""

from pathlib import Path

from pydantic import SecretStr

from driftwake.errors import UsageError


def read_secret(value: SecretStr | None, file: Path | None) -> str | None:
    """The file's text without its last line break, or else the value."""
    if file is None:
        return None if value is None else value.get_secret_value()
    try:
        return file.read_text(encoding="utf-8").rstrip("\r\n")
    except OSError as error:
        raise UsageError(f"cannot read the secret in {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"the secret in {file} is not UTF-8 text") from None
