"""The part of the detect stage that needs no labels: it watches the features and the predictions."""

import numpy as np
from msgspec import Struct, structs

from driftwake.batches import Columns, FeatureBatch
from driftwake.drift.findings import Finding
from driftwake.drift.inputs.detector import InputDetector
from driftwake.drift.inputs.summary import WINDOW, WindowSummary
from driftwake.drift.inputs.window import EXAMPLE_RECORDS, PackedRecords, Window
from driftwake.learning.snapshot import decode_snapshot, encode_snapshot, reading_snapshot
from driftwake.probabilities import Probabilities, blocks
from driftwake.state.registry import StoreRegistry


class _Cleared(Struct, array_like=True, tag=2):
    """Marks where the monitor dropped its state."""


class InputJournal(Columns):
    """The summary of each window that a batch completed, and then only the records left over."""

    entries: list[WindowSummary | PackedRecords | _Cleared]


class InputSnapshot(Struct):
    detector: InputDetector
    window: PackedRecords


class InputMonitor:
    """Owns the input detector and its unfinished window, which it keeps in the store `inputs`."""

    def __init__(
        self, partition: int, stores: StoreRegistry, score_field: str | None, positive_class: str | None
    ) -> None:
        self._partition, self._score_field, self._positive_class = partition, score_field, positive_class
        self._detector, self._window = InputDetector(), Window()
        self._store = stores.journal("inputs", InputJournal, self._snapshot)
        snapshot, journal = self._store.recover()
        with reading_snapshot("input detector"):
            if snapshot is not None:
                stored = decode_snapshot(snapshot, InputSnapshot, {})
                self._detector, self._window = stored.detector, Window.unpack(stored.window)
            for entry in journal.entries:
                self._replay(entry)

    def run(self, features: FeatureBatch, probabilities: list[Probabilities], first_order: int) -> list[Finding]:
        """Take in predicted records, whose orders count from `first_order`. The findings are in order of row."""
        predictions, findings, start = self._watched(probabilities), [], 0
        while start < len(features):
            room = WINDOW - len(self._window.features)
            stop = min(start + room, len(features))
            ids = features.ids[start + max(room - EXAMPLE_RECORDS, 0) : stop]
            columns = features.features[start:stop], features.scores[start:stop], predictions[start:stop]
            records = Window(*columns, ids, features.timestamps[start])
            self._window.extend(records)
            if stop - start == room:
                findings += self._judge(stop - 1, features.timestamps[stop - 1], first_order + stop - 1)
            elif self._store.logged:
                self._store.append(InputJournal([records.pack()]))
            start = stop
        return findings

    def clear(self) -> None:
        """Forget all records and open episodes. The numbers of episodes go on."""
        if self._detector.windows or self._window.features:
            self._replay(_Cleared())
            self._store.append(InputJournal([_Cleared()]))

    def _watched(self, probabilities: list[Probabilities]) -> list[float | None]:
        """One number for each prediction, or None while the model knows fewer than two classes."""
        watched = np.empty(len(probabilities), object)
        for rows, classes, matrix in blocks(probabilities):
            if len(classes.names) < 2:
                continue
            if self._positive_class is None:
                watched[rows] = np.asfortranarray(matrix).max(axis=1)  # Many times quicker for few classes.
            elif self._positive_class in classes.columns:
                watched[rows] = matrix[:, classes.columns[self._positive_class]]
        listed: list[float | None] = watched.tolist()
        return listed

    def _judge(self, row: int, timestamp: int, order: int) -> list[Finding]:
        window, self._window = self._window, Window()
        summary = window.summarize(self._score_field, self._positive_class, timestamp, order)
        self._store.append(InputJournal([summary]))
        return [_with_examples(finding, window) for finding in self._detector.update(summary, self._partition, row)]

    def _replay(self, entry: WindowSummary | PackedRecords | _Cleared) -> None:
        if isinstance(entry, PackedRecords):
            self._window.extend(Window.unpack(entry))
            return
        self._window = Window()
        if isinstance(entry, WindowSummary):
            self._detector.update(entry, self._partition, 0)  # What this raises was published the first time.
        else:
            self._detector = InputDetector(episodes=self._detector.episodes)

    def _snapshot(self) -> bytes:
        return encode_snapshot(InputSnapshot(self._detector, self._window.pack()))


def _with_examples(finding: Finding, window: Window) -> Finding:
    if finding.event is None:
        return finding
    return finding._replace(event=structs.replace(finding.event, example_ids=window.example_ids(finding.segments)))
