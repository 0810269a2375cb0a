"""A table's query results as batches of input records, with the partitions and offsets that a producer would give."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import compress, count, islice, repeat
from operator import not_
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from confluent_kafka import murmur2

from driftwake.batches import UNUSABLE, FeatureBatch, InputBatch, LabelBatch, RoutedBatch, gather, to_dicts
from driftwake.formats.limits import MAX_DEAD_LETTER_BYTES
from driftwake.input_queue import InputQueue
from driftwake.records import Rejection, Side

Rows: TypeAlias = list[tuple[Any, ...]]
"""One fetch from a query of `Queries`."""

BATCH_ROWS = 1000
_MOST_QUEUED_LABELS = 100_000


class _Timed(NamedTuple):
    """Records of one side in order of time, with the time and the partition of each."""

    times: list[int]
    partitions: list[int]
    inputs: InputBatch


class _LabelQueue:
    """Labels that have been read and are not yet due."""

    def __init__(self) -> None:
        self.times: list[int] = []
        self._partitions: list[int] = []
        self._inputs = InputQueue()

    def append(self, labels: _Timed) -> None:
        self.times += labels.times
        self._partitions += labels.partitions
        self._inputs.append(labels.inputs)

    def pop(self, size: int) -> _Timed:
        head = _Timed(self.times[:size], self._partitions[:size], self._inputs.pop(size))
        del self.times[:size], self._partitions[:size]
        return head


class TableStream:
    """One pass over a table. Records are in order of time, and at one time features come before labels."""

    def __init__(self, features: list[str], passthrough: list[str], label_delay: int, partitions: int) -> None:
        self._names, self._passed = features, passthrough
        self._delay, self._partitions = label_delay, partitions
        self._offsets = [[count() for _ in range(partitions)] for _ in Side]
        self._labels = _LabelQueue()

    def batches(
        self, rows: Iterator[Rows], labels: Iterator[Rows] | None, rows_again: Callable[[], Iterator[Rows]]
    ) -> Iterator[RoutedBatch]:
        """With no query of `labels`, each row's own label follows it by the fixed delay.

        Once very many of those are not yet due, the rest come from a second pass, by `rows_again`, and take no memory.
        """
        for number, fetched in enumerate(rows):
            if labels is None and len(self._labels.times) > _MOST_QUEUED_LABELS:
                labels = filter(None, map(self._own_labels, islice(rows_again(), number, None)))
            features = self._read_rows(fetched, own_labels=labels is None)
            self._read_labels(labels, until=features.times[-1])
            yield _merge(features, self._labels.pop(bisect_left(self._labels.times, features.times[-1])))
        while self._labels.times or self._read_labels(labels, until=-1):
            last = self._labels.pop(BATCH_ROWS)
            yield RoutedBatch(last.partitions, last.inputs)

    def _read_rows(self, rows: Rows, own_labels: bool) -> _Timed:
        columns = list(zip(*rows, strict=True))
        scores, ids, texts, times, labels, faults = map(list, columns[-6:])
        keys, partitions = self._route(texts)
        features = to_dicts(self._names, columns[: len(self._names)], len(rows))
        passed: list[Any] = [None] * len(rows)
        if self._passed:
            passed = to_dicts(self._passed, columns[len(self._names) : -6], len(rows))
        if own_labels:
            due, their_partitions = [time + self._delay for time in times], partitions
            batch = LabelBatch(ids, labels, keys, [0] * len(rows), due, [None] * len(rows), [False] * len(rows))
            if any(faults) or not all(labels):
                labelled = [label and not fault for label, fault in zip(labels, faults, strict=True)]
                batch, their_partitions = batch.where(labelled), list(compress(partitions, labelled))
            batch.offsets = self._next_offsets(Side.LABELS, their_partitions)
            self._labels.append(_Timed(batch.timestamps, their_partitions, InputBatch.of_one_side(batch)))
        offsets = self._next_offsets(Side.FEATURES, partitions)
        records = FeatureBatch(ids, features, keys, offsets, times, passed, scores)
        return _Timed(times, partitions, _reject_faults(Side.FEATURES, records, faults))

    def _own_labels(self, rows: Rows) -> Rows:
        """The labels of rows, as a query of labels gives them."""
        return [
            (time + self._delay, id, key, label, None)
            for *_, id, key, time, label, fault in rows
            if label and not fault
        ]

    def _read_labels(self, labels: Iterator[Rows] | None, until: int) -> bool:
        """Read on until a label is due at or after `until`, and tell whether any is yet to be given out."""
        buffer = self._labels
        while labels and (not buffer.times or buffer.times[-1] < until) and (rows := next(labels, None)):
            times, ids, texts, names, faults = map(list, zip(*rows, strict=True))
            keys, partitions = self._route(texts)
            offsets = self._next_offsets(Side.LABELS, partitions)
            batch = LabelBatch(ids, names, keys, offsets, times, [None] * len(rows), [False] * len(rows))
            buffer.append(_Timed(times, partitions, _reject_faults(Side.LABELS, batch, faults)))
        return bool(buffer.times)

    def _route(self, texts: list[str]) -> tuple[list[Any], list[int]]:
        """The keys as bytes, and their partitions."""
        keys = list(map(str.encode, texts))
        return keys, list(map(murmur2, keys, repeat(self._partitions))) if self._partitions > 1 else [0] * len(keys)

    def _next_offsets(self, side: Side, partitions: list[int]) -> list[int]:
        if self._partitions == 1:
            return list(islice(self._offsets[side][0], len(partitions)))
        return list(map(next, gather(partitions)(self._offsets[side])))


def _reject_faults(side: Side, batch: FeatureBatch | LabelBatch, faults: list[Any]) -> InputBatch:
    """The batch, with a `Rejection` in the position of each row that has a fault."""
    if not any(faults):
        return InputBatch.of_one_side(batch)
    inputs = InputBatch.of_one_side(batch.where(list(map(not_, faults))))
    inputs.kinds = [UNUSABLE if fault else int(side) for fault in faults]
    for (reason, detail, written), key, offset in compress(zip(faults, batch.keys, batch.offsets, strict=True), faults):
        value = written.encode()[:MAX_DEAD_LETTER_BYTES] if written else None
        inputs.unusable.append(Rejection(side, reason, detail, key, value, offset))
    return inputs


def _merge(features: _Timed, labels: _Timed) -> RoutedBatch:
    times, partitions = features.times + labels.times, features.partitions + labels.partitions
    order = np.fromiter(times, np.int64, len(times)).argsort(kind="stable")
    sides = (order >= len(features.times)).astype(int).tolist()
    if any(partitions):
        partitions = gather(order.tolist())(partitions)
    return RoutedBatch(partitions, InputBatch.interleave(features.inputs, labels.inputs, sides))
