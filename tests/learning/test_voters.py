"""The blend: each voter is good for what it is there for, and the stacker learns whom to trust."""

import numpy as np
import pytest

from driftwake.learning.blend import neighbours
from driftwake.learning.blend.learner import Blend, new_voters
from driftwake.learning.blend.voter import shorten_ring
from driftwake.learning.model import Model
from driftwake.learning.steps import Learn, Predict
from tests.learning.driving import CONFIGS, NO_FLAGS, accuracy, in_turn, new_model, two_sides

BLEND = CONFIGS["blend"]


def alone(name):
    return Model(BLEND, NO_FLAGS, instance=Blend(BLEND, {name: new_voters(1)[name]}))


def examples_of(concept, rows=2000, width=2):
    points = np.random.default_rng(0).normal(size=(rows, width)).tolist()
    return [({f"x{at}": x for at, x in enumerate(point)}, str(concept(*point))) for point in points]


@pytest.mark.parametrize("voter", ["dela", "forest", "fourier", "recent_neighbours", "neighbours"])
def test_a_voter_learns_a_ring(voter):
    assert accuracy(alone(voter), examples_of(lambda x, y: x * x + y * y > 1.4), last=500) > 0.9


def test_the_linear_voter_learns_a_plane_among_many_features():
    assert accuracy(alone("linear"), examples_of(lambda *xs: sum(xs) > 0, width=40), last=500) > 0.9


@pytest.mark.parametrize("voter", ["forest", "neighbours"])
def test_a_voter_finds_the_two_features_that_matter_among_twenty(voter):
    examples = examples_of(lambda x, y, *_: x > -0.5 and y > -0.5, width=20)
    assert accuracy(alone(voter), examples, last=500) > 0.93


def test_the_forest_parts_categories_into_any_two_sets():
    rows = np.random.default_rng(0).integers(30, size=(1200, 3)).tolist()
    examples = [({"a": str(a), "b": str(b), "c": str(c)}, str(a % 3 > 0 and b % 4 > 0)) for a, b, c in rows]
    assert accuracy(alone("forest"), examples, last=300) > 0.97


@pytest.mark.parametrize("learned", [0, 5, 63, 64, 65, 700, 1024, 2500])
@pytest.mark.parametrize("levels", [1, 4, 10**6])
def test_neighbours_are_the_nearest_and_on_a_tie_the_newest(learned, levels):
    voter = neighbours.Neighbours(1024, timed=False)
    voter.grow([], 2)
    search = voter._search
    search.distances[:] = np.random.default_rng(learned).integers(levels, size=1024) / levels
    newest_first = np.arange(learned)[::-1][:1024] % 1024
    expected = newest_first[np.argsort(search.distances[newest_first], kind="stable")][: neighbours.NEAREST]
    assert search.nearest[: neighbours._select(search, learned)].tolist() == expected.tolist()


@pytest.mark.parametrize(("count", "expected"), [(3, [0, 1, 2, -1]), (6, [4, 5, 2, 3]), (21, [20, 17, 18, 19])])
def test_a_shortened_ring_keeps_the_newest(count, expected):
    ring = np.full(8, -1)
    for number in range(count):
        ring[number % 8] = number
    assert shorten_ring(ring, count, 4).tolist() == expected


def test_a_stream_that_becomes_wide_goes_on_with_shorter_windows():
    model, wide = new_model(BLEND), {f"more{number}": 0.0 for number in range(600)}
    model.apply(in_turn(two_sides(2500)))
    model.apply(in_turn([(features | wide, label) for features, label in two_sides(50, seed=1)]))
    assert accuracy(Model.restore(model.snapshot(), BLEND, NO_FLAGS), two_sides(100, seed=2)) > 0.85


def test_the_last_label_is_trusted_when_labels_are_prompt_and_not_when_they_are_late():
    labels = np.repeat(np.random.default_rng(0).integers(2, size=400), 10).astype(str).tolist()
    examples = [(features, label) for (features, _), label in zip(two_sides(4000), labels, strict=True)]

    def confidence(delay):
        steps = []
        for now, (features, _) in enumerate(examples):
            steps += [Predict(features), *([Learn(*examples[now - delay], now - delay)] if now >= delay else [])]
        predictions = new_model(BLEND).apply(steps).predictions[-1000:]
        return np.mean([max(predicted.probabilities.values()) for predicted in predictions])

    assert confidence(0) > 0.9
    assert confidence(100) < 0.62


@pytest.mark.parametrize("classes", [2, 8])
def test_confidence_matches_accuracy_under_label_noise(classes):
    random = np.random.default_rng(0)
    examples = [
        (features, str(random.integers(classes) if random.random() < 0.4 else int(label == "high")))
        for features, label in two_sides(4000)
    ]
    predictions = new_model(BLEND).apply(in_turn(examples)).predictions[1000:]
    right = [predicted.label == label for predicted, (_, label) in zip(predictions, examples[1000:], strict=True)]
    assert np.mean([max(one.probabilities.values()) for one in predictions]) == pytest.approx(np.mean(right), abs=0.03)
