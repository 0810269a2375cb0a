"""Stops a task whose input is wrong as a whole, before any of it is committed."""

from msgspec import Struct, field

from driftwake.errors import BadStreamError
from driftwake.pipeline.join import JoinState
from driftwake.records import Rejection, Side

_FIRST_RECORDS = 20
_RUN = 200
_GOOD_RECORD = 19
"""One good record makes up for this many rejections, so only a stream that is over 95% bad builds a run."""
_DISTINCT_LABELS = 200

_WAY_PAST = "To go on regardless, set stop_on_bad_stream to false."


class Guard(Struct):
    runs: list[int] = field(default_factory=lambda: [0, 0])
    """For each side: the rejections that good records have not made up for."""
    seen: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0), (0, 0)])
    """For each side: the records and the rejections at the last check."""

    def check(self, state: JoinState, rejections: list[Rejection], partition: int) -> None:
        counts = state.counts
        totals = [(counts.features, counts.features_rejected), (counts.labels, counts.labels_rejected)]
        for side, (records, rejected), (records_before, rejected_before) in zip(Side, totals, self.seen, strict=True):
            bad = rejected - rejected_before
            good = records - records_before - bad
            self.runs[side] = max(0, self.runs[side] + bad - _GOOD_RECORD * good)
            bad_from_the_start = rejected >= _FIRST_RECORDS and rejected >= _GOOD_RECORD * (records - rejected)
            if bad and (bad_from_the_start or self.runs[side] >= _RUN):
                last = next(r for r in reversed(rejections) if r.side == side and r.reason != "orphan_label")
                raise BadStreamError(
                    f"Nearly every record of the {side.name.lower()} in partition {partition} is rejected. "
                    f"At offset {last.offset}: {last.reason}: {last.detail.rstrip('.')}. "
                    f"Check the format and the fields that are read. {_WAY_PAST}"
                )
        self.seen = totals
        if len(state.classes) >= _DISTINCT_LABELS and labels_all_differ(state.classes):
            raise BadStreamError(f"{describe_distinct(state.classes)} {_WAY_PAST}")

    def excuse(self, state: JoinState) -> None:
        """Let all so far pass, so that it is not held against the stream when the guard is back on."""
        counts = state.counts
        self.runs = [0, 0]
        self.seen = [(counts.features, counts.features_rejected), (counts.labels, counts.labels_rejected)]


def labels_all_differ(classes: dict[str, int]) -> bool:
    return len(classes) >= 0.97 * sum(classes.values())


def describe_distinct(classes: dict[str, int]) -> str:
    return (
        f"The labels are all different: {len(classes)} classes in {sum(classes.values())} labels, such as "
        f"{', '.join(map(repr, list(classes)[:3]))}. Driftwake predicts classes, and this looks like a regression "
        "target or an id. Check which field is the label, or put its values into a few bins."
    )
