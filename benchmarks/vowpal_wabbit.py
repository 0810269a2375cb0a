"""Vowpal Wabbit driven from Python, as a peer for speed on tables of two classes. It needs `vowpalwabbit`."""

import time
from bisect import bisect

import numpy as np

from benchmarks.business import POSITIVE
from benchmarks.data import Run, Stream

OPTIONS = "--loss_function logistic --link logistic --bit_precision 22 --quiet"
BINS = 32


def bin_edges(stream: Stream) -> dict[str, list[float]]:
    """The quantiles of each numeric column. Finding them is not timed, and uses no label."""
    numbers = {name: [row[name] for row in stream.rows if type(row[name]) is float] for name in stream.rows[0]}
    return {name: np.quantile(cells, np.arange(1, BINS) / BINS).tolist() for name, cells in numbers.items() if cells}


def run_vowpal_wabbit(stream: Stream) -> Run:
    """A prequential run with the stream's late labels. Timed are making each row's line, predicting and learning."""
    from vowpalwabbit import Workspace

    model, edges, lines, scores = Workspace(OPTIONS), bin_edges(stream), [], []
    waiting = sorted(range(len(stream)), key=stream.due.__getitem__, reverse=True)
    began = time.process_time()
    for now, row in enumerate(stream.rows):
        cells = [
            f"{name}={bisect(edges[name], value) if name in edges else value}"
            for name, value in row.items()
            if value is not None
        ]
        lines.append("| " + " ".join(cells))
        scores.append(model.predict(lines[now]))
        while waiting and stream.due[waiting[-1]] <= now:
            known = waiting.pop()
            model.learn(("1 " if stream.labels[known] == POSITIVE else "-1 ") + lines[known])
    seconds = time.process_time() - began
    (negative,) = set(stream.labels) - {POSITIVE}
    labels = [POSITIVE if score > 0.5 else negative for score in scores]
    return Run(stream.labels, labels, [{POSITIVE: score, negative: 1 - score} for score in scores], seconds=seconds)
