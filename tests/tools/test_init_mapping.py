"""What `init` makes of records of many shapes: formats, ids, times, labels and features."""

import json
from random import Random

import pytest

from driftwake.errors import UsageError
from driftwake.formats.registry import WriterSchema
from driftwake.formats.schemas import own_schema
from tests.formats.debezium import base64, event
from tests.formats.decoded import record_of
from tests.formats.registries import avro, frame
from tests.tools.init_topics import DAY, HOUR, at, chargebacks, doubted, iso, payments, proposed

REGISTRY = {"schema_registry_url": "http://registry"}
ALL = range(560)


def holds(proposal, **expected):
    return {name: proposal.values.get(name) for name in expected} == expected


def test_a_topic_of_chargebacks_needs_no_answer():
    proposal = proposed(payments(), chargebacks(), partitions=(3, 3))
    assert proposal.chosen == {
        "format": "json",
        "feature_id_field": "id",
        "label_id_field": "payment_id",
        "feature_time_field": "created_at",
        "label_time_field": "opened_at",
        "label_value": "chargeback",
        "default_label": "ok",
        "positive_class": "chargeback",
        "features_field": ".",
        "topology": "partitioned",
        "label_timeout": "2d",
    }
    assert not proposal.doubts


@pytest.mark.parametrize(("partitions", "key"), [((3, 2), lambda n: f"card-{n % 40}"), ((3, 3), lambda n: f"cb{n}")])
def test_inputs_that_are_not_co_partitioned_get_the_shared_topology(partitions, key):
    proposal = proposed(payments(), chargebacks(key=key), partitions=partitions)
    assert holds(proposal, topology="shared") and not proposal.doubts


def test_settings_that_are_given_are_kept_and_guide_the_rest():
    given = {"label_value": "fraud", "label_timeout": "1h", "topology": "shared", "exclude": ["amount"]}
    proposal = proposed(payments(more=lambda n: {"trace": f"t{n}"}), chargebacks(), **given)
    assert holds(proposal, **given, positive_class="fraud", default_label="ok") and not proposal.doubts


@pytest.mark.parametrize("format", ["json", "avro"])
def test_records_of_our_own_shape_keep_the_defaults_that_decode_fastest(format):
    def record(schema, n, delay, **fields):
        value = {"id": str(n), **fields}
        value = avro(json.loads(own_schema(schema)), value) if format == "avro" else value
        return {"key": str(n), "value": value, "timestamp": at(n) + delay}

    features = [record("feature", n, 0, features={"x": n % 7}) for n in ALL]
    proposal = proposed(features, [record("label", n, HOUR, label="abc"[n % 3]) for n in ALL], names=("f", "l"))
    expected = {"format": format, "features_field": "features", "label_field": "label", "topology": "partitioned"}
    assert proposal.chosen == expected | {"label_timeout": "2h"} and not proposal.doubts


def test_protobuf_and_framed_keys_are_read_through_the_registry():
    schemas = {
        1: WriterSchema("PROTOBUF", 'syntax = "proto3"; message P { int32 size = 1; }'),
        2: WriterSchema("AVRO", json.dumps(record_of("Key", payment="string"))),
    }
    key = record_of("Key", payment="string")
    features = [
        {"key": avro(key, {"payment": f"p{n}"}, 2), "value": frame(1) + bytes([0, 8, 1 + n % 9]), "timestamp": at(n)}
        for n in ALL
    ]
    labels = [one | {"timestamp": at(7 * n) + DAY} for n, one in enumerate(chargebacks())]
    proposal = proposed(features, labels, fetch=lambda id, _=None: schemas.get(id), **REGISTRY)
    assert holds(proposal, format="registry", label_format="json", label_id_field="payment_id", label_timeout="2d")
    assert holds(proposal, feature_id_field="@key", feature_key_format="registry") and not proposal.doubts


@pytest.mark.parametrize(
    ("value", "remedy"),
    [(frame(7) + b"\2", "--schema-registry-url"), (b"\x08\x96\xff", "--feature-schema"), (None, "holds no records")],
)
def test_features_that_cannot_be_read_are_refused_with_the_remedy(value, remedy):
    with pytest.raises(UsageError, match=remedy):
        proposed([{"value": value}] * 30, chargebacks())


def test_a_change_of_format_goes_by_the_newest_records_and_is_marked():
    old = [{"value": avro(json.loads(own_schema("feature")), {"id": "a", "features": {}})}] * 900
    proposal = proposed(old + payments(), chargebacks())
    assert holds(proposal, format="json") and {"start_from": "latest"} in doubted(proposal)["format"].alternatives


@pytest.mark.parametrize("values", [("fraud", "ok"), ('"fraud"', '"ok"'), (b"\0\0\0\1", b"\0\0\0\0")])
def test_bare_labels_pair_by_a_binary_key(values):
    features = [{"value": {"id": 31 * n, "x": n % 5}, "timestamp": at(n)} for n in ALL]
    labels = [{"key": (31 * n).to_bytes(8), "value": values[n % 4 > 0], "timestamp": at(n) + HOUR} for n in ALL]
    proposal = proposed(features, labels, names=("f", "l"))
    assert holds(proposal, label_field=".", label_id_field="@key", label_key_format="long", default_label=None)
    assert proposal.values["positive_class"] in ("fraud", "1") and not proposal.doubts


def test_labels_whose_values_cannot_be_read_are_positives_by_their_key_and_marked():
    labels = [{"key": f"p{n}", "value": b"\x08\xff\x01"} for n in range(0, 500, 9)]
    proposal = proposed(payments(), labels)
    assert holds(proposal, label_id_field="@key", label_value="chargeback")
    assert "label_schema" in doubted(proposal)["label_field"].message


@pytest.mark.parametrize("value", [lambda n: b"", lambda n: f"p{n}", lambda n: str(at(n))])
def test_a_value_that_is_no_class_leaves_the_record_itself_as_the_label(value):
    features = [{"value": {"id": f"p{n}", "features": {"x": n % 3}}, "timestamp": at(n)} for n in ALL]
    labels = [{"key": f"p{n}", "value": value(n), "timestamp": at(n) + HOUR} for n in range(0, 500, 7)]
    proposal = proposed(features, labels, names=("impressions", "ads.clicks.v1"))
    assert holds(proposal, label_id_field="@key", label_value="click", default_label="none") and not proposal.doubts


def test_change_events_are_read_by_their_rows_and_two_counters_are_not_taken_for_one_id():
    def change(op, time, **row):
        return {"key": {"id": row["id"]}, "value": event(op, row) | {"source": {"connector": "pg", "ts_ms": time}}}

    rows = [{"id": n + 1, "amount": base64(n * 37 % 9000), "made": at(n) * 1000} for n in ALL]
    features = [change(op, at(n), **row) for n, row in enumerate(rows) for op in "cu"[: 1 + n % 2]]
    labels = [change("c", at(7 * n) + DAY, id=n + 1, payment=7 * n + 1) for n in range(70)]
    proposal = proposed(features, labels)
    assert holds(proposal, feature_id_field="id", label_id_field="payment", feature_operations=["create"])
    assert holds(proposal, feature_time_field="made", event_time_unit="us", label_time_field="source.ts_ms")
    assert holds(proposal, decimals=["amount:2"], label_timeout="2d")
    assert doubted(proposal).keys() == {"feature_operations", "decimals", "label_id_field"}


def test_an_id_in_a_header_or_in_a_part_of_the_key_is_found():
    features = payments(key=lambda n: {"shop": n % 3, "order_no": f"o{n}"})
    labels = [{"value": {}, "headers": {"order": f"o{n}"}} for n in range(0, 500, 9)]
    assert holds(proposed(features, labels), feature_id_field="@key.order_no", label_id_field="@header.order")


def test_fields_that_a_label_repeats_are_neither_its_id_nor_its_time_nor_its_class():
    def copied(n):
        return {"customer_id": f"c{n % 450}", "cents": 1000 + n * 613 % 9973, "currency": ["EUR", "USD"][n % 2]}

    labels = chargebacks(more=lambda n: {**copied(n), "created_at": iso(at(n))})
    proposal = proposed(payments(more=copied), labels)
    assert holds(proposal, label_id_field="payment_id", label_time_field="opened_at", label_value="chargeback")
    assert not proposal.doubts


@pytest.mark.parametrize(
    ("more", "label"), [(lambda n: {"no_show": n % 5 == 0}, "no_show"), (lambda n: {}, "fare_class")]
)
def test_a_copy_of_a_feature_is_the_last_choice_for_the_label_and_is_marked(more, label):
    def fare(n):
        return {"fare_class": ["economy", "business"][n % 2]}

    proposal = proposed(payments(more=fare), chargebacks(ALL, more=lambda n: fare(n) | more(n)), names="fl")
    assert holds(proposal, label_field=label) and "label_field" in doubted(proposal)


def test_a_rare_label_is_no_copy_of_another_rare_flag():
    labels = chargebacks(ALL, more=lambda n: {"no_show": n % 150 == 1})
    proposal = proposed(payments(more=lambda n: {"vip": n % 200 == 2}), labels, names="fl")
    assert holds(proposal, label_field="no_show") and "label_field" not in doubted(proposal)


def test_ids_with_nothing_in_common_are_guessed_and_marked_with_examples():
    proposal = proposed(payments(), chargebacks(more=lambda n: {"payment_id": f"P-{n}"}), partitions=(2, 2))
    assert holds(proposal, feature_id_field="id", label_id_field="payment_id", topology="shared")
    assert doubted(proposal).keys() == {"label_id_field", "label_timeout", "topology"}
    assert "'p0', and labels such as 'P-0'" in doubted(proposal)["label_id_field"].message


def test_with_no_labels_yet_all_that_depends_on_them_is_marked():
    proposal = proposed(payments(), [])
    assert holds(proposal, feature_id_field="id", feature_time_field="created_at")
    assert doubted(proposal).keys() == {"label_id_field", "label_field", "label_timeout"}


@pytest.mark.parametrize(("unit", "scale"), [("s", 0.001), (None, 1), ("us", 1000), ("ns", 10**6)])
def test_the_unit_of_a_number_is_found(unit, scale):
    proposal = proposed(payments(more=lambda n: {"created_at": round(at(n) * scale)}), chargebacks())
    assert holds(proposal, feature_time_field="created_at", event_time_unit=unit, label_timeout="2d")


def test_inputs_whose_units_differ_are_marked_and_not_mixed():
    features = payments(more=lambda n: {"created_at": at(n) // 1000})
    proposal = proposed(features, chargebacks(more=lambda n: {"opened_at": at(n) + DAY}))
    assert holds(proposal, feature_time_field=None, label_time_field=None)
    assert "one event_time_unit" in doubted(proposal)["label_time_field"].message


def test_other_times_and_a_phone_number_are_not_the_event_time():
    random = Random(1)

    def others(n):
        joined = iso(at(-random.randrange(20_000)))
        return {
            "joined": joined,
            "expires_at": iso(at(n) + 3 * DAY),
            "caller": 1_500_000_000 + random.randrange(50) * 999,
        }

    proposal = proposed(payments(more=others), chargebacks(more=lambda n: {"respond_by": iso(at(n) + 9 * DAY)}))
    assert holds(proposal, feature_time_field="created_at", label_time_field="opened_at")
    assert holds(proposal, exclude=["joined", "expires_at"]) and not proposal.doubts


def test_a_choice_between_times_is_marked_unless_the_kafka_timestamp_settles_it():
    features = payments(more=lambda n: {"settled": iso(at(n) + 2 * HOUR)})
    [doubt] = proposed(features, chargebacks()).doubts
    assert doubt.alternatives == [{"feature_time_field": "settled"}]
    assert not proposed([one | {"timestamp": at(n)} for n, one in enumerate(features)], chargebacks()).doubts


def test_two_spellings_of_a_field_are_both_read():
    features = payments()
    for one in features[::30]:
        one["value"]["createdAt"] = one["value"].pop("created_at")
    assert holds(proposed(features, chargebacks()), feature_time_field=["created_at", "createdAt"], exclude=None)


def test_every_spelling_of_another_time_is_excluded():
    features = payments(more=lambda n: {"expires_at" if n % 30 else "expiresAt": iso(at(n) + 9 * DAY)})
    assert sorted(proposed(features, chargebacks()).values["exclude"]) == ["expiresAt", "expires_at"]


def test_a_time_in_a_format_that_is_not_read_is_marked():
    proposal = proposed(payments(more=lambda n: {"created_at": "01/03/2025 12:00"}), chargebacks())
    assert any("neither ISO 8601" in doubt.message for doubt in proposal.doubts)


def test_a_field_of_a_topic_of_positives_is_offered_and_not_taken_for_the_label():
    proposal = proposed(payments(), chargebacks(more=lambda n: {"outcome": ["won", "lost"][n % 2]}))
    [doubt] = proposal.doubts
    assert holds(proposal, label_value="chargeback") and doubt.alternatives[0]["label_field"] == "outcome"


@pytest.mark.parametrize(("name", "value", "default"), [("label", "fraud", "ok"), ("is_fraud", True, "false")])
def test_a_label_field_with_one_value_gets_a_default_label(name, value, default):
    proposal = proposed(payments(), chargebacks(more=lambda n: {name: value}))
    assert holds(proposal, label_field=name, positive_class=str(value).lower(), default_label=default)


def test_a_review_of_a_few_is_not_taken_for_positives_and_its_corrections_are_waited_for():
    labels = chargebacks(more=lambda n: {"label": "abc"[n % 3]})
    labels += chargebacks(range(0, 70, 7), more=lambda n: {"label": "d"})
    proposal = proposed(payments(), labels, names=("tickets", "reviews"))
    assert holds(proposal, label_field="label", default_label=None, learn_at="timeout")


def test_features_that_would_mislead_are_excluded_and_codes_are_categories():
    def more(n):
        ids = {"trace": f"t{n * 7919}", "row": n, "a*": f"u{n}", "card": f"c{n % 90}", "shop_id": n * 7 % 30}
        return ids | {"late": n % 3 == 0, "user": {"email": f"{n % 50}@x.org"}, "note": f"my order {n} is late"}

    labels = chargebacks(ALL, more=lambda n: {"label": n % 3 == 0})
    proposal = proposed(payments(more=more), labels, names=("orders", "results"))
    assert holds(proposal, exclude=["trace", "row", "a?", "late", "user.email"], categorical=["shop_id"])
    copy, *excluded = proposal.doubts
    assert "they give it away" in copy.message
    assert [doubt.alternatives[0]["exclude"][3:] for doubt in excluded] == [["user.email"], ["late"]]
