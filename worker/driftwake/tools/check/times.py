"""Checks the inputs' timestamps, and label_timeout against the labels' delays."""

from collections.abc import Iterator
from statistics import median_low

from driftwake.config import format_duration
from driftwake.durations import DAY, HOUR, MINUTE, SECOND
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.stream_time import FIRST_DATE, IN_SECONDS
from driftwake.pipeline.time_diagnostics import describe_timestamp, unit_hint
from driftwake.records import LAST_DATE, NO_TIME, Side
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, ok, warning

_MIN_PAIRS = 10
_LATE_SHARE = 0.1


def check_times(sample: Sample, join: JoinConfig) -> Iterator[Finding]:
    """Check that the timestamps are milliseconds, and that labels come after their features and in time."""
    if units := list(_check_units(sample)):
        yield from units
        return
    times = {feature.id: feature.timestamp for _, feature in sample.features if feature.timestamp != NO_TIME}
    delays = [one.timestamp - times[one.id] for _, one in sample.labels if one.id in times and one.timestamp != NO_TIME]
    timeout = format_duration(join.label_timeout)
    unit = unit_hint(join)
    late = [delay for delay in delays if delay > join.label_timeout]
    early = [delay for delay in delays if delay < -join.early_margin]
    many = max(_MIN_PAIRS, _LATE_SHARE * len(delays))
    if len(late) >= many:
        yield warning(
            "label_timeout",
            f"{len(late):,} of {len(delays):,} sampled labels are stamped more than label_timeout = {timeout} after "
            f"their feature, typically {about(median_low(late))}. Labels that come so late are lost.{unit}",
        )
    elif unit and join.holds and any(time >= FIRST_DATE for time in times.values()):
        yield warning("label_timeout", f"label_timeout = {timeout} leaves a label little time to come.{unit}")
    if len(early) >= many:
        yield warning(
            "timestamps",
            f"{len(early):,} of {len(delays):,} sampled labels are stamped before their feature, typically by "
            f"{about(-median_low(early))}. Check the producers' clocks and time zones.",
        )
    if sample.shared:
        yield from _check_clocks(sample, join, delays, many)


def _check_clocks(sample: Sample, join: JoinConfig, delays: list[int], many: float) -> Iterator[Finding]:
    """Compare the inputs' clocks, which alone order a backlog in the shared topology.

    It goes by the `delays` of the sampled pairs or, with too few of those, by each input's newest record.
    """
    features, labels = _timestamps(sample)
    if not (features and labels):
        return
    lost = [delay for delay in delays if not -join.early_label_timeout <= delay <= join.label_timeout]
    if len(delays) < _MIN_PAIRS:
        lead = max(labels) - max(features)
        agree = -join.early_label_timeout <= lead <= join.label_timeout
        seen = f"The newest sampled label is stamped {_relative(lead)} the newest sampled feature"
    elif agree := len(lost) < many:
        seen = f"Sampled labels are typically stamped {_relative(median_low(delays))} their feature"
    else:
        typical = _relative(median_low(lost))
        seen = f"{len(lost):,} of {len(delays):,} sampled labels are typically stamped {typical} their feature"
    if agree:
        yield ok("clocks", f"{seen}, so the inputs' clocks agree to within the timeouts.")
    else:
        yield warning(
            "clocks",
            f"{seen}. If the inputs' clocks disagree so much, a backlog loses labels that a live run learns, since "
            "the shared topology orders it by time alone. Mend the clocks, or raise early_label_timeout for labels "
            "that are stamped early and label_timeout for those that are stamped late.",
        )


def _relative(delay: int) -> str:
    return f"{about(abs(delay))} {'before' if delay < 0 else 'after'}" if delay else "at the time of"


def _timestamps(sample: Sample) -> list[list[int]]:
    """By side, those of the records that have one."""
    sides = [one.timestamp for _, one in sample.features], [one.timestamp for _, one in sample.labels]
    return [[time for time in timestamps if time != NO_TIME] for timestamps in sides]


def _check_units(sample: Sample) -> Iterator[Finding]:
    for side, times in zip(Side, _timestamps(sample), strict=True):
        if times:
            time = median_low(times)
            if time in IN_SECONDS or time >= LAST_DATE:
                unit = "seconds" if time in IN_SECONDS else "microseconds or less"
                yield warning(
                    "timestamps",
                    f"The {side.name.lower()} have timestamps such as {describe_timestamp(time)}, which look like "
                    f"{unit}. Timeouts need milliseconds.",
                )


def about(milliseconds: int) -> str:
    """A duration, rounded to the largest unit of which it has a few."""
    unit = next((size for size in (DAY, HOUR, MINUTE, SECOND) if milliseconds >= 3 * size), 1)
    return format_duration(round(milliseconds / unit) * unit)
