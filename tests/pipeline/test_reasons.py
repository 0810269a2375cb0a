"""The reasons of alerts, in a task and from a model file."""

from functools import cache
from itertools import product
from random import Random

import numpy as np
import pytest

import driftwake
from benchmarks.reasons import exact_shapley
from driftwake.files.model_file import ModelFile, PartitionModel, settings_of, write_model_file
from driftwake.formats.config import FormatConfig
from driftwake.learning.learner import Column
from driftwake.learning.reasons.shapley import estimate_shapley
from driftwake.learning.reasons.typical import Encoded, Sample
from driftwake.pipeline.task import Task
from driftwake.records import Feature, Label
from tests.pipeline.streams import drain, feed, numbered, store
from tests.simulation.streams import task_config

LEARNERS = "blend", "diwe", "dela"


def payments(rows, delay=20, terminals=60):
    """Records in order, and each payment's causes. Two terminals are bad, and so is a large amount or a word."""
    random, records, causes = Random(0), [], []
    for row in range(rows):
        terminal, amount, word = random.randrange(terminals), random.gauss(50, 10), random.random() < 0.02
        amount += 100 * (random.random() < 0.03)
        note = f"please {'hurry' if word else random.choice(['wait', 'call', 'ring'])} {random.randrange(999)} thanks"
        features = {"terminal": f"t{terminal}", "amount": amount, "noise": random.random(), "note": note}
        causes.append(["amount"] * (amount > 100) + ["terminal"] * (terminal < 2) + ["note"] * word)
        records += [
            Feature(str(row), features, None, 0, row),
            Label(str(row), "fraud" if causes[-1] else "ok", None, 0, row + delay),
        ]
    return numbered(sorted(records, key=lambda record: record.timestamp)), causes


def settings(learner="blend", **decision):
    quiet = {"confirmed_flags": False, "below_alpha_flags": False, "buffer_size": 300}
    return task_config(learner=learner, positive_class="fraud", **quiet, **decision)


def run(records, config):
    feed(task := Task(config, 0, 1), records)
    return task, drain(task).predictions.records()


@cache
def blend_run():
    records, causes = payments(5000)
    return run(records, settings(threshold=0.5))[1], causes


@pytest.mark.parametrize("cause", ["amount", "terminal", "note"])
def test_the_true_cause_comes_first_for_a_number_an_id_and_a_text(cause):
    predictions, causes = blend_run()
    firsts = [one.reasons[0].name for one in predictions[2500:] if one.reasons and causes[int(one.id)] == [cause]]
    assert len(firsts) >= 20
    assert firsts.count(cause) >= 0.9 * len(firsts)


def test_alerts_alone_have_reasons_and_those_are_the_strongest_first():
    for one in blend_run()[0]:
        assert (one.reasons is not None) == (one.label == "fraud")
        contributions = [reason.contribution for reason in one.reasons or ()]
        assert len(contributions) <= 3 and min(contributions, default=1) > 0
        assert contributions == sorted(contributions, reverse=True)
        assert {reason.name for reason in one.reasons or ()} <= {"terminal", "amount", "noise", "note"}


def test_without_a_threshold_there_are_none_and_the_probabilities_are_the_same():
    predictions = run(payments(5000)[0][:3000], settings())[1]
    assert {(one.reasons, one.threshold) for one in predictions} == {(None, None)}
    assert [one.probabilities for one in predictions] == [
        one.probabilities for one in blend_run()[0][: len(predictions)]
    ]


@pytest.mark.parametrize("learner", [*LEARNERS, "diwe-paper"])
def test_reasons_are_the_same_in_any_batches_and_across_restarts(learner):
    records, chosen = payments(150 if learner == "diwe-paper" else 700)[0], settings(learner, alert_rate=0.1)
    expected = run(records, chosen)[1]
    task, entries, found = Task(chosen, 0, 1), {}, []
    for number, start in enumerate(range(0, len(records), 230)):
        feed(task, records[start : start + 230])
        found += drain(task, limit=41).predictions.records()
        task = Task.restore(chosen, 0, 1, dict(store(entries, task.changes(snapshot=number % 3 == 1))))
    assert found == expected
    assert any(one.reasons for one in found)


def test_a_stored_model_gives_reasons_as_soon_as_a_threshold_is_set():
    records = payments(1200)[0]
    task = run(records[:2000], settings())[0]
    feed(task := Task.restore(settings(threshold=0.5), 0, 1, store({}, task.changes(snapshot=True))), records[2000:])
    alerts = [one for one in drain(task).predictions.records() if one.label == "fraud"]
    assert alerts and all(one.reasons for one in alerts)


@pytest.mark.parametrize("learner", ["blend", "dela"])
def test_a_column_that_is_retired_leaves_the_others_their_names(learner):
    random, records = Random(0), []
    for row in range(3000):
        # A number that moves far from its origin is given a new column, after the others.
        features = {"a_moves": random.random() + 1e12 * (row > 300), "b_noise": random.random()}
        features["c_cause"] = random.random()
        label = "fraud" if features["c_cause"] > 0.9 else "ok"
        records += [Feature(str(row), features, None, 0, row), Label(str(row), label, None, 0, row)]
    task, predictions = run(numbered(records), settings(learner, threshold=0.5))
    columns = task.learn_stage.model.encoder.features.columns
    assert [column.name for column in columns] == ["b_noise", "c_cause", "a_moves"]
    firsts = [one.reasons[0].name for one in predictions[300:] if one.reasons]
    assert firsts.count("c_cause") > 0.95 * len(firsts) > 150


def export(path, task, chosen):
    stored = settings_of(chosen.learner, chosen.decision, FormatConfig())
    write_model_file(
        path, ModelFile("test", "partitioned", 1, stored, [PartitionModel.of(0, task.learn_stage, 0, task.cutoff)])
    )
    return driftwake.load(path)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_loaded_model_gives_the_workers_next_alert_and_its_reasons(learner, tmp_path):
    chosen, features = settings(learner, alert_rate=0.1), {"terminal": "t7", "amount": 150.0, "noise": 0.5}
    task = run(payments(900)[0], chosen)[0]
    model = export(tmp_path / "model", task, chosen)
    feed(task, [Feature("next", features, None, 900, 1000)])
    (alert,) = drain(task).predictions.records()
    assert (alert.label, alert.reasons[0].name) == (model.predict_one(features), "amount") == ("fraud", "amount")
    assert model.thresholds[0] == pytest.approx(alert.threshold, rel=0.07, abs=1e-8)
    assert model.reasons_one(features) == model.reasons([{"amount": 50}, features])[1] == alert.reasons


def test_a_model_file_without_a_threshold_says_why_it_has_no_reasons(tmp_path):
    model = export(tmp_path / "model", run(payments(50)[0], settings("diwe"))[0], settings("diwe"))
    with pytest.raises(ValueError, match="without threshold or alert_rate"):
        model.reasons_one({"amount": 1})


def test_the_estimate_is_exact_where_features_interact_in_pairs():
    pairs, every = np.random.default_rng(0).normal(size=(6, 6)), np.array(list(product([False, True], repeat=6)))

    def score(coalitions):
        return ((coalitions @ pairs) * coalitions).sum(axis=1)

    (values,) = estimate_shapley([6], lambda asked: score(asked[0]))
    assert list(values.values()) == pytest.approx(exact_shapley(score(every), every))


def test_the_largest_of_many_features_are_found_with_few_scores():
    weights, sizes = np.random.default_rng(0).normal(0, 0.01, 2000), []
    weights[[7, 900, 1999]] = 3, 2, 1

    def score(asked):
        sizes.append(len(asked[1]))
        return asked[1] @ weights

    nothing, values = estimate_shapley([0, 2000], score)
    assert nothing == {}
    assert sorted(values, key=values.get)[-3:] == [1999, 900, 7]
    assert sum(sizes) < 200


def test_the_typical_record_has_the_median_of_a_number_and_the_most_frequent_category():
    columns = [Column("amount", None, 0), Column("rare", None, 0), *(Column("shop", name, 0) for name in "abc")]
    rows = [[5, np.nan, 0, 1, 0], [900, np.nan, 1, 0, 0], [7, 1, 0, 1, 0]]
    sample = Sample([Encoded.of(np.array(row, float), np.zeros(0, np.int16)) for row in rows])
    np.testing.assert_equal(sample.typical(columns).numbers(5), [7, np.nan, 0, 1, 0])
