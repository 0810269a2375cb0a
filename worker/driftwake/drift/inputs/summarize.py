"""Makes the summaries of a window's columns. The numbers of all columns go through one sort and one kernel."""

import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from math import nan
from operator import itemgetter, ne
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.inputs.summary import (
    FEWEST_VALUES,
    LARGEST,
    MAX_COLUMNS,
    QUANTILES,
    WINDOW,
    ColumnSummary,
    fingerprints,
)
from driftwake.drift.segments import LONGEST_TEXT, shorten
from driftwake.learning.jit import compact_kernel
from driftwake.records import Features, Value

_NAMED_CATEGORIES = 40
_pack = struct.Struct(f"{WINDOW}d").pack


def feature_columns(features: Sequence[Features]) -> tuple[dict[str, Sequence[Value]], bytes]:
    """The values of the features that most records have, by name, and `WindowSummary.left_out`."""
    names = sorted(features[0])
    if 1 < len(names) <= MAX_COLUMNS and sum(map(len, features)) == len(features) * len(names):
        with suppress(KeyError):
            return dict(zip(names, zip(*map(itemgetter(*names), features), strict=True), strict=True)), b""
    counts = Counter(chain.from_iterable(features))
    common = sorted((-count, name) for name, count in counts.items() if count >= FEWEST_VALUES // 4)
    names = sorted(name for _, name in common[:MAX_COLUMNS])
    left_out = fingerprints([name for _, name in common[MAX_COLUMNS:]])
    return {name: list(map(dict.get, features, repeat(name))) for name in names}, left_out


def summarize_columns(columns: Iterable[Sequence[Any]]) -> list[ColumnSummary]:
    """The summary of each column's `WINDOW` values, which are in their order."""
    summaries, numeric, packed = [], [], []
    for values in columns:
        summaries.append(summary := ColumnSummary())
        try:
            packed.append(_pack(*values))
        except struct.error:
            counts = Counter(values)
            types = set(map(type, counts))
            if str in types:
                texts = values if len(types) == 1 else [one for one in values if type(one) is str]
                _add_texts(summary, texts, counts if len(types) == 1 else Counter(texts))
            if types <= {str, type(None)}:
                continue
            packed.append(_pack(*[nan if one is None or type(one) is str else one for one in values]))
        numeric.append(summary)
    _add_numbers(numeric, np.frombuffer(b"".join(packed)).reshape(len(packed), WINDOW))
    return summaries


def _add_numbers(summaries: list[ColumnSummary], numbers: NDArray[np.float64]) -> None:
    counts, values = np.zeros((len(numbers), 4), np.int64), np.zeros((len(numbers), 1 + QUANTILES))
    _describe(numbers, np.sort(numbers), counts, values)
    for summary, counted, quantiles in zip(summaries, counts.tolist(), values.tolist(), strict=True):
        summary.numbers, changes, distinct, mode_count = counted
        if summary.numbers >= FEWEST_VALUES:
            summary.mode, summary.mode_count, summary.quantiles = quantiles.pop(), mode_count, quantiles
            summary.changes += changes
            summary.distinct += distinct


@compact_kernel
def _describe(
    numbers: NDArray[np.float64], ordered: NDArray[np.float64], counts: NDArray[np.int64], values: NDArray[np.float64]
) -> None:
    """Describe the finite numbers of each column, which `ordered` has sorted.

    Its row of `counts` gets their count, changes, distinct values and mode's count; that of `values`, the quantiles
    and then the mode.
    """
    for column in range(len(numbers)):
        first = size = changes = distinct = run = longest = 0
        last = nan
        for value in numbers[column]:
            first += value == -np.inf
            if abs(value) < np.inf:
                clipped = min(max(value, -LARGEST), LARGEST)
                size, changes, last = size + 1, changes + (clipped != last), clipped
        last = nan
        for index in range(first, first + size):
            clipped = ordered[column, index] = min(max(ordered[column, index], -LARGEST), LARGEST) + 0.0
            distinct, run, last = distinct + (clipped != last), run * (clipped == last) + 1, clipped
            if run > longest:
                longest, values[column, QUANTILES] = run, clipped
        counts[column, 0], counts[column, 1], counts[column, 2], counts[column, 3] = (
            size,
            changes - 1,
            distinct,
            longest,
        )
        for level in range(QUANTILES if size else 0):
            values[column, level] = ordered[column, first + int((level + 0.5) / QUANTILES * size)]


def _add_texts(summary: ColumnSummary, texts: Sequence[str], counts: Counter[str]) -> None:
    summary.texts = len(texts)
    if len(texts) < FEWEST_VALUES:
        return
    if max(map(len, counts)) > LONGEST_TEXT:
        texts = list(map(shorten, texts))
        counts = Counter(texts)
    summary.changes, summary.distinct = sum(map(ne, texts, texts[1:])), len(counts)
    repeated = [pair for pair in counts.items() if pair[1] > 1]
    repeated.sort(key=itemgetter(1), reverse=True)
    summary.categories, summary.fingerprints = dict(repeated[:_NAMED_CATEGORIES]), fingerprints(counts)
