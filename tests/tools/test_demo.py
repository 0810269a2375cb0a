"""`driftwake demo`."""

import re
import shlex
import signal
import subprocess
from pathlib import Path

from tests.brokers import end_offsets, wait_until
from tests.brokers.processes import COMMAND
from tests.commands.demo_assertions import ALERT, assert_shows_alerts_and_a_named_episode, rows
from tests.commands.deployment import lines, the_message


def test_the_demo_prints_what_its_topics_hold_and_a_replay_of_its_file_agrees(deployment, cli, monkeypatch):
    output = deployment("demo").stdout
    assert_shows_alerts_and_a_named_episode(output)
    assert "topics of its own" in the_message(deployment("demo", code=2))

    predictions = {one["id"]: one for one in deployment.read("predictions")}
    alerts = [id for id, one in predictions.items() if one["label"] == "fraud"]
    assert len(predictions) == 15_000 and sum(row.alerts for row in rows(output).values()) == len(alerts)
    for id, score, threshold, reason in re.findall(ALERT, output):
        published = predictions[id]
        assert (score, threshold) == (f"{published['probabilities']['fraud']:#.2g}", f"{published['threshold']:#.2g}")
        assert id in alerts and reason == published["reasons"][0]["name"]

    monkeypatch.chdir(deployment.folder)
    advice = cli("demo", "--save", "my payments.csv").stdout.partition("driftwake ")[2]
    assert cli(*shlex.split(advice.replace("\\\n", "")), "--learner", "diwe").returncode == 0
    assert [one["id"] for one in lines(Path("results/predictions.jsonl")) if one["label"] == "fraud"] == alerts


def test_the_demo_runs_in_the_shared_topology_on_the_embedded_broker(cli, monkeypatch):
    monkeypatch.setattr("driftwake.tools.demo.consumer.DAYS", 9)
    monkeypatch.setattr("driftwake.commands.demo_narrator.DAYS_BEFORE_CHANGE", 9)
    done = cli("demo", "--topology", "shared", "--log-level", "info")
    assert done.returncode == 0 and rows(done.stdout)[7].first_reason == "amount", done.stdout
    assert '"shared_task": true' in done.stderr


def test_save_overwrites_nothing_and_says_why_it_cannot_write(cli, tmp_path):
    (mine := tmp_path / "payments.csv").write_text("mine")
    assert "File exists" in the_message(cli("demo", "--save", str(mine)))
    assert mine.read_text() == "mine"
    assert "No such file" in the_message(cli("demo", "--save", str(tmp_path / "none" / "payments.csv")))
    assert "only one" in the_message(cli("demo", "--save", str(tmp_path / "new.csv"), "--stream-only"))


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
            wait_until(lambda: sum(end_offsets(deployment.kafka, deployment.topic("labels")).values()) > 2500, "labels")
        finally:
            stream.send_signal(signal.SIGTERM)
    assert stream.returncode == 0
    deployment.catch_up(positive_class="fraud", threshold=0.3)
    partitions = deployment.inspect()["partitions"]
    assert len(partitions) == 2
    assert sum(one["waiting_features"] for one in partitions) == 300
    assert all(one["scores"]["recall"] > 0.3 for one in partitions)
