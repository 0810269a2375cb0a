"""A task's folder: a copy of its changelog partition in a database, with the offset that it reflects.

The copy is never trusted. A restore takes the latest manifest from Kafka, and checks every store against its digest.
"""

from collections.abc import Collection
from copy import copy
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from driftwake.state.changelog import (
    ARCHIVE_KEYS,
    ChangelogRecord,
    Digest,
    Entries,
    pack,
    read_value,
    store_of,
    take_values,
)
from driftwake.state.database import RESERVED, Changes, Database, DatabaseDamaged
from driftwake.state.disk import index_key, key_range
from driftwake.state.manifest import MANIFEST_KEY, read_manifest
from driftwake.state.store import decode_keyed

JOIN_STORES = "feature", "label", "departed"
"""The stores that grow with the records that wait. They stay on disk, and a task loads the others."""
JOIN_KEYS = tuple(key_range(name)[0] for name in JOIN_STORES)
"""The prefixes of their changelog keys."""
_NOT_OTHER = *JOIN_KEYS, *ARCHIVE_KEYS
_CHECKPOINT_KEY = b"checkpoint-1"
"""In the index. The number is the folder's layout. A folder of another layout has no checkpoint, and so is rebuilt."""


class Origin(NamedTuple):
    """The changelog partition that a folder is a copy of."""

    topic: str = ""
    topic_id: str = ""
    partition: int = 0


class Checkpoint(Struct):
    """What a folder holds. Every write includes it."""

    origin: Origin = Origin()
    offset: int = 0
    """All committed records before it are in the folder, and some later ones may be. Reading those again is harmless.

    It lies before the folder's manifest, so that a restore which begins there always reads a manifest.
    """
    digests: dict[str, Digest] = field(default_factory=lambda: {name: Digest() for name in JOIN_STORES})


class StoreFolder:
    """A database with its checkpoint. A restore writes to it with `apply`, and a running task with `commit`."""

    def __init__(self, database: Database, elsewhere: Collection[str] = ()) -> None:
        """`elsewhere` names the task's stores that another topic holds, and that are left out."""
        self.database, self._elsewhere = database, elsewhere
        stored = database.index.get(_CHECKPOINT_KEY)
        self.is_new = stored is None
        try:
            self.checkpoint = Checkpoint() if stored is None else msgspec.msgpack.decode(stored, type=Checkpoint)
        except msgspec.DecodeError as error:
            raise DatabaseDamaged(database.path, f"its checkpoint cannot be read ({error})") from None
        self.next_offset = self.checkpoint.offset
        """For the next commit's checkpoint: an end offset that the changelog had before that commit began."""

    @property
    def join_records(self) -> int:
        return sum(digest.count for digest in self.checkpoint.digests.values())

    def commit(self, records: list[ChangelogRecord], index: list[ChangelogRecord], digests: dict[str, Digest]) -> None:
        """Write the records that Kafka has just committed, with their changes to the index and the digests."""
        if self._elsewhere:
            prefixes = tuple(key_range(name)[0] for name in self._elsewhere)
            records = [record for record in records if not record[0].startswith(prefixes)]
        self.checkpoint.digests = {name: copy(digests.get(name, Digest())) for name in JOIN_STORES}
        self._write(records, index, self.next_offset)

    def apply(self, records: dict[bytes, bytes | None], offset: int) -> None:
        """Write the latest value of each key in a stretch of the changelog. `offset` is that of its last record."""
        records = {key: value for key, value in records.items() if not key.startswith(RESERVED)}
        get, index = self.database.records.get, dict[bytes, bytes | None]()

        def get_new(key: bytes) -> bytes | None:
            return records[key] if key in records else get(key)

        for name, digest in self.checkpoint.digests.items():
            prefix = key_range(name)[0]
            keys = dict.fromkeys(key.partition(b"+")[0] for key in records if key.startswith(prefix))
            for key in keys:
                if (old := read_value(get, key)) is not None:
                    digest.remove(old)
                    if (entry := _index_key_of(name, old)) and self.database.index.get(entry) == key:
                        index[entry] = None
            for key in keys:
                if (new := read_value(get_new, key)) is not None:
                    digest.add(new)
                    if entry := _index_key_of(name, new):
                        index[entry] = key
        self._write(list(records.items()), index.items(), offset)

    def entries(self) -> Entries:
        """All but the records of the join's stores."""
        return dict(self.database.other.scan())

    def differing_store(self, entries: Entries) -> str | None:
        """The name of a store that is not as the manifest among the folder's `entries` says, if there is one."""
        expected = read_manifest(entries).stores if MANIFEST_KEY in entries else {}
        names = {*expected, *JOIN_STORES, *(store_of(key) for key in entries if b"/" in key)}
        rest = dict(entries)
        for name in sorted(names.difference(self._elsewhere)):
            found = self.checkpoint.digests.get(name) or Digest.of(take_values(rest, name))
            if found != expected.get(name, Digest()):
                return name
        return None

    def _write(self, records: list[ChangelogRecord], index: Changes, offset: int) -> None:
        self.checkpoint.offset = offset
        self.database.write(
            records=[record for record in records if record[0].startswith(JOIN_KEYS)],
            index=[*index, (_CHECKPOINT_KEY, pack(self.checkpoint))],
            other=[record for record in records if not record[0].startswith(_NOT_OTHER)],
        )


def _index_key_of(store: str, value: bytes) -> bytes | None:
    """None for a long value of which only some parts have been read so far."""
    try:
        return index_key(store, decode_keyed(value).id)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
