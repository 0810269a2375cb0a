"""The rules that compare counts with their own past: they fire on a change, and not by chance or on a cycle."""

from typing import NamedTuple

import numpy as np

from tests.deploy.rule_tests import check_scenarios, firing_at, scenario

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


def test_alerts_that_begin_late_in_a_day_are_no_surge_and_a_new_models_first_days_no_norm(tmp_path):
    """After an upgrade the series is new. After the first labels it has been 0."""

    def begins(before, alerts):
        predictions = {'driftwake_records_out_total,kind="prediction"': counter([12_000] * 63)}
        return scenario(
            63 * STEP * 60, predictions | {"driftwake_alerts_total": f"{before} {counter(alerts)}"}, [], "3h"
        )

    cases = [begins(before, [120] * 32) for before in ("_x31", "0x30")]
    cases += [begins("0x26", [2400] * 13 + [120] * 23)]
    check_scenarios(tmp_path, cases, f"{STEP}h", only=[SURGE, ABSENT])


def test_a_day_with_no_labels_fires_until_one_comes_unless_earlier_weeks_had_such_days(tmp_path):
    def labels(count_at, quiet, firing=(), **others):
        """`quiet` and `firing` are days, of which every fourth hour is checked."""
        halves = range(48 * max([*quiet, *firing]) + 48)
        series = {
            'driftwake_records_in_total,side="features"': counter(35 for _ in halves),
            'driftwake_records_in_total,side="labels"': counter(count_at((half + 1) / 48) for half in halves),
        }
        names = dict.fromkeys(quiet, ()) | dict.fromkeys(firing, ("DriftwakeNoLabels",))
        hours = {24 * day + hour: own for day, own in names.items() for hour in range(4, 24, 4)}
        return firing_at(series | others, hours, "30m")

    def weekdays(day):
        return 5 * (day % 7 < 5)

    silence = {'driftwake_open_episodes,cause="label_silence"': "0x400 1x200"}
    cases = [
        labels(lambda day: 5 * (day < 2), range(3), range(3, 12)),
        labels(lambda day: 5 * (day < 8 or day >= 18), [*range(9), 18], range(9, 18)),
        labels(lambda day: 5 * (day < 8), [8], [9, 10], **silence),
        labels(lambda day: 900 * (day % 1 == 0 and day <= 9), range(10), [10]),
        labels(lambda day: 5 * (day < 8 or 11 <= day < 15), [14, 15], [9, 16]),
        labels(weekdays, range(7, 15), [6]),
        labels(lambda day: weekdays(day) * (day < 9), [8, 9], range(10, 15)),
        labels(lambda day: 900 * (day in (0.5, 7.25, 14.5)), range(8, 16)),
        labels(lambda day: int(day % 2 == 0.5), range(8, 12)),
    ]
    check_scenarios(tmp_path, cases, "2h", only=["DriftwakeNoLabels"])
