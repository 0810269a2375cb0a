"""The disk form of a keyed store.

Its records lie in a database under their changelog keys, which sort by arrival and so are the index by time. The index
by id, under `index_key`, gives a record's changelog key.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator

from driftwake.state.buffered import BufferedStore
from driftwake.state.changelog import PART_SIZE, ChangelogBatch, ChangelogRecord, Digest, store_key
from driftwake.state.database import Database, DatabaseDamaged
from driftwake.state.store import Record, Serde, decode_keyed

OWN_KEYS = b"\xff"
"""The prefix of all that a database holds besides changelog records."""
_FRONT_RECORDS, _FRONT_BYTES = 1024, 1024 * 1024


def index_key(store: str, id: str) -> bytes:
    return OWN_KEYS + f"{store}/{id}".encode()


def key_range(store: str) -> tuple[bytes, bytes]:
    """The bounds of a store's changelog keys."""
    return f"{store}/".encode(), f"{store}0".encode()


def read_value(get: Callable[[bytes], bytes | None], key: bytes) -> bytes | None:
    """A value with all its parts."""
    value = get(key)
    if value is None or len(value) != PART_SIZE:
        return value
    parts = [value]
    while len(parts[-1]) == PART_SIZE:
        parts.append(get(b"%b+%d" % (key, len(parts))) or b"")
    return b"".join(parts)


class _DiskValues:
    """The records in the database, less those that have been removed since its last write."""

    def __init__(self, name: str, database: Database, count: int) -> None:
        self._name, self._database, self._count = name, database, count
        self._front: OrderedDict[str, bytes] = OrderedDict()
        """The oldest records, read ahead."""
        self._unread, self._end = key_range(name)
        """Where the records behind `_front` begin. A scan from the start would step over all that was deleted."""
        self._last_id: str | None = None
        self._last_value: bytes | None = None
        """The answer to the last question, since the join asks about one id several times."""
        self.index_changes: dict[str, bytes | None] = {}
        """By id: the changelog key of an added record, or None for a removed one."""

    def __len__(self) -> int:
        return self._count

    def __contains__(self, id: str) -> bool:
        if id in self._front:
            return True
        if self._count == len(self._front) or id in self.index_changes:
            return False
        if id != self._last_id:
            key = self._database.get(index_key(self._name, id))
            self._last_id, self._last_value = id, key and self._whole(key)
        return self._last_value is not None

    def __getitem__(self, id: str) -> bytes:
        if id not in self:
            raise KeyError(id)
        return self._front.get(id) or self._last_value or b""

    def put(self, id: str, order: int, value: bytes, is_new: bool) -> None:
        self._last_id = None
        if is_new:
            self._count += 1
            self.index_changes[id] = store_key(self._name, order)
        elif id in self._front:
            self._front[id] = value

    def remove(self, id: str) -> None:
        self._count, self._last_id = self._count - 1, None
        self._front.pop(id, None)
        self.index_changes[id] = None

    def first_id(self) -> str:
        if not self._front:
            self._read_ahead()
        return next(iter(self._front))

    def ids(self) -> Iterator[str]:
        if self._count:
            self.first_id()
        yield from self._front
        for id, _, value in self._scan():
            self._last_id, self._last_value = id, value
            yield id

    def _read_ahead(self) -> None:
        size = 0
        for id, order, value in self._scan():
            self._front[id], self._unread = value, store_key(self._name, order + 1)
            size += len(value)
            if size >= _FRONT_BYTES or len(self._front) == min(_FRONT_RECORDS, self._count):
                return
        raise DatabaseDamaged(self._database.path, f"it lacks {self._count - len(self._front)} {self._name} records")

    def _scan(self) -> Iterator[tuple[str, int, bytes]]:
        for key, value in self._database.scan(self._unread, self._end):
            if b"+" not in key:
                whole = self._whole(key) if len(value) == PART_SIZE else value
                if (record := decode_keyed(whole)).id not in self.index_changes:
                    yield record.id, record.order, whole

    def _whole(self, key: bytes) -> bytes:
        if (value := read_value(self._database.get, key)) is None:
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
        changes, self._flushed.index_changes = self._flushed.index_changes, {}
        return [(index_key(self._name, id), key) for id, key in changes.items()]

    def spill(self) -> None:
        if self._needs_spill():
            self.flush(changes := ChangelogBatch(), compact=False)
            self._database.write(changes.records() + self.take_index_changes())

    def _put(self, record: Record, value: bytes, is_new: bool) -> None:
        self._flushed.put(record.id, record.order, value, is_new)

    def _remove(self, record: Record) -> None:
        self._flushed.remove(record.id)

    def _first_id(self) -> str:
        return self._flushed.first_id()

    def _ids(self, count: int) -> Iterator[str]:
        return self._flushed.ids()
