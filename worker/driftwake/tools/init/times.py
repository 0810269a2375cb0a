"""Finds each input's event time, and its unit."""

import re
from statistics import median
from typing import NamedTuple

import numpy as np

from driftwake.durations import DAY, HOUR
from driftwake.files.names import words
from driftwake.formats.avro import EpochMillis
from driftwake.formats.config import KEY, WHOLE_RECORD
from driftwake.formats.connect_types import EpochTicks
from driftwake.formats.event_time import event_time
from driftwake.formats.limits import BadRecord
from driftwake.records import Side, as_text
from driftwake.tools.check.times import about
from driftwake.tools.init.columns import CHANGE_TIME, Table
from driftwake.tools.init.ids import Ids, Pairs
from driftwake.tools.init.proposal import Proposal, Values, quoted
from driftwake.tools.init.vocabulary import EVENT_TIME_WORDS, OTHER_TIME_WORDS, TIME_WORDS

_SETTINGS = "feature_time_field", "label_time_field"
_UNIT = "event_time_unit"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LIKELY_SECONDS = range(631_152_000, 4_102_444_800)
"""From 1990 to 2100."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_OTHER_DATE = re.compile(r"\d{1,4}[/.]\d\d?[/.]\d{2,4}|\w{3},? \w{1,3} \w{1,3} ")
_TRIED = 50
_SAME = 60_000
"""Clocks that differ by less are one."""


class Clock(NamedTuple):
    """A column of times. With no source, they are the Kafka timestamps."""

    source: str | None
    unit: str | None
    """What `event_time_unit` must be, if it matters."""
    times: dict[int, int]


def time_columns(table: Table) -> list[Clock]:
    """The columns that hold times: typed ones, ISO 8601, or numbers since 1970 that are named so or run in order."""
    clocks = []
    for source, column in table.columns.items():
        tried = list(column.values())[:: 1 + len(column) // _TRIED]
        units = [unit for value in tried if (unit := _unit_of(value)) is not None]
        if source in (KEY, WHOLE_RECORD) or len(units) <= 0.8 * len(tried):
            continue
        unit = max(sorted(set(units)), key=units.count)
        times = {row: time for row, value in column.items() if (time := _time(value, unit)) is not None}
        clock = Clock(source, None if source == CHANGE_TIME else unit or None, times)
        if not unit or not TIME_WORDS.isdisjoint(words(source)) or _keeps_pace(table, clock):
            clocks.append(clock)
    return clocks


def _unit_of(value: object) -> str | None:
    """Empty for a time that needs no unit, and None for what is no time."""
    if isinstance(value, EpochMillis | EpochTicks) or (isinstance(value, str) and _DATE.match(value)):
        return ""
    if isinstance(value, str) and len(value) < 32 and value.replace(".", "", 1).isdecimal():
        value = float(value)
    if not isinstance(value, int | float):
        return None
    return next((unit for unit, ticks in _PER_SECOND.items() if int(value // ticks) in _LIKELY_SECONDS), None)


def _time(value: str | float, unit: str) -> int | None:
    try:
        return event_time(value, as_text(value), unit or "ms")
    except BadRecord:
        return None


def _keeps_pace(table: Table, clock: Clock) -> bool:
    """Whether a number with no telling name runs in order and unevenly, unlike a phone number or a counter."""
    return _order(table, clock) > 0.9 and _naming(clock) >= 0 and "id" not in words(clock.source or "")


def _order(table: Table, clock: Clock) -> float:
    """The share of records, some way apart in one partition, whose times are in the order of their offsets."""
    series: dict[int, list[int]] = {}
    for row in sorted(clock.times):
        series.setdefault(table.rows[row].message.partition(), []).append(clock.times[row])
    times = np.array(max(series.values(), key=len, default=[]))
    if len(times) < 4:
        return 1.0
    earlier, later = times[: len(times) // 2], times[-(len(times) // 2) :]
    return float(np.mean(earlier <= later)) if np.ptp(times) else 0.0


def _naming(clock: Clock) -> int:
    name = words((clock.source or "").rpartition(".")[2])
    if not OTHER_TIME_WORDS.isdisjoint(name):
        return -1
    is_plain = TIME_WORDS.issuperset(name) or not EVENT_TIME_WORDS.isdisjoint(set(name) - TIME_WORDS)
    return int(is_plain and clock.source != CHANGE_TIME)


def _lead(later: Clock, earlier: Clock, pairs: Pairs | None = None) -> float:
    """By how much one clock is typically ahead of the other, in the same rows or in paired ones."""
    rows = pairs.items() if pairs is not None else zip(later.times, later.times, strict=True)
    gaps = [later.times[a] - earlier.times[b] for a, b in rows if a in later.times and b in earlier.times]
    return median(gaps) if gaps else 0


def _kafka_clock(table: Table) -> Clock:
    return Clock(None, None, {number: row.message.timestamp()[1] for number, row in enumerate(table.rows)})


def choose_times(proposal: Proposal, tables: list[Table], columns: list[list[Clock]], ids: Ids) -> None:
    """Propose a time for each input such that the two can be compared. `columns` are their `time_columns`."""
    kafka = list(map(_kafka_clock, tables))
    ours = _ranked(proposal, tables[0], [one for one in columns[0] if one.source != ids.feature], kafka[0])
    unit = proposal.given.get(_UNIT)
    feature = next((one for one in ours if _agree(one.unit, unit)), kafka[0])
    # A label may repeat its feature's times, which say nothing of when it became known.
    own = [one for one in columns[1] if one.source != ids.label and not _is_copy(one, columns[0], ids.pairs)]
    theirs = _ranked(proposal, tables[1], own, kafka[1])
    if proposal.is_open(_SETTINGS[1]):
        theirs.sort(key=lambda one: _lead(one, feature, ids.pairs) < -HOUR)
    label = next((one for one in theirs if _agree(one.unit, unit or feature.unit)), kafka[1])
    chosen = _comparable(proposal, tables, [feature, label], kafka, ids.pairs)
    for table, clock, ranked, stamps in zip(tables, chosen, (ours, theirs), kafka, strict=True):
        _propose(proposal, table, clock, ranked, stamps)


def _agree(unit: str | None, other: str | None) -> bool:
    return unit is None or other is None or unit == other


def _is_copy(clock: Clock, originals: list[Clock], pairs: Pairs) -> bool:
    equal = (sum(clock.times.get(a, -1) == one.times.get(b) for a, b in pairs.items()) for one in originals)
    return any(count > 0.9 * len(pairs) for count in equal)


def _ranked(proposal: Proposal, table: Table, clocks: list[Clock], kafka: Clock) -> list[Clock]:
    """The columns that could be the event time, the likeliest first."""
    if given := proposal.given.get(_SETTINGS[table.topic.side]):
        source = table.add_given(given)
        return [next((one for one in time_columns(table) if one.source == source), Clock(source, None, {}))]
    usable = [one for one in clocks if len(one.times) >= 0.9 * len(table.rows) and _naming(one) >= 0]
    # Labels may be written in batches, or in the order of their features.
    usable = [one for one in usable if table.topic.side == Side.LABELS or _order(table, one) > 0.8]

    def rank(clock: Clock) -> tuple[object, ...]:
        is_date = all(time % (DAY) == 0 for time in clock.times.values())
        lead = _lead(clock, kafka)
        return is_date, len(clock.times) < 0.99 * len(table.rows), abs(lead) > _SAME, -_naming(clock), lead

    return sorted(usable, key=rank)


def _comparable(
    proposal: Proposal, tables: list[Table], clocks: list[Clock], kafka: list[Clock], pairs: Pairs
) -> list[Clock]:
    """Where only one input has a time of its own, the other's Kafka timestamps must be on the same clock."""
    lone = [side for side in Side if clocks[side].source is not None]
    if len(lone) != 1 or not tables[Side.LABELS].rows or not proposal.is_open(_SETTINGS[side := lone[0]]):
        return clocks
    gap = abs(_lead(kafka[side], clocks[side]))
    if gap <= HOUR or _lead(kafka[1], kafka[0], pairs) < -HOUR:
        return clocks
    proposal.doubt(
        _SETTINGS[side],
        f"{quoted([clocks[side].source])} is typically {about(round(gap))} from the Kafka timestamp, and "
        f"{tables[1 - side].topic.name} has no time to go with it. So both inputs go by their Kafka timestamps.",
        [_settings(tables[side], clocks[side])],
    )
    return kafka


def _settings(table: Table, clock: Clock) -> Values:
    unit = {_UNIT: clock.unit} if clock.unit not in (None, "ms") else {}
    return {_SETTINGS[table.topic.side]: clock.source and table.setting(clock.source), **unit}


def _propose(proposal: Proposal, table: Table, clock: Clock, ranked: list[Clock], kafka: Clock) -> None:
    setting = _SETTINGS[table.topic.side]
    if clock.source is None:
        _explain_absence(proposal, table, ranked, kafka)
        return
    lacking = len(table.rows) - len(clock.times)
    is_confirmed = abs(_lead(clock, kafka)) <= _SAME
    if lacking and is_confirmed and proposal.is_open(setting):
        reason = (
            f"Unset, the Kafka timestamp serves. It agrees with this field, which {lacking:,} sampled records lack."
        )
        proposal.hint(setting, clock.source, reason)
        return
    proposal.choose(setting, table.setting(clock.source))
    if clock.unit not in (None, "ms"):
        proposal.choose(_UNIT, clock.unit, f"{quoted([clock.source])} is a number since 1970 in this unit.")
    rivals = [one for one in ranked if one.source not in (clock.source, CHANGE_TIME) and abs(_lead(one, clock)) > _SAME]
    if lacking:
        message = f"{lacking:,} of {len(table.rows):,} sampled records have no time there, and would be dead letters."
        proposal.doubt(setting, message, [_settings(table, one) for one in (*rivals, kafka)])
    elif rivals and not is_confirmed:
        wanted = ("when the instance came about", "when the label became known")[table.topic.side]
        message = f"{table.topic.name} has several times. This one should be {wanted}."
        proposal.doubt(setting, message, [_settings(table, one) for one in rivals])


def _explain_absence(proposal: Proposal, table: Table, ranked: list[Clock], kafka: Clock) -> None:
    setting, name = _SETTINGS[table.topic.side], table.topic.name
    if any(doubt.setting == setting for doubt in proposal.doubts) or not table.rows:
        return
    unreadable = [
        source
        for source, column in table.columns.items()
        if not TIME_WORDS.isdisjoint(words(source)) and _OTHER_DATE.match(str(next(iter(column.values()), "")))
    ]
    if ranked and abs(_lead(ranked[0], kafka)) > _SAME:
        proposal.doubt(
            setting,
            f"{quoted([ranked[0].source])} is in {ranked[0].unit}, but one event_time_unit holds for both inputs. So "
            f"{name} goes by its Kafka timestamps, which differ from it. Have it sent in ISO 8601 or the other's unit.",
        )
    elif unreadable:
        message = f"{quoted(unreadable)} is neither ISO 8601 nor a number, so {name} goes by its Kafka timestamps."
        proposal.doubt(setting, message)
    else:
        proposal.hint(setting, "time", f"Unset, so {name} goes by its Kafka timestamps.")
