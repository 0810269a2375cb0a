"""The detector behind `confirmed` flags, and the episodes that they form."""

from itertools import chain, repeat

import numpy as np
from msgspec import Struct, field, structs
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.drift.config import FlagConfig
from driftwake.drift.episodes import Episode, Trigger, event_so_far, start_episode
from driftwake.drift.findings import Finding
from driftwake.drift.flags import STOPPED_ARRIVING, RaisedFlags
from driftwake.drift.instances import InstanceRef, ObservedBatch
from driftwake.drift.region_kernels import Arrivals, new_workspace, update
from driftwake.drift.reorder import BufferedExample, ReorderBuffer
from driftwake.drift.thresholds import compute_thresholds
from driftwake.drift.windows import Windows, load_windows, new_windows, resized, silence_limits, stored_arrays
from driftwake.learning.learner import Column
from driftwake.learning.scaling import check_scales, grow_scales, new_scales
from driftwake.learning.snapshot import StoredArray, read_arrays, store_arrays
from driftwake.records import DriftEvent


class RegionState(Struct):
    """The region detector as it is stored. `refs` is by stream index."""

    arrays: dict[str, StoredArray]
    refs: dict[int, InstanceRef] = field(name="identities")
    reorder: ReorderBuffer
    episode: Episode | None


class RegionDetector:
    """Flags an instance when its class has missed its nearest-neighbour region for significantly long.

    The test is distribution-free: `thresholds.py` derives it, and `region_kernels.py` runs it.
    """

    def __init__(self, config: FlagConfig, partition: int) -> None:
        self.episodes = 0
        self._config = config
        self._partition = partition
        self._windows = new_windows(0, 0, config.flag_window)
        self._scales = new_scales()
        self._refs: dict[int, InstanceRef] = {}
        self._reorder = ReorderBuffer()
        self._episode: Episode | None = None

    def grow(self, columns: list[Column], classes: list[str]) -> None:
        """Make room for new columns and classes."""
        self._columns, self._classes = columns, classes
        self._class_numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
        self._fill_values = np.array([np.nan if column.category is None else 0.0 for column in columns])
        self._scales = grow_scales(self._scales, columns)
        self._set_windows(resized(self._windows, len(classes), self._fill_values, self._config.flag_window))

    def _set_windows(self, windows: Windows) -> None:
        self._windows = windows
        self._thresholds = compute_thresholds(windows.length, self._config.flag_alpha)
        self._workspace = new_workspace(silence_limits(windows, self._thresholds), len(self._columns))

    def update(
        self,
        rows: NDArray[np.float64],
        labels: NDArray[np.int32],
        examples: ObservedBatch,
        refs: list[InstanceRef],
    ) -> tuple[list[RaisedFlags], list[Finding]]:
        """Take in examples × columns. `labels` are class numbers."""
        predicted = np.fromiter(map(self._class_numbers.get, examples.likeliest, repeat(-1)), np.int32, len(examples))
        triggers = np.arange(len(examples))
        widths = np.full(len(rows), rows.shape[1])
        if not self._reorder.try_bypass(examples.orders):
            triggers, released = self._reorder_batch(rows, labels.tolist(), predicted.tolist(), examples, refs)
            widths = np.array([len(buffered.row) // rows.itemsize for buffered in released], np.int64)
            padded = b"".join(
                buffered.row + self._fill_values[width:].tobytes()
                for buffered, width in zip(released, widths, strict=True)
            )
            rows = np.frombuffer(bytearray(padded)).reshape(len(released), rows.shape[1])
            labels = np.array([buffered.label for buffered in released], np.int32)
            predicted = np.array([buffered.predicted for buffered in released], np.int32)
            refs = [buffered.ref for buffered in released]
        timestamps = np.array(examples.timestamps, np.int64)[triggers]
        arrivals = Arrivals(rows, labels, predicted, widths, timestamps)
        if len(self._refs) > 2 * len(self._workspace.flags):
            self._prune_refs()
        self._refs.update(enumerate(refs, int(self._windows.totals["seen"])))

        raised, events, step = [], [], 0
        while step < len(rows):
            step = update(self._windows, self._scales, self._thresholds, self._workspace, arrivals, step)
            if self._workspace.n_flags[0]:
                raised.append(self._raised_flags(triggers))
            if bool(self._windows.totals["episode_open"]) != (self._episode is not None):
                row = triggers[step - 1]
                event = self._toggle_episode(Trigger(examples.ids[row], examples.timestamps[row]))
                event = structs.replace(event, cause="stopped_arriving")
                events.append(Finding(row, event.episode, event, [], examples.orders[row], examples.orders[row]))
        return raised, events

    def _reorder_batch(
        self,
        rows: NDArray[np.float64],
        labels: list[int],
        predicted: list[int],
        examples: ObservedBatch,
        refs: list[InstanceRef],
    ) -> tuple[NDArray[np.intp], list[BufferedExample]]:
        """For each example that the buffer releases, the row of the example that released it; and those examples."""
        limit = repeat(self._config.flag_reorder_limit)
        pushed = examples.orders, examples.oldest_waiting, map(np.ndarray.tobytes, rows), labels, predicted, refs, limit
        released = list(map(self._reorder.push, *pushed))
        return np.arange(len(released)).repeat(list(map(len, released))), list(chain.from_iterable(released))

    def _raised_flags(self, triggers: NDArray[np.intp]) -> RaisedFlags:
        found = self._workspace.flags[: self._workspace.n_flags[0]]
        refs = gather(found["stream_index"].tolist())(self._refs)
        numbers = [found[name].copy() for name in ("weight", "phi", "silence", "p_value")]
        numbers.append(np.full(len(refs), STOPPED_ARRIVING))
        return RaisedFlags(refs, triggers[found["step"]], *numbers)

    def _toggle_episode(self, trigger: Trigger) -> DriftEvent:
        """End the open episode, or else start one."""
        if self._episode is not None:
            event, self._episode = event_so_far(self._episode, self._windows, self._classes, trigger), None
            return structs.replace(event, kind="ended")
        self.episodes += 1
        self._episode = start_episode(
            self._windows, self._columns, self._classes, self._refs, self.episodes, self._partition, trigger
        )
        return self._episode.started

    def open_episodes(self) -> list[DriftEvent]:
        """The `started` events of the episodes that are open."""
        return [self._episode.started] if self._episode else []

    def monitored(self) -> list[InstanceRef]:
        """The instances that it may yet flag, and perhaps some more."""
        self._prune_refs()
        return [*self._refs.values(), *(buffered.ref for buffered in self._reorder.heap)]

    def _stream_indices(self) -> list[int]:
        windows = self._windows
        arrived = windows.instances["arrival_index"]
        indices = [arrived[label, windows.slots_by_age(label)] for label in range(len(arrived))]
        return sorted(np.concatenate(indices).tolist())

    def _prune_refs(self) -> None:
        """Drop the references to instances that have left their windows."""
        self._refs = {stream_index: self._refs[stream_index] for stream_index in self._stream_indices()}

    def state(self) -> RegionState:
        """The state to store."""
        self._prune_refs()
        arrays = store_arrays(stored_arrays(self._windows) | {"scales": self._scales})
        return RegionState(arrays, self._refs, self._reorder, self._episode)

    def load(self, state: RegionState) -> None:
        """Restore a state, resizing its windows if the settings changed. Raises ValueError if it is damaged."""
        arrays = read_arrays(state.arrays, like=stored_arrays(self._windows) | {"scales": self._scales})
        self._scales = check_scales(arrays["scales"], like=self._scales)
        windows = load_windows(arrays, len(self._classes), len(self._columns))
        if windows.length != self._windows.length:
            windows = resized(windows, len(self._classes), self._fill_values, self._config.flag_window)
        self._set_windows(windows)
        self._refs, self._reorder, self._episode = state.refs, state.reorder, state.episode
        self._prune_refs()
        row_sizes = range(0, self._fill_values.nbytes + 1, 8)
        for buffered in self._reorder.heap:
            if not 0 <= buffered.label < len(self._classes) or len(buffered.row) not in row_sizes:
                raise ValueError("an example that waits in the reorder buffer is damaged")
