"""A day of false chargebacks on real Kafka, and what a rollback wins back. DATA holds business/cards.csv.gz.

python -m benchmarks.rollback DATA [--topology shared] [--delay 168 --timeout 192] [--cost]
"""

import argparse
import csv
import gzip
import json
import time as clock
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any

from sklearn.metrics import average_precision_score

from benchmarks.data import print_table
from driftwake.commands.app import main as driftwake
from driftwake.testing import running_worker
from tests import brokers

HOUR, DAY = 3_600_000, 86_400_000
FALSE_CHARGEBACKS, BAD_DAY, NOTICED_AFTER, WINDOWS = 408, 20, 1, (3, 7, 14)
"""The bad day's number, the days from its last label being learned to the rollback, and the days that are scored."""

Record = tuple[int, str, dict[str, Any]]
"""A time, the topic's kind, and the value."""


def payments(data: Path, delay: int) -> tuple[list[Record], set[str]]:
    """The payments with their true chargebacks, and the ids of the frauds."""
    with gzip.open(data / "business" / "cards.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    records: list[Record] = []
    for row in rows:
        time = int(row["time"]) * 1000
        features = {name: row[name] for name in ("card", "terminal")}
        numbers = {name: float(row[name]) for name in ("amount", "hour")}
        records.append((time, "features", {"id": row["id"], "features": features | numbers}))
        if row["label"] != "no":
            records.append((time + delay, "labels", {"id": row["id"], "label": "fraud"}))
    return records, {row["id"] for row in rows if row["label"] != "no"}


def send(kafka: str, topic: str, records: list[Record]) -> None:
    brokers.produce(kafka, topic, ({"timestamp": time, "value": json.dumps(value)} for time, _, value in records))


def run(
    kafka: str, parts: list[list[Record]], settings: dict[str, Any], rollback: list[str] | None
) -> list[dict[str, Any]]:
    """The predictions of a deployment that is stopped between the two parts, and may be rolled back then."""
    name = brokers.unique_name("bench")
    brokers.create_topics(kafka, f"{name}.features", f"{name}.labels")
    for part in parts:
        if rollback and part is parts[-1]:
            assert driftwake(["rollback", *rollback, "--yes", "--bootstrap-servers", kafka, "--name", name]) == 0
        for topic in "features", "labels":
            send(kafka, f"{name}.{topic}", [one for one in part if one[1] == topic])
        with running_worker(kafka, name, **settings):
            pass
    return [json.loads(message.value()) for message in brokers.read_topic(kafka, f"{name}.predictions")]


def cost(kafka: str, records: list[Record], settings: dict[str, Any]) -> None:
    """Print the CPU time that a worker takes for a backlog, as a ratio to one that keeps no snapshots."""
    inputs = {f"{kind}_topic": brokers.unique_name(kind) for kind in ("features", "labels")}
    brokers.create_topics(kafka, *inputs.values())
    for key, topic in inputs.items():
        send(kafka, topic, [one for one in records if key.startswith(one[1])])

    def seconds(snapshots: int) -> float:
        started_at = clock.process_time()
        with running_worker(kafka, brokers.unique_name("bench"), snapshots=snapshots, **inputs, **settings):
            return clock.process_time() - started_at

    seconds(0)  # which loads the kernels
    print_table(["round", "with snapshots"], [[str(round), f"{seconds(12) / seconds(0):.2f}×"] for round in (1, 2, 3)])


def main() -> None:
    """Print the alerts and the average precision in the days after the rollback."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--topology", default="partitioned")
    parser.add_argument("--delay", type=int, default=12, help="of a true chargeback, in hours")
    parser.add_argument("--timeout", type=int, default=24, help="label_timeout, in hours")
    parser.add_argument("--cost", action="store_true", help="measure what keeping snapshots costs instead")
    options = parser.parse_args()
    settings = {"format": "json", "topology": options.topology, "label_timeout": f"{options.timeout}h"}
    settings |= {"default_label": "ok", "positive_class": "fraud", "threshold": 0.05}

    true, frauds = payments(options.data, options.delay * HOUR)
    if options.cost:
        with brokers.any_kafka() as kafka:
            return cost(kafka, sorted(true, key=lambda one: one[0])[:50_000], settings)
    start = true[0][0] + BAD_DAY * DAY
    end, stop = start + DAY, start + (1 + NOTICED_AFTER) * DAY + options.timeout * HOUR
    good = [one for one in true if start <= one[0] < end and one[2]["id"] not in frauds]
    false: list[Record] = [
        (time, "labels", {"id": value["id"], "label": "fraud"})
        for time, _, value in Random(1).sample(good, FALSE_CHARGEBACKS)
    ]
    first, last = (datetime.fromtimestamp(time / 1000, UTC).isoformat() for time in (start, end))
    cases = {
        "never had them": (true, None),
        "no rollback": (true + false, None),
        "rollback alone": (true + false, ["--to", first]),
        "labels withdrawn": (true + false, ["--withdraw-from", first, "--withdraw-until", last]),
    }

    def rows(kafka: str) -> Iterator[list[str]]:
        for case, (records, rollback) in cases.items():
            ordered = sorted((one for one in records if one[0] < stop + WINDOWS[-1] * DAY), key=lambda one: one[0])
            parts = [[one for one in ordered if (one[0] >= stop) == later] for later in (False, True)]
            predictions = run(kafka, parts, settings, rollback)
            once = Counter(one["id"] for one in predictions) == {v["id"]: 1 for _, k, v in ordered if k == "features"}
            row = [case, "yes" if once else "NO"]
            for days in WINDOWS:
                window = [one for one in predictions if stop <= one["timestamp"] < stop + days * DAY]
                scores = [one["probabilities"].get("fraud", 0) for one in window]
                precision = average_precision_score([one["id"] in frauds for one in window], scores)
                row += [str(sum(one["label"] == "fraud" for one in window)), f"{precision:.3f}"]
            yield row

    with brokers.any_kafka() as kafka:
        table = list(rows(kafka))
    figures = [f"{days} days: {figure}" for days in WINDOWS for figure in ("alerts", "average precision")]
    print_table(["run", "each predicted once", *figures], table)


if __name__ == "__main__":
    main()
