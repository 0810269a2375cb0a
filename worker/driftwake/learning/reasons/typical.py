"""The typical record that an alert is compared with: the medians and modes of recent examples of other classes."""

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.learning.derived import MISSING
from driftwake.learning.learner import Column

SAMPLE_SIZE = 32
_NUMBER, _HISTORY = np.dtype("<f8"), np.dtype("<i2")


class Encoded(Struct, array_like=True):
    """A record's encoded row, and its history features without those that are missing at the end."""

    row: bytes = b""
    history: bytes = b""

    @classmethod
    def of(cls, row: NDArray[np.float64], history: NDArray[np.int16]) -> "Encoded":
        used = np.flatnonzero(history != MISSING).max(initial=-1) + 1
        return cls(row.astype(_NUMBER).tobytes(), history[:used].astype(_HISTORY).tobytes())

    def numbers(self, width: int) -> NDArray[np.float64]:
        """The row, with NaN in the columns that came later."""
        return _padded(np.frombuffer(self.row, _NUMBER), width, np.nan)

    def history_features(self, width: int) -> NDArray[np.float64]:
        return _padded(np.frombuffer(self.history, _HISTORY), width, MISSING)


class Sample(Struct, array_like=True):
    """The latest examples that were sampled."""

    examples: list[Encoded] = field(default_factory=list)

    def add(self, example: Encoded) -> None:
        self.examples = [*self.examples, example][-SAMPLE_SIZE:]

    def keep_columns(self, columns: NDArray[np.intp]) -> None:
        width = columns.max(initial=-1) + 1
        self.examples = [
            Encoded(one.numbers(width)[columns].astype(_NUMBER).tobytes(), one.history) for one in self.examples
        ]

    def typical(self, columns: list[Column]) -> Encoded:
        """It has each feature's most frequent category. A number or a history feature that most lack is missing."""
        width = max((len(one.history) // _HISTORY.itemsize for one in self.examples), default=0)
        examples = self.examples or [Encoded()]
        rows = np.array([one.numbers(len(columns)) for one in examples])
        row, counts, frequent = _medians(rows), (rows > 0).sum(axis=0), set[str]()
        for place in np.argsort(-counts, kind="stable").tolist():
            if (column := columns[place]).category is not None:
                row[place] = np.nanmax(rows[:, place]) if counts[place] and column.name not in frequent else 0
                frequent.add(column.name)
        history = np.array([one.history_features(width) for one in examples])
        medians = _medians(np.where(history == MISSING, np.nan, history))
        return Encoded.of(row, np.nan_to_num(medians, nan=MISSING).astype(np.int16))


def _medians(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The lower median of each column, which is one of its values. NaN where most are."""
    present = np.count_nonzero(~np.isnan(values), axis=0)
    medians = np.sort(values, axis=0)[np.maximum(present - 1, 0) // 2, np.arange(values.shape[1])]
    return np.where(2 * present >= len(values), medians, np.nan)


def _padded(values: NDArray[np.generic], width: int, filler: float) -> NDArray[np.float64]:
    padded = np.full(width, filler, np.float64)
    padded[: len(values)] = values[:width]
    return padded
