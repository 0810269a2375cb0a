"""Properties that hold for every learner."""

import math
from typing import get_args

import numpy as np
import pytest

from driftwake.errors import UsageError
from driftwake.learning.batches import NOT_IN_BATCH, Interleaving
from driftwake.learning.blend import crosses, text
from driftwake.learning.blend.boosting import sample
from driftwake.learning.config import LearnerName
from driftwake.learning.model import Model
from driftwake.records import MAX_CLASSES
from tests.learning.helpers import (
    CONFIGS,
    accuracy,
    correct,
    linear_stream,
    messy_stream,
    prequential_call,
    run_calls,
    run_prequential,
    training_batch,
)


def run_in_batches(config, examples, size, delay=0, between=lambda model: model):
    """The result and the final snapshot of a run in batches of `size`, with labels `delay` rows late."""
    rows = range(len(examples))
    calls = [prequential_call(rows[start : start + size], delay) for start in rows[::size]]
    result, model = run_calls(Model(config), examples, calls, between)
    return result, model.snapshot()


def assert_probabilities(estimates):
    """Check that each estimate is a distribution, and that its class is the likeliest."""
    for likeliest, proba in zip(estimates.likeliest, estimates.probabilities, strict=True):
        assert all(0 <= probability <= 1 for probability in proba.values())
        assert sum(proba.values()) == pytest.approx(1)
        assert proba[likeliest] == max(proba.values())


def test_the_suite_covers_every_learner():
    assert set(CONFIGS) == set(get_args(LearnerName))


def test_a_model_that_has_learned_nothing_predicts_nothing(config):
    estimates = Model(config).predict([{"x": 1.0}])
    assert (estimates.likeliest, estimates.probabilities, estimates.model_versions) == ([None], [{}], [0])


def test_a_linear_concept_is_learned_and_so_is_its_reversal(config):
    model = Model(config)
    assert accuracy(model, linear_stream(600), last=300) > 0.9
    reversed_examples = [
        (features, {"high": "low", "low": "high"}[label]) for features, label in linear_stream(2500, seed=1)
    ]
    assert accuracy(model, reversed_examples, last=300) > 0.85


def test_a_prediction_gives_probabilities_and_the_examples_learned_so_far(config):
    estimates = run_prequential(Model(config), messy_stream(500))
    assert_probabilities(estimates.slice(1))
    assert estimates.model_versions == list(range(500))


def test_predicting_between_examples_changes_nothing_but_the_history(config):
    examples, predicting, learning_only = messy_stream(500), Model(config), Model(config)
    learning_only.learn(training_batch(examples))
    for features, label in examples:
        records = [{"x": 1e9, "unseen": 1.0, "shop": "unseen"}, features]
        predicting.apply(records, training_batch([(features, label)]), Interleaving([2], [NOT_IN_BATCH]))
    assert predicting.snapshot(with_history=False) == learning_only.snapshot(with_history=False)


@pytest.mark.parametrize("delay", [0, 25])
def test_batching_changes_nothing(config, delay):
    examples = messy_stream(700)
    whole = run_in_batches(config, examples, len(examples), delay)
    for size in (1, 37):
        assert run_in_batches(config, examples, size, delay) == whole


def test_a_batch_of_thousands_equals_its_parts(config):
    examples = [(features, str(number * 7 % 40)) for number, (features, _) in enumerate(linear_stream(2500))]
    assert run_in_batches(config, examples, 2500, 3) == run_in_batches(config, examples, 300, 3)


@pytest.mark.parametrize("delay", [0, 25])
def test_snapshot_and_restore_change_nothing(config, delay):
    def restore(model):
        return Model.restore(model.snapshot(), config)

    examples = messy_stream(700)
    assert run_in_batches(config, examples, 19, delay, restore) == run_in_batches(config, examples, 19, delay)


def test_a_class_may_come_at_any_time(config):
    model = Model(config)
    run_prequential(model, linear_stream(800))
    mixed = [
        ({"x": f["x"] + 9, "y": f["y"]}, "far") if f["y"] > 0.5 else (f, label) for f, label in linear_stream(600, 1)
    ]
    assert accuracy(model, mixed, last=300) > 0.9


@pytest.mark.parametrize("values", [(-1.0, 1.0), ("left", "right"), (False, True)])
def test_a_feature_may_come_at_any_time(config, values):
    model, sides = Model(config), np.random.default_rng(3).integers(2, size=2000).tolist()
    examples = [(features, str(side)) for (features, _), side in zip(linear_stream(2000), sides, strict=True)]
    run_prequential(model, examples[:500])
    with_feature = [(features | {"late": values[int(label)]}, label) for features, label in examples[500:]]
    assert accuracy(model, with_feature, last=300) > 0.9


def test_a_constant_feature_and_one_that_is_often_missing_do_no_harm(config):
    values = (None, math.nan, math.inf, -math.inf, 0.25, 0.5, 0.3)
    examples = [
        (features | {"constant": 5.0, "gappy": values[number % 7]}, label)
        for number, (features, label) in enumerate(linear_stream(800))
    ]
    assert accuracy(Model(config), examples, last=300) > 0.9


def test_nan_and_infinity_count_as_null(config):
    def run(missing):
        examples = [
            (f | {"y": missing} if row % 5 == 0 else f, label) for row, (f, label) in enumerate(linear_stream(200))
        ]
        return run_in_batches(config, examples, 50)

    assert run(math.nan) == run(math.inf) == run(-math.inf) == run(None)


@pytest.mark.parametrize("huge", [1.7e308, -1e300, 2**63 - 1, 10**17, 1e12, 5e-324])
@pytest.mark.parametrize("row", [0, 10, 400])
def test_one_huge_value_does_no_lasting_harm(config, huge, row):
    examples, model = linear_stream(900), Model(config)
    examples[row][0]["x"] = huge
    assert_probabilities(run_prequential(model, examples[:600]).slice(1))
    assert accuracy(Model.restore(model.snapshot(), config), examples[600:]) > 0.88


def test_examples_without_features_give_the_majority_class(config):
    examples = [({}, "rare" if number % 10 == 9 else "usual") for number in range(300)]
    model = Model(config)
    assert accuracy(model, examples) > 0.75
    assert accuracy(Model.restore(model.snapshot(), config), linear_stream(1500), last=300) > 0.85


def test_one_class_only_is_certain(config):
    estimates = run_prequential(Model(config), [(features, "only") for features, _ in linear_stream(300)])
    assert all(proba == {"only": pytest.approx(1)} for proba in estimates.probabilities[1:])


def test_renaming_the_classes_changes_nothing(config):
    def proba(rename):
        examples = [(features, rename(label)) for features, label in messy_stream(500)]
        return [list(one.values()) for one in run_prequential(Model(config), examples).probabilities]

    assert proba(str) == proba(lambda label: str(9 - int(label[-1])))


def test_the_order_of_a_records_features_changes_nothing(config):
    examples = messy_stream(400)
    reversed_examples = [(dict(reversed(features.items())), label) for features, label in examples]
    assert run_in_batches(config, reversed_examples, 100) == run_in_batches(config, examples, 100)


@pytest.mark.parametrize("learner", ["blend", "diwe", "dela"])
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_a_features_unit_and_zero_do_not_matter(learner, factor, shift):
    examples = linear_stream(1000)
    converted = [(features | {"x": features["x"] * factor + shift}, label) for features, label in examples]
    plain = accuracy(Model(CONFIGS[learner]), examples)
    assert accuracy(Model(CONFIGS[learner]), converted) == pytest.approx(plain, abs=0.005)


def test_memory_is_bounded(config, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_SIZE", 1000)
    monkeypatch.setattr(crosses, "WEIGHT_BITS", 12)
    monkeypatch.setattr(text, "WEIGHT_BITS", 12)

    def learn(start, rows):
        examples = enumerate(linear_stream(rows, seed=start), start)
        unique = [(f | {"id": f"order number {n}", f"once {n}": 1.0}, str(n % 3)) for n, (f, _) in examples]
        run_prequential(model, unique)
        return len(model.snapshot())

    # The encoder forgets one-off names after 4,096 of them.
    model = Model(config.model_copy(update={"buffer_size": 100, "history_size": 1000}))
    early = max(learn(start, 1000) for start in range(0, 5000, 1000))
    assert learn(5000, 7000) < 1.3 * early


@pytest.mark.parametrize("delay", [0, 10])
def test_coin_flips_score_chance(config, delay):
    flips = np.random.default_rng(5).integers(2, size=3000).tolist()
    examples = [(features, str(flip)) for (features, _), flip in zip(linear_stream(3000), flips, strict=True)]
    result, _ = run_in_batches(config, examples, 500, delay)
    right = correct(result.estimates, examples)
    assert np.mean(right) == pytest.approx(0.5, abs=0.03)  # 3.3 standard deviations


@pytest.mark.parametrize("context", [b"\x00", b"\x00\x7c" * 3, b"\xff" * 5000, b"\x00\x60"])
def test_an_invalid_prediction_context_counts_as_none(config, context):
    def learned(given):
        model = Model(config)
        model.learn(training_batch(linear_stream(50), given))
        return model.snapshot()

    assert learned(context) == learned(b"")


def test_a_warm_start_is_ready_for_the_first_prediction(config):
    model = Model(config)
    model.warm_start(linear_stream(3000))
    assert model.version == 3000
    assert accuracy(model, linear_stream(100, seed=1)) > 0.88


def test_too_many_classes_in_a_warm_start_are_refused_with_the_likely_cause():
    model = Model(CONFIGS["diwe"])
    model.learn(training_batch([({"x": 1.0}, str(number)) for number in range(MAX_CLASSES)]))
    with pytest.raises(UsageError, match="is the label an id"):
        model.warm_start([({"x": 1.0}, "one more")])
