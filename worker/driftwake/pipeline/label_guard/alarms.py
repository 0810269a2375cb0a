"""The label guard's alarms: the spans that they make suspect, and the drift events that tell of them."""

from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from driftwake.durations import in_words
from driftwake.pipeline.label_guard.flood import Burst
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.records import Cause, DriftEvent

Kind: TypeAlias = Literal["started", "ended", "accepted", "unwatched"]
"""An alarm also ends when it has become the usual state, or when the settings change."""

OPEN = 2**62
"""The end of the span of an alarm that has not ended."""


class Alarm(Struct, array_like=True):
    """A flood or a silence. It is kept until all that waited during it has left the join."""

    number: int
    cause: Cause
    label: str | None
    """None for a silence of all labels."""
    span: TimeSpan
    """The stream times at which the labels of a flood came, or the features that a silence leaves in doubt."""
    started: DriftEvent | None = None
    """Its first event, while it is open."""
    ended_at: int | None = None


class Report(NamedTuple):
    """What an event says of an alarm."""

    summary: str
    first_timestamp: int
    last_timestamp: int
    labels: int


def flood_report(label: str, flood: Burst, kind: Kind) -> Report:
    labels = f"{flood.labels:,} labels {label!r} came in {in_words(flood.until - flood.onset)}"
    told = f"{labels}, where about {max(round(flood.expected), 1):,} would be usual"
    summaries = {
        "started": f"a flood of labels: {told}",
        "ended": f"the flood of labels is over: {told}",
        "accepted": f"the flood of labels has lasted so long that it is now the usual rate: {told}",
        "unwatched": f"no longer watched, after a change of settings: {told}",
    }
    return Report(summaries[kind], flood.first_timestamp, flood.last_timestamp, flood.labels)


def silence_report(label: str | None, gap: TimeSpan, missing: float, kind: Kind) -> Report:
    labels, length = "labels" if label is None else f"labels {label!r}", in_words(gap.end - gap.start)
    due = f"about {round(missing):,} were due"
    summaries = {
        "started": f"a silence of the labels: no {labels} have come for {length}, in which {due}",
        "ended": f"the silence is over: {labels} come again after {length}, in which {due}",
        "accepted": f"the silence has lasted so long that it is now usual: no {labels} have come for {length}",
        "unwatched": f"no longer watched, after a change of settings: no {labels} have come for {length}",
    }
    return Report(summaries[kind], gap.start, max(gap.end, gap.start), round(missing))


def event_of(alarm: Alarm, report: Report, partition: int, trigger_id: str, timestamp: int) -> DriftEvent:
    """The start or the end of an alarm, under the guard's own number."""
    return DriftEvent(
        kind="started" if alarm.ended_at is None else "ended",
        partition=partition,
        episode=alarm.number,
        summary=report.summary,
        first_timestamp=report.first_timestamp,
        last_timestamp=report.last_timestamp,
        count=report.labels,
        classes={} if alarm.label is None else {alarm.label: report.labels},
        example_ids=[],
        accuracy_before=None,
        accuracy_since=None,
        features=[],
        trigger_id=trigger_id,
        timestamp=timestamp,
        cause=alarm.cause,
        label=alarm.label,
    )
