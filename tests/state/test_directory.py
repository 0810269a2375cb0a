"""Who may use a folder in `state_dir`, and what is deleted from it."""

import shutil
from contextlib import closing

import pytest

from driftwake.errors import DriftwakeError
from driftwake.state.directory import StateDirectory, remove_stores, scratch_directory, stores_on_disk


def test_a_deployments_folder_has_one_holder_and_other_deployments_have_their_own(tmp_path):
    with closing(StateDirectory(tmp_path, "orders")) as held, closing(StateDirectory(tmp_path, "clicks")) as other:
        held.open(3), other.open(0)
        for second_use in StateDirectory, remove_stores:
            with pytest.raises(DriftwakeError, match="Another process is using"):
                second_use(tmp_path, "orders")
        assert list(stores_on_disk(tmp_path, "orders")) == [3]
        assert held.path.stat().st_mode & 0o077 == 0
    remove_stores(tmp_path, "orders")
    assert (stores_on_disk(tmp_path, "orders"), list(stores_on_disk(tmp_path, "clicks"))) == ({}, [0])


def test_scratch_space_that_a_killed_process_left_is_deleted_and_a_live_ones_is_not(tmp_path):
    with scratch_directory(tmp_path) as live:
        live.open(0).write([(b"key", b"value")])
        left = shutil.copytree(live.path, live.path.with_name("left"))
        with scratch_directory(tmp_path):
            assert (left.exists(), list(live.sizes())) == (False, [0])
    assert list(tmp_path.glob("*/*")) == []
