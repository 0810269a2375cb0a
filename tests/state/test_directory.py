"""Who may use a folder in `state_dir`, and what is deleted from it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from driftwake.errors import DriftwakeError, UsageError
from driftwake.settings import Settings
from driftwake.state.config import StateConfig
from driftwake.state.database import Database, DatabaseDamaged
from driftwake.state.directory import StateDirectory, remove_stores, scratch_directory, stores_on_disk


def test_a_deployments_folder_has_one_holder_and_other_deployments_have_their_own(tmp_path):
    with closing(StateDirectory(tmp_path, "orders")) as held, closing(StateDirectory(tmp_path, "clicks")) as other:
        held.open(3), other.open(0)
        for second_use in StateDirectory, remove_stores:
            with pytest.raises(DriftwakeError, match="Another process is using"):
                second_use(tmp_path, "orders")
        assert list(stores_on_disk(tmp_path, "orders")) == [3]
        assert held.open(3).path.stat().st_mode & 0o077 == 0
    remove_stores(tmp_path, "orders")
    assert (stores_on_disk(tmp_path, "orders"), list(stores_on_disk(tmp_path, "clicks"))) == ({}, [0])


def test_scratch_space_that_a_killed_process_left_is_deleted_and_a_live_ones_is_not(tmp_path):
    with scratch_directory(tmp_path) as live:
        live.open(0).write(other=[(b"key", b"value")])
        left = shutil.copytree(live.path, live.path.with_name("left"))
        with scratch_directory(tmp_path):
            assert (left.exists(), list(live.sizes())) == (False, [0])
    assert list(tmp_path.glob("*/*")) == []


def test_the_users_own_folders_are_not_taken_for_stores(tmp_path):
    own = [tmp_path / "orders" / name / "export.csv" for name in ("0", "2024", "partition-1")]
    for file in own:
        file.parent.mkdir(parents=True)
        file.write_text("kept")
    with closing(StateDirectory(tmp_path, "orders")) as directory:
        directory.open(0)
        assert list(directory.sizes()) == [0]
    remove_stores(tmp_path, "orders")
    assert [file.read_text() for file in own] == ["kept"] * 3


def test_many_can_make_and_delete_scratch_space_at_once(tmp_path):
    def use(_):
        with scratch_directory(tmp_path) as directory:
            (directory.path / "file").write_text("mine")
            return (directory.path / "file").read_text()

    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(use, range(150))) == {"mine"}
    assert list(tmp_path.glob("*/*")) == []


def test_state_dir_is_read_as_a_shell_would():
    def read(value):
        return Settings.given({"state_dir": value}).load(StateConfig).state_dir

    assert (read(""), read(None), read("~/my state"), read("é")) == (None, None, Path.home() / "my state", Path("é"))
    with pytest.raises(UsageError, match=r"state_dir.*not UTF-8"):
        read("caf\udce9")


@pytest.mark.parametrize("lost", ["first", "middle"])
def test_a_missing_stretch_of_the_write_ahead_log_is_found(tmp_path, lost):
    """Each flush begins a new log file, and the older ones still hold what the other tables have not flushed."""
    with closing(Database(tmp_path / "live")) as database:
        for number in range(3):
            database.write(records=[(b"%d" % number, b"record")])
            database.write(index=[(b"%d" % number, b"key")])
            database._db.flush()
        database.write(other=[(b"head", b"manifest")])
        copy = shutil.copytree(database.path, tmp_path / "copy")
    sorted(copy.glob("*.log"))[lost == "middle"].unlink()
    with pytest.raises(DatabaseDamaged):
        Database(copy)


def test_scratch_space_is_deleted_where_it_was_made_after_a_change_of_directory(tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with scratch_directory(Path("state")):
        monkeypatch.chdir(elsewhere)
    assert list(elsewhere.iterdir()) == list(tmp_path.glob("state/*/*")) == []
