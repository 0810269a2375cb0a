"""An outage of the labels under `default_label` costs no more than predicting the majority class would."""

import numpy as np
import pytest

from driftwake.records import Feature, Label
from tests.pipeline.streams import run


@pytest.mark.parametrize("timeout", [150, 600, 1800])
def test_the_blend_never_predicts_the_opposite_and_recovers(timeout):
    points, silent = np.random.default_rng(0).normal(size=(13_000, 2)), range(3000, 8000)
    clicked, records = points.sum(axis=1) > 0.5, []
    for now, (x, y) in enumerate(points.tolist()):
        records.append(Feature(str(now), {"x": x, "y": y}, None, 0, 1000 * now))
        if now >= 20 and clicked[now - 20] and now not in silent:
            records.append(Label(str(now - 20), "click", None, 0, 1000 * now))
    _, output = run(records, learner="blend", default_label="none", label_timeout=1000 * timeout)

    right = (np.array(output.predictions.labels) == "click") == clicked
    gains = np.convolve(right.astype(int) - ~clicked, np.ones(500) / 500, "valid")[silent.start :]
    assert gains.min() > -0.03
    assert right[-500:].mean() > 0.95
