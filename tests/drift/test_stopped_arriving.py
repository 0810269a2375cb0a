"""`stopped_arriving` on streams with cycles, bursts, counters and skew: what is no drift, and what still is."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks.data import Stream
from benchmarks.flags import measure
from benchmarks.streams import (
    CYCLIC,
    calendar,
    clusters,
    gaussian,
    opening_hours,
    skewed,
    table,
    with_columns,
    without,
)
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import DriftDetector
from tests.drift.detecting import concatenated, examples
from tests.drift.regions import detect_regions, started

random = np.random.default_rng


def found_in(stream, **settings):
    return detect_regions(examples(stream), **settings)


@pytest.mark.parametrize("name", CYCLIC)
def test_cycles_bursts_and_counters_are_no_drift(name):
    found = found_in(CYCLIC[name](random(0), 10_000))
    assert len(found.flags) <= 0.01 * 10_000
    assert not found.events


def test_a_burst_of_a_rare_class_does_not_stop_the_common_one():
    labels = (random(0).random(3000) < 0.01).astype(int)
    labels[2000:2040] = 1
    assert not found_in(table("", random(1).random((3000, 1)), labels)).events


def test_hours_and_weekdays_as_categories_are_no_drift():
    names = {name: np.char.add(name, values.astype(str)) for name, values in calendar(10_000).items()}
    found = found_in(with_columns(gaussian(random(0), 10_000, 2), **names))
    assert len(found.flags) <= 0.01 * 10_000
    assert not found.events


def closed_at_weekends(rows, as_category):
    """A cluster is away for the last 600 of every 2,100 rows. With a window of 200, no window holds two weekends."""
    generator = random(0)
    cluster = generator.integers((np.arange(rows) % 2100 >= 1500).astype(int), 3)
    stream = table("", generator.normal(size=(rows, 2)) + 8 * cluster[:, None], cluster // 2)
    return with_columns(stream, kind=np.array(list("abc"))[cluster]) if as_category else stream


@pytest.mark.parametrize("as_category", [False, True])
def test_only_the_first_weekend_is_taken_for_drift(as_category):
    found = found_in(closed_at_weekends(9000, as_category), flag_window=200)
    [event] = started(found)
    assert 1500 < int(event.trigger_id) < 2100
    assert sum(row > 2100 for row in found.rows) <= 0.01 * 9000


def test_a_class_that_floods_in_elsewhere_has_not_left_its_region():
    generator, rows = random(0), np.arange(12_000)
    values = generator.normal(size=(len(rows), 2))
    values[:, 0] += 8 * (generator.random(len(rows)) < 0.5)
    labels = np.where(values[:, 0] < 4, generator.random(len(rows)) < 0.04, rows >= 11_700)
    flags = found_in(table("", values, labels.astype(int))).flags
    assert sum(flag.label == "1" for flag in flags) <= 0.1 * labels[:11_700].sum()


def test_a_move_is_confirmed_beside_a_clock_and_a_counter_which_are_not_named():
    drift = clusters(random(0), "move", at=3000, after=600)
    found = measure(drift, found_in(with_columns(drift.stream, **calendar(3600), number=np.arange(3600))))
    assert (found.affected >= 0.95, found.others <= 0.02, found.named) == (True, True, {"x0", "x1"})


def test_a_region_that_empties_every_night_is_confirmed_when_it_stays_empty():
    drift = without(opening_hours(random(0), 7000, per_hour=10), lambda row: max(row["x0"], row["x1"]) < 3, at=4500)
    found = found_in(drift.stream)
    assert [int(event.trigger_id) > drift.at + 160 for event in started(found)] == [True]
    assert measure(drift, found).affected >= 0.9


@pytest.mark.parametrize("spread", [0.3, 1.0])
def test_a_move_among_the_small_values_of_skewed_features_is_confirmed_soon(spread):
    drift = skewed(random(0), "move", at=2000, after=600, spread=spread)
    found = measure(drift, found_in(drift.stream))
    assert (found.affected >= 0.95, found.others <= 0.05, found.wait <= 100) == (True, True, True)


def test_an_episodes_segment_confirms_what_noise_hides_from_the_balls():
    drift = clusters(random(0), "move", at=2000, after=300, noise=20)
    assert measure(drift, found_in(drift.stream)).affected >= 0.9


def shops(rows):
    """Ten features of noise, with a shop and an amount that say nothing of the label."""
    generator = random(0)
    columns = {"shop": generator.choice(list("ABCDEFGH"), rows), "amount": 100 * generator.random(rows)}
    return with_columns(gaussian(generator, rows, 10), **columns)


@pytest.mark.parametrize(
    ("stops", "summary"),
    [(lambda row: row["shop"] == "C", "shop = C stopped"), (lambda row: 40 < row["amount"] < 60, "amount near 5")],
    ids=["category", "range"],
)
def test_a_category_or_a_range_that_stops_among_many_features_is_confirmed_whole(stops, summary):
    drift = without(shops(5000), stops, at=2500)
    found = found_in(drift.stream)
    start, end = found.events
    assert start.summary.startswith(summary)
    assert (start.rate_before, start.rate_since) == pytest.approx((drift.affected[:2500].mean(), 0), abs=0.03)
    assert end.kind == "ended"
    detection = measure(drift, found)
    assert (detection.affected, detection.others <= 0.03) == (1, True)


def test_a_number_that_goes_missing_has_no_range_that_stopped():
    stream = shops(3000)
    rows = [row | {"amount": None} if index >= 2000 else row for index, row in enumerate(stream.rows)]
    assert not [one for one in found_in(Stream("", rows, stream.labels)).events if "amount" in one.summary]


def test_remembered_regions_log_scales_and_stops_do_not_depend_on_batches_or_restores():
    stream, config = closed_at_weekends(4500, as_category=True), FlagConfig(flag_window=200, below_alpha_flags=False)
    stream = with_columns(stream, amount=random(1).lognormal(3, 1, 4500), number=np.arange(4500))
    batch, whole = examples(without(stream, lambda row: row["amount"] > 50, at=3000).stream), DriftDetector(config)
    expected = whole.update(batch)
    assert {"kind", "amount"} <= {one.name for event in expected.events for one in event.features}

    detector, parts = DriftDetector(config), []
    for start, end in pairwise(sorted({0, len(batch), *random(0).integers(0, len(batch), 30).tolist()})):
        parts.append(detector.update(batch.slice(start, end)))
        detector = DriftDetector.restore(detector.snapshot(), config)
    assert (concatenated(parts).flags, concatenated(parts).events) == (expected.flags, expected.events)
    assert detector.snapshot() == whole.snapshot()
