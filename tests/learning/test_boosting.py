"""The boosted trees: their sample, their fit in slices, and what a long memory gives the blend."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from driftwake.learning.blend.boosting import growing, sample, trees
from driftwake.learning.blend.boosting.learner import BoostedTrees
from driftwake.learning.blend.boosting.training_set import begin_fit
from driftwake.learning.blend.forest.learner import Forest
from driftwake.learning.blend.learner import Blend
from driftwake.learning.derived import Derived
from driftwake.learning.learner import PREDICT, Column
from driftwake.learning.model import Model
from driftwake.learning.scaling import StandardizedBatch
from tests.learning.helpers import CONFIGS, accuracy, correct, linear_stream, run_prequential, training_batch

BLEND = CONFIGS["blend"]


def trees_alone():
    return Model(BLEND, instance=Blend(BLEND, {"boosting": BoostedTrees(1)}))


@pytest.fixture(scope="module")
def long_sample():
    """The labels of a million examples, of which 0.05% are of class 2, and what a sample of 3,000 keeps of them."""
    labels = np.random.default_rng(0).choice(3, 1_000_000, p=[0.7, 0.2995, 0.0005]).astype(np.int32)
    kept = sample.new_sample()
    for start in range(0, len(labels), 5000):
        new = sample.new_sample(5000)._replace(labels=labels[start : start + 5000], ordinals=start + np.arange(5000))
        kept = sample.thin(sample.Sample(*map(np.concatenate, zip(kept, new, strict=True))), 3000, start + 5000, 1)
    return labels, kept


def test_the_sample_is_bounded_keeps_a_rare_class_whole_and_spans_the_stream(long_sample):
    labels, kept = long_sample
    assert len(kept.labels) == 3000
    assert (kept.labels == 2).sum() == (labels == 2).sum()
    by_tenth = np.bincount(kept.ordinals[kept.labels == 0] // 100_000)
    assert by_tenth.min() > 10 and by_tenth[-1] > 5 * by_tenth[0]


def test_its_weights_give_back_the_shares_of_the_classes(long_sample):
    _, kept = long_sample
    totals = np.bincount(kept.labels, sample.weights(kept, 1_000_000))
    assert totals / totals.sum() == pytest.approx([0.7, 0.2995, 0.0005], rel=0.15)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_fit_is_as_good_as_that_of_scikit_learn_with_the_same_parameters(classes):
    random = np.random.default_rng(0)
    points = random.normal(size=(8000, 4)).astype(np.float32)
    signal = points[:, 0] * points[:, 1] + np.abs(points[:, 2]) + random.normal(size=8000) / 2
    labels = np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes)).astype(np.int32)
    ensemble, data = begin_fit(
        sample.new_sample(4000)._replace(numbers=points[:4000], labels=labels[:4000]), 0, classes
    )
    for tree in range(trees.N_TREES):
        growing.add_tree(ensemble, tree, data, np.arange(4))
    boosted, ours = BoostedTrees(1), np.zeros((4000, classes))
    boosted.grow([Column(name, None, 0.0) for name in "abcd"], classes)
    boosted._voting, steps = ensemble, StandardizedBatch(None, np.full(4000, PREDICT, np.int32), None)
    boosted.vote(points[4000:].astype(float), steps, Derived.empty(4000), ours[None])

    theirs = HistGradientBoostingClassifier(
        learning_rate=growing.LEARNING_RATE,
        max_iter=trees.N_TREES,
        max_leaf_nodes=trees.N_LEAVES,
        l2_regularization=growing.L2,
        max_bins=growing.N_BINS,
    ).fit(points[:4000], labels[:4000])
    expected = log_loss(labels[4000:], theirs.predict_proba(points[4000:]))
    assert log_loss(labels[4000:], ours) < 1.05 * expected < 0.85 * np.log(classes)


def test_no_example_waits_for_more_than_one_tree(monkeypatch):
    model, grown, add_tree = trees_alone(), [], growing.add_tree
    model.learn(training_batch(linear_stream(1)))
    monkeypatch.setattr(growing, "add_tree", lambda *arguments: (grown.append(model.version), add_tree(*arguments)))
    for example in linear_stream(700):
        model.learn(training_batch([example]))
    assert len(grown) == len(set(grown)) == 3 * trees.N_TREES


def test_missing_values_can_be_split_off():
    examples = [({"x": f["x"] if label == "high" else None}, label) for f, label in linear_stream(800)]
    assert accuracy(trees_alone(), examples, last=200) > 0.98


def test_they_remember_what_has_left_the_window_of_the_forest():
    def holiday(examples):
        return [(f | {"holiday": 1.0}, {"high": "low", "low": "high"}[label]) for f, label in examples]

    usual = [(features | {"holiday": 0.0}, label) for features, label in linear_stream(15_000)]
    early = [one for pair in zip(holiday(linear_stream(1500, seed=1)), usual, strict=False) for one in pair]
    again = holiday(linear_stream(200, seed=2))

    def remembered(model):
        run_prequential(model, early + usual[1500:])
        return np.mean(correct(model.predict([features for features, _ in again]), again))

    assert remembered(trees_alone()) > 0.75
    assert remembered(Model(BLEND, instance=Blend(BLEND, {"forest": Forest(1)}))) < 0.25


def test_a_rare_class_in_a_small_region_is_found():
    stream = linear_stream(10_000)
    rare = {row for row in range(10_000) if row % 250 == 100}
    examples = [
        ({"x": f["x"] / 4 + 4}, "rare") if row in rare else ({"x": f["x"]}, "usual")
        for row, (f, _) in enumerate(stream)
    ]
    likeliest = run_prequential(trees_alone(), examples).likeliest
    found = {row for row in range(7000, 10_000) if likeliest[row] == "rare"}
    assert len(found & rare) >= 10 and len(found - rare) <= 3
