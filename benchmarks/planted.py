"""Planted streams: real features in their real order, with labels drawn from one fixed model, so that drift is known.

A data folder holds ready ones in `planted/`, and in `business/` the tables from which more are made.
"""

import csv
import gzip
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import Stream, parse_column, stream_path
from driftwake.records import Features

POSITIVE = "yes"
_ROWS = 30_000
_NO_FEATURES = {"id", "time", "label_time", "label", "score", "stable", "changed", "segment"}
_READY = {"flights": {"origin", "distance"}, "cards": {"amount"}, "elec": {"period", "nswdemand"}}
"""The features of each ready stream's segment, which changes at row 18,000."""


@dataclass
class Planted:
    """A stream twice over: with labels that keep their meaning, and with labels that change in a segment."""

    name: str
    stable: Stream
    changed: Stream
    scores: list[float]
    """The fixed model's probability of `POSITIVE`."""
    in_segment: np.ndarray
    segment_features: set[str]
    onset: int


@cache
def _read(path: Path) -> tuple[list[Features], dict[str, list[Any]]]:
    """A table's features by row, and all its columns."""
    with gzip.open(path, "rt", newline="") as file:
        header, *lines = csv.reader(file)
    columns = dict(zip(header, map(parse_column, zip(*lines, strict=True)), strict=True))
    names = [name for name in header if name not in _NO_FEATURES]
    return [dict(zip(names, row, strict=True)) for row in zip(*map(columns.get, names), strict=True)], columns


def ready_streams(data: Path) -> Iterator[Planted]:
    """The streams of the folder `planted`."""
    for name, features in _READY.items():
        rows, columns = _read(stream_path(data / "planted", name))
        stable, changed = (Stream(name, rows, columns[label]) for label in ("stable", "changed"))
        yield Planted(name, stable, changed, columns["score"], np.array(columns["segment"]) == 1, features, 18_000)


@cache
def _scored(path: Path, first: int) -> tuple[list[Features], np.ndarray]:
    """A table's rows from `first` on, and their probabilities by boosted trees fitted to all its real labels.

    A category is replaced by its rank in frequency, and all beyond the 100 commonest by one value.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    rows, columns = _read(path)
    matrix, is_category = [], []
    for name in rows[0]:
        values = columns[name]
        is_category.append(any(isinstance(value, str) for value in values))
        if is_category[-1]:
            _, codes, counts = np.unique(np.array(values, str), return_inverse=True, return_counts=True)
            values = np.minimum(np.argsort(np.argsort(-counts, kind="stable"))[codes], 100)
        matrix.append(np.array(values, float))
    model = HistGradientBoostingClassifier(
        max_iter=40, max_leaf_nodes=8, min_samples_leaf=200, l2_regularization=10, categorical_features=is_category
    ).set_params(early_stopping=False, random_state=0)
    table = np.stack(matrix, axis=1)
    model.fit(table, np.array(columns["label"]) == POSITIVE)
    return rows[first : first + _ROWS], model.predict_proba(table[first : first + _ROWS])[:, 1]


def _flip(p: np.ndarray) -> np.ndarray:
    return 1 - p


def _odds(factor: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda p: factor * p / (1 - p + factor * p)


_CHANGES = {
    "flip": _flip,
    "odds × 10": _odds(10),
    "odds × 4": _odds(4),
    "odds ÷ 10": _odds(0.1),
    "odds × 50": _odds(50),
}
_OWN: list[tuple[str, int, dict[str, Any], str, int]] = [
    ("flights", 30_000, {"carrier": "DL"}, "flip", 12_000),
    ("flights", 60_000, {"origin": "LGA", "hour": (16, 24)}, "flip", 21_300),
    ("flights", 45_000, {"dest": "ATL"}, "odds × 10", 9_000),
    ("flights", 75_000, {"distance": (0, 500)}, "odds × 4", 15_500),
    ("flights", 15_000, {"carrier": "EV"}, "odds ÷ 10", 24_000),
    ("flights", 70_000, {"origin": "EWR", "carrier": "UA", "hour": (0, 12)}, "flip", 16_700),
    ("cards", 40_000, {"hour": (0, 6)}, "flip", 7_000),
    ("cards", 80_000, {"amount": (20, 40), "hour": (12, 18)}, "flip", 20_100),
    ("cards", 110_000, {"amount": (100, 150)}, "odds × 50", 14_000),
    ("clicks", 0, {"app": "a12"}, "flip", 17_000),
    ("clicks", 50_000, {"os": "o19", "hour": (0, 8)}, "flip", 11_000),
    ("access", 0, {"role_family": "r290919"}, "odds × 10", 19_000),
    ("access", 2000, {"role_rollup_2": "r118300"}, "flip", 10_400),
]
"""The table, its first row, the segment (a category or a range for each feature), the change, and its onset."""


def own_streams(data: Path) -> Iterator[Planted]:
    """Streams made from the tables of the folder `business`, with other segments, sizes of change and onsets."""
    for number, (table, first, segment, change, onset) in enumerate(_OWN):
        rows, scores = _scored(stream_path(data / "business", table), first)
        yield _planted(table, rows, scores, segment, change, onset, np.random.default_rng([0, number]))


def random_streams(data: Path, count: int = 40) -> Iterator[Planted]:
    """Streams whose labels flip in a random segment of 2 to 20% of the rows. They end 6,000 rows after the onset."""
    tables = ("flights", 0), ("cards", 0), ("flights", 50_000), ("cards", 60_000), ("clicks", 20_000), ("access", 0)
    for number in range(count):
        (table, first), random = tables[number % len(tables)], np.random.default_rng([1, number])
        rows, scores = _scored(stream_path(data / "business", table), first)
        onset = int(random.integers(6000, 24_000))
        rows, scores = rows[: onset + 6000], scores[: onset + 6000]
        while True:
            names = random.choice(list(rows[0]), random.integers(1, 3), replace=False).tolist()
            segment = {name: _random_test([row[name] for row in rows], random) for name in names}
            inside = _inside(rows, segment)
            if 0.02 < inside.mean() < 0.2 and inside[onset - 1000 : onset].sum() > 10 and inside[onset:].sum() > 150:
                break
        yield _planted(table, rows, scores, segment, "flip", onset, random)


def _random_test(values: list[Any], random: np.random.Generator) -> Any:
    if isinstance(value := values[random.integers(len(values))], str):
        return value
    low = random.uniform(0, 0.8)
    return tuple(np.quantile(values, [low, min(low + random.uniform(0.1, 0.5), 1)]).tolist())


def _planted(
    table: str,
    rows: list[Features],
    scores: np.ndarray,
    segment: dict[str, Any],
    change: str,
    onset: int,
    random: np.random.Generator,
) -> Planted:
    inside, draws = _inside(rows, segment), random.random(len(rows))
    since = np.where(inside & (np.arange(len(rows)) >= onset), _CHANGES[change](scores), scores)
    stable, changed = (Stream(table, rows, np.where(draws < p, POSITIVE, "no").tolist()) for p in (scores, since))
    tests = (test if isinstance(test, str) else "{:g} to {:g}".format(*test) for test in segment.values())
    where = ", ".join(map("{} {}".format, segment, tests))
    return Planted(f"{table}: {where}; {change}", stable, changed, scores.tolist(), inside, set(segment), onset)


def _inside(rows: list[Features], segment: dict[str, Any]) -> np.ndarray:
    return np.array([all(_meets(row[name], test) for name, test in segment.items()) for row in rows])


def _meets(value: Any, test: str | tuple[float, float]) -> bool:
    return value == test if isinstance(test, str) else test[0] <= value < test[1]
