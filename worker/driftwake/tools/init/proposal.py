"""The settings that `init` proposes, each with its reason, and what it is unsure of."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from driftwake.config import Config

Values: TypeAlias = Mapping[str, Any]
"""Settings by name, as a settings file has them. In an alternative, None means that the setting is removed."""
ConfigT = TypeVar("ConfigT", bound=Config)

_MAX_ALTERNATIVES = 4


class Doubt(NamedTuple):
    """Something that the sample leaves open."""

    setting: str
    message: str
    alternatives: list[Values]


class Hint(NamedTuple):
    """A setting that is left unset, but may be wanted."""

    setting: str
    example: object
    message: str


@dataclass
class Proposal:
    """The user's settings, and those that are added to them. A setting that was given is never changed or doubted."""

    given: Values
    chosen: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    doubts: list[Doubt] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)

    @property
    def values(self) -> dict[str, Any]:
        return {**self.chosen, **self.given}

    def is_open(self, *settings: str) -> bool:
        """Whether the user gave none of these."""
        return self.given.keys().isdisjoint(settings)

    def choose(self, setting: str, value: object, reason: str = "") -> None:
        if self.is_open(setting):
            self.chosen[setting], self.reasons[setting] = value, reason

    def doubt(self, setting: str, message: str, alternatives: Iterable[Values] = ()) -> None:
        if self.is_open(setting):
            self.doubts.append(Doubt(setting, message, list(alternatives)[:_MAX_ALTERNATIVES]))

    def hint(self, setting: str, example: object, message: str) -> None:
        if self.is_open(setting):
            self.hints.append(Hint(setting, example, message))

    def load(self, section: type[ConfigT], **instead: object) -> ConfigT:
        """A section of the settings so far."""
        values = self.values | instead
        return section.model_validate({name: values[name] for name in values.keys() & section.model_fields.keys()})


def quoted(values: Iterable[object], most: int = 3) -> str:
    """A few names or values from the topics, for a message.

    >>> quoted(["a", "b", 3, "d", "e"])
    "'a', 'b', '3' and 2 more"
    """
    texts = list(map(str, values))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(repr(text[:60]) for text in texts[:most]) + more
