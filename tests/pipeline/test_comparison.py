"""The user's own model beside Driftwake's, against scikit-learn's scores."""

import random
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from sklearn import metrics

from driftwake.pipeline.comparison import with_a_score
from driftwake.pipeline.task import Task
from driftwake.replay.history import History
from tests.pipeline.streams import config, drain, feature, feed, label, numbered, store


def settings(score_field="risk", positive_class="yes", **decision):
    return replace(config(positive_class=positive_class, **decision), score_field=score_field)


def stream(rows):
    """Three classes. Every fifth record has no score, the first among them, which also has no prediction."""
    chance, records = random.Random(1), []
    for row in range(rows):
        x = chance.random()
        score = round(0.1 + 0.8 * x, 1) if row % 5 else None
        name = "yes" if chance.random() < x else chance.choice(["no", "maybe"])
        records += structs.replace(feature(row, row, x), score=score), label(row, row, name)
    return numbered(records)


def run(records, task_config):
    task = Task(task_config, 0, 1)
    feed(task, records)
    return task, drain(task)


def assert_agrees(comparison, scored, threshold):
    truth = [name == "yes" for name in scored.labels]
    said = {"driftwake": [name == "yes" for name in scored.predicted], "user": [p >= threshold for p in scored.scores]}
    given = {"driftwake": [one.get("yes", 0) for one in scored.probabilities], "user": scored.scores}
    assert comparison.labelled == len(scored)
    for model, found in comparison.models.items():
        scorers = metrics.accuracy_score, metrics.precision_score, metrics.recall_score
        assert [found.accuracy, found.precision, found.recall] == pytest.approx(
            [f(truth, said[model]) for f in scorers]
        )
        of_label = [p if positive else 1 - p for p, positive in zip(given[model], truth, strict=True)]
        assert found.log_loss == pytest.approx(-np.log(np.maximum(of_label, 1e-15)).mean(), abs=1e-6)
        ranked = metrics.roc_auc_score(truth, given[model]), metrics.average_precision_score(truth, given[model])
        assert (found.roc_auc, found.average_precision) == pytest.approx(ranked, abs=0.003)


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_both_models_are_scored_on_the_records_that_have_a_score(threshold):
    task, output = run(stream(2500), settings(threshold=threshold))
    scored, found = output.scored.where([one is not None for one in output.scored.scores]), task.status().comparison
    assert (found.score_field, len(scored)) == ("risk", 2000)
    assert_agrees(found.overall, scored, threshold or 0.5)
    assert_agrees(found.recent, scored.slice(1000), threshold or 0.5)


def test_under_alert_rate_the_users_model_gets_that_share_through_restarts_as_in_a_replay():
    records, task_config = stream(2500), settings(alert_rate=0.1)
    whole, output = run(records, task_config)
    found = whole.status().comparison.overall
    positives = sum(name == "yes" for name in with_a_score(output.scored).labels)
    assert found.user.recall * positives / found.user.precision == pytest.approx(0.1 * found.labelled, rel=0.1)
    assert found.user.precision > 0.85

    task, entries = Task(task_config, 0, 1), {}
    for start in range(0, len(records), 1111):
        feed(task, records[start : start + 1111])
        drain(task)
        task = Task.restore(task_config, 0, 1, dict(store(entries, task.changes())))
    history = History(task_config, 2500, 2500)
    history.add({0: output})
    history.finish()
    assert task.status().comparison.overall == found == history.total.evaluate().comparison


def test_under_alert_rate_the_users_share_is_of_all_its_scores_and_not_of_those_that_get_a_label():
    """Only the highest fifth is reviewed, late and in reverse, so half of what is labelled had been an alert."""
    scores = np.random.default_rng(1).random(2000).tolist()
    features = [structs.replace(feature(row, row), score=score) for row, score in enumerate(scores)]
    labels = [label(row, 2000, "yes" if score > 0.9 else "no") for row, score in enumerate(scores) if score > 0.8]
    records, task_config = numbered([*features, *reversed(labels)]), settings(alert_rate=0.1)
    task = Task.restore(task_config, 0, 1, store({}, run(records[:2000], task_config)[0].changes()))
    feed(task, records[2000:])
    drain(task)
    user = task.status().comparison.overall.user
    assert user.recall > 0.85 and user.precision > 0.85


def test_a_new_threshold_changes_neither_models_earlier_decisions():
    records = numbered([structs.replace(feature(0, 0), score=0.4), label(0, 1, "yes")])
    stored = store({}, run(records[:1], settings(threshold=0.3))[0].changes())
    task = Task.restore(settings(threshold=0.6), 0, 1, stored)
    feed(task, records[1:])
    drain(task)
    assert task.status().comparison.overall.user.recall == 1


def test_no_prediction_is_wrong_and_gives_neither_model_a_loss():
    task, _ = run(numbered([structs.replace(feature(0, 0), score=0.1), label(0, 1, "no")]), settings())
    models = task.status().comparison.overall.models.values()
    assert [(one.accuracy, one.precision, one.log_loss) for one in models] == [(0, None, None), (1, None, None)]


def test_the_score_alters_no_prediction():
    records = stream(200)
    without = [structs.replace(one, score=None) if hasattr(one, "score") else one for one in records]
    task, output = run(without, settings(score_field=None))
    assert output.predictions == run(records, settings())[1].predictions
    assert task.status().comparison is None


@pytest.mark.parametrize(("changed", "kept"), [({}, 40), ({"score_field": "other"}, 0), ({"positive_class": "no"}, 0)])
def test_it_outlives_a_restart_unless_the_score_has_another_meaning(changed, kept):
    task, _ = run(stream(50), settings())
    found = Task.restore(settings(**changed), 0, 1, store({}, task.changes())).status().comparison
    assert found.overall.labelled == found.recent.labelled == kept
    assert (found.overall.user.roc_auc is None) == (kept == 0)
