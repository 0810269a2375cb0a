"""The rules that compare counts with their own past: they fire on a change, and not by chance or on a cycle."""

from typing import NamedTuple

import numpy as np

from tests.deploy.rule_tests import check_scenarios, scenario

SURGE, ABSENT, PRECISION, RECALL = AGAINST_THE_PAST = [
    f"Driftwake{name}" for name in ("AlertSurge", "AlertsAbsent", "PrecisionFell", "RecallFell")
]
STEP, PAST = 3, 7 * 24
"""The hours between two samples, and those before a change."""


class Day(NamedTuple):
    """A day's mean counts."""

    predictions: float = 1700
    true_positive: float = 3
    false_positive: float = 2
    miss: float = 10


FIVE_A_DAY, BUSY = Day(), Day(200_000, 600, 400, 500)


def counter(increments):
    return " ".join(map(str, np.cumsum([0, *increments])))


def stream(days, firing, traffic=lambda hour: 1):
    """Poisson counts, from a worker that restarts once. `days` has a `Day` for each hour."""
    hours = range(0, len(days), STEP)
    means = np.array(days[::STEP]) * STEP / 24 * [[traffic(hour)] for hour in hours]
    predictions, *results = np.random.default_rng(0).poisson(means).T
    columns = {'records_out_total,kind="prediction"': predictions, "alerts_total": results[0] + results[1]}
    columns |= {f'alert_results_total,result="{name}"': one for name, one in zip(Day._fields[1:], results, strict=True)}
    series = {f"driftwake_{name}": f"{counter(one[:20])} {counter(one[21:])}" for name, one in columns.items()}
    return scenario(60 * len(days), series, firing, interval=f"{STEP}h")


def change(before, after, hours, firing):
    return stream([before] * PAST + [after] * hours, firing)


def test_each_change_fires_its_rules(tmp_path):
    cases = [
        change(FIVE_A_DAY, FIVE_A_DAY._replace(false_positive=1600), 6, [SURGE, PRECISION]),
        change(BUSY, BUSY._replace(true_positive=0, false_positive=0, miss=1100), 12, [ABSENT]),
        change(Day(1700, 0, 5, 0), Day(1700, 0, 0, 0), 126, [ABSENT]),
        change(BUSY, BUSY._replace(false_positive=2400), 72, [PRECISION]),
        change(Day(1700, 15, 5, 5), Day(1700, 0, 5, 20), 78, [RECALL]),
    ]
    check_scenarios(tmp_path, cases, f"{STEP}h", only=AGAINST_THE_PAST)


def test_chance_cycles_a_backlog_no_positive_class_and_a_new_model_fire_none(tmp_path):
    def weekdays_and_a_backlog(hour):
        if hour >= PAST + 24:
            return 0 if hour < PAST + 45 else 8
        return 3 if hour % 24 in range(8, 16) and hour // 24 % 7 < 5 else 0.02

    cases = [
        stream([FIVE_A_DAY] * 21 * 24, []),
        stream([BUSY] * (PAST + 54), [], weekdays_and_a_backlog),
        stream([Day(1700, 0, 0, 0)] * 96, []),
        stream([BUSY._replace(false_positive=20_000)] * 24 + [BUSY] * 96, []),
    ]
    check_scenarios(tmp_path, cases, f"{STEP}h", only=AGAINST_THE_PAST)


def test_the_end_of_a_surge_is_no_absence(tmp_path):
    days = [FIVE_A_DAY] * 96 + [FIVE_A_DAY._replace(false_positive=1600)] * 96 + [FIVE_A_DAY] * 144
    check_scenarios(tmp_path, [stream(days, [SURGE])], f"{STEP}h", only=[SURGE, ABSENT])


def test_a_day_with_no_labels_fires_only_where_such_a_day_had_them_and_the_guard_is_quiet(tmp_path):
    def labels(count_at, firing, **others):
        halves = range(2 * 24 * 10)
        series = {
            'driftwake_records_in_total,side="features"': counter(35 for _ in halves),
            'driftwake_records_in_total,side="labels"': counter(count_at(half / 48) for half in halves),
        }
        return scenario(30 * len(halves), series | others, firing, interval="30m")

    silence = {'driftwake_open_episodes,cause="label_silence"': "0x400 1x80"}
    cases = [
        labels(lambda day: 5 * (day < 8), ["DriftwakeNoLabels"]),
        labels(lambda day: 5 * (day < 8), [], **silence),
        labels(lambda day: 5 * (day % 7 < 1 or day % 7 >= 3), []),
        labels(lambda day: 900 * (day in (0.5, 7.25)), []),
        labels(lambda day: int(day % 2 == 0.5), []),
    ]
    check_scenarios(tmp_path, cases, "2h", only=["DriftwakeNoLabels"])
