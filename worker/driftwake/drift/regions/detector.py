"""The detector of regions, categories and classes that have stopped arriving: its flags and its episodes."""

from collections.abc import Iterable
from itertools import repeat
from math import log
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.batches import column_of, gather
from driftwake.drift.by_reference import by_reference
from driftwake.drift.config import FlagConfig
from driftwake.drift.findings import Finding
from driftwake.drift.flags import STOPPED_ARRIVING, RaisedFlags
from driftwake.drift.instances import InstanceRef, ObservedBatch
from driftwake.drift.regions.changes import View
from driftwake.drift.regions.emptied import confirm_emptied
from driftwake.drift.regions.episodes import Episode, Trigger
from driftwake.drift.regions.gaps import fix_bins
from driftwake.drift.regions.kernels import Arguments, update
from driftwake.drift.regions.metric import adopt_log_scales, new_metric
from driftwake.drift.regions.state import SILENCE, Arrivals, new_workspace
from driftwake.drift.regions.stops import confirm_stops
from driftwake.drift.regions.storage import empty_state, grown, load_state, shrunk, stored_arrays
from driftwake.drift.regions.thresholds import CONFIRMED, EPISODE_P_FACTOR, compute_thresholds
from driftwake.drift.regions.tracker import Context, EpisodeTracker, Report
from driftwake.drift.regions.windows import silence_limits
from driftwake.drift.reorder import BufferedExample, ReorderBuffer
from driftwake.learning.learner import Column, Kept
from driftwake.learning.scaling import new_scales
from driftwake.learning.snapshot import StoredArray, store_arrays
from driftwake.records import DriftEvent

_EPISODE_INTERVAL = 64
"""Open episodes are brought up to date after every so many examples."""
_SURVEY_INTERVAL = 4096
"""Columns get their bins and log scales after 64, 128, … examples, and from this number on after every so many."""
_SAMPLE = 512
_LEAST_LOG_P = -700.0


class RegionState(Struct):
    """The region detector as it is stored. `refs` is by stream index. Format 1 had `episode` and no `tracker`."""

    arrays: dict[str, StoredArray]
    refs: dict[int, InstanceRef] = field(name="identities")
    reorder: ReorderBuffer
    episode: Episode | None = None
    tracker: EpisodeTracker | None = None


class RegionDetector:
    """Flags an instance when its class has missed its nearest-neighbour region for significantly long.

    The test is distribution-free: `thresholds.py` derives it, and `kernels.py` runs it.
    """

    def __init__(self, config: FlagConfig, partition: int) -> None:
        self._config = config
        self._partition = partition
        self._state = empty_state(0, config.flag_window, new_scales())
        self._refs: dict[int, InstanceRef] = {}
        self._reorder = ReorderBuffer()
        self._tracker = EpisodeTracker()

    @property
    def episodes(self) -> int:
        """The number of the latest episode."""
        return self._tracker.count

    @episodes.setter
    def episodes(self, count: int) -> None:
        self._tracker.count = count

    def grow(self, columns: list[Column], classes: list[str]) -> None:
        """Make room for new columns and classes."""
        self._columns, self._classes = columns, classes
        self._class_numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
        self._fill_values = np.array([np.nan if column.category is None else 0.0 for column in columns])
        self._state = grown(self._state, columns, len(classes), self._fill_values, self._config.flag_window)
        self._derive()

    def drop(self, kept: Kept) -> None:
        """Forget all other columns and classes, with their instances. `grow` must follow."""
        self._state = shrunk(self._state, kept)
        self._reorder.drop(kept)
        self._tracker.drop(kept.class_numbers.tolist(), self._classes, self._state.windows)

    def _derive(self) -> None:
        """Rebuild all that is not stored."""
        windows = self._state.windows
        self._thresholds = compute_thresholds(windows.length, self._config.flag_alpha)
        self._workspace = new_workspace(silence_limits(windows, self._thresholds))
        self._metric = new_metric(windows, self._columns)
        self._arguments = by_reference(Arguments(self._state, self._thresholds, self._metric, self._workspace))

    def update(
        self,
        rows: NDArray[np.float64],
        labels: NDArray[np.int32],
        examples: ObservedBatch,
        refs: list[InstanceRef],
        start: int,
    ) -> tuple[list[RaisedFlags], list[Finding]]:
        """Take in examples × columns and their class numbers. They are the `examples` from the row `start` on."""
        arrivals, triggers = self._in_feature_order(rows, labels, examples, refs, start)
        first, silences, findings, step = self._seen, [], [], 0
        while step < len(triggers):
            stop = min(step + self._until_next_check(), len(triggers))
            step = update(self._arguments, arrivals, step, stop)
            row = int(triggers[step - 1])
            found, reports = self._after_arrival(Trigger(examples.ids[row], examples.timestamps[row]))
            silences += found
            for episode, event in reports:
                onset, order = episode.onset_order, examples.orders[row]
                findings.append(Finding(row, event.episode, event, episode.segments, onset, order))
        joined = np.frombuffer(b"".join(map(np.ndarray.tobytes, silences)), SILENCE)
        return self._flags(joined, triggers, first), findings

    def _in_feature_order(
        self,
        rows: NDArray[np.float64],
        labels: NDArray[np.int32],
        examples: ObservedBatch,
        refs: list[InstanceRef],
        start: int,
    ) -> tuple[Arrivals, NDArray[np.intp]]:
        """The examples that are due, and for each the row of the batch that made it so."""
        part = slice(start, start + len(rows))
        predicted = np.fromiter(map(self._class_numbers.get, examples.likeliest[part], repeat(-1)), np.int32, len(rows))
        refs = refs[part]

        def pack(staying: list[int]) -> tuple[Iterable[bytes], list[int], list[int], list[InstanceRef]]:
            numbers = labels[staying].tolist(), predicted[staying].tolist()
            return map(np.ndarray.tobytes, rows[staying]), *numbers, gather(staying)(refs)

        released = self._reorder.release(
            examples.orders[part], examples.oldest_waiting[part], self._config.flag_reorder_limit, pack
        )
        earlier, positions, triggers = released
        columns: list[NDArray[Any]] = [rows, labels, predicted, np.full(len(rows), rows.shape[1])]
        if earlier:
            columns = [np.concatenate(parts) for parts in zip(self._unpack(earlier), columns, strict=True)]
        if not released.is_whole(len(rows)):
            columns = [column.take(positions, axis=0) for column in columns]
            refs = gather(positions.tolist())(column_of(earlier, "ref") + refs)
        timestamps = np.fromiter(examples.timestamps[part], np.int64, len(rows))[triggers]
        if len(self._refs) > 4 * self._state.windows.instances.size:
            self._prune_refs()
        self._refs.update(enumerate(refs, self._seen))
        return Arrivals._make([*columns, timestamps]), start + triggers

    def _unpack(self, buffered: list[BufferedExample]) -> list[NDArray[Any]]:
        """Their rows, with the columns that have been added since; their labels, predictions and former widths."""
        _, _, packed, labels, predicted, _ = zip(*buffered, strict=True)
        fill, sizes = self._fill_values.tobytes(), list(map(len, packed))
        if min(sizes) < len(fill):
            packed = tuple(row + fill[len(row) :] for row in packed)
        rows = np.frombuffer(b"".join(packed)).reshape(len(packed), len(self._fill_values))
        return [rows, np.array(labels, np.int32), np.array(predicted, np.int32), np.array(sizes) // rows.itemsize]

    @property
    def _seen(self) -> int:
        return int(self._state.windows.totals["seen"])

    def _until_next_check(self) -> int:
        """The examples until the columns or the open episodes are due to be looked at."""
        interval = _EPISODE_INTERVAL if self._tracker.open else _survey_interval(self._seen)
        return interval - self._seen % interval

    def _after_arrival(self, trigger: Trigger) -> tuple[list[NDArray[np.void]], list[Report]]:
        """Act on what the kernel found up to its last arrival. Returns the silences and the events."""
        state, seen = self._state, self._seen
        view = View(state.windows, self._metric, self._columns, self._classes)
        context = Context(view, self._refs, self._partition, trigger)
        silences, reports = [], []
        if n_silences := self._workspace.n_silences[0]:
            silences.append(self._workspace.silences[:n_silences].copy())
            reports += self._tracker.add_silences(context, silences[0])
        for stop in confirm_stops(state, self._columns, trigger.timestamp) if self._workspace.stopped[0] else ():
            silences.append(stop.silences)
            reports += self._tracker.add_stop(context, stop)
        if seen % _EPISODE_INTERVAL == 0:
            for episode in self._tracker.open:
                silences += confirm_emptied(
                    view, episode, log(self._config.flag_alpha * EPISODE_P_FACTOR), trigger.timestamp
                )
            reports += self._tracker.end_quiet(context)
        if len(silences) > bool(n_silences):
            self._workspace.limits[:] = silence_limits(state.windows, self._thresholds)
        if seen % _survey_interval(seen) == 0:
            sample = state.windows.latest(_SAMPLE)
            fix_bins(state.gaps, state.scales, sample, seen)
            if adopt_log_scales(state.windows, state.scales, self._columns, sample):
                self._derive()
        return silences, reports

    def _flags(self, silences: NDArray[np.void], triggers: NDArray[np.intp], first: int) -> list[RaisedFlags]:
        """The flags among the silences of a batch, whose first arrival has the stream index `first`."""
        if not len(silences) or not len(silences := silences[silences["stage"] == CONFIRMED]):
            return []
        refs, rows = gather(silences["stream_index"].tolist())(self._refs), triggers[silences["raised_at"] - first]
        phis, lengths = silences["phi"].copy(), silences["length"].copy()
        p_values, causes = np.exp(silences["log_p"].clip(_LEAST_LOG_P)), np.full(len(refs), STOPPED_ARRIVING)
        return [RaisedFlags(refs, rows, (1 - phis) ** lengths, phis, lengths, p_values, causes)]

    def open_episodes(self) -> list[DriftEvent]:
        """The `started` events of the episodes that are open."""
        return [episode.started for episode in self._tracker.open]

    def monitored(self) -> list[InstanceRef]:
        """The instances that it may yet flag, and perhaps some more."""
        self._prune_refs()
        return [*self._refs.values(), *(buffered.ref for buffered in self._reorder.heap)]

    def _prune_refs(self) -> None:
        """Drop the references to instances that have left their windows."""
        windows = self._state.windows
        indices = np.sort(windows.instances["arrival_index"][windows.filled]).tolist()
        self._refs = dict(zip(indices, gather(indices)(self._refs), strict=True))

    def state(self) -> RegionState:
        """The state to store."""
        self._prune_refs()
        return RegionState(store_arrays(stored_arrays(self._state)), self._refs, self._reorder, tracker=self._tracker)

    def load(self, state: RegionState) -> None:
        """Restore a state, resizing its windows if the settings changed. Raises ValueError if it is damaged."""
        length, self._state = self._state.windows.length, load_state(state.arrays, like=self._state)
        if self._state.windows.length == length:
            self._derive()
        else:
            self.grow(self._columns, self._classes)
        self._refs, self._reorder, self._tracker = state.refs, state.reorder, state.tracker or self._tracker
        if state.episode:
            self._tracker.adopt(state.episode, self._state.windows)
        if not self._tracker.fits(len(self._classes)):
            raise ValueError("an episode names a class that does not exist")
        self._prune_refs()
        row_sizes = range(0, self._fill_values.nbytes + 1, 8)
        for buffered in self._reorder.heap:
            if not 0 <= buffered.label < len(self._classes) or len(buffered.row) not in row_sizes:
                raise ValueError("an example that waits in the reorder buffer is damaged")


def _survey_interval(seen: int) -> int:
    """The greatest power of two up to `seen`, within bounds."""
    return min(max(1 << seen.bit_length() >> 1, _EPISODE_INTERVAL), _SURVEY_INTERVAL)
