"""Where a restore puts the changelog records that it reads: into memory, or into the task's folder."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from driftwake.state.changelog import ARCHIVE_KEYS, ChangelogTable, Entries
from driftwake.state.folder import JOIN_KEYS, StoreFolder
from driftwake.state.manifest import MANIFEST_KEY
from driftwake.state.memory_limit import memory_of

_WRITE_RECORDS, _WRITE_BYTES = 20_000, 8 * 1024 * 1024


class Restored(NamedTuple):
    """A task's stored state. With a folder, `entries` leaves out the join's stores."""

    entries: Entries
    folder: StoreFolder | None = None


class StateReader(Protocol):
    """One read of one changelog partition."""

    start: int | None
    """The offset to read from. None is the beginning."""
    memory_bytes: int
    """About how much memory the join's records that were read so far will take."""

    def add(self, key: bytes, value: bytes | None, offset: int) -> None:
        """Take in the next committed record."""

    def finish(self) -> Restored | None:
        """The state, once all is read. None if the read must begin again, with a new reader."""


class MemoryReader:
    """A `StateReader` that keeps the latest value of each key."""

    def __init__(self) -> None:
        self.start: int | None = None
        self.memory_bytes = 0
        self.table = ChangelogTable()

    def add(self, key: bytes, value: bytes | None, offset: int) -> None:
        if key.startswith(JOIN_KEYS):
            if (old := self.table.entries.get(key)) is not None:
                self.memory_bytes -= memory_of(1, len(old))
            if value is not None:
                self.memory_bytes += memory_of(1, len(value))
        elif key.startswith(ARCHIVE_KEYS):
            return
        self.table.apply(key, value)

    def finish(self) -> Restored:
        return Restored(self.table.entries)


class FolderReader:
    """A `StateReader` that brings a folder up to date, a few megabytes at a time."""

    def __init__(self, folder: StoreFolder, end: int, discard: Callable[[str], None]) -> None:
        """`end` is the changelog's end offset. `discard` removes a folder that turns out stale, and is told why."""
        self.start = None if folder.is_new else folder.checkpoint.offset
        self.memory_bytes = 0
        self._folder, self._end, self._discard = folder, end, discard
        self._unwritten: dict[bytes, bytes | None] = {}
        self._unwritten_bytes = self._offset = 0
        self._has_manifest = False

    def add(self, key: bytes, value: bytes | None, offset: int) -> None:
        self._unwritten[key], self._offset = value, offset
        self._unwritten_bytes += len(value or b"")
        self._has_manifest = self._has_manifest or key.startswith(MANIFEST_KEY)
        if len(self._unwritten) >= _WRITE_RECORDS or self._unwritten_bytes >= _WRITE_BYTES:
            self._write()

    def finish(self) -> Restored | None:
        """A folder that was read from the beginning is not judged here: what is wrong with it is wrong in Kafka."""
        self._write()
        entries = self._folder.entries()
        if self.start is not None:
            if not self._has_manifest:
                self._discard(f"the changelog has no commit from its offset {self.start} on")
                return None
            if store := self._folder.differing_store(entries):
                self._discard(f"the changelog's tail does not make up its {store} records, as when tombstones expire")
                return None
        self._folder.next_offset = self._end
        return Restored(entries, self._folder)

    def _write(self) -> None:
        if self._unwritten:
            self._folder.apply(self._unwritten, self._offset)
            self._unwritten, self._unwritten_bytes = {}, 0
