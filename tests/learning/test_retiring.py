"""A model gives up the columns and classes that stop arriving, and keeps those that are merely rare."""

import numpy as np
import pytest

from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.experts import Expert
from driftwake.learning.dela.learner import Dela
from driftwake.learning.encoding import NAMED_CATEGORIES
from driftwake.learning.example_encoder import ExampleEncoder
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.model import Model
from driftwake.records import MAX_CLASSES
from tests.learning.helpers import (
    CONFIGS,
    accuracy,
    correct,
    linear_stream,
    prequential_call,
    run_calls,
    training_batch,
)

LEARNERS = ["blend", "diwe", "dela"]


def accident_stream():
    """500 good examples, 80 with ids as labels and junk features, then 9,000 in which a class and a feature are new."""
    examples = [(f | {"shop": "AB"[row % 2]}, label) for row, (f, label) in enumerate(linear_stream(9580))]
    for row in range(500, 580):
        examples[row] = examples[row][0] | {"shop": f"junk {row // 2}", f"junk {row // 2}": 1.0}, f"id {row}"
    for row, (features, label) in enumerate(examples[580:], 580):
        examples[row] = features | {"late": float(row % 5 == 0)}, "new" if row % 5 == 0 else label
    return examples


def encoded(examples, encoder=None):
    """An encoder that has learned the examples, and how many times it retired something."""
    encoder, batch = encoder or ExampleEncoder(), training_batch(examples)
    return encoder, sum(
        segment.kept is not None for segment in encoder.fit_transform(FeatureTable.of(batch.features), batch.labels)
    )


def categories(encoder):
    return {column.category for column in encoder.features.columns} - {None}


def shops(values):
    return [({"shop": str(value)}, "a") for value in values]


@pytest.mark.parametrize("learner", LEARNERS)
def test_junk_leaves_and_neither_batching_nor_a_restore_changes_how(learner):
    config, examples = CONFIGS[learner], accident_stream()
    rows = range(len(examples))

    def run(size, between=lambda model: model):
        calls = [prequential_call(rows[start : start + size], delay=300) for start in rows[::size]]
        return run_calls(Model(config), examples, calls, between)

    result, model = run(len(examples))
    assert list(result.estimates.probabilities[-1]) == ["low", "high", "new"]
    assert [column.category or column.name for column in model.encoder.features.columns] == [*"xyAB", "late"]
    assert np.mean(correct(result.estimates, examples)[-1000:]) > 0.9
    # Predictions of "new" waited while it was renumbered.
    known = [name if name in model.classes else None for name in result.estimates.likeliest]
    assert result.likeliest[6000:] == known[6000:-300]
    for size in 331, 1324:  # The second ends a call just before a review.
        other_result, other = run(size, lambda model: Model.restore(model.snapshot(), config))
        assert (other_result, other.snapshot()) == (result, model.snapshot())


def test_a_learner_with_no_drop_keeps_everything():
    class Released:
        def __init__(self):
            dela = Dela(LearnerConfig())
            self.grow, self.apply, self.state, self.load = dela.grow, dela.apply, dela.state, dela.load
            self.context_size = 0

    model = Model(CONFIGS["dela"], instance=Released())
    assert accuracy(model, accident_stream(), last=1000) > 0.6
    assert len(model.classes) == 83


@pytest.mark.parametrize(("classes", "exponent"), [(77, 2.0), (500, 0.0), (500, 1.0), (500, 1.5)])
def test_the_classes_of_a_long_tail_stay(classes, exponent):
    shares = np.arange(1, classes + 1) ** -exponent
    labels = np.random.default_rng(0).choice(classes, 60_000, p=shares / shares.sum())
    assert encoded([({}, str(label)) for label in labels])[1] == 0


def test_a_rare_class_stays_while_junk_around_it_leaves():
    labels = ["rare" if row % 20_000 == 3000 else "usual" for row in range(70_000)]
    labels[4000:4900] = map(str, range(900))
    encoder, _ = encoded([({}, label) for label in labels[:15_000]])
    assert encoder.classes == ["usual", "rare"]
    assert encoded([({}, label) for label in labels[15_000:]], encoder)[1] == 0


def test_after_a_very_long_silence_a_stray_class_leaves_and_a_once_common_one_stays():
    encoder, _ = encoded([({}, label) for label in ["typo", *["fraud"] * 50, *["ok"] * 202_000]])
    assert encoder.classes == ["fraud", "ok"]


def test_a_full_encoder_gives_the_place_of_its_least_used_class_to_a_new_one():
    encoder, _ = encoded([({}, str(label)) for label in [0, *range(MAX_CLASSES + 1)]])
    assert encoder.classes == ["0", *map(str, range(2, MAX_CLASSES + 1))]


@pytest.mark.parametrize("junk", [10, 40])
def test_real_categories_get_the_columns_of_junk(junk):
    real = np.random.default_rng(0).integers(28, size=8000)
    encoder, _ = encoded(shops([*(f"junk {row // 2}" for row in range(2 * junk)), *real]))
    assert categories(encoder) == set(map(str, range(28)))


def test_a_steady_feature_with_many_categories_keeps_its_columns():
    assert encoded(shops(np.random.default_rng(0).zipf(1.3, 20_000)))[1] == 0


def test_drop_ids_leaves_out_a_feature_with_many_values_and_is_stored():
    values = np.random.default_rng(0).zipf(1.3, 6000)
    examples = [({"user": str(value), "shop": str(row % NAMED_CATEGORIES)}, "a") for row, value in enumerate(values)]
    encoder, retirements = encoded(examples[:3000], ExampleEncoder(drop_ids=True))
    encoder, later_retirements = encoded(examples[3000:], encoder.copy())
    assert [column.name for column in encoder.features.columns] == ["shop"] * NAMED_CATEGORIES
    assert (retirements, later_retirements) == (1, 0)


@pytest.mark.parametrize("burst", [100, 6000])
def test_with_drop_ids_a_small_category_has_its_columns_after_a_burst_of_junk(burst):
    encoder, _ = encoded(shops("AB" * 1000), ExampleEncoder(drop_ids=True))
    encoded(shops(row // 2 for row in range(burst)), encoder)
    assert ("A" in categories(encoder)) == (burst == 100)
    encoded(shops("ABC" * 3000), encoder)
    assert categories(encoder) == set("ABC")


def test_a_learner_that_loses_its_last_column_goes_on(config):
    model, users = Model(config), np.random.default_rng(0).integers(200, size=1500)
    model.encoder.features.drop_ids = True
    examples = [({"user": str(user)}, "rare" if row % 10 == 9 else "usual") for row, user in enumerate(users)]
    assert accuracy(model, examples, last=500) > 0.75
    assert model.encoder.features.columns == []
    assert accuracy(Model.restore(model.snapshot(), config), linear_stream(1500), last=300) > 0.85


def test_dela_has_every_kind_of_expert_again_when_junk_classes_leave():
    dela, examples = Dela(CONFIGS["dela"]), linear_stream(9000)
    examples[100:500] = [(features, f"id {row}") for row, (features, _) in enumerate(examples[100:500])]
    model = Model(CONFIGS["dela"], instance=dela)
    model.learn(training_batch(examples[:4000]))
    assert not set(dela.pool.kinds) >= set(Expert)
    model.learn(training_batch(examples[4000:]))
    assert set(dela.pool.kinds) >= set(Expert)
