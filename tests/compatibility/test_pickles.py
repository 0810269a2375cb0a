"""An estimator that the first release pickled during an episode opens, and goes on as it did then."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

from tests.compatibility.released import assert_same, assert_same_drift, assert_same_probabilities, load

pytestmark = pytest.mark.parametrize("learner", ["blend", "diwe", "diwe-paper", "dela"])


def unpickle(learner):
    then = load(f"pickle-{learner}")
    return pickle.loads(then["pickle"]), then


def test_unpickled_estimator_keeps_its_parameters_and_attributes(learner):
    estimator, then = unpickle(learner)
    assert_same(estimator.get_params(), then["parameters"], "parameters")
    assert (estimator.classes_.tolist(), estimator.n_features_in_) == (["no", "yes"], 3)
    assert_same(estimator.events_, then["fitted_events"], "events_")


def test_unpickled_estimator_gives_the_released_probabilities(learner):
    estimator, then = unpickle(learner)
    rows = then["rows"][: len(then["probabilities"])]
    assert_same_probabilities(estimator.predict_proba(rows).tolist(), then["probabilities"])


@pytest.mark.parametrize("pickled_again", [False, True])
def test_partial_fit_raises_the_released_flags_and_events(learner, pickled_again):
    estimator, then = unpickle(learner)
    if pickled_again:
        estimator = pickle.loads(pickle.dumps(estimator))
    estimator.partial_fit(then["rows"], then["labels"])
    assert_same_drift(estimator.flags_, estimator.events_, then["flags"], then["events"])


def test_unpickled_estimator_has_the_defaults_of_newer_parameters_and_can_be_cloned(learner):
    estimator, then = unpickle(learner)
    new = type(estimator)(**then["parameters"])
    estimator.partial_fit(then["rows"][:50], then["labels"][:50])
    assert all(np.array_equal(value, new.get_params()[name]) for name, value in estimator.get_params().items())
    first, second = (one.fit(then["rows"][:200], then["labels"][:200]) for one in (clone(estimator), new))
    assert np.array_equal(first.predict_proba(then["rows"]), second.predict_proba(then["rows"]))
