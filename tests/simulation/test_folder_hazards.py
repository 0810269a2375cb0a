"""What a worker makes of the folder that it finds in `state_dir`, in both topologies."""

import shutil
from random import Random

import pytest
from structlog.testing import capture_logs

from driftwake.errors import DriftwakeError
from driftwake.kafka.config import INTERNAL_KINDS
from driftwake.runtime import state_reader
from driftwake.runtime.local_stores import UNASSIGNED_SECONDS
from driftwake.state import disk, memory_limit
from driftwake.state.memory_limit import JoinMemoryFull
from tests.simulation import folders, oracle
from tests.simulation.backends import SimulatedBackend, repeat
from tests.simulation.broker.process import Crash
from tests.simulation.folder_group import NO_SPACE, FolderGroup, run_round, send_round
from tests.simulation.streams import START, Record


@pytest.fixture
def logs():
    with capture_logs() as captured:
        yield captured


@pytest.fixture
def offsets_read(monkeypatch):
    """Of the changelog records that restores put into a folder."""
    offsets, add = [], state_reader.FolderReader.add

    def note(self, key, value, offset):
        offsets.append(offset)
        add(self, key, value, offset)

    monkeypatch.setattr(state_reader.FolderReader, "add", note)
    return offsets


def finish(group, logs, number, count=30):
    """A worker starts and gives the exact output for another round. Gives the reason and cause of each rebuild."""
    logs.clear()
    send_round(group, number, count)
    group.start()
    assert group.check()["predictions"] == (number + 1) * count
    group.check_folder()
    rebuilds = {line["reason"]: line["cause"] for line in logs if line["event"] == folders.REBUILT}
    assert group.rebuilds() == dict.fromkeys(rebuilds, 1)
    return rebuilds


def changelog_end(group):
    return group.backend.ends(group.topics.topic("state"))[0]


def test_a_restart_reads_only_the_tail_of_the_changelog(backend, group_on, logs, offsets_read):
    run_round(group := group_on(backend), 0)
    end = changelog_end(group)
    run_round(group, 1)
    offsets_read.clear()
    assert finish(group, logs, 2) == {}
    assert min(offsets_read) >= end > 30


def test_the_tail_stays_short_while_a_worker_runs(group_on, logs, offsets_read):
    group = group_on(SimulatedBackend())
    group.start()
    ends = []
    for number in range(4):
        send_round(group, number)
        group.idle(3)
        ends.append(changelog_end(group))
    group.kill()
    assert finish(group, logs, 4) == {}
    assert min(offsets_read) >= ends[1] > 60


def test_a_folder_catches_up_with_what_a_worker_without_it_has_done(group_on, logs):
    run_round(group := group_on(SimulatedBackend()), 0)
    group.on_disk = False
    run_round(group, 1)
    group.on_disk = True
    assert finish(group, logs, 2) == {}


def test_a_missing_folder_is_rebuilt(group_on, logs):
    run_round(group := group_on(SimulatedBackend()), 0)
    shutil.rmtree(group.folder())
    assert finish(group, logs, 1) == {"missing": "the folder has no store of this partition"}


def stop_with_tables(group, count=30):
    """Two rounds, of which all the records that wait are in RocksDB's tables and not in the changelog's tail."""
    for number in 0, 1:
        run_round(group, number, count)
    group.start()
    group.run_until_committed()
    group.stop()


def harm_tables(group, how):
    tables = list(group.folder().glob("partition-0.rocksdb/*.sst"))
    assert tables
    for table in tables:
        folders.harm(table, how, Random(0))


def test_damage_that_shows_only_while_the_worker_runs_is_mended(backend, group_on, logs, monkeypatch):
    monkeypatch.setattr(disk, "_FRONT_RECORDS", 3)
    stop_with_tables(group := group_on(backend), 400)
    group.start()
    group.run_until_committed()
    harm_tables(group, "scramble")
    assert group.rebuilds() == {}
    send_round(group, 2, 400)
    assert group.check()["predictions"] == 1200
    group.check_folder()
    (line,) = (line for line in logs if line["event"] == folders.REBUILT)
    assert (line["reason"], group.rebuilds()) == ("damaged", {"damaged": 1})
    assert "Corruption" in line["cause"]
    assert group.metric("aborts_total") == 1


def test_a_disk_that_goes_on_damaging_a_store_stops_the_worker(group_on, logs):
    def corrupt(call):
        raise Exception("Corruption: block checksum mismatch")

    run_round(group := group_on(SimulatedBackend()), 0)
    group.start()
    group.volume().on_call = corrupt
    with pytest.raises(DriftwakeError, match=r"state_dir cannot be used, .* damaged 3 times within an hour"):
        group.idle(30)
    group.close()
    assert list(finish(group, logs, 1)) == ["missing"]


@pytest.mark.parametrize("how", folders.HARMS)
def test_harm_to_any_one_file_gives_a_rebuild_or_the_exact_state(tmp_path, how):
    group, rebuilt = FolderGroup(SimulatedBackend(), root=tmp_path), set()
    run_round(group, 0)
    whole = run_round(group, 1)
    assert {".sst", ".log"} <= {name.suffix for name, content in whole.items() if content}
    for name in whole:
        folders.put_back(group.folder(), whole)
        folders.harm(group.folder() / name, how, Random(0))
        group.start()
        group.run_until_committed()
        group.check_folder()
        assert group.rebuilds() in ({}, {"damaged": 1}, {"missing": 1}), name
        rebuilt |= {name.suffix or name.name} if group.rebuilds() else set()
        group.close()
    assert {".sst", "CURRENT"} <= rebuilt
    send_round(group, 2)
    group.start()
    assert group.check()["predictions"] == 90
    group.stop()


def test_a_folder_that_is_damaged_at_the_start_is_rebuilt(group_on, logs):
    stop_with_tables(group := group_on(SimulatedBackend()))
    harm_tables(group, "halve")
    rebuilds = finish(group, logs, 2)
    assert list(rebuilds) == ["damaged"] and "Corruption" in rebuilds["damaged"]


def test_a_folder_whose_tombstones_have_expired_is_rebuilt(backend, group_on, logs):
    old = run_round(group := group_on(backend), 0)
    waited = {key for key in oracle.stored_entries(group.read("state"))[0] if key.startswith(b"feature/")}
    run_round(group, 1)
    repeat(
        backend,
        lambda: backend.compact(group.topics.topic("state")),
        lambda: waited - {message.key() for message in group.read("state")},
        "the log cleaner",
    )
    folders.put_back(group.folder(), old)
    rebuilds = finish(group, logs, 2)
    assert list(rebuilds) == ["too_old"] and "as when tombstones expire" in rebuilds["too_old"]


def write_again(group, entries):
    """Appends to the changelog, with the manifest last."""
    in_order = sorted(entries.items(), key=lambda entry: entry[0] == b"head")
    group.backend.append(group.topics.topic("state"), [Record(None, 0, *entry, START) for entry in in_order])


def test_a_folder_that_the_start_of_the_changelog_has_passed_is_rebuilt(backend, group_on, logs):
    run_round(group := group_on(backend), 0)
    end = changelog_end(group)
    write_again(group, oracle.stored_entries(group.read("state"))[0])
    backend.truncate(group.topics.topic("state"), 0, end)
    assert finish(group, logs, 1) == {"too_old": f"it is at offset 0, and the changelog now starts at {end}"}


def test_a_folder_that_is_ahead_of_the_changelog_is_rebuilt(group_on, logs):
    """As after brokers are put back from a snapshot, which keeps the topics' ids."""
    group = group_on(backend := SimulatedBackend())
    ahead = [run_round(group, number) for number in range(3)][-1]
    earlier = group_on(SimulatedBackend())
    assert earlier.backend.broker.topic_ids == backend.broker.topic_ids
    shutil.rmtree(group.folder())
    run_round(earlier, 0)
    folders.put_back(earlier.folder(), ahead)
    rebuilds = finish(earlier, logs, 1)
    assert list(rebuilds) == ["ahead"] and "it is ahead of the changelog" in rebuilds["ahead"]


def test_the_folder_of_an_earlier_deployment_of_the_same_name_is_rebuilt(backend, group_on, logs):
    run_round(group := group_on(backend), 0)
    backend.forget_group()
    for topic in {*group.topics.topics.values(), *map(group.topics.topic, INTERNAL_KINDS * group.shared)}:
        backend.delete(topic)
    group = group_on(backend)
    rebuilds = finish(group, logs, 0, count=20)
    assert list(rebuilds) == ["foreign"] and "it is of another deployment or topic" in rebuilds["foreign"]


def test_the_store_of_another_partition_is_rebuilt(tmp_path, logs):
    group = FolderGroup(SimulatedBackend(), 2, root=tmp_path)
    run_round(group, 0)
    folders.put_back(group.folder() / "partition-1.rocksdb", folders.contents(group.folder() / "partition-0.rocksdb"))
    rebuilds = finish(group, logs, 1)
    group.stop()
    assert list(rebuilds) == ["foreign"] and "partition 0 of sim.state" in rebuilds["foreign"]


def test_an_interrupted_rebuild_goes_on_where_it_was(backend, group_on, logs, offsets_read, monkeypatch):
    def crash_in_the_middle(call):
        if call == "folder_written" and len(offsets_read) >= 20:
            raise Crash

    monkeypatch.setattr(state_reader, "_WRITE_RECORDS", 10)
    run_round(group := group_on(backend), 0)
    shutil.rmtree(group.folder())
    group.start()
    group.volume().on_call = crash_in_the_middle
    with pytest.raises(Crash):
        group.run_until_committed()
    group.kill()
    reached = offsets_read.pop()
    offsets_read.clear()
    assert finish(group, logs, 1) == {}
    assert min(offsets_read) == reached > 0


@pytest.mark.parametrize("during", ["a commit", "a rebuild"])
def test_a_full_disk_stops_the_worker_with_the_cause_and_loses_nothing(group_on, logs, during):
    run_round(group := group_on(SimulatedBackend()), 0)
    if during == "a rebuild":
        shutil.rmtree(group.folder())
    group.start()
    if during == "a commit":
        group.run_until_committed()
    group.volume().full = True
    send_round(group, 1)
    with pytest.raises(DriftwakeError, match=f"state_dir cannot be used, .*{NO_SPACE}.* Nothing is lost"):
        group.idle(30)
    group.close()
    assert list(finish(group, logs, 2)) == ["missing"] * (during == "a rebuild")


def move_away(group):
    """The worker "b" runs alone, and then "a" takes partition 0 or the shared task. Gives the store that "b" had."""
    send_round(group, 0)
    group.start("b")
    group.run_until_committed()
    group.start("a")
    group.until(lambda: 0 in group.workers["a"]._task_partitions)
    send_round(group, 1)
    group.run_until_committed()
    return group.folder("b") / "partition-0.rocksdb"


def pass_time(group, seconds):
    for _ in range(round(seconds / 5)):
        group.backend.pause(5)
        group.run_once()


def test_the_store_of_a_moved_partition_is_removed_after_the_delay(group_on):
    store = move_away(group := group_on(SimulatedBackend(), 2))
    pass_time(group, UNASSIGNED_SECONDS - 60)
    assert store.exists() and group.metric("state_disk_bytes", "b", partition="0") > 0
    pass_time(group, 70)
    assert not store.exists() and group.metric("state_disk_bytes", "b", partition="0") is None
    assert (group.folder("a") / "partition-0.rocksdb").exists()
    group.stop("a")
    send_round(group, 2)
    group.check()
    assert group.rebuilds("b") == {"missing": 1}


def test_the_store_of_a_partition_that_comes_back_in_time_is_used_and_kept(group_on):
    store = move_away(group := group_on(SimulatedBackend(), 2))
    pass_time(group, UNASSIGNED_SECONDS - 60)
    group.stop("a")
    send_round(group, 2)
    group.run_until_committed()
    pass_time(group, 120)
    group.check()
    group.check_folder("b")
    assert store.exists() and group.rebuilds("b") == {}


def test_the_store_of_a_moved_partition_is_removed_at_once_when_space_is_short(backend, group_on, logs):
    store = move_away(group := group_on(backend, 2))
    assert store.exists()
    group.volume("b").free_bytes = lambda: 1_000_000
    group.until(lambda: not store.exists(), "the removal, long before the delay has passed")
    assert [line["partition"] for line in logs if "has moved away is removed" in line["event"]] == [0]
    send_round(group, 2)
    group.check()
    group.check_folder("b")


def test_metrics_show_the_bytes_on_disk_and_none_in_memory(group_on):
    group = group_on(SimulatedBackend())
    group.start()
    sizes = []
    for number in 0, 1:
        send_round(group, number)
        group.idle(5)
        sizes.append(group.metric("state_disk_bytes", partition="0"))
    assert (
        sizes[0]
        < sizes[1]
        == sum(file.stat().st_size for file in folders.files(group.folder() / "partition-0.rocksdb"))
    )
    assert 0 < group.metric("state_disk_free_bytes") <= shutil.disk_usage(group.root).total
    assert group.metric("join_memory_bytes") == 0
    group.stop()
    group.on_disk = False
    group.start()
    group.idle(5)
    assert group.metric("join_memory_bytes") > 30 * memory_limit.RECORD_OVERHEAD_BYTES
    assert group.metric("state_disk_bytes", partition="0") is group.metric("state_disk_free_bytes") is None


def limit_memory(monkeypatch, records):
    """Leaves the join about enough for so many records."""
    monkeypatch.setattr(memory_limit, "memory_limit", lambda: 4 * records * 400)


def assert_stops_for_memory(group):
    group.start()
    with pytest.raises(JoinMemoryFull, match=r"Nothing is lost\. Set state_dir"):
        group.idle(30)
    group.close()


def test_a_worker_at_the_bound_on_memory_stops_and_goes_on_with_state_dir(group_on, logs, monkeypatch):
    limit_memory(monkeypatch, 50)
    group = group_on(SimulatedBackend())
    group.on_disk = False
    send_round(group, 0, 100)
    assert_stops_for_memory(group)
    assert sum(key.startswith(b"feature/") for key in oracle.stored_entries(group.read("state"))[0]) < 100
    group.on_disk = True
    assert set(finish(group, logs, 1, 100)) <= {"missing"}


def test_a_restore_that_outgrows_the_memory_stops_and_goes_on_with_state_dir(group_on, logs, monkeypatch):
    group = group_on(SimulatedBackend())
    run_round(group, 0, 100)
    limit_memory(monkeypatch, 50)
    group.on_disk = False
    # So short a restore would end within one step, were it not held up.
    other = group.backend.clients("other").producer(lambda *_: None)
    other.init_transactions(30)
    other.begin_transaction()
    other.produce(group.topics.topic("state"), None, b"unused", 0)
    other.flush(30)
    assert_stops_for_memory(group)
    other.abort_transaction(30)
    group.on_disk = True
    assert finish(group, logs, 1, 100) == {}
