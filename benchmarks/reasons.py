"""The reasons of alerts: whether they name a known cause, how near they are to Shapley values, and what they cost.

python -m benchmarks.reasons DATA [causes] [shapley] [cost] [--learners blend diwe dela]
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from itertools import product
from math import comb
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from benchmarks.business import POSITIVE, as_stream, business_folder, read_table
from benchmarks.data import print_table
from benchmarks.warm_start import PAST_SHARE, Rows, replay_predictions
from driftwake.batches import InputBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.reasons.reference import Alert, Reference
from driftwake.learning.reasons.shapley import estimate_shapley
from driftwake.pipeline.config import DecisionConfig, JoinConfig, TaskConfig
from driftwake.pipeline.task import Task, compile_kernels
from driftwake.records import Feature, Label

RATE, ROUNDS, COST_ROWS = 0.01, 5, 40_000
_DAY = 86_400


def payments(rows: int = 60_000, seed: int = 0) -> tuple[Rows, list[str | None]]:
    """2,000 payments a day, labelled a day later, and the cause of each fraud that has just one.

    An amount over 250 is fraud. So is any payment at a bad terminal: each day one of 500 turns bad, for a week.
    """
    random, table, causes = np.random.default_rng(seed), [], []
    usual, bad = random.uniform(10, 90, 1000), random.integers(500, size=rows // 2000 + 1)
    for row in range(rows):
        now, card, terminal = 1_700_000_000 + row * _DAY // 2000, random.integers(1000), random.integers(500)
        amount, day = usual[card] * random.lognormal(0, 0.6), row // 2000
        own = ["amount"] * bool(amount > 250) + ["terminal"] * (terminal in bad[max(day - 6, 0) : day + 1])
        features = {"card": f"c{card}", "terminal": f"t{terminal}", "amount": f"{amount:.2f}"}
        noise = {"hour": f"{now % _DAY / 3600:.1f}", "channel": str(random.choice(["web", "app", "shop"]))}
        times = {"time": str(now), "label_time": str(now + _DAY)}
        table.append({"id": f"e{row}", **features, **noise, **times, "label": POSITIVE if own else "no"})
        causes.append(own[0] if len(own) == 1 else None)
    return table, causes


def causes_named(learner: str) -> list[object]:
    """Over the last 70% of the rows."""
    table, causes = payments()
    flags = "--learner", learner, "--positive-class", POSITIVE, "--alert-rate", str(RATE)
    predictions, start = replay_predictions(table, [], *flags), int(PAST_SHARE * len(table))
    alerts, named = Counter[str](), Counter[str]()
    for one, cause in zip(predictions[start:], causes[start:], strict=True):
        if cause and one["label"] == POSITIVE:
            alerts[cause] += 1
            named[cause] += [reason["name"] for reason in one["reasons"][:1]] == [cause]
    shares = (f"{named[cause]} of {alerts[cause]}" for cause in ("amount", "terminal"))
    return [learner, f"{named.total() / alerts.total():.1%}", *shares]


def exact_shapley(scores: NDArray[np.float64], coalitions: NDArray[np.bool_]) -> NDArray[np.float64]:
    """From the scores of all coalitions."""
    size, members = coalitions.shape[1], coalitions.sum(axis=1)
    weights = np.array([1 / (size * comb(size - 1, count)) for count in range(size)] + [0])
    return np.asarray(scores @ np.where(coalitions, weights[members - 1, None], -weights[members, None]))


def batches_of(table: Rows) -> list[InputBatch]:
    stream = as_stream("", table)
    records: list[Feature | Label] = [
        Feature(row["id"], features, None, number, 1000 * int(row["time"]))
        for number, (row, features) in enumerate(zip(table, stream.rows, strict=True))
    ]
    records += [Label(row["id"], row["label"], None, 0, 1000 * int(row["label_time"])) for row in table]
    end = 1000 * int(table[-1]["time"])
    records = sorted((one for one in records if one.timestamp <= end), key=lambda one: one.timestamp)
    return [InputBatch.of(records[start : start + 2000]) for start in range(0, len(records), 2000)]


def steps(batches: list[InputBatch], learner: str, rate: float | None) -> Iterator[float]:
    """The CPU time of each batch, in a task that also encodes its state for a commit after it."""
    decision = DecisionConfig(positive_class=POSITIVE, alert_rate=rate)
    config = TaskConfig(LearnerConfig(learner=learner), join=JoinConfig(label_timeout="30d"), decision=decision)
    compile_kernels(config.learner, config.flags)
    task = Task(config, 0, 1)
    for batch in batches:
        began = time.process_time()
        task.offer_ordered(batch)
        while not task.idle:
            task.process()
        task.changes()
        task.committed()
        yield time.process_time() - began


def agreement(name: str, batches: list[InputBatch], learner: str) -> list[object]:
    """Each alert's estimate against the values from all coalitions of the same model and typical record."""
    explain, firsts, errors = Reference.explain, [], []

    def compare(reference: Reference, alerts: list[Alert], label: str, derive):
        for alert in alerts if label in reference.classes else ():
            names = reference.features_of(alert)
            every = np.array(list(product([False, True], repeat=len(names))))

            def score(coalitions: NDArray[np.bool_], alert: Alert = alert, names: list[str] = names):
                return reference.log_odds([(alert, names, coalitions)], label, derive)

            exact = exact_shapley(score(every), every)
            if exact.max() > 0.001:
                (values,) = estimate_shapley([len(names)], lambda asked: score(asked[0]))
                estimate = np.array(list(values.values()))
                firsts.append(exact[estimate.argmax()] >= exact.max() - 1e-9)
                errors.append(np.abs(estimate - exact).sum() / np.abs(exact).sum())
        return explain(reference, alerts, label, derive)

    with patch.object(Reference, "explain", compare):
        list(steps(batches, learner, RATE))
    return [name, learner, len(firsts), f"{np.mean(firsts):.1%}", f"{np.median(errors):.1%}"]


def cost(name: str, batches: list[InputBatch], learner: str) -> list[object]:
    """A task with `alert_rate` and reasons against one with neither. They take turns, so load slows both alike."""
    ratios = []
    for _ in range(ROUNDS):
        plain, alerting = np.sum(list(zip(*(steps(batches, learner, rate) for rate in (None, RATE)), strict=True)), 0)
        ratios.append(plain / alerting)
    return [name, learner, f"{median(ratios):.1%}", f"{min(ratios):.0%} to {max(ratios):.0%}"]


def tables(data: Path, names: list[str]) -> Iterator[tuple[str, list[InputBatch]]]:
    return ((name, batches_of(read_table(business_folder(data), name)[:COST_ROWS])) for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["causes", "shapley", "cost"])
    parser.add_argument("--learners", nargs="+", default=["blend"])
    parser.add_argument("--tables", nargs="+", default=["cards", "clicks", "access"])
    options = parser.parse_args()
    if "causes" in options.parts:
        header = ["learner", "true alerts whose cause comes first", "large amounts", "bad terminals"]
        print_table(header, map(causes_named, options.learners))
    for part, measure, header in (
        ("shapley", agreement, ["alerts", "same first feature", "median error"]),
        ("cost", cost, ["throughput at 1% alerts", "over the rounds"]),
    ):
        if part in options.parts:
            rows = (
                measure(*one, learner) for one in tables(options.data, options.tables) for learner in options.learners
            )
            print_table(["table", "learner", *header], rows)


if __name__ == "__main__":
    main()
