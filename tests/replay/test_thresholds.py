"""The table of thresholds, the precision-recall curve and calibration, against scikit-learn and a second run."""

import numpy as np
import pytest
from sklearn import metrics

from driftwake.durations import DAY
from driftwake.replay.covered_time import CoveredTime
from driftwake.replay.threshold_counts import ThresholdCounts, as_decimal
from driftwake.replay.threshold_parts import ThresholdParts
from tests.replay.pages import Page
from tests.replay.tables import as_csv, payments, two_classes

TIMED = "--id", "id", "--time", "time", "--label-delay", "1h"
FRAUD = "--positive-class", "fraud"
FIGURES = "alerts", "share", "alerts_per_day", "precision", "recall"


def swept(scores, truth):
    counts = ThresholdCounts()
    for part in np.array_split(np.arange(len(scores)), 3):
        counts.add_predictions(scores[part], part * DAY // 100, scores[part] > 0.5)
        counts.add_labels(scores[part], truth[part], scores[part] > 0.5)
    return counts.summary("yes", 0)


def assert_agrees(points, scores, truth):
    """Each point's precision and recall are scikit-learn's at its threshold."""
    assert points
    precisions, recalls, thresholds = metrics.precision_recall_curve(truth, np.nan_to_num(scores, nan=-1))
    for threshold, *found in points:
        at = thresholds.searchsorted(threshold)
        assert found == pytest.approx([precisions[at], recalls[at]])


@pytest.mark.parametrize("centre", [-12, -6, 9])
def test_rows_are_short_decimals_near_their_shares_wherever_the_scores_lie(centre):
    chance = np.random.default_rng(1)
    log_odds = chance.normal(0, 2, 50_000)
    scores, truth = 1 / (1 + np.exp(-log_odds - centre)), chance.logistic(6, 1, 50_000) < log_odds
    found = swept(scores, truth)
    assert [row.share for row in found.table] == pytest.approx([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2], 0.06)
    for row in found.table:
        typed = as_decimal(row.threshold)
        assert len(typed.lstrip("0.").lstrip("9")) <= 3 and row.alerts == (scores >= float(typed)).sum()
        assert row.alerts_per_day == pytest.approx(row.alerts / 500)
    assert_agrees([(one.threshold, one.precision, one.recall) for one in (*found.table, *found.curve)], scores, truth)
    assert found.curve[0].recall < 0.02 and found.curve[-1].recall == 1 and len(found.curve) < 120


def test_tied_scores_give_each_row_once_and_a_score_on_a_threshold_meets_it():
    scores = np.repeat([1, 0.3, 0.07, 0, np.nan], [30, 70, 150, 750, 10])
    truth = np.arange(len(scores)) % 20 == 0
    found = swept(scores, truth)
    assert [(row.threshold, row.alerts) for row in found.table] == [(1, 30), (0.3, 100), (0.07, 250)]
    assert_agrees([(row.threshold, row.precision, row.recall) for row in found.table], scores, truth)
    assert (found.predictions, found.labelled) == (1000, 1010)


def test_calibration_bins_hold_every_example_and_none_is_tiny():
    chance = np.random.default_rng(1)
    scores = np.append(chance.beta(0.2, 8, 3000), [0, 1])
    truth = chance.random(len(scores)) < scores / 2
    bins = swept(scores, truth).calibration
    assert sum(one.examples for one in bins) == len(scores) and min(one.examples for one in bins) >= 30 < 5 * len(bins)
    for one in bins:
        own = (scores >= one.low) & ((scores < one.high) | (one.high == 1))
        assert (one.examples, one.positives) == (own.sum(), truth[own].sum())
        assert one.mean_score == pytest.approx(scores[own].mean(), abs=1e-9)


def test_stray_timestamps_do_not_dilute_alerts_a_day():
    covered, start = CoveredTime(), 20_000 * DAY
    covered.add(np.array([-1, 5, start + 365 * DAY, 2**62]))
    covered.add(start + np.arange(1000) * DAY // 100)
    assert covered.days() == 10


@pytest.mark.parametrize(("step", "times", "days"), [(DAY, 2, 2), (7 * DAY, 3, 21), (DAY // 24, 12, 0.5)])
def test_a_date_or_an_hour_lasts_until_the_next(step, times, days):
    covered = CoveredTime()
    for number in reversed(range(times)):
        covered.add(np.full(50, 20_000 * DAY + number * step))
    assert covered.days() == days


def test_a_date_that_began_among_the_rows_left_out_counts_by_its_share():
    before, covered = CoveredTime(), CoveredTime()
    before.add(np.full(75, DAY))
    covered.add(np.repeat([DAY, 2 * DAY], [25, 100]))
    assert covered.days(before) == 1.25


def test_a_young_models_scores_are_left_out_however_few_rows_have_labels_yet():
    """The first 2 of 20 parts have no scores and the next 2 have high ones. The last 9 have no labels."""
    parts, counts = np.arange(20).repeat(100), ThresholdParts()
    scores = np.select([parts < 2, parts < 4], [np.nan, 0.9], np.tile(np.arange(100) / 1000, 20))
    counts.add_predictions(parts, scores, parts, scores > 0.5)
    assert counts.end_of_start() == 0
    counts.add_labels(parts[:1100], scores[:1100], scores[:1100] > 0.09, scores[:1100] > 0.5)
    assert counts.end_of_start() == 5
    found = counts.since(5).summary("yes", 500)
    assert (found.predictions, found.labelled) == (1500, 600)
    assert (found.table[0].threshold, found.table[0].share) == (0.099, 0.01)


@pytest.mark.parametrize(
    "flags", [["--partitions", 2], ["--partitions", 3, "--topology", "shared", "--join-sample", 0.5]], ids=str
)
def test_a_threshold_from_the_table_gives_what_its_row_promised(replay, flags):
    """There are three classes, and some rows never get a label."""
    table = as_csv(payments(1200, others=("ok", "refund")))
    first = replay(table, *TIMED, *FRAUD, "--exclude", "risk", "--alert-rate", 0.05, *flags, learner="blend")
    thresholds = first.summary["thresholds"]
    row = min(thresholds["table"], key=lambda row: abs(row["share"] - 0.1))
    typed = as_decimal(row["threshold"])
    assert f" {typed} " in first.stdout and f"<td>{typed}</td>" in first.report
    assert thresholds["labelled"] < 0.9 * thresholds["predictions"] and 0 < row["precision"] < 1

    assert 300 <= thresholds["left_out"] <= 500
    for text in first.stdout, Page(first.report).words:
        assert f"leave out the first {thresholds['left_out']} rows, until 2023-11-1" in text

    flags = [*flags, "--exclude", "risk", "--threshold", typed, "--outcomes"]
    second = replay(table, *TIMED, *FRAUD, *flags, learner="blend")
    later = {f"p{number}" for number in range(thresholds["left_out"], 1200)}
    alerts = {one["id"] for one in second.records("predictions") if one["label"] == "fraud"}
    labels = {one["id"]: one["label"] for one in second.records("outcomes") if one["label"] and one["id"] in later}
    count, hits = len(alerts & later), sum(labels.get(id) == "fraud" for id in alerts)
    precision, recall = hits / len(alerts & {*labels}), hits / [*labels.values()].count("fraud")
    got = [count, count / len(later), count * 288 / len(later), precision, recall]
    assert [row[name] for name in FIGURES] == pytest.approx(got)
    whole, scores = second.summary["thresholds"]["whole_run"], second.summary["classes"]["fraud"]
    assert (whole["alerts"], whole["precision"], whole["recall"]) == (
        len(alerts),
        scores["precision"],
        scores["recall"],
    )
    assert second.summary["thresholds"]["operating_point"] == row
    assert len(Page(second.report).of_class("run")) == 1 and "this run" in second.stdout


@pytest.mark.parametrize("topology", ["partitioned", "shared"])
def test_the_users_model_is_judged_on_the_same_rows_as_ours(replay, topology):
    """Every fourth row has a score that is missing or is no probability."""
    rows = [row | {"risk": ["", 87][n % 8 // 4]} if n % 4 == 0 else row for n, row in enumerate(payments(1500))]
    flags = "--score-field", "risk", "--alert-rate", 0.1, "--partitions", 2, "--topology", topology, "--outcomes"
    result = replay(as_csv(rows), *TIMED, *FRAUD, *flags)
    summary, first = result.summary, result.summary["thresholds"]["left_out"]
    theirs = {row["id"]: row["risk"] for n, row in enumerate(rows) if n % 4 and n >= first}
    ours = {one["id"]: one["probabilities"].get("fraud", np.nan) for one in result.records("predictions")}
    truth = {one["id"]: one["label"] == "fraud" for one in result.records("outcomes") if one["id"] in theirs}
    for model, scores in ("driftwake", ours), ("user", theirs):
        own = summary["compared_thresholds"][model]
        assert own["labelled"] == len(truth) < len(theirs) and own["left_out"] == first > 0
        points = [(one["threshold"], one["precision"], one["recall"]) for one in own["curve"]]
        assert_agrees(points, [scores[id] for id in truth], list(truth.values()))
        for row in own["table"]:
            assert row["alerts"] == sum(scores[id] >= row["threshold"] for id in theirs)

    user = summary["compared_thresholds"]["runs"]["user"]
    assert user["recall"] * sum(truth.values()) / user["precision"] == pytest.approx(0.1 * len(truth), rel=0.2)
    page = Page(result.report)
    assert len(page.of_class("series user")) == 2 and len(page.of_class("series diwe")) == 4
    for text in page.words, result.stdout:
        assert summary["alert_rate"] == 0.1 and "With alert_rate 0.1" in text
        assert "Your model predicts 'fraud' for 10%" in text
        assert f"the {len(theirs)} rows with a value of 'risk', among the last {1500 - first:,}" in text
    assert "o your model" in result.stdout


def test_without_times_or_a_named_class_the_table_is_of_the_rarer_class_and_has_no_days(replay):
    rows = two_classes(400)
    result = replay(as_csv([row for n, row in enumerate(rows) if row["label"] == "low" or n % 2]))
    thresholds = result.summary["thresholds"]
    assert (thresholds["positive_class"], thresholds["days"], result.summary["alerts"]) == ("high", None, None)
    assert {row["alerts_per_day"] for row in thresholds["table"]} == {None}
    assert thresholds["whole_run"]["recall"] == result.summary["classes"]["high"]["recall"]
    for text in Page(result.report).words, result.stdout:
        assert "alerts a day" not in text and "see --time" in text and "with positive_class 'high'" in text


def test_three_classes_need_one_to_be_named(replay):
    result = replay(as_csv(payments(300, others=("ok", "refund"))), *TIMED)
    assert result.summary["thresholds"] is None
    assert all("thresholds need --positive-class" in text for text in (result.stdout, result.report))


def test_with_no_positives_there_are_alerts_to_count_but_no_curve(replay):
    rows = [row | {"label": "ok"} for row in payments(300)]
    result = replay(as_csv(rows), *TIMED, *FRAUD, "--threshold", 0.2, "--score-field", "risk")
    ours, theirs = result.summary["thresholds"], result.summary["compared_thresholds"]["user"]
    assert ours["table"] == ours["curve"] == theirs["curve"] == [] and ours["operating_point"]["alerts"] == 0
    assert {(row["precision"], row["recall"]) for row in theirs["table"]} == {(0, None)}
    for text in Page(result.report).words, result.stdout:
        assert "diwe has no thresholds, since it never gave 'fraud' a score" in text
    assert "Thresholds of diwe" not in result.stdout and len(Page(result.report).of_class("diwe model")) == 0


def test_a_users_model_whose_scores_are_all_0_has_a_sentence_and_no_empty_table(replay):
    result = replay(as_csv([row | {"risk": 0} for row in payments(300)]), *TIMED, *FRAUD, "--score-field", "risk")
    page = Page(result.report)
    assert all("Your model has no thresholds" in text for text in (page.words, result.stdout))
    assert "Thresholds of your model" not in result.stdout
    assert (len(page.of_class("diwe model")), len(page.of_class("user model"))) == (1, 0)
