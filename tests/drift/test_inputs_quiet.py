"""`input_changed` on traffic with no fault."""

import numpy as np
import pytest

from driftwake.drift.inputs import detector, summarize
from tests.drift.input_traffic import events, faulty, names, records, started

WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])


def clock(rows, per_hour):
    """Seconds from a Monday at midnight, and timestamps."""
    seconds = np.arange(rows) * 3600 / per_hour
    return seconds, (1.7e12 + 1000 * seconds).astype(int).tolist()


@pytest.mark.parametrize("per_hour", [10, 50, 125, 250, 400, 600, 2000])
def test_clocks_and_daily_cycles_raise_nothing_at_any_rate(per_hour):
    random, (seconds, timestamps) = np.random.default_rng(0), clock(12_000, per_hour)
    hour, day = (seconds // 3600 % 24).astype(int), (seconds // 86_400).astype(int)
    night = (hour < 6) | (hour >= 22)
    rows = records(
        hour=hour,
        hour_name=hour.astype(str),
        weekday=day % 7,
        weekday_name=WEEKDAYS[day % 7],
        date=np.char.add("day ", day.astype(str)),
        load=50 + 40 * np.sin(seconds / 86_400 * 2 * np.pi) + random.normal(0, 3, len(day)),
        channel=np.where(random.random(len(day)) < np.where(night, 0.9, 0.2), "app", "web"),
    )
    assert events(rows, timestamps=timestamps) == []


def test_counters_ids_and_text_raise_nothing():
    random, number = np.random.default_rng(0), np.arange(50_000)
    rows = records(
        number=number,
        customer=100_000 + number - random.exponential(300, len(number)).astype(int),
        order=np.char.add("u", number.astype(str)),
        session=np.char.add("s", (number // 5 + random.integers(0, 10, len(number))).astype(str)),
        query=np.char.add("how do I ", random.zipf(1.3, len(number)).astype(str)),
    )
    assert events(rows) == []


def test_sparse_and_heavy_tailed_columns_raise_nothing():
    random, size = np.random.default_rng(0), 20_000
    rows = records(
        flag=random.random(size) < 0.01,
        count=random.poisson(4, size),
        tail=random.standard_cauchy(size),
        refund=random.lognormal(3, 2, size) * (random.random(size) < 0.05),
        rare=np.where(random.random(size) < 0.1, random.random(size), None),
    )
    assert events(rows) == []


def test_what_happens_every_weekend_is_reported_twice_and_then_learned():
    random, (seconds, timestamps) = np.random.default_rng(0), clock(42_000, 50)
    leisure = (seconds // 86_400 % 7 >= 5) & (random.random(len(seconds)) < 0.3)
    rows = records(fare=np.where(leisure, "leisure", random.choice(["day", "season"], len(seconds))))
    assert [int(event.trigger_id) // (7 * 24 * 50) for event in started(rows, timestamps=timestamps)] == [0, 1]


def test_a_column_that_a_new_one_crowds_out_is_not_missing(monkeypatch):
    for module in summarize, detector:
        monkeypatch.setattr(module, "MAX_COLUMNS", 4)
    rows = records(**dict(zip("bcdefg", np.random.default_rng(0).random((6, 5000)), strict=True)))
    rows[2400:] = [row | {"a": 1} for row in rows[2400:]]
    assert list(map(names, started(faulty(rows, "b", lambda value: None, start=4000)))) == [["b"]]


@pytest.mark.parametrize("positives", [0.5, 0.1, 0, 1])
@pytest.mark.parametrize("onset", [3000, 16_000])
@pytest.mark.parametrize("factor", [1e-6, 0])
def test_a_model_that_grows_confident_raises_nothing(positives, onset, factor):
    random, size = np.random.default_rng(0), onset + 1400
    doubt = random.uniform(0.001, 0.02, size) * np.where(np.arange(size) < onset, 1, factor)
    chances = np.where(random.random(size) < positives, 1 - doubt, doubt).tolist()
    assert events([{}] * size, probabilities=[{"yes": chance, "no": 1 - chance} for chance in chances]) == []
