"""`LocalStores` on a real database, with no worker."""

from contextlib import closing
from random import Random

import pytest

from driftwake.ops.monitor import Monitor
from driftwake.runtime.local_stores import LocalStores
from driftwake.runtime.settings import WorkerSettings
from driftwake.state.database import DatabaseDamaged
from driftwake.state.directory import StateDirectory
from tests.simulation import folders, streams
from tests.simulation.backends import SimulatedBackend


def test_a_store_whose_scan_found_damage_is_closed_before_it_is_removed(tmp_path):
    """One that is still open writes files into the folder that is being removed, and keeps its lock."""
    backend, random = SimulatedBackend(), Random(0)
    with closing(StateDirectory(tmp_path, "sim")) as directory:
        settings = WorkerSettings(backend.topics, streams.task_config())
        stores = LocalStores(settings, backend.clients("a"), Monitor(), directory)
        directory.open(0).write(other=[(b"key%d" % number, random.randbytes(50)) for number in range(500)])
        directory.release(0)
        database = directory.open(0)
        table = max(database.path.glob("*.sst"), key=lambda file: file.stat().st_size)
        folders.harm(table, "scramble", random)
        with pytest.raises(DatabaseDamaged) as damage:
            list(database.other.scan(b"k", b"l"))
        stores.discard_damaged(damage.value)
        assert list(directory.open(0).other.scan(b"k", b"l")) == []
