"""The testing kit with the shared topology."""

from random import Random

import msgspec
import pytest
from confluent_kafka import murmur2

from driftwake.records import Label
from driftwake.testing import Driver, running_worker
from tests import brokers
from tests.pipeline.label_feeds import feed_of, flooded, records_of, silenced
from tests.pipeline.streams import DAY
from tests.simulation import streams

PLACES = "partition", "offset", "label_offset"


def driven(mode, restart_every=10_000, **settings):
    """A driver that has been sent a stream whose keys have nothing to do with its ids."""
    driver = Driver(learner="diwe", format="json", **streams.SMALL_MODEL, **streams.MODES[mode], **settings)
    for row, one in enumerate(streams.stream(Random(1), 90, anomaly_rate=0.05)):
        driver.send(one.side.name.lower(), one.value, key=f"key-{row}", timestamp=one.timestamp)
        if row % restart_every == 0:
            driver.restart()
    driver.advance_time("1h")
    return driver


def outputs(driver, but=()):
    lists = driver.predictions, driver.flags, driver.events, driver.outcomes, driver.dead_letters
    return [[{**msgspec.structs.asdict(one), **dict.fromkeys(but)} for one in records] for records in lists]


@pytest.mark.parametrize("mode", streams.MODES)
def test_labels_with_any_key_pair_as_in_one_partition_and_a_restart_changes_nothing(mode):
    one, shared = driven(mode), driven(mode, topology="shared", partitions=4)
    restarted = driven(mode, 70, topology="shared", partitions=4)
    assert (outputs(restarted), restarted.status().counts) == (outputs(shared), shared.status().counts)
    assert shared.status().counts.learned > 0
    assert {record.partition for record in shared.predictions} == set(range(4))
    assert [one.partition for one in shared.dead_letters] == [murmur2(one.key, 4) for one in shared.dead_letters] != []
    if "join_sample" not in streams.MODES[mode]:
        assert (outputs(shared, PLACES), shared.status().counts) == (outputs(one, PLACES), one.status().counts)
    else:
        assert [record.id for record in shared.predictions] == [record.id for record in one.predictions]
        for name in "features", "predicted", "unsampled", "labels", "labels_unsampled":
            assert getattr(shared.status().counts, name) == getattr(one.status().counts, name) > 0


def test_the_label_guard_and_what_it_skips_are_as_in_one_partition():
    rows, found = silenced(flooded(feed_of(8, 150, 0.1), 3 * DAY, 4 * DAY), 5 * DAY, 7 * DAY), []
    settings = {"default_label": "ok", "label_timeout": "1d", "skip_suspect_labels": True, "outcomes": True}
    for topology in {}, {"topology": "shared", "partitions": 3}:
        driver = Driver(learner="diwe", **streams.SMALL_MODEL, **settings, **topology)
        for one in records_of(rows):
            if isinstance(one, Label):
                driver.send_label(one.id, one.label, timestamp=one.timestamp)
            else:
                driver.send_feature(one.id, one.features, timestamp=one.timestamp)
        found.append(outputs(driver, PLACES))
    assert found[0] == found[1]
    assert {"label_flood", "label_silence"} <= {event.cause for event in driver.events}
    assert driver.status().counts.labels_withdrawn > 90


def test_time_passes_for_all_partitions_and_there_is_one_status():
    driver = Driver(learner="diwe", topology="shared", partitions=8, default_label="ok", outcomes=True)
    driver.restart()
    for id in "ab":
        driver.send_feature(id, {"x": 1}, key=f"card-{id}")
    driver.send_label("a", "fraud", key="dispute-1")
    driver.advance_time("8d")
    assert [(one.id, one.label) for one in driver.outcomes] == [("a", "fraud"), ("b", "ok")]
    assert driver.status().model_version == 2
    with pytest.raises(ValueError, match="one status, for all partitions"):
        driver.status(1)


def test_a_running_worker_is_caught_up_once_it_has_joined_inputs_with_different_partitions(kafka, name):
    brokers.create_topics(kafka, f"{name}.features", partitions=3)
    brokers.create_topics(kafka, f"{name}.labels", partitions=2)
    with running_worker(kafka, name, topology="shared", format="json", learner="diwe", outcomes=True) as worker:
        for start in 0, 100:
            for kind, record in ("features", streams.feature), ("labels", streams.label):
                values = [record(id, id).value for id in range(start, start + 100)]
                brokers.produce(kafka, worker.topics[kind], [{"key": value, "value": value} for value in values])
            worker.wait_until_caught_up()
            assert len(brokers.read_topic(kafka, worker.topics["outcomes"])) == start + 100
