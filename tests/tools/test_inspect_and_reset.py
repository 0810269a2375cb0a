"""`inspect` and `reset`."""

import json
from contextlib import closing

import pytest

from driftwake.errors import DriftwakeError, StateError
from driftwake.state.directory import StateDirectory
from driftwake.tools.reset import Reset
from driftwake.tools.stored_state import StoredState
from tests.brokers import add_partitions, committed_offsets, create_topics, end_offsets
from tests.commands.deployment import comparable, the_message, write_table


@pytest.fixture
def populated(deployment):
    """Two partitions of 50 features each, of which 30 have their label."""
    deployment.create_inputs(2)
    send_features(deployment, range(100))
    send_labels(deployment, range(60))
    deployment.catch_up(format="json")
    return deployment


def send_features(deployment, ids):
    records = [{"value": {"id": n, "features": {"x": n % 3}}, "partition": n % 2, "timestamp": 1000 + n} for n in ids]
    deployment.send("features", records)


def send_labels(deployment, ids):
    deployment.send(
        "labels", [{"value": {"id": n, "label": n % 3}, "partition": n % 2, "timestamp": 1005 + n} for n in ids]
    )


def column(inspected, field):
    return [partition[field] for partition in inspected["partitions"]]


def test_inspect_shows_each_partitions_offsets_lag_waiting_records_and_model(populated):
    send_features(populated, [100])
    inspected = populated.inspect()
    assert (inspected["name"], inspected["workers"]) == (populated.name, [])
    expected = {
        "partition": [0, 1],
        "format_version": [2, 2],
        "learner": ["diwe", "diwe"],
        "model_version": [30, 30],
        "feature_offset": [50, 50],
        "label_offset": [30, 30],
        "feature_lag": [1, 0],
        "label_lag": [0, 0],
        "waiting_features": [20, 20],
        "waiting_labels": [0, 0],
    }
    assert {field: column(inspected, field) for field in expected} == expected
    assert min(column(inspected, "model_bytes")) > 0
    rows = [line.split() for line in populated("inspect").stdout.splitlines()]
    size = inspected["partitions"][0]["waiting_bytes"]
    assert 20 * 50 < size < 20 * 80 and inspected["local_stores"] is None
    assert ["0", "50", "1", "30", "0", "20", "0", f"{size / 1000:.1f}", "kB"] in rows


def test_inspect_gives_the_scores_of_a_replay(deployment, tmp_path):
    table = write_table(tmp_path / "t.csv")
    deployment("publish", table)
    deployment.catch_up()
    replayed = json.loads(deployment.cli("replay", table, "--learner", "diwe", "--json").stdout)
    (scores,) = column(deployment.inspect(), "scores")
    assert (scores["accuracy"], scores["kappa"]) == pytest.approx((replayed["accuracy"], replayed["kappa"]))
    assert f"{replayed['accuracy']:.1%}" in deployment("inspect").stdout


def test_a_name_that_never_ran_has_nothing_to_show_or_drop(deployment):
    assert "no worker has run" in the_message(deployment("inspect", code=1))
    assert "no state to drop" in deployment("reset").stdout


def test_reset_says_what_it_drops_and_drops_nothing_without_a_yes(populated):
    before = populated.inspect()
    declined = populated("reset", input="n\n", code=1)
    assert "2 models that learned 60 examples" in declined.stdout and "40 waiting features" in declined.stdout
    assert "--yes" in populated("reset", code=2).stderr
    assert populated.inspect() == before
    assert committed_offsets(populated.kafka, populated.name, populated.topic("features")) == {0: 50, 1: 50}


def test_after_a_reset_a_worker_starts_from_nothing(populated):
    first = populated.read("predictions")
    populated("reset", input="y\n")
    assert populated.inspect()["partitions"] == []
    assert committed_offsets(populated.kafka, populated.name, populated.topic("features")) == {}
    assert "no state to drop" in populated("reset").stdout
    populated.catch_up(format="json")
    assert comparable(populated.read("predictions")) == comparable(first + first)


def test_a_model_only_reset_keeps_waiting_features_for_another_learner(populated):
    assert "keeps the offsets, 40 waiting features" in populated("reset", "--model-only", "--yes").stdout
    assert "no model to drop" in populated("reset", "--model-only").stdout
    send_labels(populated, range(60, 100))
    populated.catch_up(format="json", neighbours=3)
    inspected = populated.inspect()
    assert (column(inspected, "model_version"), column(inspected, "waiting_features")) == ([20, 20], [0, 0])
    assert (len(populated.read("predictions")), populated.messages("dead-letter")) == (100, [])


def test_this_hosts_stores_are_shown_and_a_full_reset_removes_them_unless_they_are_in_use(populated, tmp_path):
    flags = "--state-dir", tmp_path
    for name in populated.name, "another":
        (tmp_path / name / "partition-1.rocksdb").mkdir(parents=True)
        (tmp_path / name / "partition-1.rocksdb" / "table").write_bytes(b"x" * 8192)
    assert json.loads(populated("inspect", "--json", *flags).stdout)["local_stores"] == [
        {"partition": 1, "bytes": 8192}
    ]
    with closing(StateDirectory(tmp_path, populated.name)):
        assert "Another process" in the_message(populated("reset", "--yes", *flags, code=1))
    assert "stores" not in populated("reset", "--model-only", "--yes", *flags).stdout
    done = populated("reset", "--yes", *flags)
    assert "40 waiting features" in done.stdout and "this host's stores of 1 partition, 8.2 kB" in done.stdout
    assert list(tmp_path.glob("*/*.rocksdb")) == [tmp_path / "another" / "partition-1.rocksdb"]


def test_a_reset_that_stops_between_its_transactions_leaves_nothing_to_resume_and_can_be_repeated(
    populated, monkeypatch
):
    looks = iter(range(4))  # at the start, after the question, and before each commit

    def refuse_workers(_):
        if next(looks) == 3:
            raise DriftwakeError("a worker is running")

    monkeypatch.setattr("driftwake.tools.transaction_writer._TIMEOUT_SHARE", 0)
    monkeypatch.setattr("driftwake.tools.transaction_writer._CHUNK_RECORDS", 10)
    with monkeypatch.context() as patch:
        patch.setattr(StoredState, "refuse_workers", refuse_workers)
        assert "run reset again" in the_message(populated("reset", "--yes", code=1))
    with pytest.raises(StateError, match="driftwake reset"):
        populated.catch_up(format="json")
    monkeypatch.setattr(StoredState, "refuse_workers", lambda _: None)  # The worker that failed is still a member.
    monkeypatch.setattr(Reset, "_delete_group", lambda _: None)
    assert "2 partitions that this release cannot read" in populated("reset", "--yes").stdout
    assert "no state to drop" in populated("reset").stdout


def test_reset_refuses_while_a_worker_runs_and_inspect_names_it(populated):
    with populated.worker(format="json", instance_id="busy"):
        for flags in (), ("--model-only",):
            assert "are running: busy" in the_message(populated("reset", "--yes", *flags, code=1))
        inspected = populated.inspect()
    assert (inspected["workers"], column(inspected, "model_version")) == (["busy"], [30, 30])


def test_reset_drops_nothing_if_a_worker_ran_while_it_asked(populated, monkeypatch):
    def answer_late(_):
        send_labels(populated, [60])
        populated.catch_up(format="json")

    monkeypatch.setattr("driftwake.commands.reset.confirm", answer_late)
    assert "Nothing was dropped" in the_message(populated("reset", "--model-only", code=1))
    assert column(populated.inspect(), "model_version") == [31, 30]


def test_damaged_state_is_named_and_a_full_reset_clears_it(populated):
    populated.send("state", [{"key": b"head", "value": b"garbage", "partition": 1}])
    done = populated("inspect", "--json", code=1)
    assert "Partition 1: The stored state is damaged" in the_message(done)
    assert column(json.loads(done.stdout), "partition") == [0]
    assert "Partition 1" in the_message(populated("reset", "--model-only", "--yes", code=1))
    assert "1 partition that this release cannot read" in populated("reset", "--yes").stdout
    assert populated.inspect()["partitions"] == []


def test_reset_recovers_after_the_inputs_have_grown(populated):
    add_partitions(populated.kafka, populated.topic("features"), populated.topic("labels"), partitions=3)
    populated("reset", "--yes")
    populated.send("features", [{"value": {"id": "new", "features": {}}, "partition": 2}])
    populated.catch_up(format="json")
    assert column(populated.inspect(), "model_version") == [30, 30, 0]


def test_reset_leaves_a_topic_of_somebody_elses_alone(deployment):
    create_topics(deployment.kafka, deployment.topic("customers"), config={"cleanup.policy": "compact"})
    deployment.send("customers", [{"key": b"alice", "value": b"1"}])
    assert "did not write" in the_message(
        deployment("reset", "--yes", "--state-topic", deployment.topic("customers"), code=2)
    )
    assert end_offsets(deployment.kafka, deployment.topic("customers")) == {0: 1}
