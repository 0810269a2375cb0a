"""`start_from` in the settings, `check`, `record`, `replay` and the test driver."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from driftwake.errors import UsageError
from driftwake.kafka.config import WorkerConfig
from driftwake.kafka.coordinator import ask_coordinator
from driftwake.settings import Settings
from driftwake.testing import Driver
from tests.brokers import delete_topics
from tests.commands.deployment import comparable, lines, the_message
from tests.tools.checking import JSON, problems

NOON = 1_740_830_400_000
AT_100 = "2025-03-01T12:01:40"
FRAUD = {"default_label": "ok", "label_timeout": "60s", "early_label_timeout": "5s", "outcomes": True}
FLAGS = "--default-label", "ok", "--label-timeout", "60s", "--early-label-timeout", "5s", "--outcomes"
TOPOLOGIES = pytest.mark.parametrize("topology", ["partitioned", "shared"])


def fill(deployment, labels_from=0):
    """A payment each second, of which every fifth is charged back 20 s later."""
    deployment.create_inputs(2)
    deployment.send("features", [_record(n, {"features": {"x": n * 7 % 10}}, n) for n in range(400)])
    frauds = [n for n in range(0, 380, 5) if n + 20 >= labels_from]
    deployment.send("labels", [_record(n, {"label": "fraud"}, n + 20) for n in frauds])


def _record(number, value, second):
    return {"key": str(number), "value": value, "timestamp": NOON + 1000 * second}


@pytest.mark.parametrize(
    ("written", "time"),
    [
        ("2025-03-01T12:00:00Z", NOON),
        ("2025-03-01 13:00:00+01:00", NOON),
        ("2025-03-01T12:00:00", NOON),
        ("2025-03-01", NOON - 12 * 3_600_000),
        ('"2025-03-01T12:00"', NOON),
        ('"Latest"', None),
    ],
)
def test_a_settings_file_may_give_a_time_in_any_form_of_toml(tmp_path, written, time):
    (file := tmp_path / "s.toml").write_text(f"start_from = {written}")
    assert Settings.given({}, file).load(WorkerConfig).start_time() == time


@pytest.mark.parametrize("written", ['"newest"', '""', "12:00:00", "1701011200000", "true", "[]"])
def test_anything_else_is_refused_with_the_choices(tmp_path, written):
    (file := tmp_path / "s.toml").write_text(f"start_from = {written}")
    with pytest.raises(UsageError, match=r"start_from in .*earliest, latest, committed, a time"):
        Settings.given({}, file).load(WorkerConfig)


def test_check_agrees_with_a_worker_on_committed_offsets(deployment):
    fill(deployment, labels_from=200)
    committed = *FLAGS, "--start-from", "committed"
    with closing(Consumer({"bootstrap.servers": deployment.kafka, "group.id": deployment.name})) as other:
        offsets = [TopicPartition(deployment.topic("features"), one, 50) for one in (0, 1)]
        ask_coordinator(lambda: other.commit(offsets=offsets, asynchronous=False), 60)
    assert "set start_from = committed" in problems(deployment, *FLAGS, code=1)["start"]
    assert "go back only to 2025-03-01 12:03:20" in problems(deployment, *committed)["label_history"]
    deployment.catch_up(start_from="committed", format="json", **FRAUD)
    assert len(deployment.read("predictions")) == 300
    delete_topics(deployment.kafka, deployment.topic("state"))
    assert "the model is lost" in problems(deployment, *committed, code=1)["start"]


def test_check_passes_over_bad_records_that_a_worker_would_skip(deployment):
    deployment.create_inputs(1)
    deployment.send("features", [_record(n, b"{", 0) for n in range(600)])
    deployment.send("features", [_record(n, {"features": {"x": n % 7}}, n) for n in range(100, 200)])
    assert not problems(deployment, "--start-from", AT_100).keys() & {"features", "bad_stream"}


@TOPOLOGIES
def test_a_recording_begins_where_the_deployment_did_and_replays_to_its_output(deployment, topology):
    fill(deployment, labels_from=200)
    flags = "--topology", topology, *FLAGS
    deployment.catch_up(format="json", topology=topology, start_from=AT_100, **FRAUD)
    deployment("record", path := deployment.folder / "r.avro", *JSON, *flags)
    predictions, _ = deployment.replay(path, *FLAGS)
    assert len(predictions) == 300
    assert comparable(predictions) == comparable(deployment.read("predictions"))
    outcomes = lines(deployment.folder / "out" / "outcomes.jsonl")
    assert comparable(outcomes) == comparable(deployment.read("outcomes"))
    assert min(int(one["id"]) for one in outcomes if one["status"] != "expired") == 200


def test_after_a_reset_start_from_holds_again(deployment):
    fill(deployment)
    deployment.catch_up(format="json", start_from=AT_100)
    deployment("reset", "--yes")
    deployment.catch_up(format="json", start_from="2025-03-01T12:06")
    assert len(deployment.read("predictions")) == 300 + 40


@pytest.fixture
def replay(cli, tmp_path):
    def counts(*flags, labels_from=0, code=0):
        rows = [f"{NOON + 1000 * n},{n % 7},{'fraud' * (n % 5 == 0 and n >= labels_from)}" for n in range(400)]
        (table := tmp_path / "t.csv").write_text("\n".join(["at,x,label", *rows]))
        done = cli("replay", table, "--json", "--learner", "diwe", "--time", "at", "--label-delay", "20s", *flags)
        assert done.returncode == code, done.stderr
        return the_message(done) if code else json.loads(done.stdout)["counts"]

    return counts


@TOPOLOGIES
def test_replay_begins_a_table_at_a_time(replay, topology):
    counts = replay(*FLAGS, "--start-from", AT_100, "--partitions", 2, "--topology", topology)
    assert (counts["predicted"], counts["labels_before_start"], counts["labels_orphaned"]) == (300, 4, 0)


def test_replay_takes_all_of_a_file_unless_the_start_is_a_time_and_refuses_one_after_its_end(replay):
    assert replay("--start-from", "latest")["predicted"] == 400
    assert "no feature from 2026-01-01" in replay("--start-from", "2026-01-01", code=2)


def test_replay_learns_nothing_from_before_a_tables_labels_begin(replay):
    whole, short = replay(*FLAGS), replay(*FLAGS, labels_from=200)
    assert (whole["expired"], short["expired"], short["labels_before_start"]) == (0, 220, 4)


@TOPOLOGIES
def test_the_test_driver_begins_at_a_time(topology):
    driver = Driver(learner="diwe", topology=topology, start_from=AT_100)
    driver.send_feature("old", {"x": 1}, timestamp=NOON)
    driver.send_feature("new", {"x": 2})
    driver.send_label("old", "fraud")
    driver.restart()
    driver.advance_time("2h")
    assert [one.id for one in driver.predictions] == ["new"]
    assert driver.status().counts.labels_before_start == 1 and not driver.dead_letters
