"""The shared task's section of the manifest: its position, and how far it has taken each source."""

from typing import NamedTuple

from msgspec import Struct, field

from driftwake.pipeline.join_state import JoinCounts
from driftwake.records import Side
from driftwake.state.manifest import Section


class SourceId(NamedTuple):
    """One partition of one input."""

    side: Side
    partition: int

    def __str__(self) -> str:
        return f"partition {self.partition} of the {self.side.name.lower()}"


class Progress(Struct, array_like=True, frozen=True):
    """A source's totals, as of the end of one of its batches."""

    offset: int = 0
    """The next offset of the input partition."""
    batches: int = 0
    records: int = 0
    size: int = 0
    """The bytes of the batches."""
    unsampled: int = 0
    """The records that were outside `join_sample`, and so were not forwarded."""


class SourceProgress(Struct):
    """How far the shared task is with one source."""

    source: SourceId
    received: int = 0
    """The number of the latest batch that was read from the repartition topic."""
    taken: Progress = Progress()
    """As of the latest batch that the join has taken whole."""
    row: int = 0
    """The records that it has taken of the next batch."""


class SharedState(Struct):
    """What the shared task keeps besides the state of its stages."""

    position: int = 0
    """The records taken plus the records timed out. The model is a function of the order and of this number."""
    model_since: int = 0
    """The position at which the present model began."""
    updates: int = 0
    """The number of the latest update that was written to the examples topic."""
    learner: int = 0
    """A checksum of the learner's settings and of the release, on which what the model makes of an example depends."""
    repartition_offset: int = 0
    """The next offset to read of the repartition topic."""
    stored_batches: int = 0
    sources: list[SourceProgress] = field(default_factory=list)
    observed: SourceId | None = None
    """The source whose next record has moved stream time, and so must be the next to be taken."""
    join_sample: float = 0.0
    """The largest `join_sample` under which a feature may be waiting."""
    join_sample_until: int = 0
    """No feature from this order on was admitted under it, unless it is still the setting."""

    def begin_model(self) -> None:
        """Leave gaps that set the old model's replicas, and its predictions yet to be taken, apart from the new."""
        self.updates, self.position = self.updates + 1, self.position + 1
        self.model_since = self.position

    def add_unsampled(self, counts: JoinCounts) -> None:
        """Add the records that the sources have counted in the join's place."""
        for one in self.sources:
            if one.source.side == Side.FEATURES:
                counts.features += one.taken.unsampled
                counts.predicted += one.taken.unsampled
                counts.unsampled += one.taken.unsampled
            else:
                counts.labels += one.taken.unsampled
                counts.labels_unsampled += one.taken.unsampled


SHARED = Section("shared", SharedState)
