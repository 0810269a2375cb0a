"""Business tables, with ids, text, rare positives and late labels: reading them, running them and scoring the result.

A folder holds `NAME.csv.gz` tables in order of time, with the columns `id`, `time`, `label_time` and `label` beside
the features, and `peers.csv`. Of two classes, `yes` is the positive one.
"""

import csv
import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.data import Run, Stream, parse_column, stream_path
from benchmarks.warm_start import FLOOR, PAST_SHARE, Rows, replay_table

POSITIVE = "yes"
_NO_FEATURES = ("id", "time", "label_time", "label")


class Scores(NamedTuple):
    """Those of the last 70% of the rows. The rankings are NaN with more than two classes."""

    log_loss: float
    accuracy: float
    roc_auc: float
    average_precision: float


class Peer(NamedTuple):
    name: str
    scores: Scores


def business_folder(data: Path) -> Path:
    """The folder `business` in a data folder, or else that folder itself."""
    return data / "business" if (data / "business").is_dir() else data


def best_peers(folder: Path) -> dict[str, Peer]:
    """For each table, the peer with the lowest log loss. Empty if the folder has no such results."""
    with (folder / "peers.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if "log_loss" in row]
    worst_first = sorted(rows, key=lambda row: -float(row["log_loss"]))
    best = {row["set"]: row for row in worst_first}
    return {
        name: Peer(row["model"], Scores(*(float(row[score] or "nan") for score in Scores._fields)))
        for name, row in sorted(best.items())
    }


def read_table(folder: Path, name: str) -> Rows:
    with gzip.open(stream_path(folder, name), "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def shuffled(table: Rows) -> Rows:
    """The table with its labels in a random order."""
    order = np.random.default_rng(1).permutation(len(table)).tolist()
    return [row | {"label": table[other]["label"]} for row, other in zip(table, order, strict=True)]


def replay(table: Rows, learner: str) -> Run:
    """The predictions of `driftwake replay`."""
    by_id = replay_table(table, [], learner)
    probabilities = [by_id[row["id"]] for row in table]
    labels = [max(proba, key=proba.__getitem__, default=None) for proba in probabilities]
    return Run([row["label"] for row in table], labels, probabilities)


def as_stream(name: str, table: Rows) -> Stream:
    """The table for a bare model. A label comes after every row of its time."""
    names = [column for column in table[0] if column not in _NO_FEATURES]
    columns = [parse_column([row[column] for row in table]) for column in names]
    rows = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
    times, label_times = ([float(row[column]) for row in table] for column in ("time", "label_time"))
    due = np.maximum(np.searchsorted(times, label_times, "right") - 1, np.arange(len(table)))
    return Stream(name, rows, [row["label"] for row in table], due.tolist())


def score(run: Run) -> Scores:
    first = int(PAST_SHARE * len(run.truths))
    truths, probabilities = run.truths[first:], run.probabilities[first:]
    given = np.array([proba.get(truth, 0.0) for proba, truth in zip(probabilities, truths, strict=True)])
    log_loss, accuracy = -np.log(given.clip(FLOOR, 1 - FLOOR)).mean(), Run(truths, run.labels[first:]).accuracy / 100
    if len(set(truths)) > 2:
        return Scores(log_loss, accuracy, np.nan, np.nan)
    ranked = np.array(truths) == POSITIVE, [proba.get(POSITIVE, 0.0) for proba in probabilities]
    return Scores(log_loss, accuracy, roc_auc_score(*ranked), average_precision_score(*ranked))


def chance(truths: list[str]) -> Scores:
    """The scores of always predicting the classes' shares among the scored rows."""
    names, counts = np.unique(truths[int(PAST_SHARE * len(truths)) :], return_counts=True)
    shares = dict(zip(names.tolist(), (counts / counts.sum()).tolist(), strict=True))
    return score(Run(truths, [str(names[counts.argmax()])] * len(truths), [shares] * len(truths)))
