"""The online calibration of confidences."""

import numpy as np
import pytest

from driftwake.pipeline.batches import CERTAIN
from driftwake.pipeline.calibration import Calibration


def calibrated(confidences, hits, step=10**6):
    """Each confidence as a probability, where every label comes straight after its own prediction."""
    calibration, parts = Calibration(), []
    points = np.rint(CERTAIN * np.asarray(confidences)).astype(np.int64)
    for start in range(0, len(points), step):
        part = points[start : start + step]
        parts.append(calibration.apply(part, part, hits[start : start + step], np.arange(1, len(part) + 1)))
    return np.concatenate(parts) / CERTAIN


def hits_at(chances):
    return np.random.default_rng(1).random(len(chances)) < chances


def test_each_range_of_confidence_is_corrected_on_its_own():
    found = calibrated(np.tile([0.95, 0.55], 3000), hits_at(np.tile([0.7, 0.85], 3000)))
    assert found[-2:] == pytest.approx([0.7, 0.85], abs=0.05)


def test_a_calibrated_model_is_left_nearly_alone():
    confidences = np.random.default_rng(2).uniform(0.5, 1, 6000)
    assert np.abs(calibrated(confidences, hits_at(confidences)) - confidences)[2000:].mean() < 0.02


def test_old_labels_are_forgotten():
    found = calibrated(np.full(12_000, 0.9), hits_at(np.repeat([0.5, 0.9], 6000)))
    assert found[[5999, -1]] == pytest.approx([0.5, 0.9], abs=0.03)


def test_a_label_corrects_only_the_predictions_after_it():
    found = calibrated(np.full(101, 0.9), np.zeros(101, bool))
    assert set(found[:100]) == {0.9} and found[100] < 0.2


def test_a_corrected_confidence_stays_a_probability():
    assert calibrated([0.81] * 1000 + [0.99], np.ones(1001, bool))[-1] == 1


@pytest.mark.parametrize("step", [1, 37, 100])
def test_batching_changes_nothing(step):
    confidences = np.random.default_rng(2).uniform(0.3, 1, 450)
    hits = hits_at(confidences / 2)
    assert calibrated(confidences, hits, step).tolist() == calibrated(confidences, hits).tolist()
