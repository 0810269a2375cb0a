"""`driftwake replay` on tables."""

import json
import random

import pytest
from sklearn.metrics import accuracy_score, cohen_kappa_score

from driftwake.testing import Driver
from tests.replay.tables import as_csv, two_classes

ROWS = two_classes(600)
TABLE = as_csv(ROWS)
TRUTH = [row["label"] for row in ROWS]


def said(result):
    return [prediction["label"] for prediction in result.records("predictions")]


def test_it_writes_its_six_files_and_prints_the_summary_alone(replay):
    result = replay(TABLE, "--json", learner=None)
    files = "events.jsonl flags.jsonl predictions.jsonl rejected.jsonl report.html summary.json"
    assert " ".join(sorted(file.name for file in result.out.iterdir())) == files
    summary = json.loads(result.stdout)
    assert summary == result.summary
    assert [summary[name] for name in ("learner", "rows", "labelled", "rejected")] == ["blend", 600, 600, 0]
    labels = [label or "none" for label in said(result)]
    assert summary["accuracy"] == pytest.approx(accuracy_score(TRUTH, labels))
    assert summary["accuracy"] > 0.9
    assert summary["kappa"] == pytest.approx(cohen_kappa_score(TRUTH, labels))
    assert summary["rows_per_second"] == pytest.approx(600 / summary["seconds"])
    levels = [flag["level"] for flag in result.records("flags")]
    assert summary["flags"] == {level: levels.count(level) for level in ("below_alpha", "confirmed")}


def test_it_tells_a_person_the_scores_beside_the_baselines(replay):
    result = replay(TABLE)
    for name in "accuracy", "majority_accuracy", "last_label_accuracy":
        assert f"{result.summary[name]:.2%}" in result.stdout


def test_a_row_is_predicted_by_a_model_that_lags_by_the_delay(replay):
    predictions = replay(TABLE, "--label-delay", 25).records("predictions")
    assert [(one["id"], one["model_version"]) for one in predictions] == [(str(t), max(t - 25, 0)) for t in range(600)]


def test_partitions_give_what_stored_tasks_give_one_record_at_a_time_in_the_order_of_the_rows(replay):
    driver = Driver(partitions=3, learner="diwe")
    for time, row in enumerate(ROWS):
        driver.send_feature(time, {"x": row["x"], "noise": row["noise"]}, timestamp=time)
        if time >= 5:
            driver.send_label(time - 5, TRUTH[time - 5], timestamp=time)
    predictions = replay(TABLE, "--partitions", 3, "--label-delay", 5).records("predictions")
    assert [(one["id"], one["partition"], one["probabilities"]) for one in predictions] == [
        (one.id, one.partition, one.probabilities) for one in driver.predictions
    ]


def test_the_order_of_equal_times_in_several_partitions_does_not_depend_on_the_size_of_a_row(replay):
    rows = [row | {"at": number // 700, "note": ""} for number, row in enumerate(two_classes(4200))]
    flags = "--partitions", 2, "--time", "at", "--time-format", "s", "--exclude", "note", "--no-confirmed-flags"
    short = replay(as_csv(rows), *flags).records("predictions")
    rows[0]["note"] = "x" * 20_000
    assert replay(as_csv(rows), *flags).records("predictions") == short


def test_compared_learners_each_give_what_they_give_alone(replay):
    both = replay(TABLE, "--json", learner="diwe,dela")
    assert list(json.loads(both.stdout)) == ["diwe", "dela"]
    for learner in "diwe", "dela":
        alone = replay(TABLE, learner=learner)
        assert both.records(f"{learner}/predictions") == alone.records("predictions")
        assert both.summary[learner]["accuracy"] == alone.summary["accuracy"]
        assert f'<polyline class="{learner}"' in both.report


def test_settings_come_from_a_file_too(replay, tmp_path):
    (tmp_path / "settings.toml").write_text('learner = "dela"\nlabel_delay = 7\n')
    summary = replay(TABLE, "--config", tmp_path / "settings.toml", learner=None).summary
    assert (summary["learner"], summary["delays"]["median"]) == ("dela", 7)


def test_a_warm_start_knows_the_classes_from_the_first_row_in_every_partition(replay, tmp_path):
    (tmp_path / "past.csv").write_text(as_csv(two_classes(200, seed=2)))
    result = replay(as_csv(ROWS[:20]), "--warm-start", tmp_path / "past.csv", "--partitions", 2, "--label-delay", 20)
    assert {one["model_version"] for one in result.records("predictions")} == {200}
    assert result.summary["accuracy"] >= 0.9


def test_two_files_give_what_one_gives(replay, tmp_path):
    labels = [{"id": number, "label": label} for number, label in enumerate(TRUTH)]
    random.Random(1).shuffle(labels)
    (tmp_path / "labels.csv").write_text(as_csv(labels))
    features = as_csv([{"id": number, "x": row["x"], "noise": row["noise"]} for number, row in enumerate(ROWS)])
    split = replay(features, "--labels", tmp_path / "labels.csv", "--label-delay", 9)
    assert split.records("predictions") == replay(TABLE, "--label-delay", 9).records("predictions")


def test_positives_alone_with_a_default_label_teach_what_all_labels_would_at_the_timeout(replay):
    positives = as_csv([row | {"label": row["label"].replace("low", "")} for row in ROWS])
    held = replay(positives, "--label-delay", 10, "--default-label", "low", "--label-timeout", "20ms", "--outcomes")
    assert said(held) == said(replay(TABLE, "--label-delay", 20))
    outcomes = held.records("outcomes")
    assert len(outcomes) == 600 - held.summary["waiting_features"] == held.summary["labelled"]
    assert [(one["label"], one["status"], one["prediction"]) for one in outcomes] == [
        (label, "defaulted" if label == "low" else "learned", predicted)
        for label, predicted, _ in zip(TRUTH, said(held), outcomes, strict=False)
    ]


def test_sparse_labels_still_get_fine_windows(replay):
    rows = [row if number % 100 == 0 else row | {"label": ""} for number, row in enumerate(two_classes(25_000))]
    assert [window["scores"]["labelled"] for window in replay(as_csv(rows)).summary["windows"]] == [100, 100, 50]


def test_a_score_that_a_long_cold_start_drags_down_is_explained(replay):
    assert "201 of 600 examples came before anything was learned" in replay(TABLE, "--label-delay", 200).stderr
    assert replay(TABLE, "--label-delay", 5).summary["warnings"] == []


def test_a_threshold_decides_the_positive_class(replay):
    result = replay(TABLE, "--positive-class", "high", "--threshold", 0.05)
    predictions = result.records("predictions")
    assert all((one["label"] == "high") == (one["probabilities"].get("high", 0) >= 0.05) for one in predictions)
    assert any(one["label"] == "high" and one["probabilities"]["high"] < 0.5 for one in predictions)
    assert f"{result.summary['classes']['high']['recall']:.2%}" in result.stdout.partition("recall of high")[2]


def test_a_bad_row_is_set_aside_with_its_text_and_the_rest_goes_on(replay):
    result = replay(TABLE + "oops,1,low\n1,1,low\n")
    [rejected] = result.records("rejected")
    assert (rejected["reason"], rejected["offset"], rejected["value"]) == ("not_a_number", 600, "oops,1,low")
    assert (result.summary["rows"], result.summary["rejected"], len(said(result))) == (602, 1, 601)


@pytest.mark.parametrize(
    ("table", "flags", "cause"),
    [
        ("x,label\n1,\n2,\n", [], "holds no labels"),
        ("x,label\n1,a\n2,\n", ["--default-label", "b"], "held for label_timeout (7d)"),
        ("x,label\n1,a\n2,b\n", ["--join-sample", 1e-9], "join_sample"),
        ("x,label\n" + "1,a\n" * 30, ["--label-delay", 50, "--label-timeout", "10ms"], "expired"),
    ],
    ids=["unlabelled", "held", "unsampled", "expired"],
)
def test_a_replay_that_scores_nothing_says_why(replay, table, flags, cause):
    result = replay(table, *flags)
    assert result.summary["accuracy"] is None
    assert cause in result.stderr and cause in result.report


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--label", "lable"], "Did you mean 'label'?"),
        (["--partitions", 0], "--partitions"),
        (["--label-delay", "soon"], "not a duration"),
        (["--learner", "diwe,forest"], "'forest' for --learner"),
        (["--threshold", 0.1], "needs positive_class"),
        (["--labels", "missing.csv"], "missing.csv: No such file"),
        (["--warm-start", "missing.csv"], "--warm-start"),
    ],
)
def test_a_mistake_gives_one_message_and_exit_code_2(replay, flags, cause):
    result = replay(TABLE, *flags, learner=None)
    assert (result.code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert cause in result.stderr


def test_a_missing_file_and_an_out_that_is_a_file_are_mistakes_too(replay, tmp_path):
    missing = replay(tmp_path / "missing.csv")
    assert (missing.code, missing.out.exists()) == (2, False)
    assert "missing.csv: No such file" in missing.stderr
    blocked = replay(TABLE, out=tmp_path / "table.csv")
    assert blocked.code == 2 and "--out takes a folder" in blocked.stderr


def test_a_quantity_as_the_label_is_refused_and_earlier_results_stay(replay):
    first = replay(TABLE)
    before = {file: file.read_bytes() for file in first.out.iterdir()}
    failed = replay(TABLE, "--label", "noise", out=first.out)
    assert failed.code == 2 and "regression" in failed.stderr
    assert {file: file.read_bytes() for file in first.out.iterdir()} == before


def test_a_column_named_in_text_is_read_as_strings_and_a_misspelt_name_is_warned_of(replay):
    result = replay("code,x,label\n" + "007,1,a\n008,2,b\n" * 10, "--text", "code,bdoy", learner="blend")
    assert result.summary["columns"] == {"code": "category", "x": "number"}
    assert "Feature columns: 1 string, 1 number." in result.stdout and "As a string (1)" in result.report
    assert "text names 'bdoy', which matches no feature column" in result.summary["warnings"]


def test_the_summary_does_not_depend_on_how_much_is_read_at_a_time(replay, monkeypatch):
    table, flags = as_csv(two_classes(1500, drift_at=900)), ("--label-delay", 30)
    whole = replay(table, *flags).summary
    monkeypatch.setattr("driftwake.files.tables.table.BATCH_ROWS", 8)
    monkeypatch.setattr("driftwake.replay.driver._MOST_RECORDS", 16)
    pieces = replay(table, *flags).summary
    for summary in whole, pieces:
        del summary["seconds"], summary["rows_per_second"]
    assert whole["episodes"]
    assert pieces == whole


@pytest.mark.parametrize("timed", [True, False])
def test_a_file_that_ends_before_the_timeout_is_told_that_rows_are_milliseconds_only_if_they_are(replay, timed):
    table = as_csv([{"time": 1_700_000_000 + number, **row} for number, row in enumerate(ROWS[:20])])
    warning = replay(table, "--default-label", "low", *["--time", "time"] * timed).summary["warnings"][-1]
    assert "the file ends before that" in warning
    assert ("a row is 1ms" in warning) != timed
