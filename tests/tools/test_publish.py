"""`driftwake publish`."""

import json
import time

import pytest
from confluent_kafka import TopicPartition

from driftwake.files.recording import RawRecord, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.formats.registry import WriterSchema
from driftwake.kafka.connection import connect
from driftwake.kafka.topics import topic_settings
from driftwake.records import NO_TIME, Side
from driftwake.tools import admin, publish
from driftwake.tools.input_producer import InputProducer
from tests.brokers import admin_client, create_topics, end_offsets
from tests.commands.deployment import comparable, the_message, write_table
from tests.formats.decoded import record_of
from tests.formats.registries import ask, avro
from tests.kafka.hosted_mock import HostedAdminMock, with_a_week_at_most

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
    with admin_client(deployment.kafka) as client:
        settings = topic_settings(client, deployment.topic("labels"))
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


SMALL_BATCHES = {"max.message.bytes": 1500}
"""So that even a small table takes several batches, and can be spread over segments."""
WEEK = 7 * 86_400_000


def write_days(path, days=30):
    """One row for each of that many days, with three customers."""
    path.write_text("at,customer,x,label\n" + "".join(f"2001-01-{n + 1:02},c{n % 3},{n},a\n" for n in range(days)))
    return path


@pytest.mark.parametrize("side", ["features", "labels"])
@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ({"retention.ms": WEEK, **SMALL_BATCHES}, ["--time", "at"], "retention.ms=604800000"),
        ({"message.timestamp.before.max.ms": 3_600_000}, ["--time", "at"], "message.timestamp.before.max.ms=3600000"),
        ({"retention.bytes": 500, "segment.ms": 1, **SMALL_BATCHES}, [], "retention.bytes=500"),
        (
            {"cleanup.policy": "compact", "segment.ms": 600_000},
            ["--key", "customer"],
            "27 records whose key comes again",
        ),
    ],
)
def test_nothing_is_sent_to_an_input_that_would_lose_some_of_it(deployment, tmp_path, side, config, flags, cause):
    create_topics(deployment.kafka, deployment.topic(side), config=config)
    message = the_message(deployment("publish", write_days(tmp_path / "t.csv"), "--format", "json", *flags, code=2))
    assert deployment.topic(side) in message and cause in message
    assert deployment.messages("features") == deployment.messages("labels") == []


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"retention.ms": 60 * 86_400_000, "retention.bytes": 10**6}, None),
        ({"retention.ms": 3_600_000, "cleanup.policy": "compact"}, None),
        ({"retention.ms": 29 * 86_400_000 + 3 * 3_600_000, **SMALL_BATCHES}, "in 3 hours"),
        ({"retention.ms": WEEK}, "with its segment in 7 days"),
        ({"retention.ms": WEEK, "segment.ms": 5 * WEEK, **SMALL_BATCHES}, "with its segment in 7 days"),
        ({"retention.bytes": 500, "retention.ms": -1}, "more than its retention.bytes"),
        ({"retention.ms": 7 * 86_400_000, "message.timestamp.type": "LogAppendTime"}, "label delays are lost"),
    ],
)
def test_an_input_with_limits_that_keep_every_row_is_used(deployment, tmp_path, config, warning):
    create_topics(deployment.kafka, deployment.topic("features"), config=config)
    done = deployment("publish", write_days(tmp_path / "t.csv"), "--time", "at")
    warnings = [line for line in done.stderr.splitlines() if deployment.topic("features") in line and "warning" in line]
    assert [warning in line for line in warnings] == ([True] if warning else [])
    assert len(deployment.messages("features")) == 30


def test_repeated_keys_are_sent_to_a_compacted_input_that_keeps_them_for_days(deployment, tmp_path):
    create_topics(deployment.kafka, deployment.topic("features"), config={"cleanup.policy": "compact"})
    assert "key comes again" in deployment("publish", write_days(tmp_path / "t.csv"), "--key", "customer").stderr
    assert len(deployment.messages("features")) == 30


def test_a_table_that_is_older_than_the_retention_goes_in_one_batch_however_slowly_it_is_read(
    deployment, tmp_path, monkeypatch
):
    send, unsent = InputProducer.send, []

    def send_slowly(producer, *record):
        send(producer, *record)
        producer.poll(0.05)
        unsent.append(len(producer._producer))

    monkeypatch.setattr(InputProducer, "send", send_slowly)
    create_topics(deployment.kafka, deployment.topic("features"), config={"retention.ms": WEEK})
    deployment("publish", write_days(tmp_path / "t.csv", 10), "--time", "at")
    assert unsent == list(range(1, 21))


def test_force_sends_what_may_be_lost_and_warns(deployment, tmp_path):
    create_topics(
        deployment.kafka, deployment.topic("features"), config={"cleanup.policy": "compact", "segment.ms": 600_000}
    )
    arguments = "publish", write_days(tmp_path / "t.csv"), "--key", "customer"
    assert "--force" in the_message(deployment(*arguments, code=2))
    assert "would delete 27 records" in deployment(*arguments, "--force").stderr
    assert len(deployment.messages("features")) == 30


def test_batches_are_kept_to_the_size_that_an_input_takes(deployment, tmp_path):
    create_topics(deployment.kafka, deployment.topic("features"), config=SMALL_BATCHES)
    deployment("publish", write_table(tmp_path / "t.csv"))
    assert len(deployment.messages("features")) == 600


def test_one_row_of_the_future_that_would_age_a_partition_past_retention_is_refused(deployment, tmp_path):
    create_topics(deployment.kafka, deployment.topic("features"), partitions=2, config={"retention.ms": WEEK})
    (tmp_path / "t.csv").write_text("at,x,label\n2001-01-01,1,a\n2001-01-02,2,b\n2011-01-02,2,b\n")
    assert "mistaken time" in the_message(deployment("publish", tmp_path / "t.csv", "--time", "at", code=2))


def test_a_recording_older_than_the_retention_is_refused(deployment, tmp_path):
    create_topics(deployment.kafka, deployment.topic("features"), partitions=3, config={"retention.ms": 3_600_000})
    records = [RawRecord(Side.FEATURES, n, 0, at, b"k", b"v", []) for n, at in enumerate([10**8, NO_TIME, 1])]
    write_recording(path := tmp_path / "r.avro", records, ("a", "b"), 3, FormatConfig(), None)
    assert "retention.ms" in the_message(deployment("publish", path, code=2))
    assert deployment.messages("features") == []


def test_inputs_that_the_service_creates_only_with_a_retention_are_checked_too(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(admin, "connect", lambda config: HostedAdminMock(connect(config), with_a_week_at_most))
    assert "retention.ms=604800000" in deployment("publish", write_days(tmp_path / "t.csv"), "--time", "at").stderr


def test_an_input_whose_settings_cannot_be_read_gets_a_warning_with_the_age(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "topic_settings", lambda *_: None)  # as without the right DescribeConfigs
    done = deployment("publish", write_days(tmp_path / "t.csv"), "--time", "at")
    assert "DescribeConfigs" in done.stderr and "29 days old" in done.stderr


def test_records_that_are_deleted_while_they_are_sent_fail_the_publish(deployment, tmp_path, monkeypatch):
    flush = InputProducer.flush

    def flush_and_delete(producer):
        flush(producer)
        with admin_client(deployment.kafka) as client:
            for answer in client.delete_records([TopicPartition(deployment.topic("labels"), 0, 12)]).values():
                answer.result()

    monkeypatch.setattr(InputProducer, "flush", flush_and_delete)
    message = the_message(deployment("publish", write_days(tmp_path / "t.csv"), code=1))
    assert f"already deleted 12 of the records sent to {deployment.topic('labels')}" in message


def test_the_learners_flags_are_accepted_and_only_text_is_listed(deployment, cli, tmp_path):
    listed = cli("publish", "--help").stdout
    assert "--text" in listed and "--buffer-size" not in listed and "--learner" not in listed
    deployment("publish", write_days(tmp_path / "t.csv"), "--learner", "dela", "--buffer-size", 5)
