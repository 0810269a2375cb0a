"""What `check` and `reset` keep of a changelog, which may be far larger than their memory."""

import tracemalloc
from random import Random
from types import SimpleNamespace

import pytest

from driftwake.pipeline.task import Task
from driftwake.records import Feature
from driftwake.state.changelog import store_key
from driftwake.tools.check import store_sample
from driftwake.tools.check.stored_join import StoredJoin
from driftwake.tools.check.stored_state import check_stored_state
from driftwake.tools.key_set import KeySet
from tests.compatibility.test_format_1 import load
from tests.pipeline.streams import config, drain, feature, feed, label, numbered

START = 1_700_000_000_000


class Changelog:
    """A mock of `Deployment` with one changelog partition."""

    def __init__(self, records):
        self.records, self.admin, self.topics = records, None, SimpleNamespace(topic=str)

    def offset_ranges(self, topics, partitions):
        return {("state", 0): range(len(self.records))}

    def read(self, ranges):
        for key, value in self.records:
            yield SimpleNamespace(partition=int, key=lambda key=key: key, value=lambda value=value: value)


@pytest.fixture(autouse=True)
def one_partition(monkeypatch):
    monkeypatch.setattr("driftwake.tools.check.stored_state.partition_count", lambda *_: 1)


def changelog(*commits):
    task, records, inputs = Task(config(), 0, 1), [], iter(numbered([one for commit in commits for one in commit]))
    for commit in commits:
        feed(task, [next(inputs) for _ in commit])
        drain(task)
        records += task.changes()
    return records


def one_a_second(count):
    return [feature(n, START + 1000 * n) for n in range(count)]


def waiting(records, timeout):
    return [one.message for one in check_stored_state(Changelog(records), config(label_timeout=timeout))]


def test_a_key_set_holds_what_a_dict_would():
    random, keys, expected = Random(1), KeySet(), set()
    for _ in range(20_000):
        key = store_key(random.choice(["feature", "model"]), random.choice([0, 2**48 - 3000]) + random.randrange(3000))
        key = random.choice([key, key, key + b"+1", key + b"+01", key.upper(), b""])
        value = random.choice([None, b"", b"value"])
        keys.apply(key, value)
        (expected.discard if value is None else expected.add)(key)
        assert (key in keys) == (value is not None)
    assert sorted(keys) == sorted(expected)
    assert set(keys.of_stores(["model"])) == {key for key in expected if key.startswith(b"model/")}
    for key in expected:
        keys.apply(key, None)
    assert not keys


def test_a_key_set_takes_under_a_byte_for_each_key_of_a_store():
    keys = KeySet()
    tracemalloc.start()
    for number in range(20_000):
        keys.apply(store_key("feature", number), b"")
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 20_000


def test_a_small_state_is_counted_exactly_and_held_against_its_digests():
    records = changelog(one_a_second(1000))
    assert waiting(records, "100s")[0].startswith("In partition 0, 899 of 1,000 waiting features")
    assert waiting(records, "600s") == []
    assert "it has 999 feature records, not 1000" in waiting([*records, (store_key("feature", 7), None)], "1d")[0]


def test_a_large_state_is_estimated_whatever_the_period_of_its_labels(monkeypatch):
    monkeypatch.setattr(store_sample, "MOST_BYTES", 40_000)
    records = changelog(one_a_second(4000), [label(n, START + 3_999_000) for n in range(0, 4000, 2)])
    due, exact = StoredJoin(Changelog(records), {}).count_due(1_000_000)
    assert (due, exact) == (pytest.approx(1500, rel=0.03), False)
    assert waiting(records, "1000s")[0].startswith(f"In partition 0, about {due:,} of 2,000")


def test_a_state_that_was_large_and_is_small_again_is_counted_exactly(monkeypatch):
    monkeypatch.setattr(store_sample, "MOST_BYTES", 40_000)
    records = changelog(one_a_second(2000), [label(n, START + 1_999_000) for n in range(20, 2000)])
    assert waiting(records, "10s")[0].startswith("In partition 0, 20 of 20")


def test_wide_records_are_sampled_whole_within_the_bound_on_bytes(monkeypatch):
    monkeypatch.setattr(store_sample, "MOST_BYTES", 4_000_000)
    records = changelog([Feature(str(n), {"text": "x" * 600_000}, None, 0, START + 1000 * n) for n in range(20)])
    sample = store_sample.StoreSample()
    for key, value in records:
        if key.startswith(b"feature/"):
            sample.apply(key, value)
    assert 0 < sum(map(len, sample.entries.values())) <= 4_000_000
    assert "about 20 of 20" in waiting(records, 1)[0]


def test_waiting_features_of_format_1_are_counted():
    stored = load("diwe")
    count = stored["status"]["waiting_features"]
    (message,) = waiting(list(stored["entries"].items()), 1)
    assert f" of {count} waiting features have waited" in message
