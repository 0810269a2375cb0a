"""The label guard: its false alarms on tables as they are, and what it makes of a flood and of a silence.

python -m benchmarks.label_guard DATA [quiet] [faults] [--topology shared] [--partitions 4]
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks.business import POSITIVE, business_folder, read_table
from benchmarks.data import print_table
from benchmarks.label_outage import LABEL_DELAY, OUTAGE, START, TIMEOUT, clicks_stream
from benchmarks.warm_start import Rows, write_rows
from driftwake.commands.app import main as driftwake
from driftwake.records import GUARD_CAUSES

HOUR, DAY = 3600, 86_400
EPOCH = 1_700_000_000
FALSE_CHARGEBACKS, BAD_DAY, DAYS = 408, 20, 45
_FLAGS = "--id id --time time --label-time label_time --no-confirmed-flags --no-below-alpha-flags"


class Fault(NamedTuple):
    """A table with only its positive labels, as it is and with a fault. Times are in seconds."""

    name: str
    clean: Rows
    faulty: Rows
    onset: int
    timeout: int
    threshold: float
    window: int
    """The alerts are counted in windows of this length."""


def replay(table: Rows, *flags: object) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The predictions, and the guard's alarms."""
    with TemporaryDirectory() as scratch, redirect_stdout(StringIO()):
        out = Path(scratch, "out")
        arguments = [write_rows(Path(scratch, "table.csv"), table), *_FLAGS.split(), "--out", out, *flags]
        assert driftwake(["replay", *map(str, arguments)]) == 0
        predictions, events = (
            list(map(json.loads, (out / f"{kind}.jsonl").read_bytes().splitlines()))
            for kind in ("predictions", "events")
        )
    return predictions, [one for one in events if one["kind"] == "started" and one["cause"] in GUARD_CAUSES]


def without_label(row: dict[str, str]) -> dict[str, str]:
    return row | {"label": "", "label_time": ""}


def positives_only(table: Rows, delay: int | None = None) -> Rows:
    if delay is not None:
        table = [row | {"label_time": str(int(row["time"]) + delay)} for row in table]
    return [row if row["label"] == POSITIVE else without_label(row) for row in table]


def quiet(folder: Path, flags: list[str]) -> Iterator[list[object]]:
    """The guard sees the same whatever the learner, so the quickest is used."""
    for name in sorted(path.name.removesuffix(".csv.gz") for path in folder.glob("*.csv.gz")):
        table, common = read_table(folder, name), ["--learner", "dela", "--label-timeout", "8d", *flags]
        if not any(row["label"] == POSITIVE for row in table):
            yield [name, len(replay(table, *common)[1]), ""]
            continue
        common += ["--positive-class", POSITIVE]
        defaulted = replay(positives_only(table), *common, "--default-label", "no")
        yield [name, len(replay(table, *common)[1]), len(defaulted[1])]


def flooded(table: Rows, onset: int, delay: int) -> Rows:
    """With false positives for some rows of one day, each `delay` after its row."""
    times = [int(row["time"]) + delay for row in table]
    honest = [number for number, row in enumerate(table) if not row["label"] and onset <= times[number] < onset + DAY]
    false = set(Random(0).sample(honest, FALSE_CHARGEBACKS))
    return [
        row | {"label": POSITIVE, "label_time": str(times[number])} if number in false else row
        for number, row in enumerate(table)
    ]


def silenced(table: Rows, onset: int, length: int) -> Rows:
    return [without_label(row) if onset <= int(row["label_time"] or 0) < onset + length else row for row in table]


def faults(folder: Path) -> Iterator[Fault]:
    cards = read_table(folder, "cards")
    start = int(cards[0]["time"])
    cards, onset = [row for row in cards if int(row["time"]) < start + DAYS * DAY], start + BAD_DAY * DAY
    for name, delay, timeout in ("2 hours", 2 * HOUR, DAY), ("7 days", 7 * DAY, 8 * DAY):
        clean, rest = positives_only(cards, delay), (onset, timeout, 0.05, 2 * DAY)
        yield Fault(f"cards, labels {name} late: flood", clean, flooded(clean, onset, delay), *rest)
        yield Fault(f"cards, labels {name} late: silence", clean, silenced(clean, onset, 3 * timeout), *rest)
    for name, hours, threshold in ("clicks", 4, 0.05), ("clicks", 8, 0.05), ("access", 24, 0.3):
        clean, timeout = positives_only(read_table(folder, name)), hours * HOUR
        onset = int(clean[len(clean) // 2]["time"])
        faulty = silenced(clean, onset, 3 * timeout)
        yield Fault(f"{name}, timeout {hours} hours: silence", clean, faulty, onset, timeout, threshold, timeout)
    stream = clicks_stream(0.5)
    table = [
        {"id": str(row), **{name: str(value) for name, value in features.items()}, "time": str(EPOCH + row)}
        | {"label": POSITIVE if label == "click" else "no"}
        for row, (features, label) in enumerate(zip(stream.rows, stream.labels, strict=True))
    ]
    clean, onset = positives_only(table, LABEL_DELAY), EPOCH + START
    yield Fault("generated clicks: silence", clean, silenced(clean, onset, OUTAGE), onset, TIMEOUT, 0.5, TIMEOUT // 2)


def measure(fault: Fault, flags: list[str]) -> list[object]:
    flags = [*flags, "--positive-class", POSITIVE, "--default-label", "no", "--label-timeout", f"{fault.timeout}s"]
    flags += ["--threshold", str(fault.threshold)]
    usual = _alerts(replay(fault.clean, *flags)[0], fault)
    runs = replay(fault.faulty, *flags), replay(fault.faulty, *flags, "--skip-suspect-labels")
    ratios = (_alerts(predictions, fault)[usual >= 10] / usual[usual >= 10] for predictions, _ in runs)
    ranges = [f"{one.min():.2f}× to {one.max():.2f}×" if len(one) else "too few" for one in ratios]
    named = min((one["timestamp"] / 1000 for one in runs[0][1] if one["timestamp"] >= 1000 * fault.onset), default=None)
    wrong = min(int(row["time"]) for row, own in zip(fault.clean, fault.faulty, strict=True) if row != own)
    hours = [
        "never" if time is None else f"{(time - fault.onset) / HOUR:.2f}" for time in (named, wrong + fault.timeout)
    ]
    return [fault.name, *hours, *ranges]


def _alerts(predictions: list[dict[str, Any]], fault: Fault) -> Any:
    """The alerts in each window from the onset on."""
    later = [one for one in predictions if one["timestamp"] >= 1000 * fault.onset]
    windows = [(one["timestamp"] // 1000 - fault.onset) // fault.window for one in later]
    return np.bincount(windows, [one["label"] == POSITIVE for one in later])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["quiet", "faults"])
    parser.add_argument("--topology", default="partitioned")
    parser.add_argument("--partitions", default="1")
    options = parser.parse_args()
    folder, flags = business_folder(options.data), ["--topology", options.topology, "--partitions", options.partitions]
    if "quiet" in options.parts:
        print_table(["table", "alarms, with all labels", "with only the positives"], quiet(folder, flags))
    if "faults" in options.parts:
        header = ["fault", "named after, hours", "first wrong example after", "alerts", "with `skip_suspect_labels`"]
        print_table(header, (measure(fault, flags) for fault in faults(folder)))


if __name__ == "__main__":
    main()
