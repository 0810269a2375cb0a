"""The predict stage alone, with made-up estimates."""

import pytest

from driftwake.batches import FeatureBatch
from driftwake.learning.batches import Estimates
from driftwake.pipeline.baselines import BaselinePredictions
from driftwake.pipeline.config import DecisionConfig
from driftwake.pipeline.predict import PredictStage
from driftwake.probabilities import NO_PROBABILITIES, Probabilities
from driftwake.records import Feature, Prediction

FEATURES = FeatureBatch.of([Feature("a", {}, b"key", 10, 500, {"shop": "A"}), Feature("b", {}, None, 11, 501)])
ESTIMATES = Estimates(
    [None, "ok"], [NO_PROBABILITIES, Probabilities.of({"ok": 0.8, "fraud": 0.2})], [b"", b"context"], [0, 3], [None] * 2
)
BASELINES = BaselinePredictions([None, "fraud"], [None, "ok"])


def predict(**decision):
    thresholds = [decision["threshold"]] * 2 if decision else []
    return PredictStage(DecisionConfig(**decision), 4).run(FEATURES, ESTIMATES, BASELINES, [0, 6], thresholds)


def test_each_feature_gets_one_prediction_under_its_key():
    assert list(predict()[0]) == [
        (b"key", Prediction("a", None, {}, 4, 10, 500, 0, 0, {"shop": "A"})),
        (None, Prediction("b", "ok", {"ok": 0.8, "fraud": 0.2}, 4, 11, 501, 6, 3)),
    ]


@pytest.mark.parametrize(("threshold", "decided"), [(0.2, "fraud"), (0.21, "ok")])
def test_what_waits_for_the_label_is_what_was_published(threshold, decided):
    predictions, pending = predict(positive_class="fraud", threshold=threshold)
    assert predictions.thresholds == [threshold] * 2
    assert pending.predicted == predictions.labels == [None, decided]
    assert (pending.contexts, pending.last_labels, pending.majorities) == (ESTIMATES.contexts, *BASELINES)


def test_a_threshold_is_applied_whatever_classes_the_model_had():
    by_class = [
        {"fraud": 1.0},
        {"ok": 0.3, "odd": 0.7},
        {"odd": 0.2, "fraud": 0.5, "ok": 0.3},
        {"fraud": 0.6, "ok": 0.4},
    ]
    features = FeatureBatch.of([Feature("a", {}, None, 0, 0)] * 4)
    estimates = Estimates([None] * 4, list(map(Probabilities.of, by_class)), [b""] * 4, [0] * 4, [None] * 4)
    stage = PredictStage(DecisionConfig(positive_class="fraud", threshold=0.6), 0)
    assert stage.run(features, estimates, BASELINES, [0] * 4, [0.6] * 4)[0].labels == ["fraud", "odd", "ok", "fraud"]
