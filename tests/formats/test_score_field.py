"""`score_field` in Kafka records: where it is found, that it is no feature, and what becomes of a bad one."""

import json

import pytest

from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder, RawBatch
from driftwake.formats.schemas import own_schema
from driftwake.records import Side
from tests.formats.decoded import feature, record_of

OWN = json.loads(own_schema("feature"))
NESTED = record_of(x="int", model=record_of("Model", p=["null", "double"]))
DECIMAL = record_of(x="int", p={"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2})


def decoded_together(documents, notices, **settings):
    """The features of one batch, which a decoder that knows their names reads a column at a time."""
    decoder = Decoder(FormatConfig(format="json", **settings), warn=notices.append)
    decoder.selection({"x": 0})
    size, values = len(documents), [json.dumps(document).encode() for document in documents]
    raw = RawBatch([b"k"] * size, values, [None] * size, list(range(size)), [0] * size)
    return list(decoder.decode_batch(Side.FEATURES, raw)[0])


@pytest.mark.parametrize(
    ("source", "document", "settings"),
    [
        ("p", {"features": {"x": 1}, "p": 0.25}, {}),
        ("p", {"features": {"x": 1, "p": 0.25}}, {}),
        ("p", {"features": {"x": 1, "p": 0.5}, "p": 0.25}, {}),
        ("p", {"features": {"x": 1, "p": "0.25"}}, {}),
        ("features.p", {"features": {"x": 1, "p": 0.25}}, {}),
        ("model.p", {"features": {"x": 1}, "model": {"p": 0.25}}, {}),
        ("model.p", {"features": {"x": 1, "model": {"p": 0.25}}}, {}),
        ("p.1", {"features": {"x": 1}, "p": [0.75, 0.25]}, {}),
        ("p (fraud)", {"features": {"x": 1}, "p (fraud)": 0.25}, {}),
        ("p", {"x": 1, "p": 0.25}, {"features_field": "."}),
        ("order.p", {"order": {"x": 1, "p": 0.25}}, {"features_field": "order"}),
        ("p", {"features": {"x": 1, "p": 0.25}}, {"exclude": ["p"]}),
        ("p", {"features": {"x": 1, "p": 0.25}}, {"include": ["x", "p"]}),
        ("p", {"features": {"x": 1, "p": 0.25}}, {"include": ["x"], "categorical": ["p"]}),
    ],
)
def test_a_json_score_is_read_alone_and_in_a_batch_and_is_no_feature(source, document, settings):
    notices = []
    records = [feature(document, key=b"k", score_field=source, **settings)]
    records += decoded_together([document] * 2, notices, score_field=source, **settings)
    assert [(one.features, one.score) for one in records] == [({"x": 1}, 0.25)] * 3
    assert notices == []


@pytest.mark.parametrize(
    ("source", "schema", "datum", "features_field"),
    [
        ("p", OWN, {"id": "a", "features": {"x": 1, "p": 0.25}}, "features"),
        ("model.p", NESTED, {"x": 1, "model": {"p": 0.25}}, "."),
        ("p", DECIMAL, {"x": 1, "p": bytes([25])}, "."),
    ],
)
def test_an_avro_score_is_read_and_is_no_feature(source, schema, datum, features_field):
    record = feature(datum, key=b"k", schema=schema, score_field=source, features_field=features_field)
    assert (record.features, record.score) == ({"x": 1}, 0.25)


def test_a_score_may_be_a_header():
    assert feature({"features": {}}, key=b"k", headers=[("p", b"0.25")], score_field="@header.p").score == 0.25
    assert Decoder(FormatConfig(score_field="@header.p")).needs_headers


def test_a_score_may_be_passed_through_too():
    record = feature({"features": {"x": 1, "p": 0.25}}, key=b"k", score_field="p", passthrough=["p"])
    assert (record.features, record.score, record.passthrough) == ({"x": 1}, 0.25, {"p": 0.25})


def test_zero_and_one_are_scores():
    records = decoded_together([{"features": {"x": 1}, "p": p} for p in (0, 1)], [], score_field="p")
    assert [one.score for one in records] == [0.0, 1.0]


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (None, "score_missing", "no score at 'p'"),
        ("", "score_missing", "no score at 'p'"),
        (float("nan"), "score_missing", "no score at 'p'"),
        (85, "score_invalid", "The first is 85"),
        (-0.1, "score_invalid", "The first is -0.1"),
        (float("inf"), "score_invalid", "The first is inf"),
        (10**400, "score_invalid", "not a number from 0 to 1"),
        (True, "score_invalid", "The first is True"),
        ("high\n", "score_invalid", r"The first is 'high\n'"),
        ({"yes": 0.5}, "score_invalid", "The first is an object"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("among_features", [False, True])
def test_a_bad_score_is_missing_with_one_warning_and_rejects_no_record(value, code, shown, among_features):
    notices = []
    documents = [
        {"features": {"x": 1, "p": p}} if among_features else {"features": {"x": 1}, "p": p} for p in (0.5, value)
    ]
    records = decoded_together(documents, notices, score_field="p")
    assert [(one.features, one.score) for one in records] == [({"x": 1}, 0.5), ({"x": 1}, None)]
    (notice,) = notices
    assert notice.code == code and "In 1 of 2 " in notice.message and shown in notice.message


def test_a_warning_is_repeated_when_its_count_has_grown_tenfold():
    decoded_together([{"features": {"x": 1}}] * 150, notices := [], score_field="p")
    assert [notice.message.split()[1] for notice in notices] == ["1", "10", "100"]
