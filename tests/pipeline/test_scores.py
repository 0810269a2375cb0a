"""A task's running scores, against scikit-learn's."""

import pytest
from sklearn.metrics import accuracy_score, cohen_kappa_score, precision_score, recall_score

from driftwake.pipeline.batches import ScoredBatch
from driftwake.pipeline.scores import Scores
from driftwake.probabilities import Probabilities
from tests.pipeline.streams import config, drifting, run


def test_scores_equal_scikit_learns():
    task, output = run(drifting(1500, delay=0), positive_class="up")
    truth = [outcome.label for _, outcome in output.outcomes]
    predicted = [outcome.prediction or "none" for _, outcome in output.outcomes]
    scores = task.status().scores
    last_label = accuracy_score(truth, ["none", *truth[:-1]])
    assert scores.accuracy == pytest.approx(accuracy_score(truth, predicted))
    assert scores.recent_accuracy == pytest.approx(accuracy_score(truth[-1000:], predicted[-1000:]))
    assert scores.kappa == pytest.approx(cohen_kappa_score(truth, predicted))
    assert scores.kappa_temporal == pytest.approx((scores.accuracy - last_label) / (1 - last_label))
    assert scores.precision == pytest.approx(precision_score(truth, predicted, labels=["up"], average="micro"))
    assert scores.recall == pytest.approx(recall_score(truth, predicted, labels=["up"], average="micro"))


def test_retired_classes_give_their_room_back_and_alter_no_score():
    labels = ["yes", "no", "no"] * 400 + [f"junk {row}" for row in range(1100)] + ["no", "no", "yes"] * 1000
    predicted = ["no", *labels[:-1]]
    with_junk, without = Probabilities.of(dict.fromkeys(labels, 0.0)), Probabilities.of({"yes": 0.5, "no": 0.5})
    given = [with_junk if 1200 <= row < 3500 else without for row in range(len(labels))]
    scored = ScoredBatch(labels, predicted, given, *[[None] * len(labels)] * 8)
    whole, in_parts = Scores(), Scores()
    whole.update(scored)
    for start in range(0, len(scored), 333):
        in_parts.update(scored.slice(start, start + 333))
    assert whole == in_parts
    assert whole.labels.keys() == whole.predictions.keys() == {"yes", "no"}
    found = whole.summary()
    wanted = len(labels), accuracy_score(labels, predicted), cohen_kappa_score(labels, predicted)
    assert (found.labelled, found.accuracy, found.kappa) == pytest.approx(wanted)


def test_the_baselines_know_only_labels_that_had_come():
    _, output = run(drifting(100, delay=10))
    labels = output.scored.labels
    assert output.scored.last_labels == [None] * 11 + labels[:-11]


def test_a_threshold_decides_the_positive_class():
    task, output = run(drifting(600), positive_class="up", threshold=0.1)
    predictions = [prediction for _, prediction in output.predictions if len(prediction.probabilities) == 2]
    assert all(p.label == ("up" if p.probabilities["up"] >= 0.1 else "down") for p in predictions)
    assert any(p.label == "up" and p.probabilities["up"] < 0.5 for p in predictions)
    assert task.status().scores.precision < run(drifting(600), positive_class="up")[0].status().scores.precision


def test_a_threshold_needs_its_class():
    with pytest.raises(ValueError, match="threshold needs positive_class"):
        config(threshold=0.1)
