"""Today's records and each release's can be read with each other's schemas and classes."""

import json
from io import BytesIO
from pathlib import Path

import fastavro
import msgspec
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from driftwake import records, testing
from driftwake.files.recording import Recording
from driftwake.formats.config import FormatConfig
from driftwake.formats.encoding import Encoder
from driftwake.formats.schemas import own_schema
from driftwake.records import DriftEvent, DriftFlag, Outcome, Prediction, Reason, RegionFeature, Side
from tests.brokers import create_topics
from tests.formats.registries import avro, register

HERE = Path(__file__).parent
REGIONS = [RegionFeature("x", "a", 0.9, None, 1.0, 2.0, 3.0)]
TODAY = {
    "prediction": Prediction("i", "a", {"a": 1.0}, 1, 2, 3, 4, 5, {"shop": "s"}, 7, 0.5, [Reason("x", 1.5)]),
    "drift-flag": DriftFlag("i", "a", "confirmed", 0.1, 0.01, 0.2, 9, 0.001, "t", 1, 2, 3, "label_changed"),
    "drift-event": DriftEvent(
        "ended", 1, 2, "s", 3, 4, 5, {"a": 5}, ["i"], 0.9, None, REGIONS, "t", 6, "label_changed", "a", 0.1, 0.6
    ),
    "outcome": Outcome("i", "expired", {"x": 1.5}, None, {}, None, None, 1, 2, 3),
}
RELEASED_FIELDS = {
    records.Prediction: "id label probabilities partition offset timestamp label_offset model_version passthrough",
    records.DriftFlag: "id label level weight alpha phi silence p_value trigger_id partition timestamp "
    "feature_timestamp",
    records.DriftEvent: "kind partition episode summary first_timestamp last_timestamp count classes example_ids "
    "accuracy_before accuracy_since features trigger_id timestamp",
    records.RegionFeature: "name label separation category low typical high",
    records.Outcome: "id status features prediction probabilities label delay partition offset timestamp",
    records.Rejection: "side reason detail key value offset label_offset",
    testing.Notice: "code message",
    testing.Counts: "features features_rejected predicted learned defaulted expired evicted replaced unsampled "
    "not_admitted labels labels_rejected labels_orphaned labels_superseded labels_unsampled labels_not_admitted "
    "labels_after_default tombstones flags_below_alpha flags_confirmed episodes",
    testing.ScoreSummary: "labelled accuracy kappa kappa_temporal majority_accuracy last_label_accuracy "
    "recent_accuracy recent_majority_accuracy recent_last_label_accuracy precision recall",
    testing.TaskStatus: "partition format_version learner feature_offset label_offset stream_time waiting_features "
    "waiting_labels classes model_version model_bytes counts scores",
}


each_release = pytest.mark.parametrize("release", sorted(one.name for one in HERE.glob("released-schemas*")))


def released_schema(kind, release="released-schemas"):
    return json.loads((HERE / release / f"{kind}.avsc").read_bytes())


def as_released(kind, release="released-schemas"):
    """Today's example, with only the fields that the release had."""
    fields = msgspec.to_builtins(TODAY[kind])
    return {field["name"]: fields[field["name"]] for field in released_schema(kind, release)["fields"]}


def with_nulls(kind, release):
    """The released example, with each field that has been added since as null."""
    return dict.fromkeys(TODAY[kind].__struct_fields__) | as_released(kind, release)


def written_today(kind, config, topic=None):
    method = kind.removeprefix("drift-")
    return getattr(Encoder(config, {f"{method}s": topic}), method)(TODAY[kind])


@each_release
@pytest.mark.parametrize("kind", TODAY)
def test_the_released_schema_reads_todays_plain_avro(kind, release):
    written = written_today(kind, FormatConfig())
    assert fastavro.schemaless_reader(BytesIO(written), released_schema(kind, release)) == as_released(kind, release)
    assert written.startswith(avro(released_schema(kind, release), as_released(kind, release)))


@each_release
@pytest.mark.parametrize("kind", TODAY)
def test_behind_a_registry_each_schema_reads_what_the_other_wrote(registry, name, kind, release):
    client, subject = SchemaRegistryClient({"url": registry}), f"{name}-value"
    then = avro(
        released_schema(kind, release),
        as_released(kind, release),
        register(registry, subject, released_schema(kind, release)),
    )
    client.set_compatibility(subject, "FULL")
    now = written_today(kind, FormatConfig(format="registry", schema_registry_url=registry), name)
    context = SerializationContext(name, MessageField.VALUE)
    assert AvroDeserializer(client, json.dumps(released_schema(kind, release)))(now, context) == as_released(
        kind, release
    )
    assert AvroDeserializer(client, own_schema(kind))(then, context) == with_nulls(kind, release)


@each_release
@pytest.mark.parametrize("kind", TODAY)
def test_released_json_decodes_to_todays_classes(kind, release):
    record = msgspec.json.decode(json.dumps(as_released(kind, release)), type=type(TODAY[kind]))
    assert msgspec.json.decode(msgspec.json.encode(record)) == with_nulls(kind, release)


@pytest.mark.parametrize("kind", RELEASED_FIELDS, ids=lambda kind: kind.__name__)
def test_a_public_class_is_constructed_and_matched_by_its_released_positions(kind):
    names = RELEASED_FIELDS[kind].split()
    record = kind(*names)
    assert [getattr(record, name) for name in names] == names
    assert list(kind.__match_args__[: len(names)]) == names


def test_record_reads_the_order_from_plain_avro_of_both_releases(deployment, tmp_path):
    """The labels are later than all the features, so only the predictions can put them in between."""
    deployment.create_inputs()
    create_topics(deployment.kafka, deployment.topic("predictions"))
    for side, value, timestamp in ("features", {"features": {"x": 1}}, 1), ("labels", {"label": "a"}, 2):
        deployment.send(side, [{"key": key, "value": value, "timestamp": timestamp} for key in "abc"])
    old = [avro(released_schema("prediction"), as_released("prediction") | place(n)) for n in (0, 1)]
    new = Encoder(FormatConfig(), {}).prediction(msgspec.structs.replace(TODAY["prediction"], **place(2)))
    deployment.send("predictions", [{"key": "k", "value": value} for value in (*old, new)])
    deployment("record", path := tmp_path / "r.avro", "--feature-format", "json", "--label-format", "json")
    assert [one.side for one in Recording(path).raw()] == [Side.FEATURES, Side.LABELS] * 3


def place(offset):
    return {"partition": 0, "offset": offset, "label_offset": offset}
