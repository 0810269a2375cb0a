"""Both DiwE learners against the plain oracle."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.learner import UPKEEP_EVERY, Diwe
from driftwake.learning.diwe.paper import DiwePaper
from driftwake.learning.diwe.pool import USED, VOTERS
from driftwake.learning.diwe.selection import improve_by_swaps, search_all_subsets
from driftwake.learning.steps import Predict
from tests.learning.diwe_oracle import DiweOracle, most_diverse
from tests.learning.driving import ask, new_model, numeric_columns, take_step

CLASSES = 3
SMALL = {"phis": (0.1, 0.2, 0.35, 0.5, 0.7), "voting_size": 3, "buffer_size": 120}


def moving(random, rows):
    """On a grid of 1/64, where float32 is exact and so ties are the oracle's own."""
    points = random.normal(size=(rows, 3)) + np.linspace(0, 6, rows)[:, None] * [1, 0, 0]
    return np.rint(points * 64) / 64


def signs(random, rows):
    """Full of ties. Standardising leaves a column of ±1 as it is."""
    chances = np.where(np.arange(rows)[:, None] < rows // 2, 0.25, 0.8)
    return np.where(random.random((rows, 9)) < chances, 1.0, -1.0)


def identical(random, rows):
    return np.ones((rows, 2))


def labelled(stream, rows):
    random = np.random.default_rng(7)
    points, labels = stream(random, rows), random.integers(CLASSES, size=rows)
    labels[:CLASSES] = range(CLASSES)
    return points, labels


def members_of(bits):
    return [member for member in range(32) if bits >> member & 1]


def assert_same_members(learner, oracle):
    pool, rules = learner.ensemble.pool, learner.ensemble.rules
    for number, member in enumerate(oracle.members):
        held = np.flatnonzero(pool.holders[: pool.marks[USED]] >> number & 1)
        assert np.array_equal(pool.values[:, held].T, member.points)
        assert np.array_equal(pool.labels[held], member.labels)
        assert np.array_equal(rules.weights[number, pool.silences[number, held]], member.weights)
        assert np.array_equal(np.sqrt(pool.radii[number, held].astype(float)), member.radii)


def follow(learner, oracle, points, labels, predict_every=1, own_voters=False):
    for row, (point, label) in enumerate(zip(points, labels, strict=True)):
        if oracle.classes == CLASSES and row % predict_every == 0:
            voters = members_of(learner.ensemble.pool.marks[VOTERS]) if own_voters else None
            assert_allclose(ask(learner, point, CLASSES), oracle.predict(point, voters), atol=1e-12)
        take_step(learner, point, label, CLASSES)
        oracle.learn(point, label)
        assert_same_members(learner, oracle)


def grown(kind, config, width):
    learner = kind(config)
    learner.grow(numeric_columns(width), CLASSES)
    return learner


@pytest.mark.parametrize(
    ("stream", "settings"),
    [
        (moving, SMALL),
        (signs, SMALL),
        (identical, SMALL | {"buffer_size": 30}),
        (moving, SMALL | {"alpha": 0.3, "neighbours": 1, "voting_size": 1}),
        (signs, SMALL | {"alpha": 1e-6, "neighbours": 200, "voting_size": 5}),
        (moving, SMALL | {"buffer_size": 1}),
    ],
)
def test_diwe_paper_equals_the_oracle_at_every_step(stream, settings):
    config, (points, labels) = LearnerConfig(learner="diwe-paper", **settings), labelled(stream, 300)
    follow(grown(DiwePaper, config, points.shape[1]), DiweOracle(config, points.shape[1]), points, labels)


def test_diwe_paper_equals_the_oracle_with_the_papers_twenty_members():
    config, (points, labels) = LearnerConfig(learner="diwe-paper"), labelled(moving, 200)
    oracle = DiweOracle(config, 3)
    follow(grown(DiwePaper, config, 3), oracle, points, labels, predict_every=20)
    assert len({len(member.ids) for member in oracle.members}) > 10


def test_diwe_paper_starts_from_a_training_set_as_the_oracle_does():
    config, (points, labels) = LearnerConfig(learner="diwe-paper", **SMALL), labelled(moving, 200)
    learner, oracle = grown(DiwePaper, config, 3), DiweOracle(config, 3)
    learner.start(points[:110], labels[:110].astype(np.int32))
    oracle.start(points[:110], labels[:110])
    assert_same_members(learner, oracle)
    follow(learner, oracle, points[110:], labels[110:])


def test_a_warm_start_gives_diwe_paper_the_newest_examples_that_fit():
    config, (points, labels) = LearnerConfig(learner="diwe-paper", **SMALL), labelled(moving, 200)
    rows = [dict(zip("abc", point, strict=True)) for point in points.tolist()]
    model, oracle = new_model(config), DiweOracle(config, 3)
    model.warm_start(zip(rows, map(str, labels), strict=True))
    oracle.start(points[-120:], labels[-120:])
    predictions = model.apply([Predict(row) for row in rows]).predictions
    assert_allclose([list(one.probabilities.values()) for one in predictions], list(map(oracle.predict, points)))


class BudgetOracle(DiweOracle):
    """The one rule that `diwe` changes in a member: old instances take turns to have their radii rebuilt."""

    next_id = 0

    def rebuild(self):
        for member in self.members:
            member.rebuild(member.ids == self.learned)
        if (self.learned + 1) % UPKEEP_EVERY:
            return
        chosen = min(member.ids[member.ids >= self.next_id][0] for member in self.members)
        for member in self.members:
            member.rebuild(member.ids == chosen)
        self.next_id = 0 if chosen == self.learned else chosen + 1


@pytest.mark.parametrize("settings", [SMALL, SMALL | {"buffer_size": 25}, {}])
def test_diwe_equals_the_oracle_but_for_when_radii_are_rebuilt(settings):
    config, (points, labels) = LearnerConfig(learner="diwe", **settings), labelled(signs, 600)
    follow(grown(Diwe, config, 9), BudgetOracle(config, 9), points, labels, own_voters=True)


def test_no_exchange_of_one_voter_improves_on_those_that_diwe_chose():
    config, (points, labels) = LearnerConfig(learner="diwe"), labelled(signs, 100 * UPKEEP_EVERY)
    learner, oracle = grown(Diwe, config, 9), BudgetOracle(config, 9)
    for point, label in zip(points, labels, strict=True):
        take_step(learner, point, label, CLASSES)
        oracle.learn(point, label)
    voters, disagreement = set(members_of(learner.ensemble.pool.marks[VOTERS])), oracle.disagreement()
    others = [voters - {leaving} | {joining} for leaving in voters for joining in set(range(20)) - voters]
    assert len(voters) == 10
    assert max(diversity(disagreement, other) for other in others) <= diversity(disagreement, voters) + 1e-9


def diversity(disagreement, members):
    return sum(disagreement[pair] for pair in combinations(members, 2))


@pytest.mark.parametrize("members", [1, 2, 3, 7, 12])
@pytest.mark.parametrize("levels", [1, 3, 10**6])
def test_the_full_search_finds_the_first_of_the_best_subsets(members, levels):
    upper = np.triu(np.random.default_rng(members).integers(levels, size=(members, members)) / levels, 1)
    for size in range(1, members + 1):
        assert members_of(search_all_subsets(upper + upper.T, size)) == most_diverse(upper + upper.T, size)


def test_swaps_go_on_until_the_voters_are_the_two_furthest_apart():
    places = np.array([3.0, 4.0, 0.0, 5.0, 9.0])
    assert members_of(improve_by_swaps(abs(places[:, None] - places), 0b11, np.zeros(5))) == [2, 4]
