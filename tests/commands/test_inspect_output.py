"""What `inspect` prints of expected accuracy, the user's own model and open episodes."""

import json

from msgspec import structs

from driftwake.commands.inspect_json import print_json
from driftwake.commands.inspect_output import show
from driftwake.drift.episode_log import OpenEpisode
from driftwake.pipeline.alert_quality import AlertCounts, summarise_alerts
from driftwake.pipeline.comparison import BinaryScores, Comparison, ComparisonSummary
from driftwake.pipeline.expected_accuracy import BLIND_SPOT, ExpectedAccuracy
from driftwake.tools.inspect import Inspection, PartitionState
from tests.pipeline.streams import DAY, drifting, feature, run


def inspection(**fields):
    """Two partitions with no prediction yet, of which the second has these fields."""
    status = run([feature("a", 0)])[0].status()
    return Inspection(
        [], [PartitionState(one, 0, 0) for one in (status, structs.replace(status, partition=1, **fields))], {}
    )


def eventful():
    overall = Comparison(1200, BinaryScores(0.9, 0.8, 0.7, 0.25, 0.4, 0.8), BinaryScores(0.6, None, 0.0, 0.5, 0.3, 0.7))
    recent = Comparison(1000, BinaryScores(0.91, None, None, None), BinaryScores(0.61, None, None, None, 0.2, 0.6))
    return inspection(
        expected_accuracy=ExpectedAccuracy(0.75, 0.85, 0.65, ["recent_error"]),
        comparison=ComparisonSummary("risk", overall, recent),
        open_episodes=[OpenEpisode(4, "input_changed", "[/b]\x1b[2J is missing", DAY)],
    )


def test_a_person_is_told_of_all_three(capsys):
    show("orders", eventful())
    text = capsys.readouterr().out
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "1 75.0% 85.0% 65.0%" in rows and BLIND_SPOT in rows
    assert "Do not trust it in partition 1: it was over 5 points" in text
    assert "1 diwe 1,200 90.0% 91.0% 80.0% 70.0% 0.250" in rows
    assert "1 yours (risk) 1,200 60.0% 61.0% - 0.0% 0.500" in rows
    assert "1 yours (risk) 0.700 0.600 0.300 0.200" in rows
    assert r"Partition 1, episode 4, input_changed since 1970-01-02 00:00:00 UTC: [/b]\x1b[2J is missing" in rows


def test_what_is_not_known_yet_is_left_out(capsys):
    show("orders", inspection())
    text = capsys.readouterr().out
    assert "0 drift episodes open." in text
    assert not any(words in text.lower() for words in ("expected", "trust", "yours", "auc"))


def test_probability_scores_are_shown_by_partition_and_for_all_with_their_class(capsys):
    tasks = [run(drifting(rows))[0] for rows in (300, 500)]
    states = [
        PartitionState(structs.replace(task.status(), partition=number), 0, 0, task.probability_counts())
        for number, task in enumerate(tasks)
    ]
    print_json("orders", Inspection([], states, {}))
    document = json.loads(capsys.readouterr().out)
    assert [one["probability_scores"]["overall"]["labelled"] for one in (*document["partitions"], document)] == [
        300,
        500,
        800,
    ]
    show("orders", Inspection([], states, {}))
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    wanted = "all overall 800 {log_loss:.3f} {roc_auc:.3f} {average_precision:.3f} down (rarer) {positives}"
    assert wanted.format(**document["probability_scores"]["overall"]) in rows


def test_this_hosts_stores_are_shown_even_with_no_state_in_kafka(capsys):
    show("orders", Inspection([], [], {}, local_stores={3: 2_000_000, 0: 1500}))
    assert "Stores on this host's disk: 1.5 kB for partition 0, 2.0 MB for partition 3." in capsys.readouterr().out


def test_json_names_every_field(capsys):
    print_json("orders", eventful())
    quiet, found = json.loads(capsys.readouterr().out)["partitions"]
    assert (quiet["comparison"], quiet["open_episodes"], quiet["expected_accuracy"]["latest"]) == (None, [], None)
    assert found["expected_accuracy"]["caveats"] == ["recent_error"]
    assert found["comparison"]["recent"]["user"]["accuracy"] == 0.61
    assert [(one["episode"], one["cause"]) for one in found["open_episodes"]] == [(4, "input_changed")]


def alerting(*classes):
    """A partition for each positive class, the second with twice the alerts of the first."""
    states = []
    for number, (name, state) in enumerate(zip(classes, inspection().partitions, strict=True), 1):
        counts = AlertCounts(name, None, 0, 0, 3 * number, number, 5)
        counts.add_predictions([name] * 10 * number + [None] * (1000 - 10 * number), 2)
        counts.latest_alerts, counts.latest_positives = [(86_400, True)] * 3 + [(86_401, False)] * number, []
        status = structs.replace(state.status, alerts=summarise_alerts([counts]), threshold=0.05 * number)
        states.append(PartitionState(status, 0, 0, alert_counts=counts))
    return Inspection([], states, {})


def test_alerts_are_shown_for_the_deployment_and_each_partition_with_their_counts(capsys):
    show("orders", alerting("[b]\x1b", "[b]\x1b"))
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert r"Alerts are predictions of '[b]\x1b', at a threshold of 0.05 to 0.1." in rows
    assert "recent 1.50% (30 of 2,000) 66.7% (6 of 9) -" in rows
    assert "overall 1.50% (30 of 2,000) 75.0% (9 of 12) 47.4% (9 of 19)" in rows
    assert "Recent scores go back: precision to 1970-01-02 00:00:00 UTC." in rows
    assert "1 0.1 2.00% (20 of 1,000) 60.0% (3 of 5) -" in rows
    print_json("orders", alerting("fraud", "fraud"))
    document = json.loads(capsys.readouterr().out)
    assert document["alerts"]["recent"]["precision"] == {"count": 6, "of": 9, "ratio": 6 / 9, "since": DAY}
    assert [(one["threshold"], one["alerts"]["overall"]["recall"]["of"]) for one in document["partitions"]] == [
        (0.05, 8),
        (0.1, 11),
    ]


def test_alerts_of_different_classes_are_shown_only_by_partition(capsys):
    show("orders", alerting("fraud", "ok"))
    text = capsys.readouterr().out
    assert "not added up" in text and "(20 of 1,000)" in text and "of 2,000" not in text


def test_an_open_episode_of_the_guard_comes_before_the_tables(capsys):
    show("orders", inspection(open_episodes=[OpenEpisode(2, "label_flood", "a flood of labels: [/b]", DAY)]))
    assert capsys.readouterr().out.splitlines()[1:3] == [
        "The labels are suspect in partition 1 since 1970-01-02 00:00:00 UTC: a flood of labels: [/b]",
        "If those labels are wrong, see DriftwakeLabelFlood in the runbook.",
    ]
    show("orders", eventful())
    assert "suspect" not in capsys.readouterr().out
