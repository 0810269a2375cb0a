"""`driftwake check`."""

import re
from zlib import crc32

import pytest

from tests.brokers import admin_client, create_topics, free_port
from tests.tools.checking import JSON, features, labels, problems


def test_a_correct_set_up_passes_and_nothing_is_written(deployment, check, tmp_path):
    assert check(features(), labels(), "--state-dir", tmp_path / "state") == {}
    assert not (tmp_path / "state").exists()
    with admin_client(deployment.kafka) as admin:
        ours = {topic for topic in admin.list_topics(timeout=30).topics if topic.startswith(deployment.name)}
        assert ours == {deployment.topic("features"), deployment.topic("labels")}
        assert deployment.name not in [group.group_id for group in admin.list_consumer_groups().result().valid]


def test_check_does_not_disturb_a_running_worker(deployment):
    with deployment.worker(format="json"):
        deployment.send("features", features())
        deployment.send("labels", labels())
        assert "is compacted" in deployment("check", *JSON).stdout
    assert len(deployment.messages("predictions")) == 600


def test_features_are_shown_as_the_learner_sees_them_and_stay_text(deployment, check):
    def fields(n):
        return {"x": n % 5 or None, "user": {"new": n % 4 == 0}, "[bold]\x1b[2J": "abc"[n % 3], "note": f"call me {n}"}

    check(features(fields=fields), labels())
    shown = deployment("check", *JSON).stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["x", "number", "20%", "1", "1", "to", "4"] in rows
    assert ["user.new", "boolean", "0%", "1", "25%", "true"] in rows
    assert ["[bold]\\x1b[2J", "category", "0%", "3"] in [row[:4] for row in rows]
    assert ["note", "text", "0%", "0"] in [row[:4] for row in rows]
    assert "\x1b" not in shown


def test_missing_and_unequal_inputs_fail(deployment):
    found = problems(deployment, "--state-dir", __file__, code=1)
    assert "driftwake publish" in found["inputs"] and "cannot be created" in found["state_dir"]
    create_topics(deployment.kafka, deployment.topic("features"), partitions=2)
    create_topics(deployment.kafka, deployment.topic("labels"), partitions=3)
    unequal = problems(deployment, code=1)["inputs"]
    assert "same number" in unequal and "--topology shared" in unequal


def test_empty_inputs_only_warn_and_a_state_topic_that_deletes_fails(deployment, check):
    assert check([], []).keys() == {"features", "labels"}
    create_topics(
        deployment.kafka, deployment.topic("state"), partitions=2, config={"cleanup.policy": "compact,delete"}
    )
    assert "compact alone" in problems(deployment, code=1)["state"]


def test_the_wrong_format_fails_and_a_few_bad_records_warn(deployment, check):
    found = check([*features(), {"value": {"features": {}}}], labels(), "--label-format", "avro", code=1)
    assert found["features"].startswith("warning: 1 of 601") and "missing_id" in found["features"]
    assert found["labels"].startswith("failure") and "to json" in found["labels"]


@pytest.mark.parametrize(("good_first", "bad", "stops"), [(0, 25, True), (300, 200, True), (300, 199, False)])
def test_a_run_of_bad_records_fails_if_a_worker_would_stop_at_it(deployment, check, good_first, bad, stops):
    records = features()
    records[good_first:good_first] = [{"key": "k", "value": {"other": n}} for n in range(bad)]
    assert ("bad_stream" in check(records, labels(), partitions=1, code=int(stops))) == stops
    deployment.catch_up(format="json", stop_on_bad_stream=not stops)
    assert "bad_stream" not in problems(deployment)


def test_a_run_of_bad_records_that_a_worker_is_partly_through_fails(deployment, check):
    bad = [{"key": "k", "value": {"other": n}} for n in range(150)]
    assert "bad_stream" not in check([*features(), *bad], labels(), partitions=1)
    deployment.catch_up(format="json")
    deployment.send("features", bad)
    assert "At offset 799" in problems(deployment, code=1)["bad_stream"]


def test_a_registry_that_is_down_fails(check):
    url = f"http://127.0.0.1:{free_port()}"
    assert url in check([], [], "--feature-format", "registry", "--schema-registry-url", url, code=1)["registry"]


@pytest.mark.parametrize("ids", [range(600), range(5000, 5600)], ids=["same ids", "no id in common"])
def test_producers_that_hash_keys_differently_are_caught(check, ids):
    as_librdkafka = [one | {"partition": crc32(one["key"].encode()) % 2} for one in labels(ids)]
    pairing = check(features(), as_librdkafka, code=1)["pairing"]
    assert "Java" in pairing and "labels by CRC-32" in pairing and "partitioner=murmur2_random" in pairing
    assert "--topology shared" in pairing


def test_labels_with_another_key_are_caught(check):
    pairing = check(features(), labels(key=lambda n: f"c{n}"), code=1)["pairing"]
    assert "the key of its feature" in pairing and "--topology shared" in pairing


def test_ids_that_never_match_are_caught(check):
    assert "label_id_field" in check(features(), labels(id=lambda n: f"o-{n}"), code=1)["pairing"]


def test_a_single_class_warns_until_there_is_a_default_label(deployment, check):
    assert "set default_label" in check(features(), labels(label=lambda n: "fraud"))["classes"]
    assert problems(deployment, "--default-label", "ok", "--positive-class", "Fraud").keys() == {"positive_class"}


def test_labels_that_all_differ_fail(check):
    assert "regression" in check(features(), labels(label=lambda n: n / 7), code=1)["classes"]


def test_repeated_ids_and_too_few_labels_warn(check):
    found = check(features(id=lambda n: n % 50), labels(range(50)), partitions=1)
    assert "550 of 600" in found["repeated_ids"] and "about 50 labels to a partition" in found["few_labels"]


def test_a_join_that_will_outgrow_its_store_warns_with_a_sample_that_fits(deployment, check):
    """One feature a second, of which every other waits the whole 1,000 s and the rest 10 s."""
    flags = "--label-timeout", "1000s", "--max-pending", 100, "--sample", 200
    store = check(features(2000), labels(range(0, 2000, 2), lambda n: n % 4), *flags, partitions=1)["store"]
    assert int(re.search(r"about (\d+) will wait", store)[1]) == pytest.approx((1000 + 10) / 2, rel=0.01)
    assert "join_sample to 0.18" in store
    assert "store" not in problems(deployment, *flags, "--join-sample", 0.18)


def test_features_that_would_mislead_the_model_are_named(check):
    def fields(n):
        return {"label": 1, "refunded": n % 2 == 1, "price": f"{n % 7}.5", "zip": "10115", "token": f"t{n}", "row": n}

    found = check(features(fields=fields), labels(), "--categorical", "zip", "--exclude", "emial")
    named = {"withheld": "label", "leak": "refunded", "numbers_as_text": "price", "unique_text": "token"}
    assert found.keys() == {*named, "rising", "unmatched"}
    assert all(f": {name}." in found[subject] for subject, name in (named | {"rising": "row"}).items())
    assert "'emial'" in found["unmatched"]


def test_scores_are_counted_and_held_against_the_positive_class(deployment, check):
    scored = features(fields=lambda n: {"x": n * 7 % 10, "p": 0.2 + 0.3 * (n % 2) + 0.1 * (n % 3)})
    flags = "--score-field", "p", "--exclude", "p", "--positive-class"
    assert check(scored, labels(), *flags, "1") == {}
    unscored = features(3, lambda n: {"x": n, "p": [None, None, 85][n]}, id=lambda n: f"more-{n}")
    deployment.send("features", unscored)
    found = problems(deployment, *flags, "0")
    assert "0.3 for the class '0' and 0.6 for the others" in found["score_inverted"]
    assert "In 2 of 603 feature records there is no score at 'p'" in found["score_missing"]
    assert "In 1 of 603 feature records the score at 'p' is not a number" in found["score_invalid"]
