"""The disk form of a keyed store.

Its records lie in a database's `records` under their changelog keys, which sort by arrival and so are the index by
time. The database's `index` gives a record's changelog key by its id.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from driftwake.state.buffered import BufferedStore
from driftwake.state.changelog import PART_SIZE, ChangelogBatch, ChangelogRecord, Digest, read_value, store_key
from driftwake.state.database import Database, DatabaseDamaged
from driftwake.state.store import Record, Serde, decode_keyed

_FRONT_RECORDS, _FRONT_BYTES = 1024, 1024 * 1024
_PREFETCH_RECORDS, _PREFETCH_BYTES = 64, 4 * 1024 * 1024


def index_key(store: str, id: str) -> bytes:
    return f"{store}/{id}".encode()


def key_range(store: str) -> tuple[bytes, bytes]:
    """The bounds of a store's changelog keys."""
    return f"{store}/".encode(), f"{store}0".encode()


class _DiskValues:
    """The records in the database, less those that have been removed since its last write."""

    def __init__(self, name: str, database: Database, count: int) -> None:
        self._name, self._prefix, self._database, self._count = name, index_key(name, ""), database, count
        self._front: OrderedDict[str, bytes] = OrderedDict()
        """The oldest records, read ahead."""
        self._unread, self._end = key_range(name)
        """Where the records behind `_front` begin. A scan from the start would step over all that was deleted."""
        self._fetched: dict[str, bytes | None] = {}
        """What the database holds for the ids of the last `prefetch`, until its next write."""
        self._index_changes: dict[str, bytes | None] = {}
        """By id: the changelog key of an added record, or None for a removed one."""

    def __len__(self) -> int:
        return self._count

    def get(self, id: str) -> bytes | None:
        value = self._front.get(id)
        if value is not None or id in self._index_changes:
            return value
        if id in self._fetched or self._count == len(self._front):
            return self._fetched.get(id)
        key = self._database.index.get(self._prefix + id.encode())
        return key and self._whole(key)

    def prefetch(self, ids: Iterable[str]) -> None:
        self._fetched = {}
        if self._count == len(self._front):
            return
        prefix, ids = self._prefix, sorted(ids)
        keys = dict(zip(ids, self._database.index.get_many([prefix + id.encode() for id in ids]), strict=True))
        self._fetched = {id: None for id, key in keys.items() if key is None}
        found, size = sorted((key, id) for id, key in keys.items() if key is not None), 0
        while found and size < _PREFETCH_BYTES:
            some, found = found[:_PREFETCH_RECORDS], found[_PREFETCH_RECORDS:]
            values = self._database.records.get_many([key for key, _ in some])
            for (_, id), value in zip(some, values, strict=True):
                size += len(value or b"")
                if value and len(value) < PART_SIZE:
                    self._fetched[id] = value

    def put(self, id: str, order: int, value: bytes, is_new: bool) -> None:
        if is_new:
            self._count += 1
            self._index_changes[id] = store_key(self._name, order)
        elif id in self._front:
            self._front[id] = value

    def take_index_changes(self) -> list[ChangelogRecord]:
        changes, self._index_changes, self._fetched = self._index_changes, {}, {}
        return [(self._prefix + id.encode(), key) for id, key in changes.items()]

    def remove(self, id: str) -> None:
        self._count -= 1
        self._front.pop(id, None)
        self._index_changes[id] = None

    def first_id(self) -> str:
        if not self._front:
            self._read_ahead()
        return next(iter(self._front))

    def ids(self) -> Iterator[str]:
        if self._count:
            self.first_id()
        yield from self._front
        yield from (id for id, _, _ in self._scan())

    def _read_ahead(self) -> None:
        size = 0
        for id, order, value in self._scan():
            self._front[id], self._unread = value, store_key(self._name, order + 1)
            size += len(value)
            if size >= _FRONT_BYTES or len(self._front) == min(_FRONT_RECORDS, self._count):
                return
        raise DatabaseDamaged(self._database.path, f"it lacks {self._count - len(self._front)} {self._name} records")

    def _scan(self) -> Iterator[tuple[str, int, bytes]]:
        for key, value in self._database.records.scan(self._unread, self._end):
            if b"+" not in key:
                whole = self._whole(key) if len(value) == PART_SIZE else value
                if (record := decode_keyed(whole)).id not in self._index_changes:
                    yield record.id, record.order, whole

    def _whole(self, key: bytes) -> bytes:
        if (value := read_value(self._database.records.get, key)) is None:
            raise DatabaseDamaged(self._database.path, f"its index names a {self._name} record that is not there")
        return value


class DiskStore(BufferedStore[Record]):
    """A `KeyedStore` in a database, which it only reads unless it spills.

    After a `flush`, the store must not be used until the changes and `take_index_changes` are in the database. So the
    database never holds what the changelog has not committed.
    """

    _flushed: _DiskValues
    memory_bytes = 0

    def __init__(self, name: str, serde: Serde[Record], database: Database, digest: Digest) -> None:
        """`digest` is of the records that the database holds."""
        self._database = database
        super().__init__(name, serde, _DiskValues(name, database, digest.count), digest, logged=True)

    def take_index_changes(self) -> list[ChangelogRecord]:
        """The writes that bring the index by id up to the last `flush`."""
        return self._flushed.take_index_changes()

    def prefetch(self, ids: Iterable[str]) -> None:
        self._flushed.prefetch(ids)

    def spill(self) -> None:
        if self._needs_spill():
            self.flush(changes := ChangelogBatch(), compact=False)
            self._database.write(records=changes.records(), index=self.take_index_changes())

    def _put(self, records: dict[str, Record], values: list[bytes], is_new: bool) -> None:
        for record, value in zip(records.values(), values, strict=True):
            self._flushed.put(record.id, record.order, value, is_new)

    def _remove(self, record: Record) -> None:
        self._flushed.remove(record.id)

    def _first_id(self) -> str:
        return self._flushed.first_id()

    def _ids(self, count: int) -> Iterator[str]:
        return self._flushed.ids()
