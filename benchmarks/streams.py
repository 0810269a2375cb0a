"""Synthetic streams whose concept drift, or lack of it, is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import exp

import numpy as np

from benchmarks.data import Stream
from driftwake.records import Features

CENTRES = np.array([[0.0, 0.0], [6.0, 0.0], [0.0, 6.0], [6.0, 6.0]])
CLASSES = np.array([0, 1, 1, 0])


def table(name: str, values: np.ndarray, labels: np.ndarray) -> Stream:
    """A stream from rows × columns of values, whose features are named x0, x1 and so on."""
    names = [f"x{column}" for column in range(values.shape[1])]
    return Stream(
        name, [dict(zip(names, row, strict=True)) for row in values.tolist()], list(map(str, labels.tolist()))
    )


def gaussian(random: np.random.Generator, rows: int, width: int, share: float = 0.5) -> Stream:
    """Two normal classes whose means are 2 apart. `share` is that of class 1."""
    labels = (random.random(rows) < share).astype(int)
    return table("", random.normal(size=(rows, width)) + labels[:, None] * 2 / width**0.5, labels)


def discrete(random: np.random.Generator, rows: int, width: int) -> Stream:
    """Features of three values each, so that many distances tie."""
    values = random.integers(0, 3, (rows, width))
    return table("", values, (values[:, 0] + random.integers(0, 2, rows) > 1).astype(int))


def mixed(random: np.random.Generator, rows: int) -> Stream:
    """Features of very different scales, with categories and missing values."""
    stream = gaussian(random, rows, 3)
    for row in stream.rows:
        row["x0"], row["x1"] = row["x0"] * 1e6, row["x1"] * 1e-3 + 1e9
        row["amount"] = float(random.lognormal(3, 2))
        row["shop"], row["gift"] = f"shop {random.zipf(1.5)}", bool(random.random() < 0.05)
        row["age"] = int(random.integers(18, 90)) if random.random() < 0.7 else None
    return stream


def late_columns(random: np.random.Generator, rows: int) -> Stream:
    """A stable stream that gains features after a quarter and after half of its rows."""
    stream = gaussian(random, rows, 4)
    for number, row in enumerate(stream.rows):
        if number > rows // 4:
            row["late"] = float(random.normal())
        if number > rows // 2:
            row |= {"later": float(random.normal(50)), "latest": float(random.random()), "kind": "abc"[number % 3]}
    return stream


def many_classes(random: np.random.Generator, rows: int, classes: int = 30) -> Stream:
    """One normal cluster in five features for each class."""
    labels = random.integers(0, classes, rows)
    return table("", random.normal(size=(rows, 5)) + 2 * random.normal(size=(classes, 5))[labels], labels)


STABLE: dict[str, Callable[[np.random.Generator, int], Stream]] = {
    "continuous, 2 features": lambda random, rows: gaussian(random, rows, 2),
    "continuous, 20 features": lambda random, rows: gaussian(random, rows, 20),
    "continuous, 200 features": lambda random, rows: gaussian(random, rows, 200),
    "discrete, 2 features": lambda random, rows: discrete(random, rows, 2),
    "discrete, 10 features": lambda random, rows: discrete(random, rows, 10),
    "mixed scales, categories and gaps": mixed,
    "a class of 2%": lambda random, rows: gaussian(random, rows, 5, 0.02),
    "four clusters": lambda random, rows: clusters(random, "move", at=rows, after=0).stream,
    "30 classes": many_classes,
    "columns that appear later": late_columns,
}


def with_columns(stream: Stream, **columns: np.ndarray) -> Stream:
    """The stream with more features."""
    added = zip(*(column.tolist() for column in columns.values()), strict=True)
    rows = [row | dict(zip(columns, values, strict=True)) for row, values in zip(stream.rows, added, strict=True)]
    return Stream(stream.name, rows, stream.labels)


def calendar(rows: int, per_hour: int = 50) -> dict[str, np.ndarray]:
    """The hour and the weekday of each row, from a Monday at midnight."""
    hours = np.arange(rows) // per_hour
    return {"hour": hours % 24, "weekday": hours // 24 % 7}


def opening_hours(
    random: np.random.Generator, rows: int, weekends: bool = False, clock: bool = True, per_hour: int = 50
) -> Stream:
    """`clusters`, of which one is away from 22:00 to 6:00, and perhaps at weekends. `clock` adds the `calendar`."""
    time = calendar(rows, per_hour)
    closed = (time["hour"] < 6) | (time["hour"] >= 22) | (weekends & (time["weekday"] >= 5))
    cluster = random.integers(closed.astype(int), 4)
    values = random.normal(size=(rows, 4))
    values[:, :2] += CENTRES[cluster]
    stream = table("", values, CLASSES[cluster])
    return with_columns(stream, **time) if clock else stream


def daytime_class(random: np.random.Generator, rows: int) -> Stream:
    """A class that comes only on weekdays from 8:00 to 18:00, with the `calendar`."""
    time = calendar(rows)
    labels = (random.random(rows) < 0.3) & (time["hour"] >= 8) & (time["hour"] < 18) & (time["weekday"] < 5)
    return with_columns(table("", random.normal(size=(rows, 3)) + labels[:, None], labels.astype(int)), **time)


def bursts(random: np.random.Generator, rows: int, alike: bool = False, gap: int = 600) -> Stream:
    """A rare class that comes in runs of 5 to 40, about `gap` rows apart. If `alike`, each has a place of its own."""
    values, labels, start = random.normal(size=(rows, 3)), np.zeros(rows, int), 0
    while (start := start + int(random.exponential(gap))) < rows:
        run = slice(start, start := start + int(random.integers(5, 41)))
        labels[run] = 1
        values[run] = 0.2 * values[run] + 2 * random.normal(size=3) if alike else values[run] + 1
    return table("", values, labels)


def counters(random: np.random.Generator, rows: int) -> Stream:
    """A stable stream with a row number and a timestamp."""
    time = 1.7e12 + random.exponential(800, rows).cumsum().round()
    return with_columns(gaussian(random, rows, 3), number=np.arange(rows), time=time)


def numeric_ids(random: np.random.Generator, rows: int) -> Stream:
    """A stable stream with the id of a customer who signed up lately, and that of any shop."""
    customer = 100_000 + np.arange(rows) - random.exponential(300, rows).astype(int)
    return with_columns(gaussian(random, rows, 3), customer=customer, shop=random.integers(0, 10**6, rows))


CYCLIC: dict[str, Callable[[np.random.Generator, int], Stream]] = {
    "hour and weekday as features": lambda random, rows: with_columns(gaussian(random, rows, 2), **calendar(rows)),
    "a cluster is away at night": opening_hours,
    "a cluster is away at night and at weekends": partial(opening_hours, weekends=True),
    "a cluster is away at night, with no hour": partial(opening_hours, clock=False),
    "a class comes only in office hours": daytime_class,
    "a rare class in bursts of 5 to 40": bursts,
    "bursts of similar examples": partial(bursts, alike=True),
    "a counter and a timestamp": counters,
    "numeric ids": numeric_ids,
}
"""Streams with no drift whose arrivals are not independent."""


@dataclass
class Drift:
    """A stream whose change begins at row `at`."""

    stream: Stream
    at: int
    affected: np.ndarray
    """For each row: whether it is of a cluster and class that stops arriving."""


def clusters(
    random: np.random.Generator, change: str, at: int = 4000, after: int = 2000, ramp: int = 0, noise: int = 2
) -> Drift:
    """Four clusters in x0 and x1, of two classes, beside features of noise.

    One cluster can "move" or "slide" along x0, or two can "swap" labels. Over `ramp` rows, a growing share of the rows
    follows the change; a sliding cluster instead moves a little at every row.
    """
    rows = at + after
    cluster = random.integers(0, 4, rows)
    progress = np.clip((np.arange(rows) - at + 1) / (ramp + 1), 0, 1)
    changed = random.random(rows) < progress
    values = random.normal(size=(rows, 2 + noise))
    values[:, :2] += CENTRES[cluster]
    labels = CLASSES[cluster]
    affected = cluster < 2 if change == "swap" else cluster == 0
    if change == "swap":
        labels = np.where(changed & affected, 1 - labels, labels)
    else:
        values[:, 0] -= 8 * affected * (progress if change == "slide" else changed)
    return Drift(table(change, values, labels), at, affected)


def skewed(random: np.random.Generator, change: str, at: int = 4000, after: int = 2000, spread: float = 0.5) -> Drift:
    """`clusters` in lognormal numbers, beside two categories of noise. `spread` is a cluster's deviation in the log."""
    drift = clusters(random, change, at, after)
    shops = random.choice(list("ABCDEF"), at + after, p=[0.4, 0.25, 0.15, 0.1, 0.06, 0.04]).tolist()
    channels = random.choice(["web", "app", "phone"], at + after).tolist()
    drift.stream.rows = [
        {name: 20 * exp(spread * value) for name, value in row.items()} | {"shop": shop, "channel": channel}
        for row, shop, channel in zip(drift.stream.rows, shops, channels, strict=True)
    ]
    return drift


def without(stream: Stream, stops: Callable[[Features], bool], at: int) -> Drift:
    """The stream without the rows that `stops` picks, from row `at` on."""
    affected = np.array(list(map(stops, stream.rows)), bool)
    kept = np.flatnonzero(~affected | (np.arange(len(stream)) < at)).tolist()
    rows, labels = [stream.rows[row] for row in kept], [stream.labels[row] for row in kept]
    return Drift(Stream(stream.name, rows, labels), at, affected[kept])


def rare_class_moves(random: np.random.Generator, at: int = 30_000, after: int = 10_000) -> Drift:
    """A class of 1% that jumps along x0."""
    rare = random.random(at + after) < 0.01
    values = random.normal(size=(at + after, 4))
    values[:, 0] += rare * np.where(np.arange(at + after) < at, 4, -4)
    return Drift(table("rare", values, rare.astype(int)), at, rare)


def boundary_moves(random: np.random.Generator, at: int = 4000, after: int = 4000) -> Drift:
    """A moving boundary, as in Street and Kim's SEA stream: no clusters, and a band beside it changes its class."""
    values = 10 * random.random((at + after, 3))
    sums = values[:, 0] + values[:, 1]
    labels = sums < np.where(np.arange(at + after) < at, 9.5, 7)
    return Drift(table("boundary", values, labels.astype(int)), at, (sums >= 7) & (sums < 9.5))


def stagger(random: np.random.Generator, rows_per_concept: int) -> Stream:
    """The STAGGER stream: Schlimmer and Granger's three concepts, in turn."""
    concepts = (
        lambda size, colour, shape: size == "small" and colour == "red",
        lambda size, colour, shape: colour == "green" or shape == "circle",
        lambda size, colour, shape: size != "small",
    )
    kinds = {"size": ("small", "medium", "large"), "colour": ("red", "green", "blue")}
    kinds["shape"] = ("circle", "square", "triangle")
    rows = [{name: values[random.integers(3)] for name, values in kinds.items()} for _ in range(3 * rows_per_concept)]
    return Stream("STAGGER", rows, [str(concepts[t // rows_per_concept](**row)) for t, row in enumerate(rows)])
