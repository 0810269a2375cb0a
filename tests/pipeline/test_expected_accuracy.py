"""Expected accuracy, from a whole task."""

import random
from dataclasses import replace

import numpy as np
import pytest

from driftwake.drift.config import FlagConfig
from driftwake.pipeline.batches import CERTAIN
from driftwake.pipeline.expected_accuracy import AccuracyEstimator, ExpectedAccuracy
from driftwake.pipeline.output import Output
from driftwake.pipeline.status import describe
from driftwake.pipeline.task import Task
from driftwake.state.manifest import drop_model
from tests.pipeline.streams import config, drain, feature, feed, label, numbered, side_of, store


def settings(**decision):
    return replace(config(**decision), flags=FlagConfig(confirmed_flags=False, below_alpha_flags=False))


def stream(rows, labelled=None, hard=lambda row: row % 2, flipped=lambda row: False, delay=20):
    """The records and the true classes. Easy rows have the class of the sign of x, and hard ones a random class."""
    chance, records, truth = random.Random(1), [], []
    for row in range(rows):
        yes = chance.random() < 0.5
        records.append(feature(row, row, chance.uniform(-1, 1) + (0 if hard(row) else 9 if yes else -9)))
        truth.append("yes" if yes != flipped(row) else "no")
        if labelled is None or row < labelled:
            records.append(label(row, row + delay, truth[-1]))
    return numbered(sorted(records, key=lambda record: (record.timestamp, side_of(record)))), truth


def run(records, **decision):
    task = Task(settings(**decision), 0, 1)
    feed(task, records)
    return task, drain(task)


def real_accuracy(output, truth):
    """Over the last 1,000 predictions."""
    return np.mean(np.array(output.predictions.labels[-1000:]) == truth[-1000:])


@pytest.mark.parametrize("decision", [{}, {"positive_class": "yes", "threshold": 0.1}], ids=["likeliest", "threshold"])
def test_it_follows_traffic_that_gets_harder_with_no_new_label(decision):
    records, truth = stream(4000, labelled=3000, hard=lambda row: row % 2 or row >= 3000)
    task, output = run(records, **decision)
    found = task.status().expected_accuracy
    assert found.latest == pytest.approx(real_accuracy(output, truth), abs=0.1)
    assert found.labelled_expected == pytest.approx(found.labelled_real, abs=0.04) and found.labelled_real > 0.7
    assert found.caveats == []


def test_it_cannot_see_a_change_of_label_and_says_so_once_the_labels_come():
    records, truth = stream(3000, hard=lambda row: False, flipped=lambda row: row >= 2000, delay=1000)
    before_labels = [record for record in records if record.timestamp < 3000]
    task, output = run(before_labels)
    assert task.status().expected_accuracy.latest > 0.95 and real_accuracy(output, truth) < 0.05
    feed(task, records[len(before_labels) :])
    drain(task)
    found = task.status().expected_accuracy
    assert found.error > 0.9 and found.caveats == ["recent_error"]


def test_records_with_no_prediction_count_for_nothing():
    task, output = run(numbered([feature("a", 0), feature("b", 0), label("a", 1)]))
    assert output.expected == [0, 0]
    assert task.status().expected_accuracy == ExpectedAccuracy(caveats=["few_labels"])


def test_an_open_episode_is_a_caveat_unless_a_region_only_fell_silent():
    def caveats(*causes):
        return AccuracyEstimator().summary(causes).caveats

    assert caveats("stopped_arriving") == ["few_labels"]
    assert caveats("input_changed", "label_changed") == ["few_labels", "label_changed", "input_changed"]


def test_batches_and_restarts_change_nothing():
    records, _ = stream(700)
    whole, wanted = run(records)
    task, entries, output = Task(settings(), 0, 1), {}, Output()
    for start in range(0, len(records), 171):
        feed(task, records[start : start + 171])
        drain(task, 13, into=output)
        task = Task.restore(settings(), 0, 1, dict(store(entries, task.changes())))
    assert output.expected == wanted.expected
    assert describe(entries).expected_accuracy == whole.status().expected_accuracy
    raw = [round(CERTAIN * max(given.values(), default=0)) for given in wanted.predictions.probabilities]
    assert wanted.expected != raw


def test_a_new_model_is_not_judged_by_the_predictions_of_a_dropped_one():
    records, _ = stream(600, delay=300)
    early = [record for record in records if record.timestamp < 600]
    task, _ = run(early)
    entries = store({}, task.changes())
    task = Task.restore(settings(), 0, 1, store(entries, drop_model(entries)))
    feed(task, [*records[len(early) :], feature("new", 900)])
    output = drain(task)
    assert task.status().expected_accuracy.labelled_real is None
    assert output.expected == [round(CERTAIN * max(output.predictions.probabilities[0].values()))]
