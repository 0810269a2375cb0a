"""What `driftwake check` says that the join will need."""

import re
from random import Random

import pytest

from driftwake.pipeline.task import Task
from driftwake.records import Feature, Label
from driftwake.runtime.sample import Sample
from driftwake.state.manifest import read_manifest
from driftwake.state.memory_limit import RECORD_OVERHEAD_BYTES
from driftwake.tools.check.join_size import DISK_FACTOR, DISK_OVERHEAD_BYTES, check_join_size
from driftwake.tools.check.record_sizes import measure_records
from driftwake.tools.check.state_dir import DiskRoom, check_state_dir
from tests.pipeline.streams import config, drain, feed, numbered, store

START = 1_700_000_000_000
FRAUD = {"label_timeout": "60d", "default_label": "ok"}


@pytest.fixture(autouse=True)
def one_gigabyte(monkeypatch):
    monkeypatch.setattr("driftwake.tools.check.join_size.join_memory_bound", lambda: 10**9)


def payments(partitions=1, categories=False, classes=("fraud", "ok")):
    """Ten a second, of which one in ten has a label."""
    random, sample = Random(1), Sample([partitions] * 2, sizes=[600, 60], busiest=1 / partitions)
    for n in range(600):
        fields = {f"x{column}": random.random() for column in range(8)}
        fields |= {"card": f"c{random.randrange(100)}", "shop": random.choice("abc")} if categories else {}
        sample.features.append((0, Feature(f"p{n:08}", fields, b"p%08d" % n, n, START + 100 * n)))
    for n, (_, one) in enumerate(sample.features[::10]):
        sample.labels.append((0, Label(one.id, classes[n % len(classes)], one.key, n, one.timestamp)))
    return sample


def findings(sample, room=None, **join):
    found = check_join_size(sample, config(**join), room is not None, room)
    return {one.subject: f"{one.level}: {one.message}" for one in found}


@pytest.mark.parametrize(
    ("learner", "categories", "classes"),
    [("diwe", False, ("fraud", "ok")), ("blend", False, ("fraud", "ok")), ("blend", True, tuple("abcde"))],
)
def test_the_estimated_size_of_a_feature_is_what_a_task_stores(learner, categories, classes):
    sample, task = payments(categories=categories, classes=classes), Task(config(learner), 0, 1)
    features = [one for _, one in sample.features]
    later = [Feature(f"q{one.id[1:]}", one.features, b"q" + one.key[1:], 0, START + 60_000) for one in features]
    records = numbered([*features, *(one for _, one in sample.labels), *later])
    entries, sizes = {}, []
    for part in records[:-100], records[-100:]:
        feed(task, part)
        drain(task)
        sizes.append(read_manifest(store(entries, task.changes())).stores["feature"].size)
    real = (sizes[1] - sizes[0]) / 100
    # The estimate has a second timestamp, and the longer numbers of a large join.
    assert real <= measure_records(sample, config(learner)).feature <= real + 20


def test_a_join_too_large_for_memory_is_sent_to_disk_before_it_is_sampled():
    found = findings(payments(), **FRAUD)
    for subject in "store", "join_memory":
        assert re.match("warning: .*Set state_dir.* max_pending to 58000000.*join_sample", found[subject])
    assert "the host where check runs" in found["join_memory"] and "workers or more" not in found["join_memory"]
    share = float(re.search(r"join_sample to (.*)\.$", found["join_memory"])[1])
    assert all(one.startswith("ok") for one in findings(payments(), **FRAUD, join_sample=share).values())


def test_the_need_counts_the_waiting_features_and_the_ids_that_took_the_default_label():
    sizes, features = measure_records(payments(), config(**FRAUD)), 10 * 60 * 86_400
    told = findings(payments(), **FRAUD)["join_size"]
    stored, records = features * (sizes.feature + 0.9 * sizes.closed_id), 1.9 * features
    memory = (stored + records * len("p00000000")) * 9 / 8 + records * RECORD_OVERHEAD_BYTES
    disk = DISK_FACTOR * (stored + records * (len("p00000000") + DISK_OVERHEAD_BYTES))
    expected = [memory, disk, stored + records * 30]
    assert [float(one) * 1e9 for one in re.findall(r"([\d.]+) GB", told)] == pytest.approx(expected, rel=0.02)


def test_more_workers_are_suggested_if_each_partition_fits_one():
    found = findings(payments(partitions=100), **FRAUD)
    assert found["store"].startswith("ok") and re.search(r"over \d\d workers or more", found["join_memory"])


def test_with_state_dir_the_need_is_held_against_the_free_space_and_the_present_stores():
    settings = FRAUD | {"max_pending": 58_000_000}
    assert "has room for 2.0 GB" in findings(payments(), DiskRoom(10**9, 10**9), **settings)["join_disk"]
    assert findings(payments(), DiskRoom(10**9, 10**11), **settings).keys() == {"store", "join_size"}
    assert "Raise max_pending to 58000000" in findings(payments(), DiskRoom(10**11, 0), **FRAUD)["store"]


def test_state_dir_is_tested_and_not_created(tmp_path):
    finding, room = check_state_dir(tmp_path / "new" / "state", "orders")
    assert (finding.level, room.stores, list(tmp_path.iterdir())) == ("ok", 0, [])
    (tmp_path / "file").touch()
    finding, room = check_state_dir(tmp_path / "file", "orders")
    assert (finding.level, room) == ("failure", None) and "Not a directory" in finding.message


def test_labels_whose_features_are_past_retention_count_as_waiting_for_the_whole_timeout():
    sample = payments()
    sample.sizes[1] = 600
    sample.labels[:] = [(0, Label(f"old{n}", "ok", None, n, START + 100 * n)) for n in range(600)]
    assert re.match(
        r"warning: .*about 51,9\d\d,\d+ will wait.*Set state_dir", findings(sample, label_timeout="60d")["store"]
    )
