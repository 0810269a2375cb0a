"""The settings of the state stores."""

import os
from pathlib import Path

from pydantic import field_validator

from driftwake.config import Config


class StateConfig(Config):
    """Where the records that wait in the join are kept. This may change at any restart, and changes no output."""

    state_dir: Path | None = None
    """A folder for the join's stores, which are then on disk. Unset, they are in memory."""

    @field_validator("state_dir", mode="before")
    @classmethod
    def _as_a_shell_reads_it(cls, value: object) -> object:
        """Empty is unset, and not the current folder. A settings file may use `~`."""
        if not isinstance(value, str | Path):
            return value
        if not str(value).isprintable():
            raise ValueError("it has a control character, or bytes that are not UTF-8")
        return Path(os.path.expanduser(value)) if value else None  # noqa: PTH111 - Path's raises for an unknown user
