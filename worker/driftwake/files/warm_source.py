"""A warm start's file once it is open, whatever its kind."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from driftwake.batches import InputBatch
from driftwake.files.stream_profile import StreamProfile
from driftwake.pipeline.learn import Start


@dataclass(frozen=True)
class WarmSource:
    """What a file holds, and what a partition would start from. Each is worked out when it is asked for."""

    profile: Callable[[], StreamProfile]
    start: Callable[[], Start]
    notes: Sequence[str] = ()
    """What the user should know about how it was read."""
    is_model: bool = False
    """Whether it was learned already, so that its names cannot be changed."""

    @classmethod
    def of_stream(
        cls, batches: Callable[[], Iterable[InputBatch]], learn: Callable[[], Start], notes: Sequence[str] = ()
    ) -> Self:
        """A file of past traffic. `batches` reads from its start at each call."""
        return cls(lambda: StreamProfile.of(batches()), learn, notes)
