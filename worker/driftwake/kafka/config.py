"""The names of a deployment's topics, and the settings of a worker."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from driftwake.config import Config, parse_time
from driftwake.errors import UsageError

Kind: TypeAlias = Literal["features", "labels", "predictions", "flags", "events", "dead_letter", "outcomes", "state"]
KINDS: tuple[Kind, ...] = get_args(Kind)
InternalKind: TypeAlias = Literal["repartition", "examples", "checkpoint"]
INTERNAL_KINDS: tuple[InternalKind, ...] = get_args(InternalKind)
"""The topics that only the shared topology has."""
_SUFFIXES = {"flags": "drift-flags", "events": "drift-events", "dead_letter": "dead-letter"}
_NAMED_STARTS = ("earliest", "latest", "committed")


def _legal(name: str) -> str:
    if not name.strip(".") or not all(char.isascii() and (char.isalnum() or char in "._-") for char in name):
        raise ValueError(f"{name!r} is not a name that Kafka takes; use letters, digits, '.', '_' and '-'")
    return name


def _start(value: object) -> str:
    """A TOML file gives a date, or a date with a time, as an object."""
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if text.lower() in _NAMED_STARTS:
        return text.lower()
    try:
        parse_time("" if text.isdigit() else text)  # A count of milliseconds can pass for a date of ISO 8601.
    except ValueError:
        raise ValueError(
            f"{text!r} is no start; write earliest, latest, committed, a time such as 2025-03-01T12:00, "
            "or an age such as 7d"
        ) from None
    return text


_Topic = Annotated[str, Field(max_length=249), AfterValidator(_legal)]
_Name = Annotated[str, Field(max_length=120), AfterValidator(_legal)]


class TopicConfig(Config):
    """The deployment and its topics."""

    name: _Name | None = None
    """The deployment's name: its consumer group, and the prefix of its topics."""
    features_topic: _Topic | None = None
    """Where features come from. Unset, NAME.features."""
    labels_topic: _Topic | None = None
    """Where labels come from. Unset, NAME.labels."""
    predictions_topic: _Topic | None = None
    """Where predictions go. Unset, NAME.predictions."""
    flags_topic: _Topic | None = None
    """Where drift flags go. Unset, NAME.drift-flags."""
    events_topic: _Topic | None = None
    """Where drift episodes go. Unset, NAME.drift-events."""
    dead_letter_topic: _Topic | None = None
    """Where records that cannot be used go. Unset, NAME.dead-letter."""
    outcomes_topic: _Topic | None = None
    """Where outcomes go, if they are switched on. Unset, NAME.outcomes."""
    state_topic: _Topic | None = None
    """The compacted topic that holds the models and the waiting records. Unset, NAME.state."""
    repartition_topic: _Topic | None = None
    """Shared topology: the topic by which all input partitions reach the join. Unset, NAME.repartition."""
    examples_topic: _Topic | None = None
    """Shared topology: the topic from which every worker learns. Unset, NAME.examples."""
    checkpoint_topic: _Topic | None = None
    """Shared topology: the compacted topic that holds the model and the inputs' offsets. Unset, NAME.checkpoint."""
    redrive_topic: _Topic | None = None
    """The topic by which `redrive` hands records to the workers. Only that command creates it. Unset, NAME.redrive."""

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        if self.name is not None:
            self.require_distinct(KINDS)
        return self

    def require_distinct(self, kinds: Iterable[Kind | InternalKind]) -> None:
        """Raise ValueError if two of these kinds have one topic."""
        uses: dict[str, str] = {}
        for kind in kinds:
            if uses.setdefault(topic := self.topic(kind), kind) != kind:
                raise ValueError(f"{uses[topic]}_topic and {kind}_topic are both {topic}; each needs its own")

    @property
    def group(self) -> str:
        """The consumer group, which is the deployment's name."""
        if self.name is None:
            raise UsageError("the deployment has no name: give --name NAME, or set name")
        return self.name

    def topic(self, kind: Kind | InternalKind | Literal["redrive"]) -> str:
        """The name of the topic of this kind. The `state` topic is the changelog."""
        return getattr(self, f"{kind}_topic") or f"{self.group}.{_SUFFIXES.get(kind, kind)}"

    @property
    def topics(self) -> dict[Kind, str]:
        return {kind: self.topic(kind) for kind in KINDS}

    @property
    def inputs(self) -> tuple[str, str]:
        """The input topics, indexed by `Side`."""
        return self.topic("features"), self.topic("labels")


class WorkerConfig(Config):
    """One worker process."""

    instance_id: _Name | None = None
    """What tells this worker from the others of its group. Unset, the host's name and the lowest free slot."""
    until_caught_up: bool = False
    """Stop once the group has committed everything that the inputs held when this worker started."""
    start_from: Annotated[str, BeforeValidator(_start)] = "earliest"
    """Where a deployment with no state begins in its inputs: earliest, latest, committed (the group's offsets), a time
    in ISO 8601 (UTC unless it says otherwise) or an age such as 7d. With stored state it has no effect."""
    on_input_gap: Literal["stop", "skip"] = "stop"
    """What to do when input records were deleted before they were read, or an input topic was recreated."""
    on_new_topic: Literal["stop", "resume", "rewind"] = "stop"
    """What to do when an input's records do not show it to be the topic that was read before, as after some moves to a
    mirror: resume keeps the stored offsets, and rewind reads it from its first record."""

    def start_time(self) -> int | None:
        """`start_from` in milliseconds since 1970, if it is a time. An age counts from now."""
        return None if self.start_from in _NAMED_STARTS else parse_time(self.start_from)
