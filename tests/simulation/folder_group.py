"""Groups of workers that have a `state_dir`, on either backend."""

from collections import Counter
from typing import get_args

from driftwake.ops.monitor import RebuildReason
from driftwake.state.directory import StateDirectory
from tests.simulation import folders, oracle
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, feature, label
from tests.simulation.worker_group import WorkerGroup

NO_SPACE = "No space left on device"


class Volume(StateDirectory):
    """A real `state_dir` that can be full, and that tells `on_call` before and after each write."""

    def __init__(self, state_dir, name):
        super().__init__(state_dir, name)
        self.full = False
        self.on_call = lambda call: None

    @property
    def databases(self):
        return self._open

    def open(self, partition):
        database = super().open(partition)
        if not isinstance(database._db, _Engine):
            database._db = _Engine(database._db, self)
        return database

    def free_bytes(self):
        return 0 if self.full else super().free_bytes()

    def abandon(self):
        """Closes it, and leaves the files as they were while it was open."""
        left = folders.contents(self.path)
        self.close()
        folders.put_back(self.path, left)


class _Engine:
    """RocksDB on a `Volume`."""

    def __init__(self, engine, volume):
        self._engine, self._volume = engine, volume

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def write(self, batch):
        self._volume.on_call("write_folder")
        if self._volume.full:
            raise Exception(f"IO error: {NO_SPACE}: While appending to file")
        self._engine.write(batch)
        self._volume.on_call("folder_written")


class FolderGroup(WorkerGroup):
    """Each worker has the `state_dir` of its name under `root`, if `on_disk` is set when it starts."""

    def __init__(self, *arguments, root, **settings):
        super().__init__(*arguments, **settings)
        self.root, self.on_disk = root, True
        self.volumes = {}
        """By the clients of the worker that has it open."""

    @property
    def shared(self):
        return isinstance(self, SharedGroup)

    def folder(self, name="a"):
        return self.root / name / self.topics.group

    def volume(self, name="a"):
        return self.volumes[self.clients[name]]

    def stop(self, name="a"):
        super().stop(name)
        self._close_volume(name)

    def close(self, name="a"):
        super().close(name)
        self._close_volume(name)

    def kill(self, name="a"):
        """Nothing more is committed, and the folder is not closed cleanly."""
        if volume := self.volumes.pop(self.clients[name], None):
            volume.abandon()
        self.close(name)

    def close_volumes(self):
        while self.volumes:
            self.volumes.popitem()[1].close()

    def metric(self, metric, name="a", **labels):
        return self.monitors[name].registry.get_sample_value(f"driftwake_{metric}", labels)

    def rebuilds(self, name="a"):
        """By reason, since the worker's start."""
        return rebuilds(self.monitors[name])

    def check_folder(self, name="a"):
        """Compares the stores of a worker that has committed all its work with the changelog."""
        worker, states = self.workers[name], oracle.stored_entries(self.read("state"))
        for partition in worker._task_partitions:
            if states[partition]:
                folders.compare_database(self.volume(name).databases[partition], states[partition], self.shared)

    def _directory_for(self, name):
        if self.on_disk:
            self.volumes[self.clients[name]] = Volume(self._state_dir(name), self.topics.group)
        return self.volumes.get(self.clients[name])

    def _state_dir(self, name):
        return self.root / name

    def _close_volume(self, name):
        if volume := self.volumes.pop(self.clients[name], None):
            volume.close()


class SharedFolderGroup(FolderGroup, SharedGroup):
    """The same for the shared topology."""


def rebuilds(monitor):
    value = monitor.registry.get_sample_value
    return +Counter({one: value("driftwake_state_rebuilds_total", {"reason": one}) for one in get_args(RebuildReason)})


def send_round(group, number, count=30):
    """The features of one round, and the labels of the round before, so that each round's features have to wait."""
    time, ids = START + 10_000 * number, range(number * count, (number + 1) * count)
    records = [feature(id, time + id, id % group.partitions, x=id % 7, y=id) for id in ids]
    earlier = [id - count for id in ids if number]
    records += [label(id, time + 5000 + id, id % group.partitions, "ab"[id % 7 > 3]) for id in earlier]
    group.send(records)


def run_round(group, number, count=30):
    """A worker starts, commits a round and is killed. Gives what it leaves in its folder."""
    send_round(group, number, count)
    group.start()
    group.run_until_committed()
    group.kill()
    return folders.contents(group.folder())
