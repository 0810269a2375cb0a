"""ROC AUC, average precision and log loss, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from driftwake.pipeline.probability_scores import ProbabilityCounts, ProbabilitySummary, summarise_counts
from driftwake.pipeline.ranking import no_ranks, pack_ranks, ranking_scores, unpack_ranks
from driftwake.pipeline.status import describe
from driftwake.pipeline.task import Task
from driftwake.probabilities import NO_PROBABILITIES, Probabilities, probability_rows
from driftwake.state.changelog import pack
from tests.pipeline.streams import config, drain, drifting, feed, run, store


def examples(size, shares, seed=0):
    """Labels, and calibrated probabilities of classes that have about these shares."""
    random, names = np.random.default_rng(seed), list(shares)
    odds = np.array(list(shares.values())) * random.lognormal(0, 1.2, (size, len(names)))
    matrix = odds / odds.sum(axis=1, keepdims=True)
    drawn = (matrix.cumsum(axis=1) > random.random((size, 1))).argmax(axis=1)
    return [names[column] for column in drawn], probability_rows(names, matrix)


def counted(labels, given, positive=None, step=5000):
    counts = ProbabilityCounts(positive)
    for start in range(0, len(labels), step):
        counts.update(labels[start : start + step], given[start : start + step])
    return counts


def assert_agrees(scores, labels, given, name):
    truth, of_class = [label == name for label in labels], [one.get(name, 0) for one in given]
    assert (scores.labelled, scores.positive_class, scores.positives) == (len(labels), name, sum(truth))
    assert scores.roc_auc == pytest.approx(metrics.roc_auc_score(truth, of_class), abs=0.001)
    assert scores.average_precision == pytest.approx(metrics.average_precision_score(truth, of_class), abs=0.003)
    of_label = [max(one.get(label, 0), 1e-15) for label, one in zip(labels, given, strict=True) if one]
    assert scores.log_loss == pytest.approx(-np.log(of_label).mean(), abs=1e-6)


@pytest.mark.parametrize("shares", [{"ok": 1, "fraud": 0.001}, {"fraud": 0.5, "ok": 1}])
def test_of_two_classes_the_rarer_is_scored(shares):
    stream = examples(30_000, shares)
    overall = counted(*stream).summary().overall
    assert overall.target == "rarer_class"
    assert_agrees(overall, *stream, "fraud")


@pytest.mark.parametrize("shares", [{"a": 1, "b": 0.1}, {"b": 0.1, "a": 1, "c": 1}])
def test_the_positive_class_is_scored_against_the_rest_however_common(shares):
    stream = examples(3000, shares)
    overall = counted(*stream, "a").summary().overall
    assert overall.target == "positive_class"
    assert_agrees(overall, *stream, "a")


def test_many_classes_are_scored_by_the_micro_average():
    names = [f"class {number:02}" for number in range(40)]
    labels, given = examples(2500, dict.fromkeys(names, 1))
    given[:300] = [NO_PROBABILITIES] * 100 + examples(200, dict.fromkeys(names[5:9], 1))[1]
    overall = counted(labels, given).summary().overall
    truth, matrix = np.array(labels)[:, None] == names, np.array([[one.get(n, 0) for n in names] for one in given])
    wanted = [
        score(truth, matrix, average="micro") for score in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    assert (overall.target, overall.positive_class) == ("micro_average", None)
    assert [overall.roc_auc, overall.average_precision] == pytest.approx(wanted, abs=0.001)
    assert overall.log_loss == pytest.approx(-np.log(matrix[truth][100:].clip(1e-15)).mean(), abs=1e-6)


def starting_stream():
    """No prediction at first, then a model of one class, then of two, and then of the same two in the other order."""
    first, second = examples(900, {"no": 1, "yes": 0.2}), examples(900, {"yes": 0.2, "no": 1}, seed=1)
    given = [NO_PROBABILITIES] * 150 + [Probabilities.of({"no": 1})] * 150 + first[1][300:] + second[1]
    return first[0] + second[0], given


@pytest.mark.parametrize("positive", [None, "yes"])
def test_a_class_that_the_model_did_not_have_was_given_nothing(positive):
    assert_agrees(counted(*starting_stream(), positive).summary().overall, *starting_stream(), "yes")


@pytest.mark.parametrize("positive", [None, "yes"])
def test_batches_change_no_stored_byte(positive):
    parts = starting_stream(), examples(700, {"no": 1, "yes": 1, "odd": 1}), examples(2600, {"no": 1, "yes": 0.01})
    labels, given = ([one for part in parts for one in part[column]] for column in (0, 1))
    assert len({pack(counted(labels, given, positive, step)) for step in (7, 1000, 1001, 10_000)}) == 1


def test_recent_scores_reach_back_far_enough_to_hold_positives():
    common = examples(5400, {"no": 1, "yes": 0.5})
    assert_agrees(counted(*common).summary().recent, common[0][4000:], common[1][4000:], "yes")
    labels = (["no"] * 499 + ["yes"]) * 120
    given = examples(len(labels), {"no": 1, "yes": 0.002})[1]
    assert_agrees(counted(labels, given).summary().recent, labels[25_000:], given[25_000:], "yes")


def test_recent_scores_move_on_when_the_positives_stop():
    counts = counted(*examples(1000, {"no": 1, "yes": 1}), "yes")
    counts.update(["no"] * 100_000, [Probabilities.of({"no": 0.9, "yes": 0.1})] * 100_000)
    recent = counts.summary().recent
    assert (recent.labelled, recent.positives, recent.roc_auc, recent.average_precision) == (100_000, 0, None, None)


def test_junk_classes_leave_the_state_small_and_then_the_recent_scores():
    two, junk = {"no": 1, "yes": 0.3}, {f"junk {number}": 0.001 for number in range(1100)}
    counts = counted(*examples(2000, two))
    counts.update(*examples(1100, two | junk))
    assert counts.summary().recent.target == "micro_average" and len(pack(counts)) < 10_000
    labels, given = examples(2400, two, seed=1)
    counts.update(labels, given)
    assert_agrees(counts.summary().recent, labels[900:], given[900:], "yes")


def test_partitions_add_up_to_the_scores_of_all_their_examples():
    one, other = examples(1700, {"no": 1, "yes": 0.02}), examples(1200, {"yes": 1.5, "no": 1}, seed=1)
    assert counted(*other).summary().overall.positive_class == "no"
    overall = summarise_counts([counted(*one), ProbabilityCounts(), counted(*other)]).overall
    assert_agrees(overall, one[0] + other[0], one[1] + other[1], "yes")
    assert summarise_counts([counted(*one, "yes"), counted(*other, "no")]) == ProbabilitySummary()


def test_counts_of_any_size_are_stored_and_scored():
    ranks = no_ranks()
    ranks[0, 10], ranks[0, 30], ranks[1, 20] = 3 * 2**40, 2**40, 2**40
    assert ranking_scores(unpack_ranks(pack_ranks(ranks))) == (0.75, 0.5)


def test_a_task_scores_what_it_published_across_restarts():
    records, entries = drifting(1500), {}
    task = Task(config(), 0, 1)
    for start in range(0, len(records), 700):
        feed(task, records[start : start + 700])
        drain(task, 90)
        task = Task.restore(config(), 0, 1, dict(store(entries, task.changes())))
    whole, output = run(records)
    assert describe(entries).probability_scores == whole.status().probability_scores
    published = {one.id: one.probabilities for _, one in output.predictions}
    labels, given = zip(*[(one.label, published[one.id]) for _, one in output.outcomes], strict=True)
    assert_agrees(task.status().probability_scores.overall, labels, given, "down")


@pytest.mark.parametrize(("positive_class", "kept"), [("up", 50), ("down", 0), (None, 0)])
def test_the_scores_start_again_for_another_positive_class(positive_class, kept):
    entries = store({}, run(drifting(50), positive_class="up")[0].changes())
    task = Task.restore(config(positive_class=positive_class), 0, 1, entries)
    assert task.status().probability_scores.overall.labelled == kept
