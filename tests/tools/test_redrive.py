"""`redrive`, on real Kafka."""

import json
from collections import Counter

import pytest
from confluent_kafka import TopicPartition

from tests.brokers import admin_client, create_topics, end_offsets
from tests.commands.deployment import comparable, lines

START, MINUTE = 1_700_000_000_000, 60_000
WRONG = {
    "learner": "diwe",
    "format": "json",
    "feature_time_field": "created_at",
    "features_field": "payment",
    "label_timeout": "30m",
    "early_label_timeout": "5m",
    "default_label": "ok",
    "outcomes": True,
}
MENDED = WRONG | {"feature_time_field": ["created_at", "createdAt"]}


def is_misspelt(n):
    return n % 10 == 5


def is_fraud(n):
    return n % 3 == 0


def send_payments(deployment, numbers):
    """One a minute. Only frauds get a label, two minutes later."""
    payments, chargebacks = [], []
    for n in numbers:
        time, place = START + n * MINUTE, {"key": f"p{n}", "partition": n // 10 % 2}
        value = {"id": f"p{n}", "createdAt" if is_misspelt(n) else "created_at": time, "payment": {"amount": n % 3}}
        payments.append({"value": value, "timestamp": time, **place})
        if is_fraud(n):
            chargebacks.append({"value": {"id": f"p{n}", "label": "fraud"}, "timestamp": time + 2 * MINUTE, **place})
    deployment.send("features", payments)
    deployment.send("labels", chargebacks)


def config_file(deployment, settings):
    path = deployment.folder / "driftwake.toml"
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
    return path


def redrive(deployment, settings, *flags, **how):
    return deployment("redrive", "--config", config_file(deployment, settings), *flags, **how).stdout


def row(output, reason):
    """The numbers in a row of the summary."""
    (line,) = (line.split() for line in output.splitlines() if line.split()[1:2] == [reason])
    return list(map(int, line[2:]))


def predicted(deployment):
    return Counter(one["id"] for one in deployment.read("predictions"))


def assert_that_looking_changes_nothing(deployment):
    output = redrive(deployment, WRONG, "--yes")
    assert (row(output, "bad_time"), row(output, "orphan_label")) == ([20, 0, 20, 0], [6, 0, 0, 6])
    assert "createdAt" in output and "nothing to re-drive" in output
    assert "predict 20 features and take 6 labels" in redrive(deployment, MENDED, "--dry-run")
    redrive(deployment, MENDED, input="n\n", code=1)
    assert end_offsets(deployment.kafka, deployment.topic("redrive")) == {}


@pytest.mark.parametrize("topology", ["partitioned", "shared"])
def test_mended_records_are_predicted_once_and_their_labels_learned(deployment, topology, monkeypatch):
    monkeypatch.setattr("driftwake.tools.redrive.topic._TRANSACTION_SECONDS", 0)  # one for each request
    wrong, mended = WRONG | {"topology": topology}, MENDED | {"topology": topology}
    deployment.create_inputs(2)
    send_payments(deployment, range(200))
    deployment.catch_up(**wrong)
    before = deployment.read("predictions")
    inputs = [end_offsets(deployment.kafka, deployment.topic(kind)) for kind in ("features", "labels")]

    if topology == "partitioned":
        assert_that_looking_changes_nothing(deployment)

    with deployment.worker(**mended):
        assert "have taken the 26 records" in redrive(deployment, mended, input="y\n")
        output = redrive(deployment, mended, "--yes")
        assert row(output, "bad_time") == [20, 0, 20] and "nothing to re-drive" in output
        assert inputs == [end_offsets(deployment.kafka, deployment.topic(kind)) for kind in ("features", "labels")]
        send_payments(deployment, range(200, 280))

    assert predicted(deployment) == Counter(f"p{n}" for n in range(280))
    outcomes = {one["id"]: one["label"] for one in deployment.read("outcomes")}
    assert [outcomes[f"p{n}"] for n in range(200)] == ["fraud" if is_fraud(n) else "ok" for n in range(200)]
    marked = [json.loads(one.value()) for one in deployment.messages("predictions") if one.headers()]
    assert sorted((one["id"], one["partition"], one["offset"], one["timestamp"]) for one in marked) == sorted(
        (f"p{n}", n // 10 % 2, n // 20 * 10 + 5, START + n * MINUTE) for n in filter(is_misspelt, range(200))
    )

    # With the old settings, a replay gives all that came before the re-drive.
    file, old = deployment.folder / "all.avro", config_file(deployment, wrong)
    assert "were re-driven" in deployment("record", file, "--config", old).stdout
    assert deployment.cli("replay", file, "--config", old, "--out", deployment.folder / "out").returncode == 0
    replayed = lines(deployment.folder / "out" / "predictions.jsonl")
    assert comparable(one for one in replayed if int(one["id"][1:]) < 200) == comparable(before)


def test_letters_and_requests_from_before_a_reset_and_of_other_deployments_are_left_alone(deployment):
    deployment.create_inputs(2)
    create_topics(deployment.kafka, deployment.topic("dead-letter"), partitions=2)
    send_payments(deployment, range(60))
    deployment.catch_up(**WRONG)
    (letter, *_) = (one for one in deployment.messages("dead-letter") if dict(one.headers())["reason"] == b"bad_time")
    headers = dict(letter.headers())
    assert int(headers["timestamp"]) == json.loads(letter.value())["createdAt"]
    other = headers | {"deployment": b"other", "offset": b"0"}
    deployment.send("dead-letter", [{"value": letter.value(), "headers": other}, {"value": b"no dead letter"}])

    output = redrive(deployment, MENDED, "--yes")
    assert "2 records of other deployments" in output and "No worker is running" in output
    assert "last ran with another feature_time_field" in output
    assert "nothing more to re-drive" in redrive(deployment, MENDED, "--yes")
    deployment("reset", "--yes")
    deployment("run", "--config", config_file(deployment, MENDED), "--until-caught-up")
    output = redrive(deployment, MENDED, "--yes")
    assert "precede a reset" in output and row(output, "bad_time") == [6, 0, 6]
    assert predicted(deployment) == {f"p{n}": 1 if is_misspelt(n) else 2 for n in range(60)}


def test_letters_of_the_previous_release_are_completed_from_the_inputs_and_checked_by_the_predictions(
    deployment, monkeypatch
):
    """They name no run and have no timestamp. One is cut, one is from before a reset, and three labels are lost."""
    monkeypatch.setattr("driftwake.runtime.active_task.run_of", lambda task: "")
    settings = WRONG | {"feature_id_field": "id", "label_id_field": "@header.of"}
    del settings["feature_time_field"]
    misspelt = {"cut": 1, "fraud": 2, "honest": 3, "unreadable": 4, "early": 5, "named": 6}
    ids = {n: {"ID": id} for id, n in misspelt.items()}
    values = (ids.get(n, {"id": n}) | {"payment": {"amount": n}} for n in range(60))
    payments = [{"key": str(n), "value": one, "timestamp": START + n * MINUTE} for n, one in enumerate(values)]
    chargeback = {"value": {"label": "fraud"}, "timestamp": START}
    whose = {"headers": {"of": "fraud"}}, {"key": "4"}, {"headers": {"of": "early"}}, {"value": b"named, in no format"}
    deployment.create_inputs()
    with deployment.worker(**settings) as worker:
        deployment.send("features", payments[:10])
        deployment.send("labels", [chargeback | one for one in whose])
        worker.wait_until_caught_up()
        deployment.send("features", payments[10:])

    letters = {}
    for one in deployment.messages("dead-letter"):
        headers = {name: value for name, value in one.headers() if name not in ("timestamp", "deployment", "run")}
        letter = {"key": one.key(), "value": one.value(), "headers": headers, "partition": 0, "timestamp": START + 1}
        letters[headers["topic"].decode().rpartition(".")[2], int(headers["offset"])] = letter
    cut = letters["features", 1]
    cut["value"], cut["headers"]["truncated"] = cut["value"][:9], "true"
    before_a_reset = letters["features", 2] | {"key": "0", "value": payments[0]["value"]}
    before_a_reset["headers"] = before_a_reset["headers"] | {"offset": "0"}
    # Retention deletes the letter of the label of "early", and not that of its feature, in another partition.
    letters["features", 5] |= {"partition": 1, "timestamp": START}
    create_topics(deployment.kafka, old := deployment.topic("old"), partitions=2)
    deployment.send("old", [letters.pop(("labels", 2)), *letters.values(), before_a_reset])
    with admin_client(deployment.kafka) as admin:
        (deleted,) = admin.delete_records([TopicPartition(old, 0, 1)]).values()
        deleted.result()

    mended = settings | {"feature_id_field": ["id", "ID"], "dead_letter_topic": old}
    output = redrive(deployment, mended, "--yes")
    assert "predict 6 features and take 1 label" in output and "3 will not get default_label" in output
    deployment("run", "--config", config_file(deployment, mended), "--until-caught-up")
    assert set(predicted(deployment).values()) == {1}
    outcomes = {one["id"]: (one["label"], one["timestamp"]) for one in deployment.read("outcomes")}
    labels = {"cut": "ok", "fraud": "fraud", "honest": "ok", "unreadable": None, "early": None, "named": None}
    assert {id: outcomes[id] for id in misspelt} == {id: (labels[id], START + n * MINUTE) for id, n in misspelt.items()}
