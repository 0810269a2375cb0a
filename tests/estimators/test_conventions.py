"""scikit-learn's own checks, and its tools."""

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from driftwake.estimators import BlendClassifier, DELAClassifier, DiwEClassifier


@parametrize_with_checks([DiwEClassifier(), DELAClassifier(), BlendClassifier()])
def test_passes_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("DiwEClassifier", DiwEClassifier())


def test_a_grid_search_may_give_numpy_values():
    X, y = make_blobs(300, centers=2, random_state=1)
    grid = {"neighbours": np.array([1, 7]), "phis": [np.array([0.1, 0.2])], "voting_size": [2]}
    search = GridSearchCV(DiwEClassifier(), grid, cv=TimeSeriesSplit(2), error_score="raise").fit(X, y)
    assert search.best_score_ > 0.95


def test_a_pipeline_may_give_sparse_rows():
    texts, labels = ["win money now", "lunch at noon", "free money", "notes from lunch"] * 25, ["spam", "ham"] * 50
    pipeline = make_pipeline(CountVectorizer(), DELAClassifier()).fit(texts, labels)
    assert pipeline.predict(["free money now", "lunch notes"]).tolist() == ["spam", "ham"]
