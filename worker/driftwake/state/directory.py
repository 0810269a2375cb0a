"""The layout of `state_dir`: a folder for each deployment, with a database for each partition, and scratch space."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from driftwake.errors import DriftwakeError
from driftwake.state.database import Database, bytes_on_disk, disk_error, list_folder, remove_folder
from driftwake.state.folder import StoreFolder

_SCRATCH = "@scratch"
"""No deployment can have this name."""
_STORE = re.compile(r"partition-([0-9]+)\.rocksdb")
"""A store's name. Stores get deleted, so it is one that no folder of the user's would have."""


class StateDirectory:
    """The folder `state_dir/NAME`, which one process holds until it calls `close` or ends."""

    def __init__(self, state_dir: Path, name: str) -> None:
        self.path = state_dir / name
        self._open: dict[int, Database] = {}
        try:
            self._lock = _lock(self.path / "driftwake.lock", timeout=0)
        except Timeout:
            raise DriftwakeError(
                f"Another process is using {self.path}. Stop it, or give each worker its own state_dir."
            ) from None

    def open(self, partition: int) -> Database:
        """A partition's database, which is created if need be and stays open."""
        if partition not in self._open:
            self._open[partition] = Database(store_path(self.path, partition))
        return self._open[partition]

    def release(self, partition: int) -> None:
        """Close a partition's database, if it is open."""
        if database := self._open.pop(partition, None):
            database.close()

    def remove(self, partition: int) -> None:
        self.release(partition)
        remove_folder(store_path(self.path, partition))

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


def store_path(deployment_folder: Path, partition: int) -> Path:
    return deployment_folder / f"partition-{partition}.rocksdb"


def partition_of(store: Path) -> int | None:
    """The inverse of `store_path`. None if the path is not a store's."""
    return int(found[1]) if (found := _STORE.fullmatch(store.name)) else None


def stores_on_disk(state_dir: Path, name: str) -> dict[int, int]:
    """The bytes of each of a deployment's partitions on this host. Its worker may be running."""
    folders = {partition_of(one): one for one in list_folder(state_dir / name)}
    return {partition: bytes_on_disk(one) for partition, one in folders.items() if partition is not None}


def remove_stores(state_dir: Path, name: str) -> None:
    """Delete a deployment's stores on this host. Raises if a process is using them."""
    if stores_on_disk(state_dir, name):
        with closing(StateDirectory(state_dir, name)) as directory:
            for partition in directory.sizes():
                directory.remove(partition)


@contextmanager
def scratch_directory(state_dir: Path) -> Iterator[StateDirectory]:
    """A directory for stores that have no changelog, which is deleted afterwards, or else by the next such call."""
    scratch = state_dir.absolute() / _SCRATCH  # The working directory may change before the end.
    with _changing(scratch):
        for folder in filter(Path.is_dir, list_folder(scratch)):
            with suppress(DriftwakeError):  # It is in use.
                _discard(StateDirectory(scratch, folder.name))
        directory = StateDirectory(scratch, uuid.uuid4().hex)
    try:
        yield directory
    finally:
        with _changing(scratch):
            _discard(directory)


@contextmanager
def scratch_folder(state_dir: Path | None) -> Iterator[StoreFolder | None]:
    """One folder in a `scratch_directory`, for any number of tasks that are not durable. None without `state_dir`."""
    if state_dir is None:
        yield None
    else:
        with scratch_directory(state_dir) as directory:
            yield StoreFolder(directory.open(0))


@contextmanager
def _changing(scratch: Path) -> Iterator[None]:
    """Keep other processes and threads from making or deleting a scratch directory meanwhile.

    The garbage collector may end one in the middle of this, so a thread can take the lock twice.
    """
    lock = _lock(scratch.with_suffix(".lock"), timeout=-1, reentrant=True)
    try:
        yield
    finally:
        lock.release()


def _discard(directory: StateDirectory) -> None:
    directory.close()
    remove_folder(directory.path)


def _lock(file: Path, timeout: float, reentrant: bool = False) -> BaseFileLock:
    """Take the lock on a file, whose folder is created if need be."""
    lock = FileLock(file, timeout=timeout, thread_local=reentrant, is_singleton=reentrant)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise
    except FileExistsError:
        raise disk_error(file.parent, "it is not a folder") from None
    except OSError as error:
        raise disk_error(file.parent, error.strerror or str(error)) from None
    return lock
