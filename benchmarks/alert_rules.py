"""The days on which the rules for alerts fire, on the counts of a replay. It needs `prometheus` and `promtool`.

python -m benchmarks.alert_rules DATA
"""

import argparse
import json
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import yaml

from benchmarks.business import POSITIVE, business_folder, read_table
from benchmarks.data import print_table
from benchmarks.label_guard import BAD_DAY, DAY, HOUR, flooded, positives_only, replay
from benchmarks.warm_start import Rows
from tests.brokers import wait_until

ALERTS = Path(__file__).parents[1] / "helm/driftwake/files/alerts.yaml"
RULES = "DriftwakeAlertSurge", "DriftwakeAlertsAbsent", "DriftwakePrecisionFell", "DriftwakeRecallFell"
STEP = HOUR // 2


class Case(NamedTuple):
    name: str
    table: Rows
    flags: list[str]
    held: int | None = None
    """With `default_label`, the seconds after which every example is scored."""


def cases(folder: Path) -> Iterator[Case]:
    cards = read_table(folder, "cards")
    yield Case("cards, threshold 0.05", cards, ["--label-timeout", "8d", "--threshold", "0.05"])
    yield Case("cards, `alert_rate` 0.3%", cards, ["--label-timeout", "8d", "--alert-rate", "0.003"])
    clean, flags = positives_only(cards, 12 * HOUR), ["--default-label", "no", "--label-timeout", "1d"]
    yield Case("cards, only chargebacks", clean, [*flags, "--threshold", "0.05"], DAY)
    false = flooded(clean, int(cards[0]["time"]) + BAD_DAY * DAY, 12 * HOUR)
    yield Case(f"the same, false chargebacks on day {BAD_DAY}", false, [*flags, "--threshold", "0.05"], DAY)
    yield Case("clicks, threshold 0.05", read_table(folder, "clicks"), ["--threshold", "0.05"])
    yield Case("access, threshold 0.3", read_table(folder, "access"), ["--threshold", "0.3"])


def open_metrics(case: Case, predictions: list[dict[str, Any]]) -> str:
    """The counters that a worker would have shown, had the table come in real time."""
    by_id = {one["id"]: one["label"] == POSITIVE for one in predictions}
    times = np.array([int(row["time"]) for row in case.table])
    scored = times + case.held if case.held else np.array([int(row["label_time"]) for row in case.table])
    alert = np.array([by_id[row["id"]] for row in case.table])
    positive = np.array([row["label"] == POSITIVE for row in case.table])
    events = {
        'records_out_total{kind="prediction",': times,
        "alerts_total{": times[alert],
        'alert_results_total{result="true_positive",': scored[alert & positive],
        'alert_results_total{result="false_positive",': scored[alert & ~positive],
        'alert_results_total{result="miss",': scored[~alert & positive],
    }
    scrapes = np.arange(times[0], times[-1], STEP)
    lines = (
        f'driftwake_{name}job="driftwake"}} {count} {time}\n'
        for name, own in events.items()
        for count, time in zip(np.sort(own).searchsorted(scrapes), scrapes, strict=True)
    )
    return "".join(lines) + "# EOF\n"


@contextmanager
def prometheus(samples: str) -> Iterator[str]:
    """The address of a server on loopback that holds these samples."""
    with TemporaryDirectory() as scratch, socket.socket() as free:
        Path(scratch, "samples").write_text(samples)
        Path(scratch, "prometheus.yml").touch()
        backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2400h", "samples"]
        subprocess.run(backfill, cwd=scratch, check=True, capture_output=True)
        free.bind(("127.0.0.1", 0))
        host, port = free.getsockname()
        free.close()
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--storage.tsdb.retention.time=100y"]
        command = ["prometheus", *flags, f"--web.listen-address={host}:{port}"]
        with subprocess.Popen(command, cwd=scratch, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: _is_ready(f"http://{host}:{port}"))
                yield f"http://{host}:{port}"
            finally:
                server.terminate()


def _is_ready(address: str) -> bool:
    try:
        with urlopen(f"{address}/-/ready"):
            return True
    except OSError:
        return False


def firing_days(address: str, expression: str, start: int, end: int) -> str:
    """The spans in which an expression holds, in days from the start. A rule's `for` is left out."""
    query = urlencode({"query": expression, "start": start, "end": end, "step": STEP})
    with urlopen(f"{address}/api/v1/query_range?{query}") as response:
        days = np.array(
            [(time - start) / DAY for one in json.load(response)["data"]["result"] for time, _ in one["values"]]
        )
    spans = np.split(days, np.flatnonzero(np.diff(days) > 1) + 1)
    return ", ".join(f"{span[0]:.1f} to {span[-1]:.1f}" for span in spans if len(span)) or "never"


def measure(case: Case, predictions: list[dict[str, Any]]) -> list[str]:
    expressions = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
    start, end = int(case.table[0]["time"]), int(case.table[-1]["time"])
    days = [(one["timestamp"] // 1000 - start) // DAY for one in predictions]
    daily = np.median(np.bincount(days, [one["label"] == POSITIVE for one in predictions]))
    with prometheus(open_metrics(case, predictions)) as address:
        fired = [firing_days(address, expressions[name], start, end) for name in RULES]
    return [case.name, f"{(end - start) / DAY:.0f}", f"{daily:.0f}", *fired]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    rows = (
        measure(case, replay(case.table, "--positive-class", POSITIVE, *case.flags)[0])
        for case in cases(business_folder(parser.parse_args().data))
    )
    print_table(["stream", "days", "alerts a day", *RULES], rows)


if __name__ == "__main__":
    main()
