"""A warm start on the first 30% of each business table and a replay of the rest, against one replay of it all.

    python -m benchmarks.warm_start DATA [--tables flights access] [--starts warm cold] [--learner blend]

`DATA` holds tables, `NAME.csv.gz`, itself or in its folder `business`. Each has the columns `id`, `time`, `label_time`
and `label`, and is in order of time. Every figure is a log loss over the same rows, those after the first 30%.
"""

import argparse
import csv
import gzip
import json
import math
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

STARTS = {
    "uninterrupted": "one replay of the whole table",
    "warm": "a warm start with all the labels of its rows, some of which came after the first live row",
    "warm-known": "a warm start with only the labels that had come by the first live row",
    "warm-no-delay": "a warm start from a table with no label_time, though live labels are late",
    "cold": "no warm start; a row with no prediction counts as an even guess",
}
PAST_SHARE = 0.3
FIRST_ROWS = 2000
FLOOR = 1e-6
_FLAGS = "--id id --time time --label-time label_time --label-timeout 30d --no-confirmed-flags --no-below-alpha-flags"

Rows = list[dict[str, str]]


def measure(rows: Rows, start: str, learner: str) -> tuple[float, float]:
    """The log loss on the first live rows, and on all."""
    cut = int(PAST_SHARE * len(rows))
    past, live = rows[:cut], rows[cut:]
    if start == "uninterrupted":
        probabilities = replay_table(rows, [], learner)
    else:
        probabilities = replay_table(live, _warm_start_table(past, start, now=int(live[0]["time"])), learner)
    even = 1 / len({row["label"] for row in rows})
    given = [said.get(row["label"], 0.0) if (said := probabilities[row["id"]]) else even for row in live]
    losses = [-math.log(max(probability, FLOOR)) for probability in given]
    return fmean(losses[:FIRST_ROWS]), fmean(losses)


def _warm_start_table(past: Rows, start: str, now: int) -> Rows:
    match start:
        case "warm-known":
            return [row if int(row["label_time"]) < now else row | {"label": "", "label_time": ""} for row in past]
        case "warm-no-delay":
            return [{name: cell for name, cell in row.items() if name != "label_time"} for row in past]
        case "cold":
            return []
    return past


def replay_table(rows: Rows, past: Rows, learner: str) -> dict[str, dict[str, float]]:
    """The probabilities that `driftwake replay` gives, by id."""
    return {record["id"]: record["probabilities"] for record in replay_predictions(rows, past, "--learner", learner)}


def replay_predictions(rows: Rows, past: Rows, *flags: str) -> list[dict[str, Any]]:
    """The predictions that `driftwake replay` writes."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [sys.executable, "-m", "driftwake", "replay", write_rows(folder / "live.csv", rows), *_FLAGS.split()]
        command += [*flags, "--out", str(folder / "out")]
        if past:
            command += ["--warm-start", write_rows(folder / "past.csv", past)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        with (folder / "out" / "predictions.jsonl").open(encoding="utf-8") as lines:
            return list(map(json.loads, lines))


def write_rows(path: Path, rows: Rows) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", help="all by default")
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in STARTS.items())
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=list(STARTS), help=meanings)
    parser.add_argument("--learner", default="blend")
    options = parser.parse_args()
    folder = options.data / "business" if (options.data / "business").is_dir() else options.data
    found = {path.name.removesuffix(".csv.gz"): path for path in sorted(folder.glob("*.csv.gz"))}
    if not found or (set(options.tables or ()) - set(found)):
        parser.error(f"the tables in {folder} are: {', '.join(found) or 'none'}")
    print(f"Log loss on the first {FIRST_ROWS:,} live rows / on all\n")
    print("| table |", " | ".join(options.starts), "|\n" + "|---" * (1 + len(options.starts)) + "|")
    for name in options.tables or found:
        with gzip.open(found[name], "rt", encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        cells = ["{:.4f} / {:.4f}".format(*measure(rows, start, options.learner)) for start in options.starts]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
