"""The names of a deployment's topics, and the settings of a worker."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, Field, model_validator

from driftwake.config import Config
from driftwake.errors import UsageError

Kind: TypeAlias = Literal["features", "labels", "predictions", "flags", "events", "dead_letter", "outcomes", "state"]
KINDS: tuple[Kind, ...] = get_args(Kind)
InternalKind: TypeAlias = Literal["repartition", "examples", "checkpoint"]
INTERNAL_KINDS: tuple[InternalKind, ...] = get_args(InternalKind)
"""The topics that only the shared topology has."""
_SUFFIXES = {"flags": "drift-flags", "events": "drift-events", "dead_letter": "dead-letter"}


def _legal(name: str) -> str:
    if not name.strip(".") or not all(char.isascii() and (char.isalnum() or char in "._-") for char in name):
        raise ValueError(f"{name!r} is not a name that Kafka takes; use letters, digits, '.', '_' and '-'")
    return name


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

    def topic(self, kind: Kind | InternalKind) -> str:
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
    on_input_gap: Literal["stop", "skip"] = "stop"
    """What to do when input records were deleted before they were read, or an input topic was recreated."""
    on_new_topic: Literal["stop", "resume", "rewind"] = "stop"
    """What to do when an input's records do not show it to be the topic that was read before, as after some moves to a
    mirror: resume keeps the stored offsets, and rewind reads it from its first record."""
