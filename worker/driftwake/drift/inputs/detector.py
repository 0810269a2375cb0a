"""The input detector: judges summaries of windows, and groups the changes of columns into episodes."""

from msgspec import Struct, structs

from driftwake.drift.findings import Finding
from driftwake.drift.inputs.column import CONFIRMING_WINDOWS, Change, ColumnMonitor, Position
from driftwake.drift.inputs.describe import describe, printable, region_feature
from driftwake.drift.inputs.deviations import SHIFTS
from driftwake.drift.inputs.summary import (
    FEWEST_VALUES,
    MAX_COLUMNS,
    PREDICTIONS,
    WINDOW,
    ColumnSummary,
    WindowSummary,
    is_among,
)
from driftwake.drift.segments import Segment
from driftwake.records import NO_TIME, DriftEvent

_DAY = 86_400_000
_EARLIEST_TIME = 10**11
"""A timestamp before this one, in 1973, is a row number or none."""
_UNTIMED_WINDOW = 7 * _DAY // 75
"""With no time, 15,000 records count as a week."""
_PERIOD_WINDOWS, _PERIOD_TIME = 500, 8 * _DAY
"""A period lasts for both, and baselines remember this one and the last."""
_ABSENT_WINDOWS = 10
"""A column with no value for so long makes room for a new one."""
_FOLLOWING_WINDOWS = 10
"""A model's output that changes so soon after an episode starts or ends has followed its inputs."""
_DESCRIBED_CHANGES = 3
_NAMED_CHANGES = 20
_ABSENT = ColumnSummary()


class _Episode(Struct):
    started: DriftEvent
    description: str
    confirmed: int
    """The window that started it."""
    onset: int
    records: int = 0
    """About how many records its widest change has concerned."""
    learned: bool = False
    """Whether any of its changes ended by becoming the norm."""


class InputDetector(Struct):
    """Raises the `input_changed` episodes of one stream of summaries. All its state is plain data."""

    episodes: int = 0
    windows: int = 0
    elapsed: int = 0
    """The stream's time since its first window, in milliseconds, without its jumps."""
    stalled: int = 0
    timestamp: int = NO_TIME
    period: Position = Position(0, 0)
    first_timestamps: list[int] = []
    """Of the latest windows."""
    positive_class: str | None = None
    outputs: list[str] = []
    columns: dict[str, ColumnMonitor] = {}
    open: list[_Episode] = []
    last_event: int = -_FOLLOWING_WINDOWS
    """The window in which an episode last started or ended."""

    def update(self, window: WindowSummary, partition: int, row: int) -> list[Finding]:
        """Take in the next window, which ends at `row` of the caller's batch."""
        now = self._advance(window)
        before = {episode.started.episode: self._changes(episode) for episode in self.open}
        self._follow_settings(window)
        self._admit_columns(window, now)
        confirmed = []
        for name, column in self.columns.items():
            summary = window.columns.get(name, _ABSENT)
            if summary.present or column.changes or not (name == PREDICTIONS or is_among(name, window.left_out)):
                confirmed += column.update(summary, now)
        news = [change for change in confirmed if not self._explain(change, window)]
        findings = []
        for episode in self.open[:]:
            changes = before[episode.started.episode]
            if not changes or self._changes(episode) != changes:
                findings.append(self._finding(episode, self._end(episode, changes, window), window, row))
        if news:
            episode = self._start(news, window, partition, now)
            findings.append(self._finding(episode, episode.started, window, row))
        return findings

    def _advance(self, window: WindowSummary) -> Position:
        step, earlier = window.timestamp - self.timestamp, self.elapsed
        if window.timestamp < _EARLIEST_TIME:
            self.elapsed += _UNTIMED_WINDOW
        elif step > 0 or step < -_DAY:
            self.elapsed += min(max(step, 0), _DAY) if self.timestamp != NO_TIME else 0
            self.timestamp = window.timestamp
        self.windows += 1
        self.stalled = self.stalled + 1 if self.elapsed == earlier else 0
        self.first_timestamps = [*self.first_timestamps[1 - CONFIRMING_WINDOWS :], window.first_timestamp]
        now = Position(self.windows, self.elapsed, self.stalled)
        if now.window - self.period.window >= _PERIOD_WINDOWS and now.elapsed - self.period.elapsed >= _PERIOD_TIME:
            self.period = now
            for column in self.columns.values():
                column.start_period()
        return now

    def _follow_settings(self, window: WindowSummary) -> None:
        """Drop the columns to which a new `score_field` or `positive_class` has given another meaning."""
        old, new = set(self.outputs), set(window.outputs)
        for name in old ^ new if window.positive_class == self.positive_class else old | new:
            self.columns.pop(name, None)
        self.outputs, self.positive_class = window.outputs, window.positive_class

    def _admit_columns(self, window: WindowSummary, now: Position) -> None:
        columns = window.columns
        new = [name for name in columns if name not in self.columns and columns[name].present >= FEWEST_VALUES]
        if not new:
            return
        for name, column in list(self.columns.items()):
            absent = now.window - column.last_present > _ABSENT_WINDOWS and not column.changes
            if absent and (len(self.columns) + len(new) > MAX_COLUMNS or column.last_present - column.since.window < 2):
                del self.columns[name]
        for name in new:
            if len(self.columns) < MAX_COLUMNS + 2 * (name in window.outputs):
                self.columns[name] = ColumnMonitor(name, now)

    def _changes(self, episode: _Episode) -> list[Change]:
        number = episode.started.episode
        return [change for column in self.columns.values() for change in column.changes if change.episode == number]

    def _explain(self, change: Change, window: WindowSummary) -> bool:
        """Whether a change is part of an earlier one. If that is still open, it joins its episode."""
        for other in self.columns[change.name].changes:
            if other.episode and change.continues(other):
                change.episode, change.confirmed = other.episode, other.confirmed
                return True
        if change.name == PREDICTIONS or (change.name in window.outputs and change.deviation.kind in SHIFTS):
            return self.windows - self.last_event <= _FOLLOWING_WINDOWS or (
                bool(self.open) and change.deviation.kind != "stuck"
            )
        return False

    def _start(self, changes: list[Change], window: WindowSummary, partition: int, now: Position) -> _Episode:
        # A change that began at the same record shows one window later if it is weaker.
        for column in self.columns.values():
            if len(column.held) >= CONFIRMING_WINDOWS:
                changes += column.confirm(now, CONFIRMING_WINDOWS - 1)
        changes.sort(key=lambda change: (change.name == PREDICTIONS, change.deviation.kind in SHIFTS))
        self.episodes, self.last_event = self.episodes + 1, now.window
        for change in changes:
            change.episode = self.episodes
        description = self._describe(changes, window)
        firsts = list({change.name: change for change in reversed(changes)}.values())[::-1]
        lead = changes[0]
        event = DriftEvent(
            kind="started",
            partition=partition,
            episode=self.episodes,
            summary=description,
            first_timestamp=self.first_timestamps[0],
            last_timestamp=window.timestamp,
            count=round(lead.total * WINDOW),
            classes={},
            example_ids=[],
            accuracy_before=None,
            accuracy_since=None,
            features=[region_feature(change, self.columns[change.name]) for change in firsts[:_NAMED_CHANGES]],
            trigger_id=window.id,
            timestamp=window.timestamp,
            cause="input_changed",
            rate_before=round(lead.rate_before, 4),
            rate_since=round(lead.rate_since, 4),
        )
        self.open.append(_Episode(event, description, now.window, window.order + 1 - CONFIRMING_WINDOWS * WINDOW))
        return self.open[-1]

    def _describe(self, changes: list[Change], window: WindowSummary) -> str:
        told = changes[:_DESCRIBED_CHANGES]
        phrases = [describe(change, self.columns[change.name], window.positive_class) for change in told]
        if len(changes) > len(told):
            phrases.append(f"and {len(changes) - len(told)} more")
        if any(change.deviation.kind == "missing" for change in changes):
            ages = {name: self.windows - column.since.window for name, column in self.columns.items()}
            new = [name for name, age in ages.items() if age <= CONFIRMING_WINDOWS and name not in window.outputs]
            phrases += [f"the column {printable(name)} is new" for name in new[:_DESCRIBED_CHANGES]]
        return "; ".join(phrases)

    def _end(self, episode: _Episode, changes: list[Change], window: WindowSummary) -> DriftEvent | None:
        """The `ended` event of an episode that has just had these changes, or None if any goes on."""
        episode.learned |= any(change.outcome == "learned" for change in changes)
        episode.records = max([episode.records, *(round(change.total * WINDOW) for change in changes)])
        if self._changes(episode):
            return None
        self.open.remove(episode)
        self.last_event = self.windows
        outcome = "now taken as usual" if episode.learned else "back to usual"
        if not any(change.outcome for change in changes):
            outcome = "no longer watched, after a change of settings"
        return structs.replace(
            episode.started,
            kind="ended",
            summary=f"{outcome}: {episode.description}",
            last_timestamp=window.timestamp,
            count=episode.records,
            trigger_id=window.id,
            timestamp=window.timestamp,
        )

    def _finding(self, episode: _Episode, event: DriftEvent | None, window: WindowSummary, row: int) -> Finding:
        segments: list[Segment] = []
        for change in self._changes(episode):
            if change.name not in window.outputs:
                segments.append([change.deviation.condition])
            elif change.deviation.kind not in SHIFTS and change.rate_since > 0.9:
                segments.append([])  # A condition can test only features.
        is_fault = any(_is_fault(change, self.columns[change.name]) for change in self._changes(episode))
        return Finding(row, episode.started.episode, event, segments, episode.onset, window.order, is_fault)


def _is_fault(change: Change, column: ColumnMonitor) -> bool:
    """False for what a change in the population can cause too: a shift, or some records outside the usual range."""
    if change.deviation.kind in ("above_range", "below_range"):
        return change.rate_since > 0.9 or column.is_rescaled()
    return change.name != PREDICTIONS and change.deviation.kind not in SHIFTS
