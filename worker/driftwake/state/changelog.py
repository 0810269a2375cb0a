"""The changelog: a task's stored state as keys and values, each small enough for a Kafka record."""

from collections.abc import Callable, Collection, Iterable, Sized
from typing import Self, TypeAlias, TypeVar
from zlib import crc32

import msgspec

from driftwake.errors import damaged

PART_SIZE = 512 * 1024
"""A longer value continues under `key+1`, `key+2` and so forth."""
SNAPSHOT_STORE, EXAMPLE_STORE = "snapshot", "learned"
ARCHIVE_KEYS = f"{SNAPSHOT_STORE}/".encode(), f"{EXAMPLE_STORE}/".encode()
"""The prefixes of the stores that only a rollback reads, which a restore and a task's folder leave out."""

Entries: TypeAlias = dict[bytes, bytes]
"""The latest value of each key that has one."""
ChangelogRecord: TypeAlias = tuple[bytes, bytes | None]
"""A key and its new value. None is a tombstone."""

T = TypeVar("T")

pack = msgspec.msgpack.Encoder().encode


class ChangelogBatch:
    """The net writes of one commit. To rewrite a key, `delete` it and `put` it."""

    def __init__(self) -> None:
        self.values: dict[bytes, bytes | None] = {}

    def put(self, key: bytes, value: bytes) -> None:
        self.values[key] = value[:PART_SIZE]
        if len(value) > PART_SIZE:
            for start in range(PART_SIZE, len(value), PART_SIZE):
                self.values[b"%b+%d" % (key, start // PART_SIZE)] = value[start : start + PART_SIZE]

    def delete(self, key: bytes, size: int) -> None:
        """Remove the value of `size` bytes that was put under `key`."""
        self.values[key] = None
        if size > PART_SIZE:
            for start in range(PART_SIZE, size, PART_SIZE):
                self.values[b"%b+%d" % (key, start // PART_SIZE)] = None

    def put_all(self, keys: list[bytes], values: list[bytes]) -> None:
        if max(map(len, values), default=0) <= PART_SIZE:
            self.values.update(zip(keys, values, strict=True))
            return
        for key, value in zip(keys, values, strict=True):
            self.put(key, value)

    def delete_all(self, keys: list[bytes], sizes: Collection[int]) -> None:
        if max(sizes, default=0) <= PART_SIZE:
            self.values.update(dict.fromkeys(keys))
            return
        for key, size in zip(keys, sizes, strict=True):
            self.delete(key, size)

    def records(self) -> list[ChangelogRecord]:
        return list(self.values.items())


class ChangelogTable:
    """A changelog folded into the latest value of each key, which is what compaction would leave of it."""

    def __init__(self) -> None:
        self.entries: Entries = {}
        self._removed = 0

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take in the changelog's next record."""
        if value is not None:
            self.entries[key] = value
        elif self.entries.pop(key, None) is not None:
            self._removed += 1
            if is_sparse(self.entries, self._removed):
                self.entries, self._removed = dict(self.entries), 0


class Digest(msgspec.Struct, array_like=True):
    """The count, size and checksum of a store's values, by which a restore notices a missing, extra or altered one."""

    count: int = 0
    size: int = 0
    checksum: int = 0

    @classmethod
    def of(cls, values: list[bytes]) -> Self:
        return cls(len(values), sum(map(len, values)), sum(map(crc32, values)))

    def add(self, value: bytes) -> None:
        self.count += 1
        self.size += len(value)
        self.checksum += crc32(value)

    def add_all(self, values: list[bytes]) -> None:
        added = self.of(values)
        self.count += added.count
        self.size += added.size
        self.checksum += added.checksum

    def remove(self, value: bytes) -> None:
        self.count -= 1
        self.size -= len(value)
        self.checksum -= crc32(value)


def is_sparse(table: Sized, removed: int) -> bool:
    """Whether to copy a dict. It never reuses the slot of a removed key, and grows threefold when it runs out."""
    return removed > len(table) // 5 + 1000


def store_key(store: str, number: int) -> bytes:
    """The changelog key of a store's value. The keys of one store sort by their numbers."""
    return store_keys(store, [number])[0]


def store_keys(store: str, numbers: Iterable[int]) -> list[bytes]:
    template = store.encode() + b"/%012x"
    return [template % number for number in numbers]


def store_of(key: bytes) -> str:
    """The name of the store that a changelog key belongs to."""
    return key.partition(b"/")[0].decode(errors="replace")


def read_value(get: Callable[[bytes], bytes | None], key: bytes) -> bytes | None:
    """A value with all its parts."""
    value = get(key)
    if value is None or len(value) != PART_SIZE:
        return value
    parts = [value]
    while len(parts[-1]) == PART_SIZE:
        parts.append(get(b"%b+%d" % (key, len(parts))) or b"")
    return b"".join(parts)


def take_value(entries: Entries, key: bytes) -> bytes:
    """Remove a value from `entries`, with all its parts; empty if it is not there."""
    return read_value(lambda part: entries.pop(part, None), key) or b""


def take_store(entries: Entries, store: str, digest: Digest, remedy: str) -> list[bytes]:
    """`take_values`, checked against the digest."""
    values = take_values(entries, store)
    check_digest(store, Digest.of(values), digest, remedy)
    return values


def take_values(entries: Entries, store: str) -> list[bytes]:
    """Remove a store's values from `entries`. They come in order of their numbers."""
    prefix = store.encode() + b"/"
    keys = [key for key in entries if key.startswith(prefix) and b"+" not in key]
    keys.sort()
    values = [take_value(entries, key) for key in keys]
    if len(entries) < len(keys):
        rest = dict(entries)
        entries.clear()  # which alone gives the table's memory back
        entries.update(rest)
    return values


def check_digest(store: str, found: Digest, digest: Digest, remedy: str) -> None:
    """Raise unless the values that were `found` of a store are those of the manifest's `digest`."""
    if found.count != digest.count:
        raise damaged(f"it has {found.count} {store} records, not {digest.count}", remedy)
    if found != digest:
        raise damaged(f"the checksum of its {store} records is wrong", remedy)


def unpack(value: bytes, kind: type[T], remedy: str) -> T:
    """Decode a stored value. `remedy` is what the error advises if it is damaged."""
    try:
        return msgspec.msgpack.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(f"a record cannot be read ({error})", remedy) from None
