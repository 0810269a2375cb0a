"""The counts of alerts, and their recent precision and recall."""

from collections import Counter
from random import Random

import pytest

from driftwake.pipeline.alert_quality import RECENT_CASES, AlertCounts, Share, confusion_of, summarise_alerts
from driftwake.pipeline.status import describe
from driftwake.pipeline.task import Task
from tests.pipeline import label_feeds
from tests.pipeline.streams import DAY, HOUR, config, drain, feature, feed, label, numbered, run, store

ALERTS = {"positive_class": "yes", "threshold": 0.3}


def rare(rows, share=0.1, only_positives=False):
    """A row a second. A large x is mostly positive, and some positives look like the rest."""
    random, records = Random(0), []
    for row in range(rows):
        x = random.random()
        name = "yes" if random.random() < (0.7 if x > 1 - share else share / 5) else "no"
        records.append(feature(row, 1000 * row, x))
        if name == "yes" or not only_positives:
            records.append(label(row, 1000 * row + 5500, name))
    return sorted(records, key=lambda record: record.timestamp)


def results(output, positive="yes"):
    """Whether each labelled example of the outcomes topic was an alert, and whether it was positive."""
    return [(one.prediction == positive, one.label == positive) for _, one in output.outcomes if one.label is not None]


def counts(share):
    return share.count, share.of


@pytest.fixture(scope="module")
def done():
    return run(rare(2500), **ALERTS)


def test_counts_are_those_of_the_published_records(done):
    task, output = done
    found, tally = task.status().alerts.overall, Counter(results(output))
    hits, false, missed = tally[True, True], tally[True, False], tally[False, True]
    assert min(hits, false, missed) > 20
    assert counts(found.alerts) == (output.predictions.labels.count("yes"), 2500)
    assert (counts(found.precision), counts(found.recall)) == ((hits, hits + false), (hits, hits + missed))
    assert confusion_of(output.scored, "yes") == (hits, false, missed, tally[False, False])
    assert (found.precision.ratio, found.recall.ratio) == (task.status().scores.precision, task.status().scores.recall)


def test_recent_scores_are_of_the_last_hundred_cases(done):
    task, output = done
    recent, found = task.status().alerts.recent, results(output)
    alerts, positives = [hit for alert, hit in found if alert], [hit for hit, positive in found if positive]
    assert min(len(alerts), len(positives)) > 1.5 * RECENT_CASES
    assert counts(recent.precision) == (sum(alerts[-100:]), 100)
    assert counts(recent.recall) == (sum(positives[-100:]), 100)
    first = [one for _, one in output.outcomes if one.label == "yes"][-100]
    assert recent.recall.since == first.timestamp + 5000


def test_small_batches_and_a_restart_change_nothing(done):
    records, settings = numbered(rare(2500)), config(**ALERTS)
    feed(task := Task(settings, 0, 1), records[:3001])
    drain(task, 97)
    feed(task := Task.restore(settings, 0, 1, entries := store({}, task.changes())), records[3001:])
    assert not entries
    drain(task, 97)
    assert task.status().alerts == done[0].status().alerts


def test_the_recent_share_forgets_old_predictions():
    task = AlertCounts("yes")
    task.add_predictions(["yes"] * 3000 + ["no", None, "no", "yes"] * 2600, partitions=1)
    assert counts(summarise_alerts([task]).recent.alerts) == (2600, 10_400)


def test_the_deployments_recent_cases_are_the_latest_of_all_partitions():
    """A partition with a surge of false alerts outweighs one that has had none for long."""
    idle = AlertCounts("yes", latest_alerts=[(time, True) for time in range(100)])
    surging = AlertCounts("yes", latest_alerts=[(time, False) for time in range(1000, 1090)])
    assert summarise_alerts([idle, surging, AlertCounts()]).recent.precision == Share(10, 100, 0.1, since=90_000)


def test_partitions_whose_records_have_no_times_count_alike():
    tasks = [AlertCounts("yes", latest_positives=[(-1, hit)] * 100) for hit in (True, False)]
    assert summarise_alerts(tasks).recent.recall == Share(50, 100, 0.5, since=None)


def test_counts_of_different_classes_are_not_added_up():
    assert summarise_alerts([AlertCounts("yes"), AlertCounts("no")]) is None
    assert run(rare(20))[0].status().alerts is None


def test_an_alert_with_no_label_is_false_only_by_default_label_and_only_after_the_timeout():
    records, settings = rare(800, only_positives=True), ALERTS | {"label_timeout": "100s"}
    expiring = run(records, **settings)[0].status().alerts.overall
    assert expiring.alerts.count > 5 * expiring.precision.of and expiring.precision.ratio == 1

    task, output = run(records, default_label="no", **settings)
    waiting = {one.id for _, one in output.predictions} - {one.id for _, one in output.outcomes}
    unjudged = sum(one.label == "yes" for _, one in output.predictions if one.id in waiting)
    found = task.status().alerts.overall
    assert found.alerts.count - found.precision.of == unjudged > 0
    assert 0.4 < found.precision.ratio < 0.9


@pytest.mark.parametrize("skip", [False, True])
def test_a_floods_labels_count_as_positives_unless_they_are_skipped(skip):
    rows = label_feeds.flooded(label_feeds.feed_of(8, a_day=200, share=0.1), 5 * DAY, 5 * DAY + 12 * HOUR)
    settings = {"positive_class": "fraud", "default_label": "ok", "label_timeout": "1d", "skip_suspect_labels": skip}
    task, _ = run(label_feeds.records_of(rows), learner="dela", **settings)
    labelled = sum(row.label == "fraud" for row in rows if row.time < 7 * DAY)
    assert labelled - task.status().alerts.overall.recall.of == pytest.approx(100 * skip, abs=25)


def test_another_class_starts_the_counts_again_and_another_threshold_does_not():
    def restored(**settings):
        return Task.restore(config(**settings), 0, 1, dict(entries)).status()

    entries = store({}, run(rare(300), **ALERTS)[0].changes())
    assert (describe(entries).threshold, describe(entries).alerts.overall.alerts.of) == (0.3, 300)
    same = restored(positive_class="yes", threshold=0.6)
    assert (same.threshold, same.alerts) == (0.6, describe(entries).alerts)
    other = restored(positive_class="no")
    assert (other.threshold, other.alerts.overall.alerts.of, other.alerts.recent.recall.of) == (None, 0, 0)


def test_the_threshold_in_force_is_that_of_the_next_prediction():
    task, _ = run(rare(500), positive_class="yes", alert_rate=0.1)
    threshold = task.status().threshold
    feed(task, [numbered([*rare(500), feature("next", 600_000)])[-1]])
    assert 0 < threshold == pytest.approx(drain(task).predictions.thresholds[0], rel=0.07)
