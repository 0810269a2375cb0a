"""Payments with a daily cycle, whose labels follow one fixed model until a change is planted in a segment."""

from types import SimpleNamespace

import numpy as np

from benchmarks.data import Stream

ROWS_A_DAY = 720


def change(onset, where, until=np.inf, probability=lambda p: 1 - p):
    """From the row `onset` on, the records that meet `where` have another probability of fraud."""
    return SimpleNamespace(onset=onset, where=where, until=until, probability=probability)


def in_segment(row):
    return row["shop"] == "B" and row["amount"] >= 30


def payments(size, *changes, seed=0, rate=0.1):
    """A stream, and the fixed model's scores. Fraud is commoner at night and in large amounts; `rate` is typical."""
    random = np.random.default_rng(seed)
    hours, amounts = np.arange(size) * 24 / ROWS_A_DAY % 24, random.lognormal(3.4, 0.8, size).round(2)
    shops = random.choice(list("ABCDE"), size, p=[0.35, 0.25, 0.2, 0.15, 0.05]).tolist()
    odds = rate / (1 - rate) * np.where(hours < 6, 3, 0.7) * np.sqrt(amounts / 30)
    scores = odds / (1 + odds)
    rows = [
        {"hour": hour, "amount": amount, "shop": shop, "number": float(number), "session": f"s{number}"}
        for number, (hour, amount, shop) in enumerate(zip(hours.tolist(), amounts.tolist(), shops, strict=True))
    ]
    actual = scores.copy()
    for one in changes:
        changed = [number for number, row in enumerate(rows) if one.onset <= number < one.until and one.where(row)]
        actual[changed] = one.probability(actual[changed])
    labels = np.where(random.random(size) < actual, "fraud", "ok").tolist()
    return SimpleNamespace(stream=Stream("payments", rows, labels), rows=rows, labels=labels, scores=scores.tolist())
