"""The demo's month of payments and chargebacks, as records or as a table, and the settings that suit them."""

import csv
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import NamedTuple

from driftwake.durations import DAY
from driftwake.errors import UsageError
from driftwake.pipeline.config import DecisionConfig, JoinConfig
from driftwake.records import Feature, Label
from driftwake.tools.demo.payments import FEATURES, FRAUD, OK, SEED, payments

DAYS, DAYS_BEFORE_CHANGE, TIMEOUT_DAYS = 30, 15, 3
PAYMENTS_A_DAY = 500
_SHORTEST_DELAY, _LONGEST_DELAY = PAYMENTS_A_DAY // 2, 2 * PAYMENTS_A_DAY
"""The payments that come between one and its chargeback."""
_INTERVAL = DAY // PAYMENTS_A_DAY
_KEY = b"bank"
"""One key, so that one model sees the whole stream."""

ALERT_RATE = 0.02
DECISION = DecisionConfig(positive_class=FRAUD, alert_rate=ALERT_RATE)
JOIN = JoinConfig(default_label=OK, label_timeout=TIMEOUT_DAYS * DAY, outcomes=True)
REPLAY_FLAGS = (
    "--id id --time time --label-time chargeback_time",
    f"--default-label {OK} --label-timeout {TIMEOUT_DAYS}d --positive-class {FRAUD} --alert-rate {ALERT_RATE}",
)
"""The same for a replay of the table: its columns, and the settings."""


class _DatedPayment(NamedTuple):
    payment: Feature
    chargeback: Label | None


def scenario_records() -> Iterator[list[Feature | Label]]:
    """Each payment, and the chargebacks that come with it."""
    due = defaultdict[int, list[Label]](list)
    for payment, chargeback in _dated_payments():
        if chargeback:
            due[chargeback.timestamp].append(chargeback)
        yield [payment, *due.pop(payment.timestamp, [])]


def write_table(path: Path) -> None:
    """Write the payments to a new CSV file. As in the topics, only a chargeback gives a label."""
    try:
        with path.open("x", newline="", encoding="utf-8") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["id", "time", *FEATURES, "chargeback_time", "label"])
            for payment, chargeback in _dated_payments():
                label = (_date(chargeback.timestamp), chargeback.label) if chargeback else ("", "")
                table.writerow([payment.id, _date(payment.timestamp), *payment.features.values(), *label])
    except OSError as error:
        raise UsageError(f"cannot write the new file {path}: {error.strerror}") from None


def _dated_payments() -> Iterator[_DatedPayment]:
    """They end at the last midnight. A chargeback that would come after that has not come."""
    end, random = time.time_ns() // 1_000_000 // DAY * DAY, Random(f"delays {SEED}")
    times = range(end - DAYS * DAY, end, _INTERVAL)
    generated = payments(DAYS_BEFORE_CHANGE * PAYMENTS_A_DAY, SEED)
    for number, (timestamp, (features, label)) in enumerate(zip(times, generated, strict=False), 1):
        id, disputed_at = f"p-{number}", timestamp + random.randint(_SHORTEST_DELAY, _LONGEST_DELAY) * _INTERVAL
        chargeback = Label(id, label, _KEY, 0, disputed_at) if label == FRAUD and disputed_at < end else None
        yield _DatedPayment(Feature(id, features, _KEY, 0, timestamp), chargeback)


def _date(timestamp: int) -> str:
    return datetime.fromtimestamp(timestamp / 1000, UTC).isoformat(timespec="milliseconds")
