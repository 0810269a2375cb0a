"""What the demo must show."""

import re
from typing import NamedTuple

ALERT = r"(p-\d+) +score (\S+) +threshold (\S+) +(\w+) = "


class Row(NamedTuple):
    alerts: int
    precision: int
    """0 where it is not known, as is the recall."""
    recall: int
    first_reason: str


def rows(output):
    """By their first day."""
    found = re.findall(r"^ *(\d+)-\d+ +(\d+) +(?:(\d+)%|-) +(?:(\d+)%|-) +(\w+)", output, re.MULTILINE)
    return {int(day): Row(*(int(one or 0) for one in numbers), reason) for day, *numbers, reason in found}


def assert_shows_alerts_and_a_named_episode(output):
    by_day = rows(output)
    for days, cause in ((7, 10, 13), "amount"), ((22, 25), "terminal"):
        for row in (by_day[day] for day in days):
            assert row.first_reason == cause and row.precision >= 50 and row.recall >= 45, output
    assert by_day[16].recall < 20, output
    assert 240 <= sum(row.alerts for row in by_day.values()) <= 300, output

    before, after = " ".join(output.split()).split(">> the fraud moves")
    assert "episode" not in before and re.search(r"threshold [\d.]+ amount = ", before), output
    named = r"episode 1 started, label_changed: where terminal = T-14, .* threshold [\d.]+ terminal = T-14"
    assert re.search(named, after), output
    assert "label_flood" not in output and "label_silence" not in output, output
    assert max(len(line) for line in output.splitlines() if "--bootstrap-servers" not in line) <= 80, output
