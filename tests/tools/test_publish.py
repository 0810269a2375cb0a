"""`driftwake publish`."""

import json
import time

import pytest

from driftwake.files.recording import RawRecord, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.formats.registry import WriterSchema
from driftwake.kafka.topics import topic_settings
from driftwake.records import NO_TIME, Side
from tests.brokers import admin_client, create_topics, end_offsets
from tests.commands.deployment import comparable, the_message, write_table
from tests.formats.decoded import record_of
from tests.formats.registries import ask, avro

TIMES = ("timestamp", "feature_timestamp")


@pytest.mark.parametrize("chosen", ["avro", "json"])
def test_a_published_table_gives_the_predictions_and_flags_of_its_replay(deployment, tmp_path, chosen):
    table = write_table(tmp_path / "t.csv", 1200)
    flags = "--partitions", 2, "--label-delay", 20, "--exclude", "size", "--passthrough", "size"
    assert "1,200 feature records" in deployment("publish", table, "--format", chosen, *flags).stdout
    deployment.catch_up(format=chosen, exclude="size", passthrough="size")
    predictions, raised = deployment.replay(table, *flags)
    schemas = ("prediction", "drift-flag") if chosen == "avro" else (None, None)
    assert len(predictions) == 1200 and raised
    assert comparable(deployment.read("predictions", schemas[0]), but=TIMES) == comparable(predictions, but=TIMES)
    assert comparable(deployment.read("drift-flags", schemas[1]), but=TIMES) == comparable(raised, but=TIMES)


def test_times_keep_their_distances_and_end_now_in_topics_that_never_expire(deployment, tmp_path):
    (tmp_path / "t.csv").write_text("at,x,label\n2001-01-01,1,a\n2001-01-11,2,b\n")
    began = time.time() * 1000
    deployment("publish", tmp_path / "t.csv", "--time", "at", "--label-delay", "1h")
    features, labels = ([one.timestamp()[1] for one in deployment.messages(side)] for side in ("features", "labels"))
    assert began - 1 <= labels[1] <= time.time() * 1000
    assert [(one - features[0]) / 3_600_000 for one in features + labels] == [0, 240, 1, 241]
    with admin_client(deployment.kafka) as admin:
        settings = topic_settings(admin, deployment.topic("labels"))
        assert (settings["retention.ms"], settings["message.timestamp.type"]) == ("-1", "CreateTime")


def test_existing_inputs_keep_their_partitions(deployment, tmp_path):
    table = write_table(tmp_path / "t.csv", 30)
    create_topics(deployment.kafka, deployment.topic("features"), partitions=3)
    assert "3 partitions, not 2" in the_message(deployment("publish", table, "--partitions", 2, code=2))
    deployment("publish", table)
    ends = end_offsets(deployment.kafka, deployment.topic("labels"))
    assert ends == end_offsets(deployment.kafka, deployment.topic("features"))
    assert (len(ends), sum(ends.values())) == (3, 30)


def test_a_row_that_cannot_be_used_is_left_out_and_logged(deployment, tmp_path):
    (tmp_path / "t.csv").write_text("n,x,label\na,1,u\n,2,v\nc,3,\n")
    done = deployment("publish", tmp_path / "t.csv", "--id", "n", "--format", "json")
    assert "Left out 1 row" in done.stdout and "missing_id" in done.stderr
    assert [one["id"] for one in deployment.read("features")] == ["a", "c"]
    assert deployment.read("labels") == [{"id": "a", "label": "u"}]


def test_a_record_that_the_broker_refuses_is_named(deployment, tmp_path):
    create_topics(deployment.kafka, deployment.topic("features"), config={"max.message.bytes": 70})
    message = the_message(deployment("publish", write_table(tmp_path / "t.csv", 1), code=1))
    assert deployment.topic("features") in message and "too large" in message


def test_a_table_is_not_sent_where_the_settings_expect_another_shape(deployment, tmp_path):
    assert "features_field" in the_message(
        deployment("publish", write_table(tmp_path / "t.csv"), "--features-field", ".", code=2)
    )


def test_times_that_kafka_cannot_hold_are_refused(deployment, tmp_path):
    (tmp_path / "t.csv").write_text("at,x,label\n2001-01-01,1,a\n2901-01-01,2,b\n")
    assert "900 years" in the_message(deployment("publish", tmp_path / "t.csv", "--time", "at", code=2))
    assert deployment.messages("features") == []


def test_a_recording_is_sent_as_it_was(deployment, tmp_path):
    records = [
        RawRecord(Side.FEATURES, 2, 5, 1000, b"k", b"\xff bytes", [("h", b"1"), ("h", None)]),
        RawRecord(Side.FEATURES, 2, 9, 400, None, None, []),
        RawRecord(Side.LABELS, 0, 0, NO_TIME, b"", b"", []),
    ]
    write_recording(path := tmp_path / "r.avro", records, ("a", "b"), 3, FormatConfig(), None)
    for flags in ("--partitions", 2), ("--format", "json"), ("--label-delay", 5):
        assert f"leave out {flags[0]}" in the_message(deployment("publish", path, *flags, code=2))
    deployment("publish", path)
    sent = deployment.messages("features") + deployment.messages("labels")
    assert [(one.partition(), one.key(), one.value(), one.headers() or []) for one in sent] == [
        (one.partition, one.key, one.value, one.headers) for one in records
    ]
    assert (sent[0].timestamp()[1] - sent[1].timestamp()[1], sent[2].timestamp()[1]) == (600, NO_TIME)


def test_a_recordings_schemas_move_to_the_registry_that_is_named(deployment, registry, tmp_path):
    schema = record_of("Moved", amount="int")
    records = [RawRecord(Side.FEATURES, 0, 0, 1000, b"k", avro(schema, {"amount": 3}, 999_999), [])]
    fetch = {999_999: WriterSchema("AVRO", json.dumps(schema))}.get
    write_recording(path := tmp_path / "r.avro", records, ("a", "b"), 1, FormatConfig(format="registry"), fetch)
    deployment("publish", path, "--schema-registry-url", registry)
    registered = json.loads(ask(f"{registry}/subjects/{deployment.topic('features')}-value/versions/1")[1])
    assert json.loads(registered["schema"]) == schema
    assert [one.value() for one in deployment.messages("features")] == [avro(schema, {"amount": 3}, registered["id"])]


def test_a_column_named_in_text_is_sent_as_strings(deployment, tmp_path):
    (tmp_path / "t.csv").write_text("code,x,label\n007,1,a\n")
    deployment("publish", tmp_path / "t.csv", "--format", "json", "--text", "code")
    [message] = deployment.messages("features")
    assert json.loads(message.value())["features"] == {"code": "007", "x": 1}
