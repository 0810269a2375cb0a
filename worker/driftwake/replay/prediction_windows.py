"""A replay's predictions in windows, with what was expected of each and, once labelled, how it did."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.batches import PredictionBatch
from driftwake.pipeline.batches import CERTAIN, ScoredBatch, answered, hits
from driftwake.pipeline.output import Output
from driftwake.pipeline.scores import ratio
from driftwake.pipeline.shared.local import Step

_SUMS = np.dtype(
    [(name, np.int64) for name in ("answered", "estimated", "expected", "labelled", "labelled_expected", "hits")]
)
"""`estimated` counts the answered ones that have an expected accuracy: those that have reached a task."""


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


class Placed(NamedTuple):
    """Where some outputs lie among all predictions."""

    times: NDArray[np.int64]
    """Of their predictions, in order and made to never fall."""
    predictions: NDArray[np.int64]
    """The window of each prediction, output by output, and below, that of each scored example's prediction."""
    scored: NDArray[np.int64]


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
        self._taken = 0
        self._run_starts = self._run_windows = np.zeros(0, np.int64)
        """For the shared task: the first order, and the window, of each run of features with the same window."""

    def add(self, outputs: Mapping[int, Output]) -> Placed:
        """Take what the partitions made of one chunk."""
        times, own_windows = self._add_predictions([output.predictions for output in outputs.values()])
        of_scored = []
        for (partition, output), own in zip(outputs.items(), own_windows, strict=True):
            self._by_partition[partition] = self._by_partition.get(partition, 0) + self._by_window(own)
            self._add_expected(own, output.predictions.labels, output.expected)
            ends = self._by_partition[partition].cumsum()
            of_scored.append(ends.searchsorted(np.fromiter(output.scored.orders, np.int64), side="right"))
            self._add_labels(of_scored[-1], output.scored)
        return Placed(times, np.concatenate(own_windows), np.concatenate(of_scored))

    def add_step(self, step: Step) -> Placed:
        """`add`, for the shared topology, whose task takes features later than they are predicted, or never."""
        times, (own,) = self._add_predictions([step.output.predictions])
        windows, scored = np.array(step.numbers, np.int64) // self._size, step.output.scored
        self._add_expected(windows, step.predicted, step.output.expected)
        starts = np.flatnonzero(np.diff(windows, prepend=self._run_windows[-1] if self._taken else -1))
        if len(starts):
            self._run_starts = np.append(self._run_starts, self._taken + starts)
            self._run_windows = np.append(self._run_windows, windows[starts])
        self._taken += len(windows)
        of_scored = self._run_windows[self._run_starts.searchsorted(scored.orders, side="right") - 1]
        self._add_labels(of_scored, scored)
        return Placed(times, own, of_scored)

    def windows(self) -> list[PredictionWindow]:
        columns = self._first_timestamps.tolist(), self._last_timestamps.tolist(), self._sums.tolist()
        return [
            PredictionWindow(
                start=start,
                size=min(self._size, self.count - start),
                first_timestamp=first,
                last_timestamp=last,
                expected_accuracy=ratio(expected, CERTAIN * estimated),
                labelled=labelled,
                accuracy=ratio(right, labelled),
            )
            for start, first, last, (_, estimated, expected, labelled, _, right) in zip(
                range(0, self.count, self._size), *columns, strict=False
            )
        ]

    def unlabelled(self) -> Unlabelled:
        """A prediction with no expected accuracy of its own counts with the mean of its window, if there is one."""
        unlabelled, known = self._sums["answered"] - self._sums["labelled"], self._sums["estimated"] > 0
        sums = self._sums[known]
        expected = (sums["expected"] * (sums["answered"] / sums["estimated"]) - sums["labelled_expected"]).sum()
        return Unlabelled(int(unlabelled.sum()), ratio(float(expected), CERTAIN * int(unlabelled[known].sum())))

    def _add_predictions(self, batches: list[PredictionBatch]) -> tuple[NDArray[np.int64], list[NDArray[np.int64]]]:
        """Count them in order of time. Returns those times, and for each batch the windows of its predictions."""
        # Each partition must keep its own order, even where its timestamps go back.
        parts = [np.maximum.accumulate(np.fromiter(batch.timestamps, np.int64, len(batch))) for batch in batches]
        times = np.concatenate(parts)
        order = times.argsort(kind="stable")
        windows = (self.count + order.argsort()) // self._size
        own_windows = np.split(windows, np.cumsum(list(map(len, parts)))[:-1])
        for batch, own in zip(batches, own_windows, strict=True):
            self._sums["answered"] += self._by_window(own[answered(batch.labels)])
        times, windows = times[order], windows[order]
        firsts = slice(-self.count % self._size, None, self._size)
        self._first_timestamps[windows[firsts]] = times[firsts]
        np.maximum.at(self._last_timestamps, windows, times)
        self.count += len(times)
        return times, own_windows

    def _add_expected(self, windows: NDArray[np.int64], predicted: list[str | None], expected: list[int]) -> None:
        self._sums["estimated"] += self._by_window(windows[answered(predicted)])
        self._sums["expected"] += self._by_window(windows, expected)

    def _add_labels(self, windows: NDArray[np.int64], scored: ScoredBatch) -> None:
        self._sums["labelled"] += self._by_window(windows[answered(scored.predicted)])
        self._sums["labelled_expected"] += self._by_window(windows, scored.expected)
        self._sums["hits"] += self._by_window(windows[hits(scored.labels, scored.predicted)])

    def _by_window(self, windows: NDArray[np.int64], weights: list[int] | None = None) -> NDArray[np.int64]:
        numbers = None if weights is None else np.fromiter(weights, np.int64, len(weights))
        return np.bincount(windows, numbers, len(self._sums)).astype(np.int64)
