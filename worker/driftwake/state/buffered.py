"""The write buffer that both forms of a keyed store have in front of their serialized records."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain, islice
from typing import Generic, Protocol

from driftwake.state.changelog import ChangelogBatch, Digest, store_keys
from driftwake.state.store import Record, Serde, reading_records

_SPILL_RECORDS = 5000
_SPILL_BYTES = 4 * 1024 * 1024


class Values(Protocol):
    """Serialized records by id."""

    def __len__(self) -> int: ...
    def get(self, id: str, /) -> bytes | None: ...


class BufferedStore(ABC, Generic[Record]):
    """A `KeyedStore`, but for where its flushed records are kept.

    A record stays an object until the next flush, so one that leaves before then is never serialized or written. A
    flush turns it into the same bytes that go to the changelog.
    """

    def __init__(self, name: str, serde: Serde[Record], flushed: Values, digest: Digest, logged: bool) -> None:
        """A store that is not `logged` keeps no track of changes."""
        self.digest = digest
        self.oldest: Record | None = None
        self.read_bytes = 0
        self._name, self._serde, self._flushed, self._logged = name, serde, flushed, logged
        self._added: OrderedDict[str, Record] = OrderedDict()
        """Since the last flush, and so all newer than the flushed records."""
        self._edited: dict[str, Record] = {}
        """Flushed records that have been changed since."""
        self._deleted: dict[int, int] = {}
        """By its number, the size of each value that the changelog is to lose."""
        with reading_records():
            self.oldest = next(self.first(1), None)

    def __len__(self) -> int:
        return len(self._flushed) + len(self._added)

    def __contains__(self, id: str) -> bool:
        return id in self._added or self._flushed.get(id) is not None

    def add(self, record: Record) -> Record | None:
        if self.add_new(record):
            return None
        replaced = self.pop(record.id)
        self.add_new(record)
        return replaced

    def add_new(self, record: Record) -> bool:
        id = record.id
        if id in self._added or self._flushed.get(id):
            return False
        self._added[id] = record
        if self.oldest is None:
            self.oldest = record
        return True

    def get(self, id: str) -> Record | None:
        return self._added.get(id) or (self._read(id) if self._flushed.get(id) else None)

    def edit(self, id: str) -> Record | None:
        record = self._added.get(id) or self._edited.get(id)
        if record is None and (record := self._read_to_change(id)) is not None:
            self._edited[id] = record
        return record

    def pop(self, id: str) -> Record | None:
        record = self._added.pop(id, None)
        if record is None:
            if (record := self._edited.pop(id, None) or self._read_to_change(id)) is None:
                return None
            self._remove(record)
        if record is self.oldest:
            if self._flushed:
                self.oldest = self._read(self._first_id())
            else:
                self.oldest = next(iter(self._added.values())) if self._added else None
        return record

    def first(self, count: int) -> Iterator[Record]:
        return islice(chain(map(self._read, self._ids(count)), self._added.values()), count)

    def flush(self, changes: ChangelogBatch, compact: bool) -> None:
        if self._deleted:
            changes.delete_all(store_keys(self._name, self._deleted), self._deleted.values())
            self._deleted.clear()
        for records, is_new in (self._edited, False), (self._added, True):
            if records:
                # The encoder over-allocates, and a copy of the exact size saves a fifth of the memory.
                values = [memoryview(self._serde.serialize(one)).tobytes() for one in records.values()]
                self._put(records, values, is_new)
                if self._logged:
                    self.digest.add_all(values)
                    changes.put_all(store_keys(self._name, [one.order for one in records.values()]), values)
                records.clear()

    def _needs_spill(self) -> bool:
        """The newest record stands for the size of all."""
        buffered = self._added or self._edited
        size = len(self._serde.serialize(next(reversed(buffered.values())))) if buffered else 0
        count = len(self._added) + len(self._edited)
        return count + len(self._deleted) > _SPILL_RECORDS or count * size > _SPILL_BYTES

    def _read(self, id: str) -> Record:
        if self.oldest is not None and self.oldest.id == id:
            return self.oldest
        return self._edited.get(id) or self._serde.deserialize(self._flushed.get(id) or b"")

    def _read_to_change(self, id: str) -> Record | None:
        """A flushed record that has not been edited, whose value the changelog is now to lose."""
        if (value := self._flushed.get(id)) is None:
            return None
        oldest = self.oldest
        record = oldest if oldest is not None and oldest.id == id else self._serde.deserialize(value)
        self.read_bytes += len(value)
        if self._logged:
            self.digest.remove(value)
            self._deleted[record.order] = len(value)
        return record

    @abstractmethod
    def _put(self, records: dict[str, Record], values: list[bytes], is_new: bool) -> None:
        """Append records to the flushed ones, or replace their values."""

    @abstractmethod
    def _remove(self, record: Record) -> None:
        """Remove a flushed record."""

    @abstractmethod
    def _first_id(self) -> str:
        """The id of the oldest flushed record. There is one."""

    @abstractmethod
    def _ids(self, count: int) -> Iterator[str]:
        """The ids of the flushed records, oldest first: all of them, or at least `count`."""
