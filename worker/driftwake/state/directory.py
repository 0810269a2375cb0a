"""The layout of `state_dir`: a folder for each deployment, with a database for each partition, and scratch space."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from driftwake.errors import DriftwakeError
from driftwake.state.database import Database, bytes_on_disk, disk_error, remove_folder
from driftwake.state.folder import StoreFolder

_SCRATCH = "@scratch"
"""No deployment can have this name."""


class StateDirectory:
    """The folder `state_dir/NAME`, which one process holds until it calls `close` or ends."""

    def __init__(self, state_dir: Path, name: str) -> None:
        self.path = state_dir / name
        self._open: dict[int, Database] = {}
        try:
            self._lock = _lock(self.path / "lock")
        except Timeout:
            raise DriftwakeError(
                f"Another process is using {self.path}. Stop it, or give each worker its own state_dir."
            ) from None

    def open(self, partition: int) -> Database:
        """A partition's database, which is created if need be and stays open."""
        if partition not in self._open:
            self._open[partition] = Database(self.path / str(partition))
        return self._open[partition]

    def release(self, partition: int) -> None:
        """Close a partition's database, if it is open."""
        if database := self._open.pop(partition, None):
            database.close()

    def remove(self, partition: int) -> None:
        self.release(partition)
        remove_folder(self.path / str(partition))

    def sizes(self) -> dict[int, int]:
        """The bytes on disk of each partition that has a database."""
        return stores_on_disk(self.path.parent, self.path.name)

    def free_bytes(self) -> int | None:
        """Of the file system. None if the folder has been deleted."""
        with suppress(OSError):
            return shutil.disk_usage(self.path).free
        return None

    def close(self) -> None:
        for partition in list(self._open):
            self.release(partition)
        self._lock.release()


def stores_on_disk(state_dir: Path, name: str) -> dict[int, int]:
    """The bytes of each of a deployment's partitions on this host. Its worker may be running."""
    folders = (state_dir / name).glob("*")
    return {int(one.name): bytes_on_disk(one) for one in folders if one.name.isascii() and one.name.isdecimal()}


def remove_stores(state_dir: Path, name: str) -> None:
    """Delete a deployment's stores on this host. Raises if a process is using them."""
    if (state_dir / name).exists():
        with closing(StateDirectory(state_dir, name)) as directory:
            for partition in directory.sizes():
                directory.remove(partition)


@contextmanager
def scratch_directory(state_dir: Path) -> Iterator[StateDirectory]:
    """A directory for stores that have no changelog, which is deleted afterwards, or else by the next such call."""
    scratch = state_dir / _SCRATCH
    for folder in scratch.glob("*"):
        # One with no store may be about to be locked.
        with suppress(DriftwakeError):
            if stores_on_disk(scratch, folder.name):
                _discard(StateDirectory(scratch, folder.name))
    directory = StateDirectory(scratch, uuid.uuid4().hex)
    try:
        yield directory
    finally:
        _discard(directory)


@contextmanager
def scratch_folder(state_dir: Path | None) -> Iterator[StoreFolder | None]:
    """One folder in a `scratch_directory`, for any number of tasks that are not durable. None without `state_dir`."""
    if state_dir is None:
        yield None
    else:
        with scratch_directory(state_dir) as directory:
            yield StoreFolder(directory.open(0))


def _discard(directory: StateDirectory) -> None:
    directory.close()
    remove_folder(directory.path)


def _lock(file: Path) -> BaseFileLock:
    """Take the lock on a file, in a folder that only this user can read, since the stores hold the users' records."""
    lock = FileLock(file, timeout=0, thread_local=False)
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise
    except OSError as error:
        raise disk_error(file.parent, error.strerror or str(error)) from None
    return lock
