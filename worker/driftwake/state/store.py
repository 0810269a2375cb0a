"""The store interface: what a stage asks of its state stores, and what a commit asks of every store."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

import msgspec
from msgspec import Struct

from driftwake.errors import RESET, damaged
from driftwake.state.changelog import ChangelogBatch, Digest, pack


class Store(Protocol):
    """A named set of values, kept in the changelog under `name/N`."""

    @property
    def digest(self) -> Digest:
        """Of the values as of the last `flush`."""

    def flush(self, changes: ChangelogBatch, compact: bool) -> None:
        """Add what has changed since the last call. `compact` asks for the form that restores fastest."""


class Keyed(Struct, array_like=True, gc=False):
    """The base of a keyed store's records. They are stored as arrays, so the order of fields is part of the format."""

    id: str
    order: int
    """Rises with every record that is added, and numbers its changelog key."""
    since: int
    """The stream time from which it waits."""


Record = TypeVar("Record", bound=Keyed)

decode_keyed = msgspec.msgpack.Decoder(Keyed).decode
"""Reads the id, order and time of any keyed store's value."""


@contextmanager
def reading_records() -> Iterator[None]:
    """Report a keyed store's value that cannot be decoded in this block as damaged state."""
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, LookupError, TypeError) as error:
        raise damaged(f"a waiting record cannot be read ({error})", RESET) from None


class Serde(Generic[Record]):
    """Turns a store's records into bytes and back. The bytes are a MessagePack array that begins as `Keyed` does."""

    def __init__(self, record_type: type[Record]) -> None:
        self._decode = msgspec.msgpack.Decoder(record_type).decode

    def serialize(self, record: Record) -> bytes:
        return pack(record)

    def deserialize(self, value: bytes) -> Record:
        return self._decode(value)


class KeyedStore(Store, Protocol[Record]):
    """Records by id, in order of arrival: append, look up by id, and remove by id or oldest first.

    A record that was given to `add` or returned by `edit` may be changed until the next `flush` or `spill`.
    """

    oldest: Record | None
    """The first record in order of arrival."""
    read_bytes: int
    """The stored size of all the flushed records that `edit` and `pop` have turned back into objects."""

    @property
    def memory_bytes(self) -> int:
        """About how much memory the flushed records take."""

    def __len__(self) -> int: ...

    def __contains__(self, id: str) -> bool: ...

    def add(self, record: Record) -> Record | None:
        """Append a record. One with the same id is removed first, and returned."""

    def add_new(self, record: Record) -> bool:
        """Append a record, unless there is one with its id."""

    def get(self, id: str) -> Record | None:
        """The record of an id, which is not to be changed."""

    def edit(self, id: str) -> Record | None:
        """The record of an id, to be changed without losing its position."""

    def pop(self, id: str) -> Record | None:
        """Remove the record of an id, and return it."""

    def prefetch(self, ids: Iterable[str]) -> None:
        """Say which ids are about to be asked for. On disk, it is twice as fast to look them up together."""

    def first(self, count: int) -> Iterator[Record]:
        """Up to `count` records, oldest first. The store must not change meanwhile."""

    def spill(self) -> None:
        """Free the memory of recent records if they are many or large, for a task that never flushes."""
