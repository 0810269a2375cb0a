"""`driftwake publish --topology shared`."""

from confluent_kafka import murmur2

from driftwake.files.recording import RawRecord, TaskOrder, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.records import Side
from tests.brokers import create_topics, end_offsets
from tests.commands.deployment import the_message, write_table

SHARED = "--topology", "shared"


def test_a_tables_records_go_to_the_partitions_of_their_keys_in_each_input(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr("driftwake.kafka.topics.EXPECTED_SECONDS", 0.5)
    counts, table = {"features": 2, "labels": 5}, write_table(tmp_path / "t.csv", 40)
    for suffix, count in counts.items():
        create_topics(deployment.kafka, deployment.topic(suffix), partitions=count)
    assert "--topology shared" in the_message(deployment("publish", table, code=2))
    assert "in 2 and 5 partitions" in deployment("publish", table, *SHARED).stdout
    for suffix, count in counts.items():
        sent = deployment.messages(suffix)
        assert (len(sent), [one.partition() for one in sent]) == (40, [murmur2(one.key(), count) for one in sent])


def test_a_recording_keeps_each_partitions_order_in_inputs_of_its_own_counts_or_others(deployment, tmp_path):
    places = [(Side.FEATURES, 2), (Side.LABELS, 3), (Side.FEATURES, 2), (Side.LABELS, 0), (Side.LABELS, 3)]
    records = [
        RawRecord(side, partition, row, 1000 - row, b"k", b"%d" % row, [], TaskOrder(row, row, None))
        for row, (side, partition) in enumerate(places)
    ]
    write_recording(path := tmp_path / "r.avro", records, ("a", "b"), 3, FormatConfig(), None, label_partitions=4)
    assert "--topology shared" in the_message(deployment("publish", path, code=2))
    create_topics(deployment.kafka, deployment.topic("features"), partitions=2)
    deployment("publish", path, *SHARED)
    assert len(end_offsets(deployment.kafka, deployment.topic("labels"))) == 4
    sent = [[(one.partition(), one.value()) for one in deployment.messages(name)] for name in ("features", "labels")]
    assert sent == [[(0, b"0"), (0, b"2")], [(0, b"3"), (3, b"1"), (3, b"4")]]
