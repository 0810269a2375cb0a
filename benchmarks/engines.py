"""Embedded storage engines on the join's pattern: python -m benchmarks.engines [--size N]. LMDB needs `lmdb`."""

import argparse
import os
import resource
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from zlib import crc32

from benchmarks.data import print_table
from driftwake.state.changelog import store_key
from driftwake.state.database import Database, bytes_on_disk

METHOD = """\
{size:,} records of 170 bytes with random ids of 16, written {batch:,} to a commit with no sync. Then {sample:,} leave
by id in random order, and as many oldest first, each with a new one in its place. Each engine has a process and one
core, its background threads included. Times are µs of that core for each record, with its append.
"""
_BATCH, _SAMPLE = 1000, 300_000
Row = tuple[int, bytes]
"""A record's number and its id."""


def row(number: int) -> Row:
    return number, b"%08x%08x" % (crc32(b"%d" % number), number)


def value(id: bytes) -> bytes:
    return id + os.urandom(90) + bytes(64)


class RocksDB:
    """With the product's options."""

    def __init__(self, folder: Path) -> None:
        self._db, self._first = Database(folder), b"f/"

    def find(self, id: bytes) -> bytes | None:
        return (key := self._db.index.get(b"~" + id)) and self._db.records.get(key)

    def oldest(self, count: int) -> list[bytes]:
        found = list(islice(self._db.records.scan(self._first, b"f0"), count))
        self._first = found[-1][0]
        return [stored for _, stored in found]

    def commit(self, added: list[Row], removed: list[Row]) -> None:
        changes = list(entries(added, removed))
        self._db.write(records=changes[::2], index=changes[1::2])


class SQLite:
    """A table by number with an index on the id, a write-ahead log, and a cache as large as RocksDB's memory."""

    def __init__(self, folder: Path) -> None:
        self._db = sqlite3.connect(folder / "join.db")
        self._db.executescript(
            "PRAGMA locking_mode=exclusive; PRAGMA journal_mode=wal; PRAGMA synchronous=off; PRAGMA cache_size=-65536;"
            "PRAGMA wal_autocheckpoint=10000; CREATE TABLE f (number INTEGER PRIMARY KEY, id BLOB UNIQUE, value BLOB)"
        )

    def find(self, id: bytes) -> bytes | None:
        return (found := self._db.execute("SELECT value FROM f WHERE id = ?", (id,)).fetchone()) and found[0]

    def oldest(self, count: int) -> list[bytes]:
        return [stored for (stored,) in self._db.execute("SELECT value FROM f ORDER BY number LIMIT ?", (count,))]

    def commit(self, added: list[Row], removed: list[Row]) -> None:
        with self._db:
            self._db.executemany("DELETE FROM f WHERE number = ?", [(number,) for number, _ in removed])
            self._db.executemany("INSERT INTO f VALUES (?, ?, ?)", [(number, id, value(id)) for number, id in added])


class LMDB:
    """Its file is mapped, so the pages that it has read count as resident."""

    def __init__(self, folder: Path) -> None:
        import lmdb

        self._db = lmdb.open(str(folder), map_size=2**40, sync=False, metasync=False, readahead=False)

    def find(self, id: bytes) -> bytes | None:
        with self._db.begin() as transaction:
            return (key := transaction.get(b"~" + id)) and transaction.get(key)

    def oldest(self, count: int) -> list[bytes]:
        with self._db.begin() as transaction:
            return [stored for _, stored in islice(transaction.cursor(), count)]

    def commit(self, added: list[Row], removed: list[Row]) -> None:
        with self._db.begin(write=True) as transaction:
            for key, stored in entries(added, removed):
                if stored is None:
                    transaction.delete(key)
                else:
                    transaction.put(key, stored)


def entries(added: list[Row], removed: list[Row]) -> Iterator[tuple[bytes, bytes | None]]:
    for number, id in removed:
        yield from ((store_key("f", number), None), (b"~" + id, None))
    for number, id in added:
        yield from ((key := store_key("f", number), value(id)), (b"~" + id, key))


def measure(kind: type[RocksDB | SQLite | LMDB], size: int) -> list[str]:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with TemporaryDirectory() as folder:
        engine, chosen = kind(Path(folder)), iter(Random(0).sample(range(size), _SAMPLE))

        def phase(first: int, count: int, leaving: Callable[[], list[bytes]]) -> str:
            began = time.process_time()
            for start in range(first, first + count, _BATCH):
                added = list(map(row, range(start, start + _BATCH)))
                assert not any(engine.find(id) for _, id in added)
                engine.commit(added, [(int(stored[8:16], 16), stored[:16]) for stored in leaving()])
            return f"{1e6 * (time.process_time() - began) / count:.1f}"

        times = [
            phase(0, size, list),
            phase(size, _SAMPLE, lambda: [engine.find(row(number)[1]) for number in islice(chosen, _BATCH)]),
            phase(size + _SAMPLE, _SAMPLE, lambda: engine.oldest(_BATCH)),
        ]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        written = int(Path("/proc/self/io").read_text().split()[3]) / 1e6
        return [kind.__name__, *times, f"{peak:,.0f}", f"{bytes_on_disk(Path(folder)) / 1e6:,.0f}", f"{written:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=3_000_000)
    size = parser.parse_args().size
    print(METHOD.format(size=size, batch=_BATCH, sample=_SAMPLE))
    kinds = [RocksDB, SQLite, *[LMDB] * (find_spec("lmdb") is not None)]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        columns = ["", "append", "leave by id", "leave oldest first", "peak memory, MB", "on disk, MB", "written, MB"]
        print_table(columns, pool.map(measure, kinds, [size] * len(kinds)))


if __name__ == "__main__":
    main()
