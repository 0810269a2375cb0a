"""Past snapshots, the example log and withdrawn labels, on one task and its changelog."""

from dataclasses import replace

import pytest

from driftwake.errors import StateError
from driftwake.pipeline.alert_rate import Cutoff
from driftwake.pipeline.config import SnapshotConfig
from driftwake.pipeline.learn import MODEL_STORES
from driftwake.pipeline.rollback import TaskRollback, last_snapshot_before
from driftwake.pipeline.snapshots import SNAPSHOTS
from driftwake.pipeline.task import Task
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.records import Label
from driftwake.runtime.state_reader import MemoryReader
from driftwake.state.changelog import ARCHIVE_KEYS, PART_SIZE, store_of
from driftwake.state.manifest import MANIFEST_KEY, drop_model, read_manifest
from driftwake.tools.waiting_labels import WaitingLabels
from tests.pipeline.streams import DAY, HOUR, config, drain, feature, feed, label, numbered, outcomes, store

MINUTE = 60_000


class Stored:
    """A task's changelog. Every run restores the task as a worker does, without the archives."""

    def __init__(self, settings):
        self.settings, self.entries, self.offsets = settings, {}, [0, 0]

    def task(self):
        reader = MemoryReader()
        for key, value in self.entries.items():
            reader.add(key, value, 0)
        return Task.restore(self.settings, 0, 1, reader.table.entries) if self.entries else Task(self.settings, 0, 1)

    def run(self, records, commit_every=100):
        task, output, records = self.task(), None, numbered(records)
        for start in range(0, len(records), commit_every):
            feed(task, records[start : start + commit_every])
            output = drain(task, into=output)
            store(self.entries, task.changes())
        return output

    @property
    def index(self):
        return read_manifest(self.entries).section(SNAPSHOTS)

    def roll_back(self, to=None, span=None):
        manifest = read_manifest(self.entries)
        rollback, relearning = TaskRollback(manifest, self.entries), None
        if to is not None:
            snapshot = last_snapshot_before(manifest, to)
            relearning = span and rollback.relearning(snapshot, span)
            rollback.restore(snapshot, [key for key in self.entries if store_of(key) in MODEL_STORES], relearning)
        if span:
            rollback.withdraw(span)
        store(self.entries, rollback.records([MANIFEST_KEY]))
        return relearning

    def model(self):
        return self.task().learn_stage.model


def examples(rows, step=MINUTE, wrong=(), unlabelled=()):
    """The class is whether x is over 3. A label comes with the next feature."""
    records = []
    for row in rows:
        records.append(feature(row, row * step, float(row % 7)))
        if row not in unlabelled:
            records.append(label(row, row * step + 1, "false" if row in wrong else str(row % 7 > 3)))
    return records


def with_snapshots(learner="diwe", join=None, **snapshots):
    return Stored(replace(config(learner, **join or {}), snapshots=SnapshotConfig(**snapshots)))


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr("driftwake.pipeline.snapshots._EXAMPLES", 50)
    monkeypatch.setattr("driftwake.pipeline.snapshots._BYTES_PER_EXAMPLE", 10**9)


def archive_keys(stored):
    return {key for key in stored.entries if key.startswith(ARCHIVE_KEYS)}


def test_ladder_is_bounded_by_count_and_age_and_leaves_no_record_behind():
    stored = with_snapshots(snapshots=5, snapshot_retention="10d")
    stored.run(examples(range(3000), step=10 * MINUTE))
    index, now = stored.index, 3000 * 10 * MINUTE
    ages = [now - one.timestamp for one in index.complete]
    assert len(ages) == 5
    assert 4 * DAY < ages[0] <= 10 * DAY
    assert ages[0] - ages[1] > 2 * (ages[-2] - ages[-1])
    assert index.examples.segments[0].start <= index.complete[0].next_record < index.examples.segments[0].stop
    logged = {b"learned/%012x" % number for one in index.examples.segments for number in range(one.start, one.stop)}
    assert archive_keys(stored) == {one.key for one in index.complete} | logged


@pytest.mark.parametrize("how", ["setting", "reset"])
def test_archives_are_deleted(how):
    stored = with_snapshots()
    stored.run(examples(range(300)))
    assert {store_of(key) for key in archive_keys(stored)} == {"snapshot", "learned"}
    if how == "reset":
        store(stored.entries, drop_model(stored.entries))
    else:
        stored.settings = with_snapshots(snapshots=0).settings
        stored.run(examples([300]))
    assert not archive_keys(stored)


def test_large_snapshot_is_spread_over_commits_and_a_restart_deletes_the_part_of_one(monkeypatch):
    monkeypatch.setattr("driftwake.pipeline.snapshots._PARTS_PER_COMMIT", 1)
    monkeypatch.setattr("driftwake.pipeline.snapshots.pack", lambda _: bytes(2 * PART_SIZE + 1))
    stored = with_snapshots()
    stored.run(examples(range(2)), commit_every=2)
    assert (stored.index.complete, len(archive_keys(stored) - {b"learned/%012x" % n for n in (0, 1)})) == ([], 2)
    monkeypatch.undo()
    stored.run(examples([2]))
    (snapshot,) = stored.index.complete
    assert [key for key in archive_keys(stored) if store_of(key) == "snapshot"] == [snapshot.key]
    assert snapshot.version == 2


@pytest.mark.parametrize("learner", ["diwe", "dela", "blend"])
def test_rollback_gives_the_model_of_that_time(learner):
    stored, then = with_snapshots(learner), with_snapshots(learner)
    stored.run(examples(range(400), wrong=range(250, 400)))
    stored.roll_back(to=220 * MINUTE)
    version = stored.index.complete[-1].version
    assert 100 < version <= 220
    then.run(examples(range(version)))
    assert stored.model().snapshot() == then.model().snapshot()
    stored.run(examples(range(400, 420)))
    assert (stored.model().version, stored.model().classes) == (version + 20, ["False", "True"])


def test_rollback_drops_the_scores_that_alert_rate_remembers():
    stored = with_snapshots(join={"positive_class": "True", "alert_rate": 0.3})
    stored.run(examples(range(400)))
    assert stored.task().cutoff != Cutoff()
    stored.roll_back(to=220 * MINUTE)
    assert stored.task().cutoff == Cutoff()


@pytest.mark.parametrize("learner", ["diwe", "dela"])
def test_withdrawing_learned_labels_gives_the_model_that_never_had_them(learner):
    stored, never = with_snapshots(learner), with_snapshots(learner)
    stored.run(examples(range(400), wrong=range(250, 300)))
    relearning = stored.roll_back(to=250 * MINUTE, span=TimeSpan(250 * MINUTE, 300 * MINUTE))
    never.run(examples(range(400), unlabelled=range(250, 300)))
    assert (relearning.withdrawn, relearning.same_until) == (50, 250)
    assert stored.model().snapshot() == never.model().snapshot()


@pytest.mark.parametrize("stamped", [DAY, DAY + 2 * HOUR])
def test_snapshot_within_a_nightly_batch_of_labels_is_not_taken_for_one_before_it(stamped):
    stored, span = with_snapshots(), TimeSpan(DAY, 2 * DAY)
    day = examples(range(400), unlabelled=range(100, 400))
    stored.run([*day, *(label(row, stamped, "false") for row in range(100, 300))], commit_every=60)
    assert stored.index.complete[-1].version > 100
    assert stored.roll_back(to=span.start, span=span).withdrawn == 200
    assert stored.model().classes == ["False", "True"]


def test_labels_stamped_far_ahead_are_found_in_a_snapshot_of_an_earlier_time():
    stored, records = with_snapshots(), examples(range(400))
    records[21].timestamp = 9 * DAY
    stored.run(records)
    rollback, latest = TaskRollback(read_manifest(stored.entries), stored.entries), stored.index.complete[-1]
    assert latest.timestamp < DAY
    assert [rollback.has_learned(latest, TimeSpan(day * DAY, (day + 1) * DAY)) for day in (8, 9)] == [False, True]


def test_later_rollback_brings_back_nothing_that_an_earlier_one_dropped():
    stored = with_snapshots("blend")
    stored.run(examples(range(400), wrong=[*range(150, 160), *range(350, 400)]))
    stored.roll_back(to=150 * MINUTE, span=TimeSpan(150 * MINUTE, 160 * MINUTE))
    stored.run(examples(range(400, 600), wrong=range(560, 600)))
    stored.roll_back(to=550 * MINUTE)
    version = stored.model().version
    stored.run(examples(range(600, 650)))
    relearning = stored.roll_back(to=100 * MINUTE, span=TimeSpan(350 * MINUTE, 400 * MINUTE))
    assert (relearning.withdrawn, stored.model().version) == (50, version)
    assert stored.model().classes == ["False", "True"]


def test_example_log_is_bounded_and_says_if_it_lacks_the_span(monkeypatch):
    monkeypatch.setattr("driftwake.pipeline.example_log._SEGMENT_BYTES", 300)
    stored = with_snapshots(snapshot_interval="7d")
    stored.run(examples(range(600)), commit_every=20)
    assert sum(one.size for one in stored.index.examples.segments) <= 16 * 300
    rollback, (start,) = TaskRollback(read_manifest(stored.entries), stored.entries), stored.index.complete
    old, recent = (rollback.relearning(start, TimeSpan(row * MINUTE, (row + 5) * MINUTE)) for row in (10, 590))
    assert (old.withdrawn, old.covers_span, recent.withdrawn, recent.covers_span) == (0, False, 5, True)
    assert 50 < len(old.examples) < 600


def test_examples_longer_than_a_record_are_learned_again():
    stored, records = with_snapshots(), examples(range(6))
    records[2].features = {"x": 1.0, "note": "a" * (2 * PART_SIZE)}
    stored.run(records, commit_every=4)
    relearning = stored.roll_back(to=0, span=TimeSpan(4 * MINUTE, 5 * MINUTE))
    assert relearning.examples.features == [records[2 * row].features for row in (0, 1, 2, 3, 5)]


@pytest.mark.parametrize(("name", "cause"), [("snapshot", "its snapshot is"), ("learned", "the examples that")])
def test_damaged_archive_is_refused_by_a_rollback_and_stops_no_task(name, cause):
    stored = with_snapshots()
    stored.run(examples(range(10)))
    stored.entries[b"%b/000000000000" % name.encode()] += b"x"
    with pytest.raises(StateError, match=cause):
        stored.roll_back(to=0, span=TimeSpan(0, 1))
    assert stored.model().version == 10


def test_withdrawn_labels_that_wait_are_neither_learned_nor_defaulted():
    stored = with_snapshots(join={"default_label": "ok", "label_timeout": "1h", "outcomes": True})
    held = [feature(name, 0) for name in ("in", "before", "mended", "replaced", "late", "none")]
    held += [label("before", 9), label("in", 10), label("mended", 11), label("replaced", 12), label("early", 19)]
    stored.run([*held, feature("replaced", 15_000)])
    waiting = WaitingLabels(TimeSpan(10, 20))
    for key, value in stored.entries.items():
        waiting.apply(key, value)
    assert waiting.count() == 4
    stored.roll_back(span=TimeSpan(10, 20))
    later = [label("mended", 20), label("late", 13), label("before", 14, "false"), feature("early", 15_000)]
    output = stored.run([*later, *(feature(f"t{step}", step * MINUTE) for step in range(1, 62))])
    assert outcomes(output) == [
        ("in", "expired", None),
        ("before", "learned", "yes"),
        ("mended", "learned", "yes"),
        ("late", "expired", None),
        ("none", "defaulted", "ok"),
        ("replaced", "expired", None),
        ("early", "expired", None),
    ]
    status = stored.task().status()
    assert (status.counts.labels_withdrawn, status.waiting_labels) == (5, 0)


def test_feature_whose_label_is_withdrawn_as_it_comes_waits_for_another():
    stored = with_snapshots(join={"outcomes": True})
    stored.run([feature("a", 0)])
    stored.roll_back(span=TimeSpan(10, HOUR))
    output = stored.run([label("a", 10, "false"), label("a", HOUR, "right")])
    assert (outcomes(output), output.rejections) == ([("a", "learned", "right")], [])


def test_waiting_labels_are_counted_in_values_longer_than_a_record():
    stored, waiting = with_snapshots(join={"learn_at": "timeout"}), WaitingLabels(TimeSpan(0, 10))
    long = feature("a", 0)
    long.features = {"note": "a" * PART_SIZE}
    stored.run([long, label("a", 1), Label("b", "yes", None, 0, 2, bytes(PART_SIZE)), label("c", 10)])
    for key, value in stored.entries.items():
        waiting.apply(key, value)
    assert waiting.count() == 2
