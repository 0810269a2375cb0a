"""The monitor of one column: it learns what is usual, and follows each change from its onset to its end."""

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec import Struct, field

from driftwake.drift.inputs.categories import CategoryBaseline, Novelty
from driftwake.drift.inputs.deviations import FEWEST_WINDOWS, SHIFTS, Deviation, Kind
from driftwake.drift.inputs.numbers import NumberBaseline
from driftwake.drift.inputs.presence import PresenceBaseline
from driftwake.drift.inputs.summary import PREDICTIONS, ColumnSummary
from driftwake.drift.segments import Condition

CONFIRMING_WINDOWS = 3
"""A deviation is a change once so many windows in a row have it."""
_HELD_WINDOWS = CONFIRMING_WINDOWS + 2
"""A window is learned so much later, so that the one in which a change began is not."""
WARM_UP_WINDOWS = FEWEST_WINDOWS + _HELD_WINDOWS
"""A column's first windows are usual, whatever they hold."""
_RECOVERY_WINDOWS = _HELD_WINDOWS + 1
"""A change stays open until the window in which it stopped has been passed over for learning."""
_LASTING_WINDOWS, _LASTING_TIME = 25, 3_600_000
"""A change that has lasted for both is learned over `_LEARNING_WINDOWS` more, and then ends."""
_LEARNING_WINDOWS = 15
_STALLED_WINDOWS = 100
"""Once the stream's time has not advanced for so many windows, a change need not last for `_LASTING_TIME`."""
_SHIFT_WINDOWS, _SHIFT_TIME = 25, 7 * 86_400_000
"""A shift counts only in a column that has been watched for both, and so has shown its nights and its weekend."""
_MOST_CHANGES = 32
"""Of one kind."""
_RESCALED_FACTOR, _RESCALED_SHARE = 5, 0.8
"""A whole column has moved if this share of its quantiles has grown, or shrunk, by this factor."""
_NEARLY_CERTAIN = 0.01
"""The distance of a probability from 0 or 1."""
_SAME_MEAN = 0.1
"""A model that grows confident moves its mean prediction by less than this from that of the latest usual windows."""

_OF_NUMBERS: frozenset[Kind] = frozenset(
    ("above_range", "below_range", "common_value", "shifted_up", "shifted_down", "varies")
)
_OF_PRESENCE: frozenset[Kind] = frozenset(("missing", "became_text", "became_number", "stuck"))


class Position(NamedTuple):
    """Where a window lies in the stream."""

    window: int
    elapsed: int
    """Milliseconds since the first window."""
    stalled: int = 0
    """The latest windows in a row in which `elapsed` has not grown."""


class Change(Struct, array_like=True):
    """A deviation that has lasted."""

    name: str
    deviation: Deviation
    confirmed: Position
    rate_before: float
    total: float
    """The sum of the shares of records that met its condition, in `windows` windows that showed it."""
    windows: int
    first_share: float
    """That of the first window, which the change may only partly cover."""
    episode: int = 0
    """0 if it belongs to none."""
    quiet: int = 0
    """The latest windows in a row that did not show it."""
    learned: int | None = None
    """The windows since it was taken for the new norm."""
    outcome: Literal["recovered", "learned"] | None = None

    @property
    def rate_since(self) -> float:
        return (self.total - self.first_share) / (self.windows - 1)

    def continues(self, earlier: "Change") -> bool:
        """Whether this change has the same cause as an open one of its column."""
        kind, windows = self.deviation.kind, self.confirmed.window - earlier.confirmed.window
        if kind == earlier.deviation.kind == "stuck":
            return True
        # Of categories that are renamed together, the rarer show later.
        return windows <= (2 * _HELD_WINDOWS if kind == earlier.deviation.kind == "new_category" else 2)


class _Held(Struct, array_like=True):
    summary: ColumnSummary
    novelty: Novelty
    deviations: list[Deviation]


class ColumnMonitor(Struct):
    """Compares each window of a column with the envelope of all usual windows, so that cycles raise nothing."""

    name: str
    since: Position
    last_present: int = 0
    presence: PresenceBaseline = field(default_factory=PresenceBaseline)
    numbers: NumberBaseline = field(default_factory=NumberBaseline)
    categories: CategoryBaseline = field(default_factory=CategoryBaseline)
    usual: list[ColumnSummary] = []
    """The latest windows that had no deviation."""
    held: list[_Held] = []
    equal_values: int = 0
    """The values in the latest windows in a row that were stuck on the same one."""
    changes: list[Change] = []
    onsets: dict[str, list[int]] = {}
    """The elapsed times at which the latest changes were confirmed, by their keys."""

    def update(self, window: ColumnSummary, now: Position) -> list[Change]:
        """Take in the next window. Returns the changes that it confirms; those that it ends get an `outcome`."""
        if window.present:
            self.last_present = now.window
        if len(self.held) == _HELD_WINDOWS:
            self._learn(self.held.pop(0))
        unusual = [change.deviation.subject for change in self.changes] if self.changes else []
        novelty = self.categories.novelty(window, unusual)
        warm = now.window - self.since.window >= WARM_UP_WINDOWS
        deviations = self._deviations(window, novelty, now) if warm else []
        self.held.append(_Held(window, novelty, deviations))
        if not (deviations or self.changes or window.categories):  # A usual window of numbers.
            self.equal_values = 0
            return []
        self._count_equal_values()
        for change in self.changes:
            self._follow(change, now)
        self.changes = [change for change in self.changes if change.outcome is None]
        return self.confirm(now) if warm else []

    def confirm(self, now: Position, windows: int = CONFIRMING_WINDOWS) -> list[Change]:
        """Open a change for each deviation that the latest `windows` windows share, and return the new ones."""
        recent = self.held[-windows:]
        summaries = [held.summary for held in recent]
        lasting = {one.key: one for one in recent[-1].deviations if self._has_lasted(one, recent)}
        if summaries[-1].categories and windows == CONFIRMING_WINDOWS:
            lasting |= {one.key: one for one in self._replaced_categories(lasting, now)}
        opened = []
        for key, deviation in lasting.items():
            if self._is_news(deviation):
                shares = [summary.share(deviation.condition) for summary in summaries]
                before = _share(deviation.condition, self.usual)
                change = Change(self.name, deviation, now, before, sum(shares), len(shares), shares[0])
                self.changes.append(change)
                if self._recurs(key, now.elapsed):
                    change.learned = 0
                else:
                    opened.append(change)
        return opened

    def start_period(self) -> None:
        for baseline in self.presence, self.numbers, self.categories:
            baseline.start_period()

    def is_rescaled(self) -> bool:
        """Whether the latest window's numbers are, by absolute value, nearly all far larger or smaller than usual."""
        latest = sorted(map(abs, self.held[-1].summary.quantiles))
        usual = [sorted(map(abs, window.quantiles)) for window in self.usual if window.quantiles]
        if not (latest and usual):
            return False
        levels = [(size, min(sizes), max(sizes)) for size, *sizes in zip(latest, *usual, strict=True) if min(sizes)]
        larger = sum(size > _RESCALED_FACTOR * high for size, _, high in levels)
        smaller = sum(size < low / _RESCALED_FACTOR for size, low, _ in levels)
        return max(larger, smaller) > _RESCALED_SHARE * len(levels)

    def _deviations(self, window: ColumnSummary, novelty: Novelty, now: Position) -> list[Deviation]:
        found = self.presence.deviations(self.name, window)
        if not (found and found[-1].kind == "stuck"):
            found += self.numbers.deviations(self.name, window, fenced=self.name != PREDICTIONS)
            found += self.categories.deviations(self.name, window, novelty)
        if found and self.name == PREDICTIONS:
            found = [one for one in found if not self._is_confidence(one.condition, window)]
        return [one for one in found if one.kind not in SHIFTS] if found and not self._knows_cycles(now) else found

    def _is_confidence(self, condition: Condition, window: ColumnSummary) -> bool:
        """Whether the predictions that meet a condition have only come nearer to 0 or 1."""
        bounds = condition.low, condition.high
        usual = [number for one in self.usual for number in one.quantiles]
        if not (usual and window.quantiles and any(min(abs(one), abs(1 - one)) < _NEARLY_CERTAIN for one in bounds)):
            return False
        return abs(fmean(window.quantiles) - fmean(usual)) < _SAME_MEAN

    def _replaced_categories(self, lasting: Collection[str], now: Position) -> list[Deviation]:
        """The categories that have been renamed or have vanished. `lasting` has the keys of confirmed deviations."""
        knows_cycles, windows = self._knows_cycles(now), [held.summary for held in self.held]
        if not (self.categories.is_mixed or (knows_cycles and len(self.categories.known) == 1)):
            return []
        told = [(change.deviation.subject, change.deviation.replaces) for change in self.changes]
        taken = {one for pair in told for one in pair if type(one) is str}
        if lasting:
            # The first of the confirming windows may still have the old name.
            renamed = self.categories.renamed(self.name, windows[1 - CONFIRMING_WINDOWS :], taken)
            if found := [one for one in renamed if one.key in lasting]:
                return found
        recent = windows[-CONFIRMING_WINDOWS:]
        return (
            self.categories.renamed(self.name, windows[-CONFIRMING_WINDOWS - 1 :], taken)
            or self.categories.renamed(self.name, recent, taken)
            or (self.categories.vanished(self.name, recent) if knows_cycles else [])
        )

    def _knows_cycles(self, now: Position) -> bool:
        return now.window - self.since.window >= _SHIFT_WINDOWS and now.elapsed - self.since.elapsed >= _SHIFT_TIME

    def _count_equal_values(self) -> None:
        stuck = [one for one in self.held[-1].deviations if one.kind == "stuck"]
        if not stuck or stuck[0] not in self.held[-2].deviations:
            self.equal_values = 0
        if stuck:
            self.equal_values += self.held[-1].summary.present

    def _has_lasted(self, deviation: Deviation, recent: list[_Held]) -> bool:
        if deviation.kind == "stuck" and not self.presence.is_stuck_after(self.equal_values):
            return False
        return all(any(one.key == deviation.key for one in held.deviations) for held in recent)

    def _is_news(self, deviation: Deviation) -> bool:
        """Whether no open change has told of it. Any change also shifts the distribution."""
        if deviation.kind in SHIFTS:
            return not self.changes
        if deviation.kind == "new_category" and any(one.deviation.kind == "unseen_categories" for one in self.changes):
            return False
        alike = [change.deviation.subject for change in self.changes if change.deviation.kind == deviation.kind]
        return deviation.subject not in alike and len(alike) < _MOST_CHANGES

    def _recurs(self, key: str, elapsed: int) -> bool:
        """Note an onset, and say whether it is the third at a regular interval, as with something nightly."""
        earlier = self.onsets.pop(key, [])
        self.onsets = dict(list(self.onsets.items())[1 - _MOST_CHANGES :]) | {key: [*earlier[-1:], elapsed]}
        return len(earlier) == 2 and abs(elapsed - 2 * earlier[1] + earlier[0]) < (earlier[1] - earlier[0]) / 4

    def _follow(self, change: Change, now: Position) -> None:
        latest, deviation = self.held[-1], change.deviation
        share = latest.summary.share(deviation.condition)
        shown = any(one.key == deviation.key for one in latest.deviations)
        if deviation.kind != "unseen_categories":
            shown |= (share - change.rate_before) / (change.rate_since - change.rate_before or 1) > 1 / 3
        if shown:
            change.total, change.windows, change.quiet = change.total + share, change.windows + 1, 0
        elif _shows_recovery(deviation, latest.summary):
            change.quiet += 1
        if change.learned is not None:
            change.learned += 1
            change.outcome = "learned" if change.learned >= _LEARNING_WINDOWS else None
        elif change.quiet >= _RECOVERY_WINDOWS:
            change.outcome = "recovered"
        elif now.window - change.confirmed.window >= _LASTING_WINDOWS:
            lasted = now.elapsed - change.confirmed.elapsed >= _LASTING_TIME or now.stalled >= _STALLED_WINDOWS
            change.learned = 0 if lasted else None

    def _learn(self, held: _Held) -> None:
        """Add a window to each baseline of which it and the open changes have no deviation, but for the new norm."""
        kinds, subjects = self._unusual(held) if held.deviations or self.changes else (set(), set())
        if "stuck" in kinds:
            return
        if not kinds:
            self.usual = [*self.usual[1 - _HELD_WINDOWS :], held.summary]
        if kinds.isdisjoint(_OF_PRESENCE):
            self.presence.learn(held.summary)
        if kinds.isdisjoint(_OF_NUMBERS) and "became_number" not in kinds:
            self.numbers.learn(held.summary)
        if kinds.isdisjoint(("unseen_categories", "became_text")):
            self.categories.learn(held.summary, held.novelty, subjects)

    def _unusual(self, held: _Held) -> tuple[set[Kind], set[object]]:
        """The kinds and the subjects of the deviations that keep a window out of the baselines."""
        accepted = {change.deviation.kind for change in self.changes if change.learned is not None}
        deviations = [one for one in held.deviations if one.kind not in accepted]
        deviations += [change.deviation for change in self.changes if change.learned is None]
        if accepted:
            deviations = [one for one in deviations if one.kind not in SHIFTS]
        return {one.kind for one in deviations}, {one.subject for one in deviations}


def _share(condition: Condition, windows: Sequence[ColumnSummary]) -> float:
    return sum(window.share(condition) for window in windows) / max(len(windows), 1)


def _shows_recovery(deviation: Deviation, window: ColumnSummary) -> bool:
    """Whether a window without the deviation speaks against it. A unit does not show in zeros, for example."""
    if deviation.replaces is not None:
        return deviation.replaces in window.categories
    return (
        deviation.kind not in ("above_range", "below_range") or window.mode_count < window.numbers or window.mode != 0
    )
