"""What a task writes to its changelog, and what a restore makes of it."""

import random

import pytest

from driftwake.batches import InputBatch
from driftwake.errors import StateError
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model import Model
from driftwake.pipeline import name_table
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.output import Output
from driftwake.pipeline.status import describe
from driftwake.pipeline.task import Task
from driftwake.records import NO_TIME, Feature, Label, Side
from driftwake.state import journal
from driftwake.state.changelog import ARCHIVE_KEYS, store_of
from driftwake.state.manifest import drop_model
from tests.pipeline.streams import config, drain, drifting, feature, feed, label, numbered, published, store


def committed(records, task_config=None, every=100):
    task, entries = Task(task_config or config(), 0, 1), {}
    for start in range(0, len(records), every):
        feed(task, records[start : start + every])
        drain(task)
        store(entries, task.changes())
    return task, entries


@pytest.mark.parametrize("learner", ["diwe", "diwe-paper", "dela", "blend"])
def test_a_task_restored_after_every_commit_gives_the_unbroken_output(learner, monkeypatch):
    monkeypatch.setattr(journal, "_JOURNAL_EXAMPLES", 500)
    records, task_config = drifting(1600, delay=70), config(learner, outcomes=True)
    whole = Task(task_config, 0, 1)
    feed(whole, records)
    task, entries, output = Task(task_config, 0, 1), {}, Output()
    for start in range(0, len(records), 333):
        feed(task, records[start : start + 333])
        drain(task, into=output)
        task = Task.restore(task_config, 0, 1, dict(store(entries, task.changes())))
    assert published(output) == published(drain(whole))
    assert output.flags


def test_a_commit_writes_only_what_changed():
    task, entries = committed(numbered([feature(row, row) for row in range(500)]))
    assert task.changes() == []
    feed(task, [label(7, 600), Feature("brief", {}, None, 500, 601), label("brief", 602)])
    drain(task)
    changes = dict(task.changes())
    assert sorted(map(store_of, changes)) == ["detector", "feature", "head", "inputs", "learned", "model"]
    assert [key in entries for key, value in changes.items() if value is None] == [True]


def test_a_snapshot_removes_the_journals():
    task, entries = committed(drifting(500))
    assert [sum(key.startswith(name) for key in entries) for name in (b"model", b"detector")] == [10, 10]
    store(entries, task.changes(snapshot=True))
    assert {key for key in entries if not key.startswith((b"names", *ARCHIVE_KEYS))} == {
        b"head",
        b"model/000000000000",
        b"detector/000000000000",
        b"inputs/000000000000",
    }
    assert describe(entries) == task.status()


@pytest.mark.parametrize("room_for_names", [0, 20, 10_000])
def test_waiting_features_come_back_as_they_went_in(room_for_names, monkeypatch):
    monkeypatch.setattr(name_table, "_MOST_NAME_BYTES", room_for_names)
    sent = [
        Feature("é", {"amount": 1.5, "shop": "A", "new": True, "count": 1, "gap": None}, "é".encode(), 0, 50),
        Feature("b", {"shop": "B", "amount": 2}, b"other", 1, 40),
        Feature("c", {"amount": 2, "shop": "B"}, b"", 2, NO_TIME),
        Feature("d", {}, None, 3, 60),
    ]
    _, entries = committed(sent, every=2)
    assert sum(key.startswith(b"names") for key in entries) == {0: 0, 20: 1, 10_000: 3}[room_for_names]
    lists = [key for key in entries if key.startswith(b"names")]
    entries |= dict(zip(lists, [entries[key] for key in reversed(lists)], strict=True))  # Their keys do not matter.
    task = Task.restore(config(outcomes=True), 0, 1, entries)
    feed(task, [label(one.id, 70) for one in sent])
    came = [(key, repr(one.features), one.timestamp) for key, one in drain(task).outcomes]
    assert came == [(one.key, repr(one.features), one.timestamp) for one in sent]


def test_a_stored_feature_does_not_repeat_its_names_or_its_id():
    id, features = "order-" + "7" * 30, {f"a long name, number {place}": place / 7 for place in range(8)}
    _, entries = committed([Feature(id, features, id.encode(), 0, 0)])
    (stored,) = [value for key, value in entries.items() if key.startswith(b"feature")]
    assert (stored.count(id.encode()), stored.count(b"a long name")) == (1, 0)


def test_a_long_queue_times_out_oldest_first_whatever_left_it_early():
    generator, ids = random.Random(0), [str(row) for row in range(12_000)]
    labelled, again = generator.sample(ids, 5000), generator.sample(ids, 500)
    records = [*(feature(id, 0) for id in ids), *(label(id, 0) for id in labelled), *(feature(id, 0) for id in again)]
    task, _ = committed(numbered(records), config(outcomes=True), every=3000)
    task.advance_time(10**12)
    gone = {*labelled, *again}
    assert [one.id for _, one in drain(task).outcomes] == [id for id in ids if id not in gone] + again


def test_a_large_record_is_stored_in_parts_and_removed_whole():
    features = {f"text {index}": "x" * 5000 for index in range(300)}
    _, entries = committed([Feature("big", features, None, 0, 0)])
    assert max(map(len, entries.values())) < 1_000_000
    task = Task.restore(config(outcomes=True), 0, 1, dict(entries))
    feed(task, [label("big", 1)])
    assert drain(task).outcomes.features[0] == features
    assert not any(key.startswith(b"feature") for key in store(entries, task.changes()))


def test_offsets_pass_trailing_markers_only_when_nothing_is_buffered():
    task = Task(config(), 0, 1)
    assert (task.offsets, task.changes()) == ((None, None), [])
    task.offer(Side.FEATURES, InputBatch.of([feature(0, 0), feature(0, 0)]))
    task.set_caught_up(Side.FEATURES, True, 5)
    assert (drain(task).work, task.offsets) == (0, (None, None))
    task.set_caught_up(Side.LABELS, True, 0)
    assert (len(drain(task).predictions), task.offsets) == (1, (5, 0))


def test_any_lost_or_altered_record_is_refused():
    _, entries = committed(drifting(150, delay=30)[:250])
    entries = {key: value for key, value in entries.items() if not key.startswith(ARCHIVE_KEYS)}
    generator = random.Random(0)
    for key, value in entries.items():
        place = generator.randrange(len(value))
        flipped = value[:place] + bytes([value[place] ^ 1 << generator.randrange(8)]) + value[place + 1 :]
        without = {other: entries[other] for other in entries if other != key}
        for damaged in without, *({**without, key: bad} for bad in (flipped, value[:place], generator.randbytes(50))):
            with pytest.raises(StateError, match="driftwake reset"):
                Task.restore(config(), 0, 1, dict(damaged))


def test_state_of_another_shape_is_refused_with_the_cause():
    _, entries = committed(drifting(50))
    with pytest.raises(StateError, match="partition 0 of 1, and this is partition 0 of 2"):
        Task.restore(config(), 0, 2, dict(entries))
    with pytest.raises(StateError, match=r"learner = diwe \(now dela\).*--model-only"):
        Task.restore(config("dela"), 0, 1, dict(entries))
    with pytest.raises(StateError, match=r"neighbours = 5 \(now 3\)"):
        Task.restore(TaskConfig(LearnerConfig(learner="diwe", neighbours=3)), 0, 1, dict(entries))
    entries[b"head"] = entries[b"head"][:10] + b"\x63" + entries[b"head"][11:]
    with pytest.raises(StateError, match="has format 99"):
        Task.restore(config(), 0, 1, entries)


def test_the_joins_settings_may_change_and_held_labels_are_still_learned():
    _, entries = committed(drifting(100), config(learn_at="timeout"))
    task = Task.restore(config(max_pending=10), 0, 1, entries)
    feed(task, [Feature("one more", {}, None, 100, 200)])
    drain(task)
    assert (task.status().model_version, task.status().waiting_features) == (91, 10)


def test_dropping_the_model_keeps_the_waiting_records_for_another_learner():
    records = drifting(200, delay=50)
    before, entries = committed(records[:250], config("blend"))
    store(entries, drop_model(entries))
    task = Task.restore(config("dela", outcomes=True), 0, 1, entries)
    assert (task.offsets, task.status().waiting_features, task.status().model_version) == (before.offsets, 50, 0)
    feed(task, records[250:])
    output = drain(task)
    assert [outcome.id for _, outcome in output.outcomes] == [str(row) for row in range(100, 200)]
    assert (task.status().model_version, task.status().scores.labelled) == (100, 50)


def test_state_outlives_a_new_setting_of_its_learner(monkeypatch):
    before, entries = committed(drifting(50), config())
    shape = LearnerConfig.shape
    monkeypatch.setattr(LearnerConfig, "shape", lambda self: shape(self) | {"newer": 1})
    assert Task.restore(config(), 0, 1, entries).status() == before.status()


def test_a_warm_start_is_stored_and_not_repeated():
    model = Model(config().learner)
    model.warm_start([({"x": float(x)}, "up" if x > 0 else "down") for x in range(-20, 20)])
    task = Task(config(), 0, 1, start=model.snapshot())
    feed(task, [feature(0, 0, x=9.0), label(0, 1, "up")])
    assert drain(task).predictions.labels[0] == "up"
    assert Task.restore(config(), 0, 1, store({}, task.changes()), start=model.snapshot()).status().model_version == 41


def test_dropping_the_model_drops_the_detector_and_keeps_the_count_of_its_flags():
    records = drifting(3000, delay=0)
    before, entries = committed(records[:2800])
    counts = before.status().counts
    store(entries, drop_model(entries))
    assert {key.split(b"/")[0] for key in entries} <= {b"head", b"names"}
    assert describe(entries).counts == counts and counts.flags_below_alpha > 0

    task, new = Task.restore(config(), 0, 1, entries), Task(config(), 0, 1)
    for one in task, new:
        feed(one, records[2800:])
    flags = drain(task).flags
    assert flags == drain(new).flags
    assert min(int(flag.id) for _, flag in flags) >= 1400


def test_reading_the_offsets_or_the_status_changes_nothing():
    def stored(look):
        task = Task(config(), 0, 1)
        task.set_caught_up(Side.LABELS, True, 3)
        look(task)
        task.offer(Side.LABELS, InputBatch.of([Label("early", "yes", None, 7, 0)]))
        task.set_caught_up(Side.FEATURES, True, 0)
        return task.changes()

    assert stored(lambda task: (task.offsets, task.status())) == stored(lambda task: None) != []
