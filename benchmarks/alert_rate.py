"""How well `alert_rate` keeps its share, and what that costs in precision. DATA holds business/.

python -m benchmarks.alert_rate DATA [--tables cards clicks access] [--learner blend] [--topology shared]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.business import POSITIVE, business_folder, read_table
from benchmarks.data import print_table
from benchmarks.warm_start import PAST_SHARE, Rows, replay_predictions

RATES = 0.005, 0.01, 0.05
_DAY_SECONDS = 86_400


def measure(table: Rows, rate: float, *flags: str) -> list[str]:
    """Over the last 70% of the rows. A day counts if it has half as many rows as the fullest."""
    predictions = replay_predictions(table, [], "--positive-class", POSITIVE, "--alert-rate", str(rate), *flags)
    by_id, rows = {one["id"]: one for one in predictions}, table[int(PAST_SHARE * len(table)) :]
    alerts = np.array([by_id[row["id"]]["label"] == POSITIVE for row in rows])
    scores = np.array([by_id[row["id"]]["probabilities"].get(POSITIVE, 0.0) for row in rows])
    truth = np.array([row["label"] == POSITIVE for row in rows])
    in_hindsight = np.argsort(-scores, kind="stable")[: alerts.sum()]
    _, days = np.unique([int(row["time"]) // _DAY_SECONDS for row in rows], return_inverse=True)
    sizes = np.bincount(days)
    daily = (np.bincount(days, alerts) / sizes)[sizes > sizes.max() / 2]
    low, high = np.quantile(daily, [0.1, 0.9])
    precisions = (f"{truth[chosen].mean():.1%}" for chosen in (alerts, in_hindsight))
    return [f"{rate:.1%}", f"{alerts.mean():.2%}", f"{low:.2%} to {high:.2%}", *precisions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=["cards", "clicks", "access"])
    options, flags = parser.parse_known_args()
    tables = ((name, read_table(business_folder(options.data), name)) for name in options.tables)
    print_table(
        ["table", "`alert_rate`", "alerts", "on 8 days in 10", "precision", "that of the fixed threshold"],
        ([name, *measure(table, rate, *flags)] for name, table in tables for rate in RATES),
    )


if __name__ == "__main__":
    main()
