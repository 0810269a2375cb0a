"""A RocksDB database of bytes, with the options for the join's pattern and with errors that name their cause."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import rocksdict

from driftwake.errors import DriftwakeError
from driftwake.state.changelog import ChangelogRecord

_MB = 1024 * 1024
_DAMAGE = "Corruption", "Invalid argument", "NotFound", "No such file or directory"
"""RocksDB's errors are told apart only by their text."""


class DatabaseDamaged(DriftwakeError):
    """A database with a file that is missing, cut or altered."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"The store in {path} is damaged: {cause}")
        self.path, self.cause = path, cause


class Database:
    """Ordered keys and values in one folder, which is created if need be.

    A write is all or nothing. It outlives the process, but is not synced: a power cut leaves an earlier state.
    Every method raises `DatabaseDamaged`, or `DriftwakeError` if the disk fails or is full.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # Unless the column family is named, rocksdict opens it with the options in its folder and a new cache.
            self._db: Any = rocksdict.Rdict(str(path), _options(), {"default": _options()})
        except Exception as error:
            raise self._explain(error) from None

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise self._explain(error) from None
        return value

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The entries from `start` up to `stop`, in order, as they were at the first `next`."""
        try:
            bound = rocksdict.ReadOptions()
            bound.set_iterate_upper_bound(stop)  # or the last step would pass all deleted keys beyond it
            cursor = self._db.iter(bound)
            cursor.seek(start)
            while cursor.valid():
                yield cursor.key(), cursor.value()
                cursor.next()
            cursor.status()
        except Exception as error:
            raise self._explain(error) from None
        finally:
            cursor = None  # In an error's traceback it would keep the database open, and writing, after `close`.

    def write(self, records: Iterable[ChangelogRecord]) -> None:
        """A value of None deletes its key. Of two records with one key, the later holds."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in records:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        try:
            self._db.write(batch)
        except Exception as error:
            raise self._explain(error) from None

    def close(self) -> None:
        with suppress(Exception):  # It repeats the error of an earlier write.
            self._db.close()
        self._db = None

    def _explain(self, error: Exception) -> DriftwakeError:
        if any(sign in str(error) for sign in _DAMAGE):
            return DatabaseDamaged(self.path, str(error))
        return disk_error(self.path, str(error))


def disk_error(path: Path, cause: str) -> DriftwakeError:
    """The error for a folder that cannot be used."""
    return DriftwakeError(
        f"state_dir cannot be used, at {path}: {cause}. Nothing is lost, since the folder is only a cache. "
        "Make room on its disk or mend it, or set another state_dir, and start again."
    )


def bytes_on_disk(path: Path) -> int:
    """The size of the files in a database's folder."""
    size = 0
    for file in path.glob("*"):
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
def _options() -> rocksdict.Options:
    """One set for the process, so that all its databases share one cache and one budget for write buffers."""
    table = rocksdict.BlockBasedOptions()
    table.set_bloom_filter(10, False)  # Nearly every new feature asks for an id that is not there.
    # Filters and indexes grow with the records, so they are read in pieces through the cache.
    table.set_block_cache(rocksdict.Cache(32 * _MB))
    table.set_cache_index_and_filter_blocks(True)
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(16 * _MB)
    options.set_arena_block_size(_MB // 4)
    options.set_write_buffer_manager(rocksdict.WriteBufferManager(48 * _MB, False))
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_max_bytes_for_level_base(64 * _MB)
    options.set_target_file_size_base(32 * _MB)
    options.set_max_manifest_file_size(4 * _MB)
    options.set_max_log_file_size(_MB)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
