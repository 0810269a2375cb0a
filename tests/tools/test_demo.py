"""`driftwake demo`."""

import re
import signal
import subprocess

from tests.brokers import end_offsets, wait_until
from tests.brokers.processes import COMMAND
from tests.commands.demo_assertions import EPISODES, assert_shows_drift_and_recovery
from tests.commands.deployment import the_message


def test_the_demo_runs_on_a_real_broker_but_never_on_topics_in_use(deployment):
    assert_shows_drift_and_recovery(deployment("demo").stdout)
    assert len(deployment.messages("predictions")) == 8000
    assert "topics of its own" in the_message(deployment("demo", code=2))


def test_the_demo_runs_in_the_shared_topology_on_the_embedded_broker(cli, monkeypatch):
    monkeypatch.setattr("driftwake.tools.demo.consumer._PAYMENTS", 2500)  # to just past the first change
    done = cli("demo", "--topology", "shared", "--log-level", "info")
    assert done.returncode == 0 and re.search(EPISODES[0], done.stdout), done.stdout
    assert '"shared_task": true' in done.stderr


def test_the_stream_goes_on_until_stopped_and_a_worker_learns_from_it(deployment):
    flags = [
        "--stream-only",
        "--rate=2000",
        "--partitions=2",
        "--bootstrap-servers",
        deployment.kafka,
        "--name",
        deployment.name,
    ]
    with subprocess.Popen([*COMMAND, "demo", *flags], stdout=subprocess.PIPE) as stream:
        try:
            assert b"2,000 payments a second" in stream.stdout.readline()
            wait_until(lambda: sum(end_offsets(deployment.kafka, deployment.topic("labels")).values()) > 1500, "labels")
        finally:
            stream.send_signal(signal.SIGTERM)
    assert stream.returncode == 0
    deployment.catch_up()
    partitions = deployment.inspect()["partitions"]
    assert len(partitions) == 2
    assert sum(one["waiting_features"] for one in partitions) == 300
    assert all(one["scores"]["accuracy"] > one["scores"]["majority_accuracy"] for one in partitions)
