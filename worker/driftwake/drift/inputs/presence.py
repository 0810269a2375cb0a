"""The baseline of how often a column has a value, of which type, and how often that value changes."""

from math import inf

from msgspec import Struct, field

from driftwake.drift.inputs.deviations import Deviation, stabilized
from driftwake.drift.inputs.envelope import Envelope
from driftwake.drift.inputs.summary import FEWEST_VALUES, WINDOW, ColumnSummary
from driftwake.drift.segments import Condition

_SMALLEST_MARGIN, _LARGEST_MARGIN = 0.2, 0.3
_MISSED_CHANGES = 10
"""A column is stuck once it would have changed so often, at the lowest rate that it has had."""


class PresenceBaseline(Struct, array_like=True):
    """Finds a column that has gone missing, changed its type or stuck on one value."""

    missing: Envelope = field(default_factory=Envelope)
    """The share of records with no value."""
    values: Envelope = field(default_factory=Envelope)
    """Among the values, the share of texts and the share that differ from the one before."""

    def learn(self, window: ColumnSummary) -> None:
        present = window.present
        self.missing.add_one(1 - present / WINDOW)
        if window.distinct:
            self.values.add([window.texts / present, window.changes / present])

    def start_period(self) -> None:
        self.missing.start_period()
        self.values.start_period()

    def deviations(self, name: str, window: ColumnSummary) -> list[Deviation]:
        found, present = [], window.present
        if self.missing.low and _exceeds(1 - present / WINDOW, self.missing.low[0], self.missing.high[0]):
            found.append(Deviation("missing", Condition(name, missing=True)))
        if not self.values.low or present < FEWEST_VALUES:
            return found
        fewest_texts, most_texts = self.values.low[0], self.values.high[0]
        if _exceeds(window.texts / present, fewest_texts, most_texts):
            found.append(Deviation("became_text", Condition(name, (), -inf, inf, missing=True, negated=True)))
        elif _exceeds(window.numbers / present, 1 - most_texts, 1 - fewest_texts):
            found.append(Deviation("became_number", Condition(name, (), -inf, inf)))
        elif window.distinct == 1 and self.values.low[1] > 0:
            found.append(_stuck(name, window))
        return found

    def is_stuck_after(self, values: int) -> bool:
        """Whether so many equal values in a row are too many for this column."""
        return values * self.values.low[1] >= _MISSED_CHANGES


def _exceeds(share: float, lowest: float, highest: float) -> bool:
    if share <= highest:
        return False
    margin = min(max(stabilized(highest) - stabilized(lowest), _SMALLEST_MARGIN), _LARGEST_MARGIN)
    return stabilized(share) > stabilized(highest) + margin


def _stuck(name: str, window: ColumnSummary) -> Deviation:
    for category in window.categories:
        return Deviation("stuck", Condition(name, (category,)), category)
    return Deviation("stuck", Condition(name, low=window.mode, high=window.mode), window.mode)
