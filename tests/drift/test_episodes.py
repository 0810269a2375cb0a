"""The region test's episodes: when they start and end, and how they describe the drifted region."""

import numpy as np
import pytest

from benchmarks.data import Stream, run_learner
from benchmarks.streams import CENTRES, CLASSES, boundary_moves, clusters, table
from driftwake.drift.config import FlagConfig
from driftwake.drift.segments import rows_in
from tests.drift.detecting import examples
from tests.drift.regions import detect_regions, started

random = np.random.default_rng


def orders(random, change=2500, size=3000, origin=0.0, unit=1.0):
    """Small orders at shop B are fraud, and so are large ones at shop A until the change."""
    rows, labels = [], []
    for row in range(size):
        large, shop = random.random() < 0.5, "ABC"[random.integers(3)]
        noise = {"items": int(random.integers(1, 10)), "age": random.normal(40, 9) if random.random() < 0.8 else None}
        noise |= {"channel": ("web", "app")[random.integers(2)], "wait": random.lognormal(0, 1)}
        rows.append({"amount": origin + unit * random.normal(900 if large else 100, 30), "shop": shop, **noise})
        labels.append("fraud" if (shop == "A" and row < change if large else shop == "B") else "fine")
    return Stream("orders", rows, labels)


@pytest.mark.parametrize(("seed", "origin", "unit"), [(0, 0, 1), (1, 0, 1e6), (2, 1.7e9, 1), (3, 0, 1e-6)])
def test_the_region_is_named_in_the_users_names_and_units(seed, origin, unit):
    event = detect_regions(examples(orders(random(seed), origin=origin, unit=unit))).events[0]
    features = {feature.name: feature for feature in event.features}
    assert features.keys() == {"amount", "shop"}
    assert {feature.label for feature in event.features} == {"fraud"}
    assert features["shop"].category == "A"
    amount = features["amount"]
    bounds = [(bound - origin) / unit for bound in (amount.low, amount.typical, amount.high)]
    assert bounds == pytest.approx([851, 900, 949], abs=20)
    assert all(words in event.summary for words in ("amount near ", "shop = A", "stopped being 'fraud'"))


@pytest.mark.parametrize("change", ["move", "swap"])
def test_noise_is_not_named(change):
    for seed in range(8):
        events = detect_regions(examples(clusters(random(seed), change, at=1500, after=400, noise=10).stream)).events
        assert {"x0"} <= {feature.name for feature in events[0].features} <= {"x0", "x1"}


def test_a_slanting_band_is_not_blamed_on_noise():
    event = detect_regions(examples(boundary_moves(random(4)).stream)).events[0]
    assert {feature.name for feature in event.features} <= {"x0", "x1"}


def test_flags_in_two_places_are_described_by_one_of_them():
    corners = random(0).integers(0, 2, (2200, 2))
    values = np.hstack([10 * corners, np.zeros((2200, 2))]) + random(1).normal(size=(2200, 4))
    labels = corners[:, 0] ^ corners[:, 1] ^ (np.arange(2200) >= 2000)
    event = detect_regions(examples(table("", values, labels))).events[0]
    assert {feature.name for feature in event.features} == {"x0", "x1"}


def test_an_episode_ends_and_its_end_counts_all_its_flags():
    batch = examples(clusters(random(0), "move", at=2000, after=2500).stream)
    results = detect_regions(batch)
    start, end = results.events
    assert [(event.kind, event.episode) for event in results.events] == [("started", 1), ("ended", 1)]
    assert 20_000 < start.first_timestamp <= start.last_timestamp <= start.timestamp < 21_500
    assert start.timestamp == batch.timestamps[int(start.trigger_id)]
    for event in start, end:
        flags = [one for one in results.flags if event.first_timestamp <= one.timestamp <= event.timestamp]
        assert event.count == sum(event.classes.values()) == len(flags)
        assert event.classes["0"] == sum(flag.label == "0" for flag in flags)
        assert event.last_timestamp == flags[-1].timestamp
        assert set() < set(event.example_ids) <= {flag.id for flag in flags}


def test_a_second_drift_is_a_second_episode():
    there = clusters(random(0), "move", at=1500, after=3000).stream
    back = clusters(random(1), "move", at=300, after=0).stream
    events = detect_regions(examples(Stream("", there.rows + back.rows, there.labels + back.labels))).events
    assert [(event.kind, event.episode) for event in events] == [("started", 1), ("ended", 1), ("started", 2)]
    assert next(one.typical for one in events[2].features if one.name == "x0") == pytest.approx(-8, abs=0.5)


@pytest.mark.parametrize("second", [1, 3], ids=["another class", "the same class"])
def test_an_open_episode_does_not_hide_another_change(second):
    generator, rows = random(0), np.arange(4500)
    cluster, values = generator.integers(0, 4, len(rows)), generator.normal(size=(len(rows), 4))
    values[:, :2] += CENTRES[cluster]
    values[:, 0] += 8 * ((cluster == second) & (rows >= 2200)) - 8 * ((cluster == 0) & (rows >= 2000))
    events = detect_regions(examples(table("", values, CLASSES[cluster]))).events
    assert [event.kind for event in events] == ["started", "started", "ended", "ended"]
    for event, centre in zip(events, CENTRES[[0, second]], strict=False):
        assert {one.name: one.typical for one in event.features} == pytest.approx(
            {"x0": centre[0], "x1": centre[1]}, abs=1
        )
    assert all(300 < event.count < 700 for event in events[2:])


@pytest.mark.parametrize("change", ["move", "slide"])
def test_a_gradual_change_is_one_episode(change):
    for seed in range(4):
        drift = clusters(random(seed), change, at=2000, after=1500, ramp=1000)
        assert len(started(detect_regions(examples(drift.stream)))) == 1


def test_a_swap_is_a_change_of_label_with_the_share_of_the_class_in_its_segment():
    [event] = started(detect_regions(examples(clusters(random(0), "swap", at=2000, after=300).stream)))
    assert (event.cause, event.label) == ("label_changed", event.features[0].label)
    assert event.rate_before > 0.9 > 0.2 > event.rate_since


def test_a_move_is_a_stop_with_its_segment_its_onset_and_its_share_of_the_records():
    drift = clusters(random(0), "move", at=2000, after=300)
    [finding] = detect_regions(examples(drift.stream)).findings
    event, [segment] = finding.event, finding.segments
    assert (event.cause, event.label) == ("stopped_arriving", None)
    assert (event.rate_before, event.rate_since) == pytest.approx((0.25, 0), abs=0.04)
    assert finding.onset == pytest.approx(2000, abs=20)
    inside = rows_in(segment, drift.stream.rows[:2000]).tolist()
    assert drift.affected[inside].mean() > 0.98
    assert len(inside) > 0.9 * drift.affected[:2000].sum()


def test_accuracy_is_that_of_the_predictions_on_either_side_of_the_change():
    run = run_learner(clusters(random(0), "swap", at=2000, after=200).stream, "diwe", flags=FlagConfig())
    right, [event] = np.equal(run.labels, run.truths), run.events
    assert event.accuracy_before == pytest.approx(right[1000:2000].mean(), abs=0.02)
    assert event.accuracy_since == pytest.approx(right[2000 : int(event.trigger_id) + 1].mean(), abs=0.1)
