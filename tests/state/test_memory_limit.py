"""The bound on the memory of what waits, and what counts against it."""

import pytest

from driftwake.state import memory_limit
from driftwake.state.memory_limit import JoinMemoryFull, cgroup_limits, check_join_memory, memory_of
from driftwake.state.store import Serde
from tests.state.forms import MemoryForm
from tests.state.test_keyed_store import Note, commit, open_store

GIB = 2**30


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/", {"memory.max": GIB}, [GIB]),
        ("0::/", {"memory.max": "max"}, []),
        ("0::/pods/a:b", {"pods/a:b/memory.max": "max", "pods/memory.max": GIB}, [GIB]),
        ("5:cpu:/x\n4:memory:/docker/1f\n0::/", {"memory/memory.limit_in_bytes": GIB}, [GIB]),
        (None, {}, []),
    ],
    ids=["container", "no limit", "limit of a parent", "version 1", "no cgroups"],
)
def test_the_limit_is_read_from_the_cgroup(tmp_path, groups, files, limits):
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (contents | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert cgroup_limits(tmp_path) == limits


def test_the_charts_limit_holds_a_million_small_features_and_not_1500_large_ones(monkeypatch):
    monkeypatch.setattr(memory_limit, "memory_limit", lambda: GIB)
    monkeypatch.setattr(memory_limit, "resident_bytes", lambda: 950_000_000)
    check_join_memory(memory_of(10**6, 10**6 * (230 + 36)))
    with pytest.raises(JoinMemoryFull, match=r"516 MB.*1,074 MB.*state_dir"):
        check_join_memory(memory_of(1500, 1500 * 400_000))


def test_a_process_that_has_room_goes_on_past_the_bound(monkeypatch):
    monkeypatch.setattr(memory_limit, "memory_limit", lambda: GIB // 2)
    waiting = memory_of(550_000, 550_000 * 178)
    monkeypatch.setattr(memory_limit, "resident_bytes", lambda: 460_000_000)
    assert waiting > memory_limit.join_memory_bound()
    check_join_memory(waiting)
    monkeypatch.setattr(memory_limit, "resident_bytes", lambda: 480_000_000)
    with pytest.raises(JoinMemoryFull, match="until Kafka has compacted"):
        check_join_memory(waiting, restoring=True)


def test_the_count_follows_what_is_added_changed_removed_and_restored():
    stores, notes = open_store(form := MemoryForm(None))
    for order, id in enumerate(["a", "bb", "ccc"]):
        notes.add(Note(id, order, 0, "x" * 1000))
    commit(form, stores)
    notes.edit("bb").text = "y" * 5000
    notes.pop("a")
    commit(form, stores)
    size = sum(len(Serde(Note).serialize(note)) + len(note.id) for note in notes.first(2))
    assert stores.memory_bytes == open_store(form)[0].memory_bytes == memory_of(2, size)
