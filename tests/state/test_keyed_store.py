"""The contract of a keyed store, on both of its forms, against a plain dict."""

from copy import deepcopy

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import structs

from driftwake.runtime import state_reader
from driftwake.state import buffered, disk, memory
from driftwake.state.changelog import PART_SIZE
from driftwake.state.store import Keyed, Serde

IDS = "a", "b", "c", "a+1", "é/\0", ""


class Note(Keyed):
    text: str


def open_store(form, logged=True):
    stores = form.registry(logged)
    return stores, stores.keyed("feature", Serde(Note))


def commit(form, stores):
    form.commit(stores.flush())
    stores.committed()


def change(operation, id, order, notes, expected):
    if operation == "add":
        replaced, expected[id] = expected.pop(id, None), Note(id, order, 0, "new")
        assert notes.add(structs.replace(expected[id])) == replaced
    elif operation.startswith("pop"):
        id = next(iter(expected), id) if operation == "pop oldest" else id
        assert notes.pop(id) == expected.pop(id, None)
    elif operation == "prefetch":
        notes.prefetch(IDS[order % 3 :])
    elif operation == "edit" and (record := notes.edit(id)) is not None:
        record.text = expected[id].text = f"edit {order}"


def assert_equal(notes, expected, id):
    assert (len(notes), id in notes, notes.get(id)) == (len(expected), id in expected, expected.get(id))
    assert notes.oldest == next(iter(expected.values()), None)
    assert list(notes.first(4)) == list(expected.values())[:4]


def any_sequence_of(*others):
    operations = st.sampled_from(["add", "add", "add", "pop", "pop oldest", "edit", "prefetch", *others])
    quick = settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))
    return lambda test: quick(given(st.lists(st.tuples(operations, st.sampled_from(IDS)), min_size=10))(test))


@pytest.fixture
def small_buffers(monkeypatch):
    """So that a few records pass every boundary."""
    monkeypatch.setattr(memory, "_FRONT", 2)
    monkeypatch.setattr(disk, "_FRONT_RECORDS", 2)
    monkeypatch.setattr(disk, "_PREFETCH_RECORDS", 2)
    monkeypatch.setattr(disk, "_PREFETCH_BYTES", 20)
    monkeypatch.setattr(buffered, "_SPILL_RECORDS", 1)
    monkeypatch.setattr(state_reader, "_WRITE_RECORDS", 3)


def test_a_store_behaves_as_an_ordered_dict_through_commits_crashes_and_restores(form, small_buffers):
    @any_sequence_of("commit", "commit", "restore", "crash before Kafka has it", "crash after Kafka has it")
    def holds(operations):
        form.empty()
        (stores, notes), expected, committed = open_store(form), {}, {}
        for order, (operation, id) in enumerate(operations):
            change(operation, id, order, notes, expected)
            if operation in ("commit", "restore"):
                commit(form, stores)
                assert len(form.entries) == 1 + len(expected)
            elif operation == "crash after Kafka has it":
                form.commit(stores.flush())
            elif operation == "crash before Kafka has it":
                stores.flush()
                expected = committed
            if operation.startswith(("commit", "restore", "crash")):
                committed = deepcopy(expected)
            if operation.startswith(("restore", "crash")):
                stores, notes = open_store(form)
            assert_equal(notes, expected, id)
        assert [notes.get(id) for id in IDS] == [expected.get(id) for id in IDS]

    holds()


def test_a_store_with_no_changelog_behaves_as_an_ordered_dict(form, small_buffers):
    @any_sequence_of("spill", "spill")
    def holds(operations):
        form.empty()
        (stores, notes), expected = open_store(form, logged=False), {}
        for order, (operation, id) in enumerate(operations):
            change(operation, id, order, notes, expected)
            if operation == "spill":
                stores.end_batch()
            assert_equal(notes, expected, id)

    holds()


@pytest.mark.parametrize("lose_folder", [False, True])
def test_records_that_take_several_changelog_records_are_kept_whole(form, small_buffers, lose_folder):
    stores, notes = open_store(form)
    exactly_one_part = PART_SIZE - len(Serde(Note).serialize(Note("0", 0, 0, "x" * 70_000))) + 70_000
    sizes = exactly_one_part, 3 * PART_SIZE, 10, PART_SIZE + 5, 2 * PART_SIZE
    expected = {str(order): Note(str(order), order, 0, "x" * size) for order, size in enumerate(sizes)}
    for note in expected.values():
        notes.add(structs.replace(note))
    commit(form, stores)
    notes.edit("1").text = expected["1"].text = "y" * PART_SIZE
    assert notes.pop("3") == expected.pop("3")
    commit(form, stores)
    if lose_folder:
        form.lose_folder()
    stores, notes = open_store(form)
    assert list(notes.first(9)) == list(expected.values())
    notes.prefetch("0123")
    assert [notes.pop(id) for id in "43210"] == [expected.get(id) for id in "43210"]
    commit(form, stores)
    assert list(form.entries) == [b"head"]


def test_a_record_that_comes_and_goes_between_two_flushes_is_never_written(form):
    stores, notes = open_store(form)
    commit(form, stores)
    notes.add(Note("a", 0, 0, "brief"))
    notes.pop("a")
    assert stores.flush() == []


@pytest.mark.parametrize(("limit", "value"), [("_SPILL_RECORDS", 2), ("_SPILL_BYTES", 250)])
def test_a_store_with_no_changelog_serializes_its_records_once_they_are_many_or_large(form, monkeypatch, limit, value):
    monkeypatch.setattr(buffered, limit, value)
    stores, notes = open_store(form, logged=False)
    added = [Note(str(order), order, 0, "x" * 100) for order in range(3)]
    kept_as_objects = []
    for note in added:
        notes.add(note)
        stores.end_batch()
        kept_as_objects.append(notes.get(note.id) is note)
    assert (kept_as_objects, list(notes.first(9))) == ([True, True, False], added)
