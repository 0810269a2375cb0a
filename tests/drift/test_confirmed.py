"""What `confirmed` finds after a drift, and how seldom it is raised without one."""

from fractions import Fraction
from functools import partial
from math import prod

import numpy as np
import pytest
from msgspec import structs

from benchmarks.data import Stream, run_detector, run_learner
from benchmarks.flags import measure
from benchmarks.streams import STABLE, clusters, gaussian, rare_class_moves, table
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import DriftDetector
from driftwake.drift.regions.thresholds import CONFIRMED, NEVER, PHIS, UNFLAGGED, compute_thresholds, log_p_value
from tests.drift.detecting import detect, examples, flagged_rows, flags_of, sorted_examples
from tests.drift.regions import detect_regions

random = np.random.default_rng


@pytest.mark.parametrize("learner", ["blend", "diwe", "diwe-paper", "dela"])
def test_every_learner_gets_the_same_flags_and_an_episode(learner):
    drift = clusters(random(0), "swap", at=600, after=200)
    run = run_learner(drift.stream, learner, flags=FlagConfig())
    assert run.flags == run_detector(DriftDetector(FlagConfig()), drift.stream).flags
    assert measure(drift, run).affected > 0.6
    [event] = run.events
    assert event.accuracy_before > 0.8
    assert event.accuracy_since < event.accuracy_before


@pytest.mark.parametrize("change", ["move", "swap"])
def test_a_change_of_clusters_is_confirmed_soon_and_spares_the_others(change):
    drifts = [clusters(random(seed), change, at=2500, after=1000) for seed in range(5)]
    found = [measure(drift, detect_regions(examples(drift.stream))) for drift in drifts]
    assert np.mean([one.affected for one in found]) >= 0.95
    assert np.median([one.wait for one in found]) <= 80
    assert np.mean([one.others for one in found]) <= 0.03
    assert [one.named for one in found] == [{"x0", "x1"}] * 5


def test_a_class_of_one_percent_is_monitored_as_closely_as_any():
    drift = rare_class_moves(random(0), at=22_000, after=6000)
    found = measure(drift, detect_regions(examples(drift.stream)), rare=True)
    assert found.affected >= 0.9
    assert found.named == {"x0"}


def test_a_gradual_change_is_confirmed_by_its_end():
    drift = clusters(random(0), "slide", at=2500, after=1000, ramp=1000)
    assert measure(drift, run_detector(DriftDetector(FlagConfig()), drift.stream)).affected >= 0.95


def constant(random, size):
    return Stream("", [{"x": 1.0, "shop": "A"}] * size, ["a"] * size)


def no_features(random, size):
    return Stream("", [{}] * size, random.choice(["a", "b"], size).tolist())


def outliers(random, size):
    stream = gaussian(random, size, 3)
    for row in stream.rows:
        row["x0"] = float(random.choice([row["x0"], 1e300, -np.inf, np.nan, 1e-300], p=[0.96, 0.01, 0.01, 0.01, 0.01]))
    return stream


@pytest.mark.parametrize("name", [*STABLE, constant, no_features, outliers])
def test_a_stable_stream_has_at_most_alpha_confirmed_and_no_episode(name):
    results = detect(examples(STABLE.get(name, name)(random(1), 6000)), below_alpha_flags=False)
    assert len(flagged_rows(results)) <= 0.01 * 6000
    assert not results.events


def test_alpha_sets_the_rate_of_false_flags():
    batch = examples(gaussian(random(0), 8000, 3))
    strict, loose = (len(flagged_rows(detect(batch, flag_alpha=alpha))) / 8000 for alpha in (0.001, 0.2))
    assert strict <= 0.001 < 0.02 < loose <= 0.2


def test_labels_in_sorted_batches_are_no_drift():
    assert len(flagged_rows(detect(sorted_examples(gaussian(random(0), 6000, 2))))) <= 0.01 * 6000


def test_labels_sorted_by_a_feature_hide_a_move_along_it_unless_they_are_reordered():
    drift = clusters(random(0), "move", at=2000, after=600)
    reordered, unordered = (
        measure(drift, detect_regions(sorted_examples(drift.stream), flag_reorder_limit=limit)) for limit in (200, 0)
    )
    assert reordered.affected > 0.95 > 0.2 > unordered.affected


def test_features_that_never_get_a_label_delay_no_flag():
    batch = examples(clusters(random(0), "move", at=600, after=200).stream)
    sparse = structs.replace(batch, orders=[10 * order + 1 for order in batch.orders], oldest_waiting=[0] * len(batch))
    assert flags_of(detect(sparse), "confirmed") == flags_of(detect(batch), "confirmed") != []


def test_a_class_that_stops_arriving_is_confirmed_whole():
    labels = np.concatenate([random(0).integers(0, 3, 900), random(1).integers(0, 2, 300)])
    results = detect(examples(table("", random(2).normal(size=(1200, 2)), labels)))
    assert flagged_rows(results) >= set(np.flatnonzero(labels == 2).tolist())
    assert results.events[0].summary.startswith("the class '2' stopped arriving")


def test_a_flag_comes_once_and_describes_its_instance_and_its_trigger():
    batch = examples(clusters(random(0), "swap", at=1500, after=500).stream)
    results = detect(batch)
    assert len(flags_of(results, "confirmed")) == len(flagged_rows(results)) > 500
    assert len(flags_of(results, "below_alpha")) == len(flagged_rows(results, "below_alpha")) > 500
    triggers = [int(flag.trigger_id) for _, flag in results.flags]
    assert triggers == sorted(triggers)
    for key, flag in results.flags:
        instance, trigger = int(flag.id), int(flag.trigger_id)
        assert (key, flag.label) == (batch.keys[instance], batch.labels[instance])
        assert flag.feature_timestamp == batch.feature_timestamps[instance]
        assert flag.timestamp == batch.timestamps[trigger]
        if flag.cause == "label_changed":
            continue
        assert flag.silence <= batch.orders[trigger] - batch.orders[instance]
        assert flag.weight == pytest.approx((1 - flag.phi) ** flag.silence)
        assert flag.weight < flag.alpha == 0.01
        assert 0 < flag.p_value < flag.alpha if flag.level == "confirmed" else flag.p_value is None


def exact_p_value(size, rank, silence):
    return prod(1 - Fraction(rank, size + 1 + miss) for miss in range(silence))


@pytest.mark.parametrize("size", [30, 200, 1000])
def test_a_limit_is_the_first_silence_that_is_less_likely_than_its_share_of_alpha(size):
    thresholds = compute_thresholds(1000, 0.01)
    ranks, limits = thresholds.ranks[size].tolist(), thresholds.limits[UNFLAGGED, size].tolist()
    for phi, rank, limit, further in zip(PHIS, ranks, limits, thresholds.limits[CONFIRMED, size], strict=True):
        if not rank:
            assert limit == NEVER
            continue
        share, p_value = 0.01 / (np.count_nonzero(ranks) * (1 + 1000 * phi)), partial(exact_p_value, size, rank)
        assert p_value(limit) < share < 1.002 * p_value(limit - 1)
        assert np.exp(log_p_value(size, rank, limit)) == pytest.approx(float(p_value(limit)))
        assert further > limit
