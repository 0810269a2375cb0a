"""`driftwake rollback` on real Kafka."""

import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.brokers import committed_offsets
from tests.commands.deployment import the_message

START, STEP = 1_700_000_000_000, 60_000
WRONG = range(1500, 1800)
SETTINGS = {
    "format": "json",
    "default_label": "ok",
    "label_timeout": "4h",
    "positive_class": "fraud",
    "threshold": 0.2,
    "kafka_properties": {"heartbeat.interval.ms": "100"},
}


def at(row):
    return datetime.fromtimestamp((START + row * STEP) / 1000, UTC).isoformat()


SPAN = "--withdraw-from", at(WRONG.start), "--withdraw-until", at(WRONG.stop)


def is_fraud(row):
    return row % 21 == 20


def send(deployment, rows):
    """Payments and chargebacks. Every payment of `WRONG` gets one."""

    def record(row, **value):
        return {"value": {"id": row, **value}, "partition": row % 2, "timestamp": START + row * STEP}

    deployment.send("labels", [record(row, label="fraud") for row in rows if is_fraud(row) or row in WRONG])
    deployment.send("features", [record(row, features={"amount": row % 21 + 50 * is_fraud(row)}) for row in rows])


def poisoned(deployment, **settings):
    """Half of the false chargebacks are learned, and half wait."""
    deployment.create_inputs(2)
    send(deployment, range(1890))
    deployment.catch_up(**SETTINGS, **settings)


def totals(deployment, field):
    return sum(one[field] for one in deployment.inspect()["partitions"])


@pytest.mark.parametrize(("topology", "on_disk"), [("partitioned", True), ("shared", False)])
def test_false_chargebacks_are_withdrawn_whether_learned_or_waiting(deployment, topology, on_disk, tmp_path):
    settings = {"topology": topology, "learner": "blend", "state_dir": tmp_path / "state" if on_disk else None}
    poisoned(deployment, **settings)
    before, offsets = (
        deployment.inspect(),
        committed_offsets(deployment.kafka, deployment.name, deployment.topic("features")),
    )
    assert "past snapshot (UTC)" in deployment("inspect").stdout

    refused = deployment("rollback", *SPAN, input="n\n", code=1)
    learned = totals(deployment, "model_version") - WRONG.start
    assert f"{learned} learned, {len(WRONG) - learned} waiting" in refused.stdout
    assert "permanently: 0 learned examples" in refused.stdout
    assert deployment.inspect() == before

    deployment("rollback", *SPAN, input="y\n")
    assert totals(deployment, "model_version") == WRONG.start
    assert totals(deployment, "waiting_features") == sum(one["waiting_features"] for one in before["partitions"])
    assert committed_offsets(deployment.kafka, deployment.name, deployment.topic("features")) == offsets
    assert "withdrawn already" in deployment("rollback", *SPAN).stdout

    send(deployment, range(1890, 2300))
    deployment.catch_up(**SETTINGS, **settings)
    predictions = deployment.read("predictions")
    assert Counter(int(one["id"]) for one in predictions) == Counter(range(2300))
    alerts = {int(one["id"]) for one in predictions if one["label"] == "fraud"}
    assert len(alerts & {*range(1850, 1890)}) > 20
    assert alerts - {*range(1890)} == set(filter(is_fraud, range(1890, 2300)))
    counts = [one["counts"] for one in deployment.inspect()["partitions"]]
    assert sum(one["labels_withdrawn"] for one in counts) == len(WRONG) - learned
    assert (
        "rolled back" in deployment("record", tmp_path / "all.avro", "--format", "json").stdout or topology != "shared"
    )


@pytest.mark.parametrize(("topology", "moment"), [("shared", "before"), ("partitioned", "after")])
def test_killed_rollback_does_all_or_nothing_and_can_be_run_again(deployment, topology, moment):
    poisoned(deployment, topology=topology)
    before, flags = deployment.inspect()["partitions"], ["--bootstrap-servers", deployment.kafka]
    command = ["rollback", "--to", at(WRONG.start), "--yes"]
    killed = [sys.executable, "-m", "tests.tools.killed_tool", moment, *command, *flags, "--name", deployment.name]
    assert subprocess.run(killed, capture_output=True, check=False).returncode == -signal.SIGKILL
    if moment == "before":
        assert deployment.inspect()["partitions"] == before

    assert ("Rolled back" in deployment(*command).stdout) == (moment == "before")
    for was, now in zip(before, deployment.inspect()["partitions"], strict=True):
        kept = [one for one in was["snapshots"] if (one["timestamp"] or 0) < START + WRONG.start * STEP]
        assert (now["snapshots"], now["model_version"]) == (kept, kept[-1]["model_version"])
    send(deployment, range(1890, 1900))
    deployment.catch_up(**SETTINGS, topology=topology)
    assert len(deployment.read("predictions")) == 1900


def test_rollback_is_refused_with_the_cause(deployment):
    poisoned(deployment, snapshots=1, snapshot_interval="1m")
    before = deployment.inspect()
    assert "before the deployment's first record" in the_message(deployment("rollback", "--to", "2020-01-01", code=2))
    assert "Its oldest is of 2023-11-1" in the_message(deployment("rollback", "--to", at(10), code=2))
    assert "give --yes" in deployment("rollback", *SPAN, code=2).stderr
    assert deployment.inspect() == before
    with deployment.worker(**SETTINGS):
        assert "Stop them first" in the_message(deployment("rollback", *SPAN, "--yes", code=1))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give --to TIME"),
        (["--to", "yesterday"], "bad value 'yesterday' for --to"),
        (["--withdraw-from", "1d"], "give both"),
        (["--withdraw-from", "1d", "--withdraw-until", "2d"], "is not before"),
    ],
)
def test_bad_times_are_refused_before_connecting(cli, flags, cause):
    done = cli("rollback", "--name", "any", *flags)
    assert (done.returncode, cause in the_message(done)) == (2, True)
