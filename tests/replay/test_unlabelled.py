"""Expected accuracy over all of a replay's predictions, and replays with no labels."""

import json

import pytest

from driftwake.files.recording import RawRecord, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.records import Side
from tests.replay.pages import Page
from tests.replay.tables import as_csv, two_classes


def unlabelled_rows(size=4500, broken_at=3500):
    """Rows with no label, whose `amount` goes missing."""
    rows = two_classes(size, column="amount")
    return [
        {"amount": row["amount"] if number < broken_at else None, "noise": row["noise"], "risk": row["noise"] / 2}
        for number, row in enumerate(rows)
    ]


def assert_shows_the_missing_amount(result):
    [episode], page = result.summary["episodes"], Page(result.report)
    assert (result.summary["labelled"], episode["event"]["cause"]) == (0, "input_changed")
    assert 3500 < episode["predictions_at_start"] < 4500
    assert "amount is missing" in page.text and len(page.of_class("band")) == 1
    assert "amount is missing" in result.stdout and "[input_changed, still open]" in result.stdout


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_label_counts_in_the_window_of_its_prediction(replay, partitions):
    rows = two_classes(950, drift_at=400)
    rows = [row | {"label": row["label"] if number % 3 and number < 800 else ""} for number, row in enumerate(rows)]
    rows[150]["x"] = "rejected"
    result = replay(as_csv(rows), "--label-delay", 130, "--partitions", partitions)
    predictions = sorted(result.records("predictions"), key=lambda one: int(one["id"]))
    windows = result.summary["prediction_windows"]
    assert [window["size"] for window in windows] == [100] * 9 + [49]
    for window in windows:
        own = [one for one in predictions[window["start"] : window["start"] + 100] if one["label"]]
        hits = [one["label"] == truth for one in own if (truth := rows[int(one["id"])]["label"])]
        assert (window["labelled"], window["accuracy"]) == (len(hits), sum(hits) / len(hits) if hits else None)
        assert (window["expected_accuracy"] is None) == (not own)
    waiting = [one for one in predictions if one["label"] and not rows[int(one["id"])]["label"]]
    assert result.summary["unlabelled"]["predictions"] == len(waiting)


def test_a_table_with_no_label_column_shows_its_changes_of_input(replay):
    result = replay(as_csv(unlabelled_rows()), "--unlabelled", "--score-field", "risk")
    assert_shows_the_missing_amount(result)
    assert list(result.summary["columns"]) == ["amount", "noise"]


def test_a_recording_with_no_labels_shows_its_changes_of_input(replay, tmp_path):
    records = [
        RawRecord(Side.FEATURES, 0, number, number, None, json.dumps({"id": number, "features": row}).encode(), [])
        for number, row in enumerate(unlabelled_rows())
    ]
    write_recording(tmp_path / "r.avro", records, ("features", "labels"), 1, FormatConfig(format="json"), None)
    assert_shows_the_missing_amount(replay(tmp_path / "r.avro"))


def test_withheld_labels_are_no_feature_and_a_warm_start_gives_an_unchecked_estimate(replay, tmp_path):
    (history := tmp_path / "history.csv").write_text(as_csv(two_classes(300, seed=2)))
    result = replay(as_csv(two_classes(200)), "--unlabelled", "--warm-start", history)
    summary = result.summary
    assert (summary["labelled"], list(summary["columns"])) == (0, ["x", "noise"])
    assert summary["unlabelled"] == {"predictions": 200, "expected_accuracy": pytest.approx(0.95, abs=0.05)}
    for text in result.stdout, Page(result.report).text:
        assert f"no label yet: {summary['unlabelled']['expected_accuracy']:.2%}" in text
        assert "Do not trust that: fewer than 1,000 predictions" in text


def test_unlabelled_with_a_file_of_labels_is_a_mistake(replay, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("id,label\n1,a\n")
    result = replay("id,x\n1,2\n", "--unlabelled", "--labels", labels)
    assert result.code == 2 and "leave out either" in result.stderr


def test_an_episode_that_ended_says_what_changed_and_then_how_it_ended(replay):
    result = replay(as_csv(unlabelled_rows(3600, broken_at=2600) + unlabelled_rows(2000)), "--unlabelled")
    change, ending = "amount is missing from 100% of records (0% before)", "At its end: back to usual"
    assert f"Drift at row 3,199: {change} [input_changed, until row 4,799]\n  {ending}\n" in result.stdout
    assert f"When it was raised: {change}." in Page(result.report).text and f"{ending}." in Page(result.report).text
