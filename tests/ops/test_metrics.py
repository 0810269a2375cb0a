"""The Prometheus metrics."""

import time
from collections import Counter

import pytest
from msgspec import structs
from prometheus_client import generate_latest

from driftwake.ops.monitor import Monitor
from driftwake.pipeline.expected_accuracy import CAVEATS, ExpectedAccuracy
from driftwake.pipeline.output import Output
from driftwake.pipeline.probability_scores import TARGETS
from driftwake.records import CAUSES, Rejection, Side
from tests.ops.scrapes import samples
from tests.pipeline.payments import run_payments
from tests.pipeline.streams import DAY, drain, drifting, feature, feed, label, numbered, run


def scrape(monitor):
    return samples(generate_latest(monitor.registry).decode())


def monitored(records, **settings):
    """A monitor that has seen a task do this work and commit it."""
    monitor, (task, _) = Monitor(), run([], **settings)
    monitor.running(task.status())
    feed(task, numbered(records))
    monitor.processed(output := drain(task))
    monitor.committed(0.02)
    monitor.report(task.status())
    return monitor, task, output


def test_every_record_is_counted_by_what_became_of_it():
    monitor, _, _ = monitored(
        [
            *(feature("a", 0), label("a", 1), feature("b", 2), feature("b", 3), label("nobody", 4)),
            Rejection(Side.FEATURES, "undecodable", "", None, b"?", 0),
            *(feature(id, 2 * DAY) for id in "cde"),
        ],
        label_timeout=DAY,
    )
    wanted = {
        "records_in_total/features": 7,
        "records_in_total/labels": 2,
        "records_out_total/prediction": 6,
        "records_out_total/dead_letter": 2,
        "examples_total/learned": 1,
        "examples_total/replaced": 1,
        "examples_total/expired": 1,
        "waiting_records/0/features": 3,
        "orphan_labels_total": 1,
        "dead_letters_total/orphan_label": 1,
        "dead_letters_total/undecodable": 1,
        "model_examples/0": 1,
        "commit_seconds_sum": 0.02,
    }
    assert {name: scrape(monitor)[name] for name in wanted} == wanted


def test_drift_shows_in_flags_episodes_and_scores():
    monitor, task, output = monitored(drifting(3000))
    found, scores = scrape(monitor), task.status().scores
    for level in "below_alpha", "confirmed":
        assert found[f"flags_total/{level}"] == sum(flag.level == level for _, flag in output.flags) > 0
    assert found["episodes_total/started"] == sum(event.kind == "started" for event in output.events) > 0
    assert found["accuracy_ratio/0"] == scores.recent_accuracy > 0.8
    assert found["baseline_accuracy_ratio/majority/0"] == scores.recent_majority_accuracy < 0.6
    assert found["baseline_accuracy_ratio/last_label/0"] == scores.recent_last_label_accuracy < 0.6


def test_probability_scores_come_with_what_they_are_of():
    monitor, task, _ = monitored(drifting(2500), positive_class="up")
    found, spans = scrape(monitor), task.status().probability_scores.spans
    for span, scores in spans.items():
        names = "roc_auc", "average_precision_ratio", "log_loss", "positive_ratio"
        wanted = [scores.roc_auc, scores.average_precision, scores.log_loss, scores.positives / scores.labelled]
        assert [found[f"{name}/0/{span}"] for name in names] == wanted
        assert [found[f"ranking_target/0/{span}/{target}"] for target in TARGETS] == [1, 0, 0]
    assert found["scored_examples/0/overall"] == 2500 > found["scored_examples/0/recent"]


def test_no_label_takes_its_values_from_the_data():
    def series(classes):
        records = [one for row in range(100) for one in (feature(row, row), label(row, row, f"c{row % classes}"))]
        return scrape(monitored(records)[0]).keys()

    assert series(3) == series(40) == {name for name in series(2) if not name.startswith("positive_ratio")}


def test_counters_exist_before_their_first_increase():
    found = scrape(Monitor())
    assert found["examples_total/evicted"] == found["episodes_total/started"] == found["input_gaps_total"] == 0


def test_aborted_work_is_not_counted():
    monitor = Monitor()
    monitor.processed(run([feature("a", 0)])[1])
    monitor.aborted()
    monitor.processed(Output())
    monitor.committed(0.01)
    found = scrape(monitor)
    assert (found["aborts_total"], found["records_out_total/prediction"], found["end_to_end_seconds_count"]) == (
        1,
        0,
        0,
    )


def test_work_of_earlier_owners_is_not_counted_again():
    _, task, _ = monitored(drifting(50))
    monitor = Monitor()
    monitor.running(task.status())
    found = scrape(monitor)
    assert (found["records_in_total/features"], found["model_examples/0"]) == (0, 50)


def test_gauges_leave_with_their_partition_and_counters_stay():
    monitor, _, _ = monitored(drifting(50))
    monitor.lag(0, Side.LABELS, 9)
    assert scrape(monitor)["lag_records/0/labels"] == 9
    monitor.released(0)
    assert 'partition="' not in generate_latest(monitor.registry).decode()
    assert scrape(monitor)["records_in_total/features"] == 50


def test_restore_shows_its_progress():
    monitor = Monitor()
    monitor.restoring(3, 25, 100)
    found = scrape(monitor)
    assert (found["restore_progress_ratio/3"], found["partitions/restoring"], found["ready"]) == (0.25, 1, 0)


def test_latency_is_the_age_of_the_oldest_feature(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 10.0)
    monitor, _, _ = monitored([feature("a", 7000), feature("b", 9000)])
    assert scrape(monitor)["end_to_end_seconds_sum"] == pytest.approx(3)


@pytest.fixture(scope="module")
def after_payments():
    """The samples, the status and the output of a task that has met a change of each cause."""
    monitor, (task, output) = Monitor(), run_payments()
    monitor.running(task.status())
    monitor.processed(output)
    monitor.committed(0.02)
    return scrape(monitor), task.status(), output


def test_episodes_and_confirmed_flags_are_counted_by_cause(after_payments):
    found, _, output = after_payments
    events = Counter((event.cause, event.kind) for event in output.events)
    for cause in CAUSES:
        assert found[f"started_episodes_total/{cause}"] == events[cause, "started"] > 0
        assert found[f"open_episodes/{cause}/0"] == events[cause, "started"] - events[cause, "ended"]
    assert (found["open_episodes/label_changed/0"], found["open_episodes/input_changed/0"]) == (0, 1)
    for cause in "label_changed", "stopped_arriving":
        assert found[f"confirmed_flags_total/{cause}"] == sum(flag.cause == cause for _, flag in output.flags) > 0


def test_expected_accuracy_comes_with_its_error_and_its_caveats(after_payments):
    found, status, _ = after_payments
    expected = status.expected_accuracy
    assert found["expected_accuracy_ratio/0"] == expected.latest > 0.9
    assert found["expected_accuracy_error_ratio/0"] == expected.labelled_expected - expected.labelled_real
    assert [caveat for caveat in CAVEATS if found[f"expected_accuracy_caveat/{caveat}/0"]] == ["input_changed"]


def test_the_users_model_is_scored_beside_ours_on_recent_records(after_payments):
    found, status, _ = after_payments
    for model, scores in status.comparison.recent.models.items():
        names = "accuracy_ratio", "precision_ratio", "recall_ratio", "log_loss", "average_precision_ratio", "roc_auc"
        assert [found[f"compared_{name}/{model}/0"] for name in names] == list(structs.astuple(scores))
    assert found["compared_recall_ratio/user/0"] < 0.7 < found["compared_recall_ratio/driftwake/0"]


def test_a_score_that_becomes_undefined_loses_its_series():
    monitor, task, _ = monitored(drifting(50))
    assert "expected_accuracy_ratio/0" in scrape(monitor)
    monitor.report(structs.replace(task.status(), expected_accuracy=ExpectedAccuracy()))
    assert not [name for name in scrape(monitor) if name.startswith(("expected_accuracy_ratio", "compared"))]
