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
