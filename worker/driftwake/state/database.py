"""A RocksDB database of bytes, with the options for the join's pattern and with errors that name their cause."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import rocksdict

from driftwake.errors import DriftwakeError
from driftwake.state.changelog import ChangelogRecord

Changes: TypeAlias = Iterable[ChangelogRecord]

RESERVED = b"\xff"
"""Keys that begin with this are the database's own."""
_MB = 1024 * 1024
_DAMAGE = "Corruption", "Invalid argument", "NotFound", "No such file or directory"
"""RocksDB's errors are told apart only by their text."""


class DatabaseDamaged(DriftwakeError):
    """A database with a file that is missing, cut or altered."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"The store in {path} is damaged: {cause}")
        self.path, self.cause = path, cause


class Table:
    """One column family: ordered keys and values. Its methods raise as those of `Database` do."""

    def __init__(self, database: Any, name: str, path: Path) -> None:
        self._family, self._path = database.get_column_family(name), path
        self.handle = database.get_column_family_handle(name)

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._family.get(key)
        except Exception as error:
            raise _explain(self._path, error) from None
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        try:
            values: list[bytes | None] = self._family.get(keys)
        except Exception as error:
            raise _explain(self._path, error) from None
        return values

    def scan(self, start: bytes = b"", stop: bytes = RESERVED) -> Iterator[tuple[bytes, bytes]]:
        """The entries from `start` up to `stop`, in order, as they were at the first `next`."""
        try:
            bound = rocksdict.ReadOptions()
            bound.set_iterate_upper_bound(stop)  # or the last step would pass all deleted keys beyond it
            cursor = self._family.iter(bound)
            cursor.seek(start)
            while cursor.valid():
                yield cursor.key(), cursor.value()
                cursor.next()
            cursor.status()
        except Exception as error:
            raise _explain(self._path, error) from None
        finally:
            cursor = None  # In an error's traceback it would keep the database open, and writing, after `close`.

    def close(self) -> None:
        self._family = self.handle = None


class Database:
    """Three tables in one folder, which is created if need be. Apart, each is compacted only for its own writes.

    A write is all or nothing. It outlives the process, but is not synced: a power cut leaves an earlier state.
    Every method raises `DatabaseDamaged`, or `DriftwakeError` if the disk fails or is full.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        _allow_many_files()
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)  # It holds the users' records.
            # A column family that is not named here would get the options in its folder, and a cache of its own.
            self._db: Any = rocksdict.Rdict(str(path), _options()["default"], _options())
            self._tables = [Table(self._db, name, path) for name in ("records", "index", "default")]
        except Exception as error:
            raise _explain(path, error) from None
        self.records, self.index, self.other = self._tables
        try:
            self._writes = self._count_writes()
        except DriftwakeError:
            self.close()
            raise

    def write(self, *, records: Changes = (), index: Changes = (), other: Changes = ()) -> None:
        """A value of None deletes its key. Of two changes to one key, the later holds."""
        batch, number = rocksdict.WriteBatch(raw_mode=True), self._writes + 1
        markers = [(_marker(number), b""), *[(_marker(number - 1), None)] * (number > 2)]
        for table, changes in zip(self._tables, (records, index, other), strict=True):
            batch.set_default_column_family(table.handle)
            for key, value in chain(changes, markers):
                if value is None:
                    batch.delete(key)
                else:
                    batch.put(key, value)
        try:
            self._db.write(batch)
        except Exception as error:
            raise _explain(self.path, error) from None
        finally:
            batch.set_default_column_family(None)
        self._writes = number

    def close(self) -> None:
        for table in self._tables:
            table.close()
        with suppress(Exception):  # It repeats the error of an earlier write.
            self._db.close()
        self._db = None

    def _count_writes(self) -> int:
        """RocksDB does not miss a log file that was deleted or emptied, and may then lack any stretch of writes.

        So each write puts its number into every table, and deletes that of the write before, unless it was the first.
        """
        first, *others = ([key for key, _ in table.scan(RESERVED, RESERVED * 2)] for table in self._tables)
        writes = int.from_bytes(first[-1][len(RESERVED) :]) if first else 0
        expected = [_marker(number) for number in sorted({1, writes})] if writes else []
        if any(found != expected for found in (first, *others)):
            raise DatabaseDamaged(self.path, "a part of its write-ahead log is missing")
        return writes


def _marker(number: int) -> bytes:
    return RESERVED + number.to_bytes(8)


def _explain(path: Path, error: Exception) -> DriftwakeError:
    if any(sign in str(error) for sign in _DAMAGE):
        return DatabaseDamaged(path, str(error))
    return disk_error(path, str(error))


def disk_error(path: Path, cause: str) -> DriftwakeError:
    """The error for a folder that cannot be used."""
    return DriftwakeError(
        f"state_dir cannot be used, at {path}: {cause}. Nothing is lost, since the folder is only a cache. "
        "Make room on its disk or mend it, or set another state_dir, and start again."
    )


def list_folder(path: Path) -> list[Path]:
    """What a folder holds: nothing, if it is not there or cannot be read."""
    with suppress(OSError):
        return list(path.iterdir())
    return []


def bytes_on_disk(path: Path) -> int:
    """The size of the files in a database's folder."""
    size = 0
    for file in list_folder(path):
        with suppress(FileNotFoundError):  # Compaction has just removed it.
            size += file.stat().st_size
    return size


def remove_folder(path: Path) -> None:
    """Delete the folder of a closed database, if it is there."""
    try:
        shutil.rmtree(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise disk_error(path, error.strerror or str(error)) from None


@cache
def _allow_many_files() -> None:
    """Raise the soft limit on open files to the hard one. RocksDB keeps one open for every 32 MB."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


@cache
def _options() -> dict[str, rocksdict.Options]:
    """By column family. One set serves the process, so all its databases share one cache and one budget for writes."""
    blocks, buffers = rocksdict.Cache(32 * _MB), rocksdict.WriteBufferManager(64 * _MB, False)
    families = {name: _family_options(blocks, buffers) for name in ("records", "index", "default")}
    families["records"].set_optimize_filters_for_hits(True)  # The index has said that the key is there.
    families["default"].set_write_buffer_size(4 * _MB)
    return families


def _family_options(blocks: rocksdict.Cache, buffers: rocksdict.WriteBufferManager) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_bloom_filter(10, False)  # Nearly every new feature asks for an id that is not there.
    table.set_block_size(2048)
    # Filters and indexes grow with the records, so they are read in pieces through the cache.
    table.set_block_cache(blocks)
    table.set_cache_index_and_filter_blocks(True)
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.create_missing_column_families(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.none())  # LZ4 would save only a quarter.
    options.set_write_buffer_size(16 * _MB)
    options.set_arena_block_size(_MB // 4)
    options.set_write_buffer_manager(buffers)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_max_total_wal_size(64 * _MB)  # A restart after a crash replays it.
    options.set_max_bytes_for_level_base(64 * _MB)
    options.set_target_file_size_base(32 * _MB)
    options.set_max_manifest_file_size(4 * _MB)
    options.set_max_log_file_size(_MB)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
