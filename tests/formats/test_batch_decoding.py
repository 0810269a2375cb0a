"""A batch decodes to the same records as its members do one at a time."""

import json
import tracemalloc
from functools import reduce
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder, RawBatch, RegistryUnavailable
from driftwake.formats.envelopes import UNAVAILABLE
from driftwake.formats.limits import MAX_FEATURE_BYTES
from driftwake.formats.registry import FRAME, WriterSchema
from driftwake.formats.schemas import own_schema
from driftwake.records import Rejection, Side
from tests.formats import debezium
from tests.formats.decoded import record_of
from tests.formats.hostile import hostile_record
from tests.formats.registries import avro

USUAL = {
    Side.FEATURES: [
        {"id": "a", "features": {"x": 1.5, "shop": "A"}},
        {"id": 7, "features": {}},
        {"features": {"x": 1}},
    ],
    Side.LABELS: [{"id": "a", "label": "yes"}, {"id": 7, "label": 0}, {"label": "no"}],
}
UNUSUAL = [
    {"id": "", "features": {"x": 1}},
    {"id": "", "label": "yes"},
    {"id": "a", "features": {"nested": {"x": 1}}},
    {"id": "a", "features": {"label": 1}},
    {"id": "a", "features": {"x": "long" * 200_000}},
    {"id": "a", "label": True},
]
KEYS = [b"key", b"key", b"key", None, b"", b"\xff", b"long" * 300]


def raw_batch(keys, values):
    return RawBatch(keys, values, [None] * len(keys), list(range(len(keys))), [5] * len(keys))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(Side), st.data())
def test_json_gives_the_same_records_in_a_batch_as_alone(side, data):
    choices = [*(json.dumps(value).encode() for value in USUAL[side] * 8 + UNUSUAL), None, b"", b"{"]
    records = data.draw(st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(choices)), max_size=5))
    raw = raw_batch([key for key, _ in records], [value for _, value in records])
    decoder = Decoder(FormatConfig(format="json"))
    alone = [decoder.decode(side, *record) for record in zip(*raw, strict=True)]
    batch, failure = decoder.decode_batch(side, raw)
    assert (list(batch), failure) == (alone, None)


def test_a_batch_ends_before_the_record_for_which_the_registry_fails():
    def fetch(schema_id):
        if schema_id == 2:
            raise RegistryUnavailable("it is down")
        return WriterSchema("JSON", "{}")

    values = [FRAME.pack(0, schema_id) + b'{"label": "yes"}' for schema_id in (1, 1, 2, 1)]
    decoder = Decoder(FormatConfig(format="registry"), fetch=fetch)
    batch, failure = decoder.decode_batch(Side.LABELS, raw_batch([b"key"] * 4, values))
    assert (batch.offsets(), str(failure)) == ([0, 1], "it is down")


COLUMNS = {
    "id": ["null", "string", "long"],
    "label": ["null", "string", "long", "boolean", "double"],
    "at": ["null", "string", "long"],
    "risk": ["null", "double", "string"],
    "zip": ["null", "long", "double", "string", "bytes"],
    "price": "string",
    "features": {"type": "map", "values": ["null", "boolean", "long", "double", "string", "bytes"]},
    "shop": ["null", record_of("Shop", name="string", sizes={"type": "array", "items": "double"})],
}
ODD_CELLS = {
    "id": [None, "", 7, -7, "é", "x" * 1025],
    "label": [None, "", 0, True, 1.0, float("nan"), "é", "\1" * 70],
    "at": [None, "2025-03-01T12:00", "1.5", "soon", -1],
    "risk": [None, float("nan"), 7.0, "0.5"],
    "zip": [None, 1.0, float("inf"), "007"],
    "price": ["no base64"],
    "features": [{}, {"y": 1, "x": 2}, {"x": float("nan")}, {"label": "a"}, {"risk": 0.5}, {"x": UNAVAILABLE}],
    "shop": [None, {"name": "A", "sizes": []}],
}
ODD_EVENTS = [{"op": "x"}, {"op": []}, {"after": "text"}, {"source": {"snapshot": "last"}}, {"source": 1}, {"more": 1}]
MAPPINGS = [
    {},
    {"features_field": ".", "feature_time_field": "at", "label_time_field": "at", "score_field": "risk"},
    {"features_field": ".", "exclude": ["shop.name"], "categorical": ["zip", "features"], "decimals": ["price:2"]},
    {"features_field": ".", "include": ["shop"], "passthrough": ["zip", "shop.name"], "label_field": "shop.name"},
    {"features_field": "shop.sizes", "feature_id_field": "@key", "label_id_field": "@key", "passthrough": ["@key"]},
    {"features_field": "after", "feature_id_field": "after.id", "label_field": "after.label"},
    {"feature_id_field": "shop.name", "label_id_field": "@header.trace", "label_value": "yes"},
    {"features_field": ".", "feature_time_field": "ts_ms", "feature_operations": ["create", "update"]},
]


def rows_of(random):
    """Rows of one shape, of which a few or all have one odd cell."""
    column, share = random.choice(list(ODD_CELLS)), random.choice([0, 0.1, 1])
    cell = random.choice(ODD_CELLS[column])
    for n in range(12):
        shop = {"name": f"shop {n}", "sizes": [n / 2, 1.0]}
        row = dict(
            zip(COLUMNS, (f"r{n}", "ab"[n % 2], n, n / 16, n, "B+c=", {"x": n / 4, "y": "a"}, shop), strict=True)
        )
        yield row | {column: cell} if random.random() < share else row


@pytest.mark.parametrize("settings", MAPPINGS)
@pytest.mark.parametrize("wrapping", ["none", "flattened", "event"])
def test_mapped_records_are_the_same_in_a_batch_as_alone(settings, wrapping):
    random = Random(f"{settings}{wrapping}")
    schema = debezium.avro_envelope(**COLUMNS) if wrapping == "event" else record_of(**COLUMNS)
    schemas = {1: WriterSchema("AVRO", json.dumps(schema)), 2: WriterSchema("JSON", "{}")}
    config, warnings = FormatConfig(format="registry", **settings), ([], [])
    single, batched = (Decoder(config, fetch=schemas.get, warn=own.append) for own in warnings)
    for _ in range(30):
        values, headers, ids = [], [], random.choice([[1], [2], [1, 2]])
        for row in rows_of(random):
            op = random.choice("ccccrud")
            document = debezium.event(op, None if op == "d" else row, row if op in "ud" else None)
            document, schema_id = document if wrapping == "event" else row, random.choice(ids)
            if schema_id == 2 and random.random() < 0.02:
                document = document | random.choice(ODD_EVENTS)
            payload = avro(schema, document) if schema_id == 1 else json.dumps(document).encode()
            values.append(None if random.random() < 0.05 else FRAME.pack(0, schema_id) + payload)
            headers.append([("trace", b"t"), *[("__op", op.encode())] * (wrapping == "flattened")])
        keys = [random.choice(KEYS) if random.random() < 0.05 else b"key %d" % n for n in range(len(values))]
        raw = raw_batch(keys, values)._replace(headers=headers)
        for side in Side:
            alone = [single.decode(side, *record) for record in zip(*raw, strict=True)]
            # As text, since 1, 1.0 and True are equal, and so are dicts in different orders.
            assert repr(list(batched.decode_batch(side, raw)[0])) == repr(alone)
            if not any(isinstance(record, Rejection) for record in alone) and (not side or not config.label_value):
                again = Decoder(config, fetch=schemas.get, warn=lambda _: None)
                again.decode_batch(side, raw)
                again.decode = None  # Once its schemas are known, a batch with no bad record is decoded by column.
                assert repr(list(again.decode_batch(side, raw)[0])) == repr(alone)
    assert sorted(map(repr, warnings[0])) == sorted(map(repr, warnings[1]))
    for count in "skipped", "unstated", "feature_updates":
        assert getattr(single.changes, count) == getattr(batched.changes, count)


@pytest.mark.parametrize("settings", [{}, *MAPPINGS[1:3], MAPPINGS[5]])
def test_hostile_records_are_the_same_in_a_batch_as_alone(settings):
    random, decoder = Random(1), Decoder(FormatConfig(format="json", **settings), warn=lambda _: None)
    for number in range(150):
        key, value, headers, _ = hostile_record(random, number, own_shape=not settings)
        raw = raw_batch([key] * 8, [value] * 8)._replace(headers=[headers] * 8)
        for side in Side:
            alone = [decoder.decode(side, *record) for record in zip(*raw, strict=True)]
            assert repr(list(decoder.decode_batch(side, raw)[0])) == repr(alone)


@pytest.mark.parametrize("size", [80_000, 90_000])
def test_the_limit_on_a_records_features_holds_in_a_batch(size):
    value = avro(json.loads(own_schema("feature")), {"id": "a", "features": {"escaped in JSON": "\1" * size}})
    batch, _ = Decoder(FormatConfig()).decode_batch(Side.FEATURES, raw_batch([b"key"], [value]))
    assert [record.reason for record in batch.unusable] == ["too_large"] * (6 * size > MAX_FEATURE_BYTES)


def test_a_batch_is_cut_into_runs_by_count_and_by_size():
    values = [b"a", None, b"b", b"c", b"large", b"de", b"fg", b"h"]
    runs = raw_batch([None] * len(values), values).runs(records=3, size=4)
    assert [run.offsets for run in runs] == [[0, 1, 2], [3], [4], [5, 6], [7]]


def avro_nulls():
    schema = record_of(label="string", unused={"type": "array", "items": "null"})
    return WriterSchema("AVRO", json.dumps(schema)), avro(schema, {"label": "yes", "unused": [None] * 2000})


def avro_nested_records():
    """Each byte of the array is 20 records."""
    item = reduce(lambda inner, depth: record_of(f"Level{depth}", field=inner), range(20), "boolean")
    schema = record_of(label="string", unused={"type": "array", "items": item})
    return WriterSchema("AVRO", json.dumps(schema)), b"\6yes" + avro("long", 300) + bytes(300) + b"\0"


def protobuf_defaults():
    """Each two bytes are a message of 500 fields."""
    fields = " ".join(f"int32 f{number} = {number};" for number in range(1, 501))
    text = (
        'syntax = "proto3"; message Row { string label = 1; repeated Wide unused = 2; } message Wide {' + fields + "}"
    )
    return WriterSchema("PROTOBUF", text), b"\0\x0a\3yes" + b"\x12\0" * 400


@pytest.mark.parametrize("case", [avro_nulls, avro_nested_records, protobuf_defaults])
def test_records_that_are_short_and_hold_many_values_are_not_held_parsed_together(case):
    (schema, payload), peaks = case(), []
    decoder, value = Decoder(FormatConfig(format="registry"), fetch={1: schema}.get), FRAME.pack(0, 1) + payload
    for count in 1, 1, 1, 20:
        tracemalloc.start()
        assert len(decoder.decode_batch(Side.LABELS, raw_batch([b"key"] * count, [value] * count))[0].labels) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[-1] < 4 * peaks[-2]
