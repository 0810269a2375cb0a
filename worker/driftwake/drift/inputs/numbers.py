"""The baseline of a column's numbers: the envelope of each of their quantiles."""

from bisect import bisect_left, bisect_right
from math import inf
from operator import ge, le

from msgspec import Struct, field

from driftwake.drift.inputs.deviations import FEWEST_WINDOWS, Deviation, stabilized
from driftwake.drift.inputs.envelope import Envelope
from driftwake.drift.inputs.summary import FEWEST_VALUES, QUANTILES, ColumnSummary
from driftwake.drift.segments import Condition

_TAIL = range(1, 5)
"""The quantiles that have a fence, counted from either end: 3% to 9%."""
_LOW_TAIL, _HIGH_TAIL = slice(_TAIL.start, _TAIL.stop), slice(-_TAIL.stop, -_TAIL.start)
_FENCE = 2.0
"""A fence lies beyond the envelope by so many times its width, or its distance from 0 if that is larger."""
_SCALED_DOWN = 4.0
"""The lower fence of a steady, positive column is the envelope divided by this."""
_COMMON_VALUE_MARGIN = 0.2
_SMALLEST_SHIFT = 0.25
"""A Kolmogorov-Smirnov distance from the envelope."""
_QUARTILE = QUANTILES // 4


class NumberBaseline(Struct, array_like=True):
    """Finds numbers far out of range, a number that has become common, a shift, and a constant that varies."""

    windows: int = 0
    quantiles: Envelope = field(default_factory=Envelope)
    mode_share: Envelope = field(default_factory=Envelope)

    def learn(self, window: ColumnSummary) -> None:
        if window.quantiles:
            self.windows += 1
            self.quantiles.add(window.quantiles)
            self.mode_share.add_one(window.mode_count / window.numbers)

    def start_period(self) -> None:
        self.quantiles.start_period()
        self.mode_share.start_period()

    def deviations(self, name: str, window: ColumnSummary, fenced: bool) -> list[Deviation]:
        """A column that is not `fenced` has no number out of range."""
        if not window.quantiles or self.windows < FEWEST_WINDOWS:
            return []
        found = self._beyond_fences(name, window.quantiles) if fenced else []
        if found or self._overlap() < 0:
            return found
        if (constant := self.quantiles.low[0]) == self.quantiles.high[-1]:
            other = Condition(name, low=constant, high=constant, missing=True, negated=True)
            varies = window.changes >= FEWEST_VALUES and window.share(other) > _SMALLEST_SHIFT
            return [Deviation("varies", other, constant)] if varies else []
        share, highest = window.mode_count / window.numbers, self.mode_share.high[0]
        if share > highest and stabilized(share) > stabilized(highest) + _COMMON_VALUE_MARGIN:
            return [Deviation("common_value", Condition(name, low=window.mode, high=window.mode), window.mode)]
        return self._shift(name, window.quantiles)

    def _overlap(self) -> float:
        """The width that the middle halves of all usual windows share: negative for a clock or a counter."""
        return self.quantiles.low[-1 - _QUARTILE] - self.quantiles.high[_QUARTILE]

    def _beyond_fences(self, name: str, quantiles: list[float]) -> list[Deviation]:
        """Each quantile has its own fences, so a long tail, which widens the outermost, hides nothing."""
        low, high = self.quantiles.low, self.quantiles.high
        if all(map(ge, quantiles[_LOW_TAIL], low[_LOW_TAIL])) and all(map(le, quantiles[_HIGH_TAIL], high[_HIGH_TAIL])):
            return []
        above, below, is_steady = [], [], low[0] > 0 and self._overlap() > 0
        for level in _TAIL:
            bottom, top = low[level], high[-1 - level]
            reach = _FENCE * max(top - bottom, abs(top), abs(bottom))
            if not reach:
                # A flag or a count that has been 0 may become 1. Any other sparse column has no known scale here.
                if level != _TAIL[-1] or low[0] or high[-1]:
                    continue
                reach = _FENCE
            if quantiles[-1 - level] > top + reach:
                above.append(Deviation("above_range", Condition(name, low=top + reach, high=inf)))
            # A count may be 0 by chance, so zeros must reach the innermost fence.
            scaled = is_steady and (quantiles[level] > 0 or level == _TAIL[-1])
            floor = bottom / _SCALED_DOWN if scaled else bottom - reach
            if quantiles[level] < floor:
                below.append(Deviation("below_range", Condition(name, low=-inf, high=floor)))
        return above[:1] + below[:1]

    def _shift(self, name: str, quantiles: list[float]) -> list[Deviation]:
        low, high, step = self.quantiles.low, self.quantiles.high, int(_SMALLEST_SHIFT * QUANTILES)
        if all(map(le, quantiles, high[step:])) and all(map(ge, quantiles[step:], low)):
            return []
        width = max(bisect_left(low, bound) - level for level, bound in enumerate(high))
        up, top = max((level + 1 - bisect_right(quantiles, bound), bound) for level, bound in enumerate(high))
        down, bottom = max((bisect_left(quantiles, bound) - level, bound) for level, bound in enumerate(low))
        if max(up, down) <= max(width, step):
            return []
        if up > down:
            return [Deviation("shifted_up", Condition(name, low=quantiles[bisect_right(quantiles, top)], high=inf))]
        return [
            Deviation("shifted_down", Condition(name, low=-inf, high=quantiles[bisect_left(quantiles, bottom) - 1]))
        ]
