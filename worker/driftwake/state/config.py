"""The settings of the state stores."""

from pathlib import Path

from driftwake.config import Config


class StateConfig(Config):
    """Where the records that wait in the join are kept. This may change at any restart, and changes no output."""

    state_dir: Path | None = None
    """A folder for the join's stores, which are then on disk. Unset, they are in memory."""
