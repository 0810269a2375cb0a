"""The memory form of a keyed store."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice

from driftwake.state.buffered import BufferedStore
from driftwake.state.changelog import ChangelogBatch, Digest, is_sparse
from driftwake.state.memory_limit import memory_of
from driftwake.state.store import Record, Serde, decode_keyed, reading_records

_FRONT = 4096


class MemoryStore(BufferedStore[Record]):
    """A `KeyedStore` in a dict. Serialized records take a third of the memory of objects."""

    _flushed: dict[str, bytes]

    def __init__(self, name: str, serde: Serde[Record], values: list[bytes], digest: Digest, logged: bool) -> None:
        """`values` are the restored ones, oldest first."""
        with reading_records():
            flushed = {decode_keyed(value).id: value for value in values}
        self._bytes = digest.size + sum(map(len, flushed))
        self._front: OrderedDict[str, None] = OrderedDict()
        """The first few flushed ids. A dict is slow to find its first key, and an OrderedDict of all is large."""
        self._removed = 0
        super().__init__(name, serde, flushed, digest, logged)

    @property
    def memory_bytes(self) -> int:
        return memory_of(len(self._flushed), self._bytes)

    def prefetch(self, ids: Iterable[str]) -> None:
        pass

    def spill(self) -> None:
        if self._needs_spill():
            self.flush(ChangelogBatch(), compact=False)

    def _put(self, records: dict[str, Record], values: list[bytes], is_new: bool) -> None:
        self._bytes += sum(map(len, values))
        self._bytes += sum(map(len, records)) if is_new else -sum(len(self._flushed[id]) for id in records)
        self._flushed.update(zip(records, values, strict=True))

    def _remove(self, record: Record) -> None:
        self._bytes -= len(self._flushed.pop(record.id)) + len(record.id)
        self._front.pop(record.id, None)
        self._removed += 1
        if is_sparse(self._flushed, self._removed):
            self._flushed, self._removed = dict(self._flushed), 0

    def _first_id(self) -> str:
        return next(iter(self._front) if self._front else self._ids(1))

    def _ids(self, count: int) -> Iterator[str]:
        if count > _FRONT:
            return iter(self._flushed)
        if len(self._front) < count and len(self._front) < len(self._flushed):
            self._front = OrderedDict.fromkeys(islice(self._flushed, _FRONT))
        return iter(self._front)
