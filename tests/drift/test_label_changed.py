"""The cause `label_changed`: which segment an episode names, which instances it confirms, and when it is quiet."""

from itertools import pairwise
from weakref import WeakSet

import numpy as np
import pytest

from benchmarks.data import Stream
from benchmarks.streams import boundary_moves, bursts, clusters, daytime_class
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import DriftDetector
from driftwake.drift.labels.baseline import Baseline
from tests.drift.detecting import concatenated, examples, flagged_rows, flags_of
from tests.drift.planted import change, in_segment, payments

CONFIRMED = FlagConfig(below_alpha_flags=False)
ONSET = 4000


def batch_of(traffic, scored=False):
    batch = examples(traffic.stream)
    if scored:
        batch.scores = traffic.scores
    return batch


def detect(traffic, scored=False):
    return DriftDetector(CONFIRMED, positive_class="fraud").update(batch_of(traffic, scored))


def names(event):
    return {feature.name for feature in event.features}


def kinds(found):
    return [(event.kind, event.episode) for event in found.events]


@pytest.mark.parametrize("scored", [False, True])
@pytest.mark.parametrize("rate", [0.01, 0.1, 0.4])
def test_a_rate_that_follows_the_day_is_no_change(rate, scored):
    found = detect(payments(12_000, rate=rate), scored)
    assert (found.events, len(found.flags)) == ([], 0)


@pytest.mark.parametrize(("scored", "longest_wait"), [(False, 60), (True, 30)])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_one_change_gives_one_episode_that_names_its_segment_and_rates(rate, scored, longest_wait):
    traffic = payments(12_000, change(ONSET, in_segment), rate=rate)
    found = detect(traffic, scored)
    assert kinds(found) == [("started", 1), ("ended", 1)]
    started, ended = found.events
    assert sum(map(in_segment, traffic.rows[ONSET : int(started.trigger_id)])) <= longest_wait
    assert "shop" in names(started)
    assert (ended.cause, ended.label, names(ended)) == ("label_changed", "fraud", {"shop", "amount"})
    amount, shop = sorted(ended.features, key=lambda feature: feature.name)
    assert (shop.category, amount.low) == ("B", pytest.approx(30, abs=1))
    assert "shop = B" in ended.summary
    assert ended.rate_before == pytest.approx(1.6 * rate, abs=0.03)
    assert ended.rate_since == pytest.approx(1 - 1.6 * rate, abs=0.05)


@pytest.mark.parametrize("scored", [False, True])
def test_it_confirms_the_outdated_instances_of_the_segment_once_each(scored):
    traffic = payments(7500, change(ONSET, in_segment))
    found = detect(traffic, scored)
    flags, flagged = flags_of(found, "confirmed"), flagged_rows(found)
    outdated = {row for row in range(ONSET) if in_segment(traffic.rows[row]) and traffic.labels[row] == "ok"}
    assert len(flagged & outdated) >= 0.95 * max(len(outdated), len(flagged))
    assert len(flags) == len(flagged)
    assert 0.95 * len(flags) <= found.events[-1].count <= len(flags)
    assert np.mean([flag.cause == "label_changed" for flag in flags]) >= 0.9


def test_a_change_at_some_hours_is_one_episode_and_flags_no_other_hours():
    def evening(row):
        return 17 <= row["hour"] < 22 and row["shop"] != "A"

    traffic = payments(12_000, change(ONSET, evening), rate=0.02)
    found = detect(traffic)
    assert kinds(found) == [("started", 1), ("ended", 1)]
    assert "hour" in names(found.events[1])
    assert np.mean([evening(traffic.rows[row]) for row in flagged_rows(found)]) >= 0.8


def test_an_open_episode_does_not_hide_another():
    changes = change(ONSET, in_segment), change(ONSET + 700, lambda row: row["amount"] < 12)
    found = detect(payments(8500, *changes))
    assert kinds(found)[:2] == [("started", 1), ("started", 2)]
    assert sorted(kinds(found)[2:]) == [("ended", 1), ("ended", 2)]
    assert names(found.events[1]) == {"amount"}


def test_a_change_that_is_undone_ends_its_episode_and_starts_none():
    found = detect(payments(9000, change(ONSET, in_segment, until=ONSET + 800)))
    assert kinds(found) == [("started", 1), ("ended", 1)]
    assert "changed back" in found.events[1].summary
    assert int(found.events[1].trigger_id) < ONSET + 1300


def test_a_brief_rise_ends_soon_and_marks_no_wider_segment():
    brief = change(ONSET, lambda row: row["shop"] == "A", until=ONSET + 100, probability=lambda p: p * 0 + 0.8)
    found = detect(payments(7500, brief, rate=0.2), scored=True)
    assert kinds(found) == [("started", 1), ("ended", 1)]
    assert int(found.events[1].trigger_id) < ONSET + 1000
    assert [] not in [segment for finding in found.findings for segment in finding.segments]


def test_a_category_that_the_whole_segment_has_is_named_with_it():
    traffic = payments(5000, change(ONSET, lambda row: row["shop"] == "C"))
    for row in traffic.rows:
        row["chain"] = "north" if row["shop"] in "CD" else "south"
    [started] = detect(traffic).events
    assert started.summary.startswith("where shop = C (all of which have chain = north), the rate of 'fraud'")
    assert [(feature.name, feature.category) for feature in started.features] == [("shop", "C"), ("chain", "north")]


def test_a_boundary_that_moves_outdates_the_band_beside_it_and_few_others():
    drift = boundary_moves(np.random.default_rng(0), at=3000, after=2200)
    flagged = flagged_rows(DriftDetector(CONFIRMED).update(examples(drift.stream)))
    is_flagged = np.isin(np.arange(2000, 3000), list(flagged))
    affected = drift.affected[2000:3000]
    assert is_flagged[affected].mean() >= 0.9
    assert is_flagged[~affected].mean() <= 0.15


def test_a_gradual_swap_is_one_episode():
    drift = clusters(np.random.default_rng(1), "swap", ramp=1000)
    assert kinds(DriftDetector(CONFIRMED).update(examples(drift.stream))) == [("started", 1)]


def test_a_change_back_after_the_end_is_a_new_episode():
    found = detect(payments(12_000, change(ONSET, in_segment, until=9000)))
    started = [event for event in found.events if event.kind == "started"]
    assert [event.rate_since > event.rate_before for event in started] == [True, False]


def test_two_of_many_classes_that_swap_in_one_region_are_found():
    random = np.random.default_rng(0)
    topics, regions = random.integers(20, size=7500), random.choice(["north", "south", "east"], 7500)
    swapped = (np.arange(7500) >= ONSET) & (regions == "south") & (topics < 2)
    rows = [{"topic": f"t{topic}", "region": str(region)} for topic, region in zip(topics, regions, strict=True)]
    labels = np.where(random.random(7500) < 0.1, random.integers(20, size=7500), np.where(swapped, 1 - topics, topics))
    found = DriftDetector(CONFIRMED).update(examples(Stream("", rows, [f"team {label}" for label in labels])))
    assert [(event.kind, event.cause) for event in found.events] == [
        ("started", "label_changed"),
        ("ended", "label_changed"),
    ]
    assert names(found.events[1]) == {"topic", "region"}
    assert np.mean([regions[row] == "south" and topics[row] < 2 for row in flagged_rows(found)]) >= 0.8


@pytest.mark.parametrize("length", [5, 20, 40])
def test_one_burst_of_a_rare_class_is_no_change(length):
    burst = change(ONSET, lambda row: True, until=ONSET + length, probability=np.ones_like)
    assert detect(payments(6000, burst, rate=0.01)).events == []


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_in_bursts_is_no_change_once_some_have_been_seen(seed):
    stream = bursts(np.random.default_rng(seed), 15_000)
    found = DriftDetector(CONFIRMED).update(examples(stream))
    assert [event for event in found.events if event.kind == "started" and event.rate_before] == []
    assert len(found.flags) <= 0.02 * len(stream)


def test_the_first_evening_without_a_daytime_class_is_no_change():
    assert DriftDetector(CONFIRMED).update(examples(daytime_class(np.random.default_rng(0), 4000))).events == []


def test_a_score_that_is_not_calibrated_or_often_missing_raises_nothing():
    traffic = payments(9000)
    traffic.scores = [None if row % 5 == 0 else score**0.25 for row, score in enumerate(traffic.scores)]
    assert detect(traffic, scored=True).events == []


@pytest.mark.parametrize(
    "fault", [lambda p: 0.9, lambda p: 0.0, lambda p: 1 - p, lambda p: p**2], ids=["high", "zero", "inverted", "new"]
)
def test_a_score_that_changes_while_the_labels_do_not_is_no_change_of_label(fault):
    traffic = payments(9000)
    traffic.scores[ONSET:] = map(fault, traffic.scores[ONSET:])
    found = detect(traffic, scored=True)
    assert found.events == []
    assert len(found.flags) < 20


def test_scores_of_another_positive_class_are_not_mixed_with_the_stored_ones():
    traffic = payments(8000, change(7000, in_segment))
    traffic.scores[ONSET:] = [1 - score for score in traffic.scores[ONSET:]]
    batch, detector = batch_of(traffic, scored=True), DriftDetector(CONFIRMED, positive_class="fraud")
    detector.update(batch.slice(0, ONSET))
    found = DriftDetector.restore(detector.snapshot(), CONFIRMED, positive_class="ok").update(batch.slice(ONSET))
    assert [int(event.trigger_id) > 7000 for event in found.events] == [True]


def test_a_long_batch_does_not_keep_the_reference_of_each_refit(monkeypatch):
    alive, most, refresh = WeakSet(), [], Baseline.refresh

    def counted(baseline):
        alive.add(baseline)
        most.append(len(alive))
        refresh(baseline)

    monkeypatch.setattr(Baseline, "refresh", counted)
    detect(payments(6000))
    assert most == [1, 2, 2, 2]


def test_odd_values_do_not_keep_it_from_finding_a_change():
    traffic = payments(6000, change(ONSET, in_segment))
    odd = [None, float("nan"), float("inf"), 1e308, -1e308, "text", "x" * 1000, 2**63, True]
    for number, row in enumerate(traffic.rows):
        row |= {"odd": odd[number % len(odd)], f"column {number}": 1.0}
    [started] = [event for event in detect(traffic).events if event.cause == "label_changed"]
    assert "shop" in names(started)


@pytest.mark.parametrize("scored", [False, True])
def test_batching_and_restoring_change_nothing_through_two_episodes(scored):
    changes = change(2000, in_segment), change(2500, lambda row: row["shop"] == "C", until=3500)
    batch, whole = batch_of(payments(7300, *changes), scored), DriftDetector(CONFIRMED, positive_class="fraud")
    expected = whole.update(batch)
    assert sorted(kinds(expected)) == [("ended", 1), ("ended", 2), ("started", 1), ("started", 2)]
    detector, parts = DriftDetector(CONFIRMED, positive_class="fraud"), []
    for start, stop in pairwise(
        sorted({0, 1024, 2048, len(batch), *np.random.default_rng(0).integers(7300, size=40).tolist()})
    ):
        parts.append(detector.update(batch.slice(start, stop)))
        detector = DriftDetector.restore(detector.snapshot(), CONFIRMED, positive_class="fraud")
    assert concatenated(parts) == concatenated([expected])
    assert detector.snapshot() == whole.snapshot()
