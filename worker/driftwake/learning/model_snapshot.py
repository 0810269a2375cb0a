"""The stored form of a model."""

from typing import Any

from msgspec import Struct, field

from driftwake.errors import RESET_MODEL, StateError
from driftwake.learning.config import LearnerConfig
from driftwake.learning.encoding import StoredEncoder
from driftwake.learning.reasons.explainer import StoredExplainer
from driftwake.learning.renumbering import Renumberings
from driftwake.learning.snapshot import Migrations, StoredArray, decode_snapshot, reading_snapshot
from driftwake.learning.usage import StoredUsage


class ModelSnapshot(Struct):
    """A whole model, as plain data."""

    settings: dict[str, Any]
    version: int
    classes: list[str]
    encoder: StoredEncoder
    learner: dict[str, StoredArray]
    usage: StoredUsage | None = None
    renumberings: Renumberings = field(default_factory=Renumberings)
    history: bytes | None = None
    explainer: StoredExplainer | None = None

    def check(self, config: LearnerConfig) -> None:
        """Raises StateError if it was built with other settings, and ValueError if it is damaged."""
        stored, wanted = self.settings, config.shape()
        # A setting that the snapshot does not name is newer than it, and its default keeps the old behaviour.
        names = stored if stored.get("learner") == wanted["learner"] else ["learner"]
        if changed := [name for name in names if stored.get(name) != wanted.get(name)]:
            settings = ", ".join(f"{name} = {stored.get(name)} (now {wanted.get(name)})" for name in changed)
            raise StateError(f"The stored model was built with {settings}. Go back to that, or {RESET_MODEL}.")
        if len(self.classes) > self.version:
            raise ValueError("its classes do not add up")


_MIGRATIONS: Migrations = {1: lambda snapshot: {name: part for name, part in snapshot.items() if name != "watcher"}}
"""Format 1 also held the drift detector."""


def decode_model(snapshot: bytes) -> ModelSnapshot:
    """A snapshot of this format or an earlier one."""
    with reading_snapshot("model"):
        return decode_snapshot(snapshot, ModelSnapshot, _MIGRATIONS)
