"""The envelope of a statistic: its lowest and highest values over the usual windows."""

from operator import gt, lt

from msgspec import Struct


class Envelope(Struct, array_like=True):
    """The extremes of each element of a list of numbers, over this period and the one before. Empty at first."""

    low: list[float] = []
    high: list[float] = []
    period_low: list[float] = []
    period_high: list[float] = []

    def __post_init__(self) -> None:
        if len(self.low) != len(self.high) or not len(self.period_low) == len(self.period_high) in (0, len(self.low)):
            raise ValueError("the bounds of an envelope differ in length")

    def add(self, values: list[float]) -> None:
        if not self.period_low or any(map(lt, values, self.period_low)):
            self.period_low, self.low = _lower(self.period_low, values), _lower(self.low, values)
        if not self.period_high or any(map(gt, values, self.period_high)):
            self.period_high, self.high = _higher(self.period_high, values), _higher(self.high, values)

    def add_one(self, value: float) -> None:
        """`add` for a single number, which is quick if it lies inside."""
        if not (self.period_low and self.period_low[0] <= value <= self.period_high[0]):
            self.add([value])

    def start_period(self) -> None:
        """Forget all but the period that now ends, unless that had no values."""
        if self.period_low:
            self.low, self.high, self.period_low, self.period_high = self.period_low, self.period_high, [], []


def _lower(first: list[float], second: list[float]) -> list[float]:
    return [a if a < b else b for a, b in zip(first or second, second, strict=True)]


def _higher(first: list[float], second: list[float]) -> list[float]:
    return [a if a > b else b for a, b in zip(first or second, second, strict=True)]
