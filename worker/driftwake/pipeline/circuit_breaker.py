"""A circuit breaker for an input that is wrong as a whole, which would otherwise all become dead letters."""

from itertools import count

from msgspec import Struct, field, structs

from driftwake.batches import UNUSABLE, InputBatch
from driftwake.errors import BadStreamError
from driftwake.records import Rejection

RUN = 200
_FIRST_RUN = 20
"""An input that has given no good record yet is stopped sooner."""
_GOOD_RECORD = 19
"""One good record makes up for this many rejections, so only a stream that is over 95% bad builds a run."""
_DISTINCT_LABELS = 500

_OVERRIDE = "To go on regardless, set stop_on_bad_stream to false."


class RejectionBreaker(Struct):
    """Stops the task when over 95% of an input is rejected. Where it stops does not depend on batching."""

    runs: list[int] = field(default_factory=lambda: [RUN - _FIRST_RUN] * 2)
    """For each side: the rejections that good records have not made up for."""
    good: list[int] = field(default_factory=lambda: [0, 0])
    """For each side: the good records so far, at its latest rejection."""

    def check(self, rejection: Rejection, good: int) -> None:
        """Count a rejection that follows `good` good records of its side. Raises `BadStreamError` at the limit."""
        side = rejection.side
        self.runs[side] = max(0, self.runs[side] - _GOOD_RECORD * max(0, good - self.good[side])) + 1
        self.good[side] = good
        if self.runs[side] >= RUN:
            partition = "" if rejection.partition is None else f" of partition {rejection.partition}"
            raise BadStreamError(
                f"Nearly every record of the {side.name.lower()} is rejected. "
                f"At offset {rejection.offset}{partition}: {rejection.reason}: {rejection.detail.rstrip('.')}. "
                f"Check the format and the fields that are read. {_OVERRIDE}"
            )

    def reset(self, rejection: Rejection) -> None:
        """Forget the rejections of that side so far, so that they do not count when the breaker is back on."""
        self.runs[rejection.side] = 0


class SourceBreaker(Struct):
    """The breaker of one input partition in the shared topology. It sees the records before any are sampled."""

    rejections: RejectionBreaker = field(default_factory=RejectionBreaker)
    good: int = 0

    def check(self, partition: int, inputs: InputBatch, stop: bool) -> None:
        """Take in the partition's next records. Raises `BadStreamError` at the limit, if it is to `stop`."""
        rows = inputs.of_kind(UNUSABLE, count())
        for earlier, (record, row) in enumerate(zip(inputs.unusable, rows, strict=False)):
            if isinstance(record, Rejection) and stop:
                self.rejections.check(structs.replace(record, partition=partition), self.good + row - earlier)
            elif isinstance(record, Rejection):
                self.rejections.reset(record)
        self.good += len(inputs) - len(inputs.unusable)


def check_classes(classes: dict[str, int]) -> None:
    """Raises `BadStreamError` if many labels have come and nearly each was a new class."""
    if len(classes) >= _DISTINCT_LABELS and labels_all_differ(classes):
        raise BadStreamError(f"{describe_distinct(classes)} {_OVERRIDE}")


def labels_all_differ(classes: dict[str, int]) -> bool:
    return len(classes) >= 0.97 * sum(classes.values())


def describe_distinct(classes: dict[str, int]) -> str:
    return (
        f"The labels are all different: {len(classes)} classes in {sum(classes.values())} labels, such as "
        f"{', '.join(map(repr, list(classes)[:3]))}. Driftwake predicts classes, and this looks like a regression "
        "target or an id. Check which field is the label, or put its values into a few bins."
    )
