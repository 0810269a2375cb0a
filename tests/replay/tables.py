"""Generated tables."""

import csv
import io
import random


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def two_classes(size, drift_at=None, names=("low", "high"), column="x", seed=1):
    """The classes lie apart in one column, and change places at the drift."""
    chance = random.Random(seed)
    rows = []
    for number in range(size):
        side = chance.random() < 0.5
        swapped = drift_at is not None and number >= drift_at
        rows.append({column: chance.gauss(4 * side, 1), "noise": chance.random(), "label": names[side != swapped]})
    return rows


def payments(size, others=("ok",)):
    """One every five minutes. A large amount is often a fraud, `risk` knows that roughly, and a fifth get no label."""
    chance = random.Random(1)
    rows = []
    for number in range(size):
        amount = chance.random()
        label = "fraud" if chance.random() < amount**8 else chance.choice(others)
        rows.append(
            {
                "id": f"p{number}",
                "time": 1_700_000_000 + 300 * number,
                "amount": round(1000 * amount, 2),
                "age": chance.randrange(18, 80),
                "risk": round(0.2 * amount + 0.1 * chance.random(), 3),
                "label": label if chance.random() < 0.8 else "",
            }
        )
    return rows
