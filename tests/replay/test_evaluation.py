"""Scores, against scikit-learn's."""

import numpy as np
import pytest
from msgspec import defstruct
from sklearn import metrics

from driftwake.batches import PredictionBatch
from driftwake.pipeline.batches import ScoredBatch
from driftwake.pipeline.config import DecisionConfig, TaskConfig
from driftwake.pipeline.output import Output
from driftwake.probabilities import Probabilities
from driftwake.records import DriftEvent
from driftwake.replay.episodes import MAX_EPISODES
from driftwake.replay.evaluation import Tally
from driftwake.replay.history import MAX_WINDOWS, History

CLASSES = ["a", "b", "rare"]
Scored = defstruct(
    "Scored",
    [
        *("label", "predicted", "probabilities", "last_label", "majority", "timestamp", "delay"),
        *(("score", float | None, None), ("expected", int, 0), ("order", int, 0), ("user_alert", bool, False)),
    ],
)
"""One row of a `ScoredBatch`."""


def examples(size):
    random = np.random.default_rng(1)
    proba = random.dirichlet([2, 1, 0.2], size)
    labels = [CLASSES[random.choice(3, p=row)] for row in proba]
    return [
        Scored(label, CLASSES[row.argmax()], dict(zip(CLASSES, row.tolist(), strict=True)), last, "a", time, time % 100)
        for time, (label, last, row) in enumerate(zip(labels, [None, *labels], proba, strict=False))
    ]


def history_of(scored, step, positive_class=None):
    history = History(TaskConfig(decision=DecisionConfig(positive_class=positive_class)), len(scored), len(scored))
    for start in range(0, len(scored), step):
        batch = ScoredBatch.of(scored[start : start + step])
        batch.probabilities = list(map(Probabilities.of, batch.probabilities))
        predictions = PredictionBatch(*[[None] * len(batch)] * len(PredictionBatch.__struct_fields__))
        predictions.labels, predictions.timestamps = batch.predicted, batch.timestamps
        predictions.probabilities = batch.probabilities
        history.add({0: Output(predictions=predictions, scored=batch, expected=batch.expected)})
    history.finish()
    return history


def assert_agrees(scores, scored):
    truth, predicted = [one.label for one in scored], [one.predicted for one in scored]
    proba = np.array([list(one.probabilities.values()) for one in scored])
    accuracy, repeating = (
        metrics.accuracy_score(truth, predicted),
        np.mean([one.label == one.last_label for one in scored]),
    )
    assert scores.accuracy == pytest.approx(accuracy)
    assert scores.kappa == pytest.approx(metrics.cohen_kappa_score(truth, predicted))
    assert scores.kappa_temporal == pytest.approx((accuracy - repeating) / (1 - repeating))
    assert scores.majority_accuracy == pytest.approx(truth.count("a") / len(truth))
    assert scores.log_loss == pytest.approx(metrics.log_loss(truth, proba, labels=CLASSES))
    by_class = zip(
        *metrics.precision_recall_fscore_support(truth, predicted, labels=CLASSES, zero_division=0), strict=True
    )
    for name, column, wanted in zip(CLASSES, proba.T, by_class, strict=True):
        own = scores.classes[name]
        assert (own.precision or 0, own.recall, own.f1, own.support) == pytest.approx(wanted)
        ranked = metrics.average_precision_score(np.array(truth) == name, column)
        assert own.average_precision == pytest.approx(ranked, abs=0.005)
        assert own.roc_auc == pytest.approx(metrics.roc_auc_score(np.array(truth) == name, column), abs=0.002)
    assert scores.roc_auc == pytest.approx(metrics.roc_auc_score(truth, proba, multi_class="ovr"), abs=0.002)


@pytest.mark.parametrize("step", [37, 5000])
def test_overall_and_windowed_scores_are_scikit_learns_in_any_batches(step):
    scored = examples(3050)
    history = history_of(scored, step)
    assert_agrees(history.total.evaluate(), scored)
    assert [window.scores.labelled for window in history.windows] == [100] * 30 + [50]
    assert_agrees(history.windows[7].scores, scored[700:800])


def test_average_precision_is_of_the_positive_class_or_else_the_mean():
    total = history_of(examples(500), 500).total
    each = {name: scores.average_precision for name, scores in total.evaluate().classes.items()}
    assert history_of(examples(500), 500, "rare").total.evaluate().average_precision == each["rare"]
    assert total.evaluate().average_precision == pytest.approx(sum(each.values()) / 3)


def test_a_class_that_appears_late_is_ranked_against_the_examples_before_it():
    early = [Scored("a", "a", {"a": 1.0}, None, None, 0, 0)] * 150
    pairs = [("b", 0.0), ("b", 0.9), ("a", 0.6), ("b", 0.3), ("a", 0.1)]
    late = [
        Scored(label, "a", {"a": 1 - probability, "b": probability}, None, None, 0, 0) for label, probability in pairs
    ]
    wanted = metrics.average_precision_score(
        [one.label == "b" for one in early + late], [one.probabilities.get("b", 0) for one in early + late]
    )
    assert history_of(early + late, 50, "b").total.evaluate().average_precision == pytest.approx(wanted)


def test_a_class_keeps_its_scores_while_thousands_of_others_come_and_go():
    real, scored = examples(3500), []
    for row, one in enumerate(real):
        junk = f"junk {row}"
        scored += one, Scored(junk, "a", {junk: 0.0, "rare": 0.1, "b": 0.2, "a": 0.7}, None, None, row, 0)
    total = history_of(scored, 700, "rare").total
    scores, truth = total.evaluate(), [one.label == "rare" for one in scored]
    assert len(scores.classes) <= 2000 and len(total.confusion) < 2020
    assert (scores.labelled, scores.accuracy) == (7000, sum(one.label == one.predicted for one in scored) / 7000)
    wanted = metrics.roc_auc_score(truth, [one.probabilities["rare"] for one in scored])
    assert scores.roc_auc == pytest.approx(wanted, abs=0.003)


def test_no_prediction_is_wrong_but_has_no_loss():
    scored = [Scored("a", None, {}, None, None, 0, 0), Scored("a", "a", {"a": 0.8, "b": 0.2}, "a", "a", 1, 0)]
    scores = history_of(scored, 2).total.evaluate()
    assert (scores.accuracy, scores.log_loss) == (0.5, pytest.approx(-np.log(0.8)))


def test_scores_of_nothing_are_undefined():
    scores = Tally(DecisionConfig()).evaluate()
    assert (scores.accuracy, scores.kappa, scores.log_loss, scores.average_precision) == (None,) * 4


def test_delays_are_summarised_by_their_quantiles():
    delays = history_of(examples(1000), 300).delays.summary()
    assert (delays.median, delays.p95, delays.longest) == (pytest.approx(49, abs=1), pytest.approx(94, abs=1), 99)


@pytest.mark.parametrize("expected", [0, 20_001, 10**9 + 1])
def test_windows_are_few_however_long_the_stream(expected):
    assert History(TaskConfig(), expected, 0).window_size * MAX_WINDOWS >= expected


def test_only_the_largest_episodes_are_kept():
    history = History(TaskConfig(), 0, 0)
    sizes = np.random.default_rng(1).permutation(3 * MAX_EPISODES).tolist()
    for number, size in enumerate(sizes):
        events = [
            DriftEvent(kind, 0, number, "", 0, 0, count, {}, [], None, None, [], "", number)
            for kind, count in (("started", 1), ("ended", size))
        ]
        history.add({0: Output(events=events)})
    kept = [episode.event.count for episode in history.episodes.largest(0)]
    assert len(kept) == MAX_EPISODES
    assert set(sorted(sizes)[-MAX_EPISODES:]) == set(kept)


def test_many_large_episodes_of_one_cause_never_push_out_those_of_another():
    history = History(TaskConfig(), 0, 0)
    for number, (cause, size) in enumerate([("label_changed", 1), *[("input_changed", 1000)] * 2 * MAX_EPISODES]):
        event = DriftEvent("started", 0, number, "", 0, 0, size, {}, [], None, None, [], "", number, cause)
        history.add({0: Output(events=[event])})
    assert [episode.cause for episode in history.episodes.largest(0)].count("label_changed") == 1
    counts = history.episodes.causes["input_changed"]
    assert counts.episodes == counts.open == 2 * MAX_EPISODES
