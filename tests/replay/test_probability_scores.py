"""A replay's ROC AUC, average precision and log loss are those of the predictions that it wrote."""

import random

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.replay.pages import Page
from tests.replay.tables import as_csv


def table(names, weights):
    chance = random.Random(0)
    drawn = chance.choices(range(len(names)), weights, k=1500)
    return [{"x": chance.gauss(1.5 * number, 1), "label": names[number]} for number in drawn]


def shown(result):
    """The words of the terminal and of the report."""
    return " ".join(result.stdout.split()), Page(result.report).words


def test_the_rarer_of_two_classes_is_scored_over_all_partitions_and_named_as_text(replay):
    rare = "<i>[/b]"
    rows = table(["ok", rare], [20, 1])
    result = replay(as_csv(rows), "--partitions", 3, "--label-delay", 20)
    given = {int(one["id"]): one["probabilities"].get(rare, 0) for one in result.records("predictions")}
    pair = [row["label"] == rare for row in rows], [given[row] for row in range(len(rows))]
    summary = result.summary
    overall = summary["probability_scores"]["overall"]
    assert (overall["target"], overall["positive_class"], overall["labelled"]) == ("rarer_class", rare, 1500)
    assert overall["roc_auc"] == summary["classes"][rare]["roc_auc"] == pytest.approx(roc_auc_score(*pair), abs=0.002)
    assert overall["average_precision"] == pytest.approx(average_precision_score(*pair), abs=0.005)
    assert overall["log_loss"] == pytest.approx(summary["log_loss"], abs=1e-6)
    by_class = [one["average_precision"] for one in summary["classes"].values()]
    assert summary["average_precision"] == pytest.approx(sum(by_class) / 2)
    for text in shown(result):
        assert f"ROC AUC of {rare}" in text and f"{overall['average_precision']:.3f}" in text
        assert f"The positive class is {rare!r} (the rarer of the two" in text
    assert "<i>[" not in result.report


def test_many_classes_get_both_averages(replay):
    result = replay(as_csv(table("abcd", [9, 3, 2, 1])))
    macro, micro = result.summary["roc_auc"], result.summary["probability_scores"]["overall"]["roc_auc"]
    terminal, page = shown(result)
    assert f"ROC AUC, macro average {macro:.3f}" in terminal and f"ROC AUC, micro average {micro:.3f}" in terminal
    assert f"{macro:.3f}" in page and f"{micro:.3f}" in page and macro < micro
