"""Settings that name several sources for one field, and the nearest path in the detail of a missing one."""

import json

import pytest

from driftwake.errors import UsageError
from driftwake.formats import nearest_path
from driftwake.formats.config import FormatConfig, alternatives
from driftwake.records import SkippedChange
from driftwake.settings import Settings
from tests.formats.decoded import feature, label, reason

WHOLE = {"features_field": "."}
TIMES = ["created_at", "createdAt"]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"created_at": 5}, 5),
        ({"createdAt": 6}, 6),
        ({"createdAt": 6, "created_at": 5}, 5),
        ({"created_at": None, "createdAt": 6}, 6),
        ({"created_at": "", "createdAt": 6}, 6),
        ({"created_at": 0, "createdAt": 6}, 0),
    ],
)
def test_the_first_time_that_is_there_is_used_and_none_is_a_feature(times, expected):
    record = feature({"id": "a", "x": 1, **times}, **WHOLE, feature_time_field=TIMES)
    assert (record.timestamp, record.features) == (expected, {"x": 1})
    assert label({"id": "a", "label": "ok", **times}, label_time_field=TIMES).timestamp == expected


def test_a_bad_value_is_rejected_and_not_passed_over():
    record = feature({"id": "a", "created_at": "soon", "createdAt": 6}, **WHOLE, feature_time_field=TIMES)
    assert reason(record) == "bad_time"


def test_an_id_may_be_in_a_field_a_header_or_the_key():
    ids = {"feature_id_field": ["pay.id", "@header.id", "@key"], **WHOLE}
    assert feature({"pay": {"id": 1}}, key=b"3", headers=[("id", b"2")], **ids).id == "1"
    assert feature({"x": 1}, key=b"3", headers=[("id", b"2")], **ids).id == "2"
    assert feature({"x": 1}, key=b"3", **ids).id == "3"
    assert reason(feature({"x": 1}, **ids)) == "missing_id"


def test_a_label_value_still_reads_the_value_if_one_alternative_is_in_it():
    assert label({"ref": "a"}, label_value="fraud", label_id_field=["@header.id", "ref"]).id == "a"


def test_no_name_of_the_label_or_of_the_score_is_a_feature():
    settings = {"label_field": ["verdict", "result.outcome"], "score_field": ["p", "features.risk"]}
    record = feature({"id": "a", "features": {"x": 1, "verdict": 1, "outcome": 1, "risk": 0.25}}, **settings)
    assert (record.features, record.score) == ({"x": 1}, 0.25)
    assert label({"id": "a", "result": {"outcome": False}}, **settings).label == "false"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"old": None}, {"old": None, "new": "fraud"}, "fraud"),
        ({}, {"old": None}, "no_label"),
        ({"new": "fraud"}, {"new": "fraud"}, "same_label"),
    ],
)
def test_a_change_event_is_judged_by_the_alternative_that_holds_its_label(before, after, expected):
    event = {"op": "u", "before": {"id": 1, **before}, "after": {"id": 1, **after}}
    record = label(event, label_field=["old", "new"])
    assert (record.kind if isinstance(record, SkippedChange) else record.label) == expected


@pytest.mark.parametrize("name", ["a|b", "a,b", "a or b", "[a, b]", "[1]", "[]", '["a"', "size [cm]"])
def test_a_name_with_odd_characters_is_one_name_alone_and_in_a_list(name):
    record = {"id": "x", name: 5, "a": 1, "b": 2}
    for setting in name, ["other", name]:
        found = feature(record, **WHOLE, feature_time_field=setting)
        assert (found.timestamp, found.features) == (5, {"a": 1, "b": 2})


def test_a_file_a_flag_and_a_recording_spell_the_same_setting(tmp_path):
    (file := tmp_path / "settings.toml").write_text('feature_time_field = ["created_at", "createdAt"]')
    config = Settings.given({}, file).load(FormatConfig)
    assert alternatives(config.feature_time_field) == tuple(TIMES)
    assert Settings.given({"feature_time_field": '["created_at","createdAt"]'}).load(FormatConfig) == config
    assert FormatConfig(**json.loads(config.model_dump_json(exclude_unset=True))) == config


@pytest.mark.parametrize(
    ("value", "cause"),
    [([], "a list of them"), (["a", 1], "a list of them"), (["a", ""], "empty"), (["a", "."], "whole value")],
)
def test_a_bad_list_is_refused_with_the_cause(value, cause):
    with pytest.raises(UsageError, match=f"label_field.*{cause}"):
        Settings.given({"label_field": value}).load(FormatConfig)


@pytest.mark.parametrize(
    ("fields", "source", "expected"),
    [
        ({"createdAt": 1, "updated_at": 2}, "created_at", "'createdAt'"),
        ({"pay": {"updated_at": 2, "createdAt": 1}}, "pay.created_at", "'pay.createdAt'"),
        ({"meta": {"times": [{"created_at": 1}]}}, "created_at", "'meta.times.0.created_at'"),
        ({"card": {"createdAt": 2}, "pay": {"createdAt": 1}}, "pay.created_at", "'pay.createdAt'"),
        ({"created_at": None, "CREATED": 1}, "created_at", "'CREATED'"),
        ({"pay": {"when": 1}}, "pay.created_at", "'pay', whose fields are ['when']"),
        ({"wide": dict.fromkeys(map(str, range(5000)), 1), "z": {"createdAt": 1}}, "created_at", "'z.createdAt'"),
        ({}, "@header.created_at", "'@header.Created-At'"),
        ({}, "@key.created_at", "'@key.createdAt'"),
    ],
)
def test_the_detail_names_the_nearest_path(fields, source, expected):
    others = {"key": b'{"createdAt": 1, "n": 2}', "headers": [("Created-At", b"1")]}
    record = feature({"id": "a", "features": {"x": 1}, **fields}, feature_time_field=source, **others)
    assert f"no time at {source!r} (the nearest path is {expected}" in record.detail


def test_ids_labels_and_features_get_a_nearest_path_too():
    assert "nearest path is 'order.ID'" in feature({"order": {"ID": 1}, "features": {}}).detail
    assert "nearest path is 'labels'" in label({"id": 1, "labels": "ok"}).detail
    assert "nearest path is 'body.feature'" in feature({"id": 1, "Features": 2, "body": {"feature": {"x": 1}}}).detail


def test_a_field_that_is_nothing_like_it_is_not_offered():
    record = feature({"id": "a", "amount": 1}, **WHOLE, feature_time_field=TIMES)
    assert record.detail == "no time at 'created_at' or 'createdAt' (the record's fields are ['id', 'amount'])"


def test_the_search_of_a_huge_record_is_bounded(monkeypatch):
    compared = []
    monkeypatch.setattr(nearest_path, "_similarity", lambda one, other: compared.append(len(other)) or 0.0)
    huge = {"n" * 10**5: 1} | {f"a{i}": {f"b{j}": 1 for j in range(300)} for i in range(300)}
    assert reason(feature({"id": "a", "features": {}, **huge}, feature_time_field="when")) == "bad_time"
    assert 0 < len(compared) <= 2000
    assert max(compared) <= 120
