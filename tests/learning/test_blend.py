"""The blend: each base learner learns the concepts that it is there for, and the stacker learns their weights."""

import numpy as np
import pytest

from driftwake.learning.blend import neighbours
from driftwake.learning.blend.base import shrink_ring_buffer
from driftwake.learning.blend.learner import Blend, all_base_learners
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.model import Model
from tests.learning.helpers import CONFIGS, accuracy, correct, linear_stream, run_prequential

BLEND = CONFIGS["blend"]


@noalloc_kernel
def select_nearest(workspace, learned):
    return neighbours._select_nearest(workspace, learned)


def model_with_only(name):
    """A model whose blend has just the named base learner."""
    return Model(BLEND, instance=Blend(BLEND, {name: all_base_learners(1)[name]}))


def examples_of(concept, rows=2000, width=2):
    """Normally distributed points, labelled by the function `concept`."""
    points = np.random.default_rng(0).normal(size=(rows, width)).tolist()
    return [({f"x{at}": x for at, x in enumerate(point)}, str(concept(*point))) for point in points]


@pytest.mark.parametrize("base_learner", ["dela", "forest", "fourier", "recent_neighbours", "neighbours", "boosting"])
def test_a_base_learner_learns_a_circular_boundary(base_learner):
    assert accuracy(model_with_only(base_learner), examples_of(lambda x, y: x * x + y * y > 1.4), last=500) > 0.9


def test_softmax_regression_learns_a_hyperplane_among_many_features():
    assert accuracy(model_with_only("linear"), examples_of(lambda *xs: sum(xs) > 0, width=40), last=500) > 0.9


@pytest.mark.parametrize("base_learner", ["forest", "neighbours", "boosting"])
def test_a_base_learner_finds_the_two_relevant_features_among_twenty(base_learner):
    examples = examples_of(lambda x, y, *_: x > -0.5 and y > -0.5, width=20)
    assert accuracy(model_with_only(base_learner), examples, last=500) > 0.93


def test_the_forest_splits_categories_into_any_two_sets():
    rows = np.random.default_rng(0).integers(30, size=(1200, 3)).tolist()
    examples = [({"a": str(a), "b": str(b), "c": str(c)}, str(a % 3 > 0 and b % 4 > 0)) for a, b, c in rows]
    assert accuracy(model_with_only("forest"), examples, last=300) > 0.97


@pytest.mark.parametrize("learned", [0, 5, 63, 64, 65, 700, 1024, 2500])
@pytest.mark.parametrize("levels", [1, 4, 10**6])
def test_neighbours_are_the_nearest_and_on_a_tie_the_newest(learned, levels):
    base_learner = neighbours.NearestNeighbours(1024, use_age=False)
    base_learner.grow([], 2)
    workspace = base_learner._workspace
    workspace.distances.view(np.float32)[:] = np.random.default_rng(learned).integers(levels, size=1024) / levels
    newest_first = np.arange(learned)[::-1][:1024] % 1024
    expected = newest_first[np.argsort(workspace.distances[newest_first], kind="stable")][: neighbours.N_NEIGHBOURS]
    assert workspace.nearest[: select_nearest(workspace, learned)].tolist() == expected.tolist()


@pytest.mark.parametrize(("count", "expected"), [(3, [0, 1, 2, -1]), (6, [4, 5, 2, 3]), (21, [20, 17, 18, 19])])
def test_a_shrunk_ring_buffer_keeps_the_newest(count, expected):
    ring = np.full(8, -1)
    for number in range(count):
        ring[number % 8] = number
    assert shrink_ring_buffer(ring, count, 4).tolist() == expected


def test_a_stream_that_becomes_wide_goes_on_with_shorter_windows():
    model, wide = Model(BLEND), {f"more{number}": 0.0 for number in range(600)}
    run_prequential(model, linear_stream(2500))
    run_prequential(model, [(features | wide, label) for features, label in linear_stream(50, seed=1)])
    assert accuracy(Model.restore(model.snapshot(), BLEND), linear_stream(100, seed=2)) > 0.85


def test_the_last_label_has_weight_when_labels_are_prompt_and_not_when_they_are_delayed():
    labels = np.repeat(np.random.default_rng(0).integers(2, size=400), 10).astype(str).tolist()
    examples = [(features, label) for (features, _), label in zip(linear_stream(4000), labels, strict=True)]

    def confidence(delay):
        probabilities = run_prequential(Model(BLEND), examples, delay).probabilities[-1000:]
        return np.mean([max(proba.values()) for proba in probabilities])

    assert confidence(0) > 0.9
    assert confidence(100) < 0.62


@pytest.mark.parametrize("classes", [2, 8])
def test_confidence_matches_accuracy_under_label_noise(classes):
    random = np.random.default_rng(0)
    examples = [
        (features, str(random.integers(classes) if random.random() < 0.4 else int(label == "high")))
        for features, label in linear_stream(4000)
    ]
    estimates = run_prequential(Model(BLEND), examples).slice(1000)
    confidence = np.mean([max(proba.values()) for proba in estimates.probabilities])
    assert confidence == pytest.approx(np.mean(correct(estimates, examples[1000:])), abs=0.03)
