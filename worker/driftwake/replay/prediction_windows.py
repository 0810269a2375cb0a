"""A replay's predictions in windows, with what was expected of each and, once labelled, how it did."""

from collections.abc import Mapping
from operator import eq

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.pipeline.batches import CERTAIN, ScoredBatch
from driftwake.pipeline.output import Output
from driftwake.pipeline.scores import ratio

_SUMS = np.dtype([(name, np.int64) for name in ("answered", "expected", "labelled", "labelled_expected", "hits")])


class PredictionWindow(Struct):
    """A run of predictions, in the order in which they were made. Its scores leave out those with no class."""

    start: int
    """How many were made before it."""
    size: int
    first_timestamp: int
    last_timestamp: int
    expected_accuracy: float | None
    labelled: int
    accuracy: float | None
    """Of those that were labelled by the end."""


class Unlabelled(Struct):
    """The predictions of a class that had no label by the end, and the share of them that is expected to be right."""

    predictions: int
    expected_accuracy: float | None


class PredictionWindows:
    """Counts each prediction in its window, and later its label in the same one."""

    def __init__(self, window_size: int, predictions: int) -> None:
        """`predictions` is the most that can be made."""
        self.count = 0
        self._size = window_size
        self._sums = np.zeros(predictions // window_size + 1, _SUMS)
        self._first_timestamps, self._last_timestamps = np.zeros((2, len(self._sums)), np.int64)
        self._by_partition: dict[int, NDArray[np.int64]] = {}
        """How many of a partition's predictions lie in each window, from which an order gives its window."""

    def add(self, outputs: Mapping[int, Output]) -> NDArray[np.int64]:
        """Take what the partitions made of one chunk. Returns the times of its predictions, made to never fall."""
        # Each partition must keep its own order, even where its timestamps go back.
        parts = [np.maximum.accumulate(np.array(one.predictions.timestamps, np.int64)) for one in outputs.values()]
        times = np.concatenate(parts)
        order = times.argsort(kind="stable")
        windows = (self.count + order.argsort()) // self._size
        own_windows = np.split(windows, np.cumsum(list(map(len, parts)))[:-1])
        for (partition, output), own in zip(outputs.items(), own_windows, strict=True):
            self._by_partition[partition] = self._by_partition.get(partition, 0) + self._by_window(own)
            self._sums["answered"] += self._by_window(own[_answered(output.predictions.labels)])
            self._sums["expected"] += self._by_window(own, output.expected)
            self._add_labels(output.scored, self._by_partition[partition].cumsum())
        times, windows = times[order], windows[order]
        firsts = slice(-self.count % self._size, None, self._size)
        self._first_timestamps[windows[firsts]] = times[firsts]
        np.maximum.at(self._last_timestamps, windows, times)
        self.count += len(times)
        return times

    def windows(self) -> list[PredictionWindow]:
        columns = self._first_timestamps.tolist(), self._last_timestamps.tolist(), self._sums.tolist()
        return [
            PredictionWindow(
                start=start,
                size=min(self._size, self.count - start),
                first_timestamp=first,
                last_timestamp=last,
                expected_accuracy=ratio(expected, CERTAIN * answered),
                labelled=labelled,
                accuracy=ratio(hits, labelled),
            )
            for start, first, last, (answered, expected, labelled, _, hits) in zip(
                range(0, self.count, self._size), *columns, strict=False
            )
        ]

    def unlabelled(self) -> Unlabelled:
        predictions = int((self._sums["answered"] - self._sums["labelled"]).sum())
        expected = int((self._sums["expected"] - self._sums["labelled_expected"]).sum())
        return Unlabelled(predictions, ratio(expected, CERTAIN * predictions))

    def _add_labels(self, scored: ScoredBatch, ends: NDArray[np.int64]) -> None:
        windows = ends.searchsorted(scored.orders, side="right")
        self._sums["labelled"] += self._by_window(windows[_answered(scored.predicted)])
        self._sums["labelled_expected"] += self._by_window(windows, scored.expected)
        self._sums["hits"] += self._by_window(windows, list(map(eq, scored.predicted, scored.labels)))

    def _by_window(self, windows: NDArray[np.int64], weights: list[int] | None = None) -> NDArray[np.int64]:
        return np.bincount(windows, weights, len(self._sums)).astype(np.int64)


def _answered(predicted: list[str | None]) -> NDArray[np.bool_]:
    return np.array([name is not None for name in predicted], np.bool_)
