"""The simulation with real folders in `state_dir`, and with the faults of disks and of those who look after them."""

import shutil
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from driftwake.errors import DriftwakeError
from driftwake.runtime import local_stores, state_reader
from driftwake.state import disk
from tests.simulation import folders
from tests.simulation.broker.process import Crash
from tests.simulation.fault_injection import CALLS, FAULTS, SharedSimulation, Simulation
from tests.simulation.folder_group import NO_SPACE, FolderGroup, rebuilds

FOLDER_FAULTS = *["crash"] * 4, *FAULTS
FOLDER_CALLS = *["write_folder", "folder_written", "commit"] * 2, *CALLS
FOLDER_CHANGES = "restart", "delete_folder", "harm_file", "put_back", "fill_disk"


class NeedlessRebuild(AssertionError):
    """A store was rebuilt for a reason that nothing in the scenario gave."""


class FolderSimulation(FolderGroup, Simulation):
    """A `Simulation` whose workers have a folder at `share_on_disk` of their starts."""

    def __init__(self, scenario, share_on_disk=0.8):
        super().__init__(scenario, root=None)
        self._share_on_disk = share_on_disk
        self.rebuilt = Counter()
        """By reason, once the scenario has run."""
        self._monitors = []
        """The folder and the monitor of each worker that has had a folder."""
        self._harmed, self._compacted = set(), False
        self._copies = defaultdict(list)

    def run(self):
        # With the real sizes, so few records would all be read ahead, and be restored in one write.
        with (
            TemporaryDirectory(prefix="driftwake-simulation-") as root,
            patch.object(disk, "_FRONT_RECORDS", 3),
            patch.object(state_reader, "_WRITE_RECORDS", 40),
            patch.object(local_stores, "UNASSIGNED_SECONDS", 15),
        ):
            self.root = Path(root)
            try:
                counts = super().run()
                for name in self._on_disk():
                    if self.volume(name).path not in self._harmed:
                        self.check_folder(name)
            finally:
                self.close_volumes()
        self._check_rebuilds()
        return counts

    def start(self, name="a"):
        self._release_the_dead()
        self.on_disk = self.random.random() < self._share_on_disk
        worker = super().start(name)
        if self.on_disk:
            self.volume(name).on_call = self.clients[name].call
            self._monitors.append((self.volume(name).path, self.monitors[name]))
        return worker

    def _state_dir(self, name):
        """A worker that takes the id of one that still runs is on another host."""
        while any(volume.path == self.folder(name) for volume in self.volumes.values()):
            name += "+"
        return self.root / name

    def _run_action(self, name, action, *, repeats):
        process = self.clients[name]
        volume = self.volumes.get(process)

        def exit_if_the_disk_fails():
            try:
                action()
            except DriftwakeError as error:
                if not (volume and self._is_explained(error, volume)):
                    raise
                self.injected["disk_failure"] += 1
                process.dead = True
                raise Crash from None

        super()._run_action(name, exit_if_the_disk_fails, repeats=repeats)
        self._release_the_dead()

    def _is_explained(self, error, volume):
        if volume.full and NO_SPACE in str(error):
            return True
        return volume.path in self._harmed and "damaged 3 times" in str(error)

    def _release_the_dead(self):
        for process in [process for process in self.volumes if process.dead]:
            self.volumes.pop(process).abandon()

    def _check_rebuilds(self):
        for folder, monitor in self._monitors:
            self.rebuilt += (found := rebuilds(monitor))
            possible = {"missing": True, "damaged": folder in self._harmed, "too_old": self._compacted}
            if needless := [reason for reason in found if not possible.get(reason)]:
                raise NeedlessRebuild(f"{folder} was rebuilt as {needless}")

    def _on_disk(self):
        return [name for name in self.workers if self.clients[name] in self.volumes]

    def _victim(self):
        """A worker, and if possible one with a store."""
        return self.random.choice([one for one in self._on_disk() if self.volume(one).databases] or list(self.workers))

    def _folder_of(self, name):
        return self.volume(name).path if name in self._on_disk() else self.folder(name)

    def _kill(self, name):
        self.clients[name].dead = True
        del self.workers[name]
        self._release_the_dead()

    def _leave(self):
        super()._leave()
        running = [self.clients[name] for name in self.workers]
        for process in [process for process in self.volumes if process not in running]:
            self.volumes.pop(process).close()

    def _join(self):
        # One that has just left may come back, and must find its folder closed.
        for name, process in self.clients.items():
            if name not in self.workers and process not in self._running:
                self._close_volume(name)
        super()._join()

    def _compact(self):
        self._compacted = True
        super()._compact()

    def _restart(self):
        self._kill(name := self._victim())
        self.start(name)

    def _change_folder(self, change):
        """Of a worker that is stopped meanwhile, or that runs on for a while, or that runs on for good."""
        name, when = self._victim(), self.random.choice(["stopped", "stopped", "before a restart", "running"])
        self._harmed.add(folder := self._folder_of(name))
        if when == "stopped":
            self._kill(name)
        change(folder)
        if when == "before a restart":
            self._send_some(self._share // 2)
            self.idle(0.3)
            if name in self.workers:
                self._kill(name)
        if name not in self.workers:
            self.start(name)

    def _delete_folder(self):
        self._change_folder(lambda folder: shutil.rmtree(folder, ignore_errors=True))

    def _harm_file(self):
        # Drawn first, since RocksDB's own threads decide how many files there are.
        pattern = self.random.choice(["*.sst", "*.sst", "*.log", "*.log", "MANIFEST-*", "CURRENT", "*"])
        how, share, noise = self.random.choice(folders.HARMS), self.random.random(), Random(self.random.random())

        def harm(folder):
            if files := sorted(folder.glob(f"*/{pattern}")):
                with suppress(FileNotFoundError):
                    folders.harm(files[int(share * len(files))], how, noise)

        self._change_folder(harm)

    def _put_back(self):
        """A worker starts on a copy from now or before, when the changelog has gone on and has been compacted."""
        folder = self._folder_of(name := self._victim())
        self._copies[folder].append(folders.contents(folder))
        self._send_some(self._share // 2)
        self.idle(self.random.choice([0.5, 3]))
        if name in self.workers:
            self._kill(name)
        if self.random.random() < 0.8:
            self._compact()
        if all(volume.path != folder for volume in self.volumes.values()):
            folders.put_back(folder, self.random.choice(self._copies[folder]))
        self.start(name)

    def _fill_disk(self):
        """Until the worker ends."""
        if (name := self._victim()) in self._on_disk():
            self.volume(name).full = True


class SharedFolderSimulation(FolderSimulation, SharedSimulation):
    """The same for the shared topology."""
