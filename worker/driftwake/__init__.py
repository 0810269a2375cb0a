"""A Kafka worker that learns from late labels and says which instances drifted."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driftwake.loaded_model import LoadedModel

__all__ = ["load"]


def load(file: str | PathLike[str]) -> "LoadedModel":
    """The model in a file that `driftwake export` or `replay --export` wrote. It needs no Kafka.

    Raises `driftwake.errors.UsageError`, with the cause, for a file that is cut, altered, newer or no model file.
    """
    from driftwake.loaded_model import LoadedModel  # Late, since every command imports this package.

    return LoadedModel(file)
