"""The state stores of one task. Stages register theirs by name, and a commit flushes whatever is registered."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self, TypeVar

from msgspec import Struct

from driftwake.errors import RESET, RESET_MODEL
from driftwake.state.changelog import (
    ChangelogBatch,
    ChangelogRecord,
    Digest,
    Entries,
    check_digest,
    take_store,
    take_value,
)
from driftwake.state.disk import DiskStore
from driftwake.state.folder import JOIN_STORES, StoreFolder
from driftwake.state.journal import Batch, Journal, JournalStore, LogStore
from driftwake.state.manifest import MANIFEST_KEY, Manifest, Section
from driftwake.state.memory import MemoryStore
from driftwake.state.migrations import FORMAT_VERSION, migrate_stores
from driftwake.state.rows import RowStore, RowTable
from driftwake.state.store import KeyedStore, Record, Serde, Store

T = TypeVar("T", bound=Struct)


class StoreRegistry:
    """Opens each store from the restored entries as it is registered, so a stage starts and restores in one way."""

    def __init__(self, manifest: Manifest, *, logged: bool = True, folder: StoreFolder | None = None) -> None:
        """A registry with nothing stored. One that is not `logged` has no changelog, and is never flushed.

        With a `folder`, the join's stores are on disk. Registries that are not logged may share one.
        """
        self.manifest = manifest
        self._logged, self._folder = logged, folder
        self._on_disk: list[DiskStore[Any]] = []
        self._uncommitted: list[ChangelogRecord] = []
        """What the last flush gave, for the folder."""
        self._stores: dict[str, Store] = {}
        self._archives: list[Callable[[ChangelogBatch, bool], None]] = []
        self._keyed: dict[str, KeyedStore[Any]] = {}
        self._entries: Entries = {}
        self._digests: dict[str, Digest] = {}
        """Of the stores in `_entries`."""
        self._unwritten = ChangelogBatch()
        self._written_manifest = b""

    @classmethod
    def restore(cls, entries: Entries, *, logged: bool = True, folder: StoreFolder | None = None) -> Self:
        """A registry over a folded changelog, or a `folder` and its entries. A store takes its values out of them.

        An older format is migrated in memory. The changelog follows at the first flush, in that commit's transaction.
        """
        written = take_value(entries, MANIFEST_KEY)
        manifest = Manifest.from_bytes(written)
        registry = cls(manifest, logged=logged, folder=folder)
        registry._entries, registry._written_manifest = entries, written
        registry._digests = {name: copy(digest) for name, digest in manifest.stores.items()}
        registry._unwritten = migrate_stores(entries, registry._digests, manifest.sections, manifest.stores_format)
        return registry

    def section(self, section: Section[T]) -> T:
        """Register a stage's small state. The stage changes it in place, and every manifest holds it."""
        state = self.manifest.sections[section.name] = self.manifest.section(section)
        self._mark(section.name, section.of_model)
        return state

    def keyed(self, name: str, serde: Serde[Record]) -> KeyedStore[Record]:
        """Register a store of records by id."""
        store: KeyedStore[Record]
        if self._folder is None or name not in JOIN_STORES:
            store = MemoryStore(name, serde, *self._take(name, of_model=False), self._logged)
        elif self._logged:
            check_digest(name, self._folder.checkpoint.digests[name], digest := self._register(name, False), RESET)
            self._on_disk.append(store := DiskStore(name, serde, self._folder.database, digest))
        else:
            store = DiskStore(f"{self.manifest.partition}.{name}", serde, self._folder.database, Digest())
        self._stores[name] = self._keyed[name] = store
        return store

    def log(self, name: str) -> tuple[LogStore, list[bytes]]:
        """Register an append-only store. Also returns its restored values."""
        values, digest = self._take(name, of_model=False)
        store = self._stores[name] = LogStore(name, values, digest)
        return store, values

    def journal(self, name: str, batch_type: type[Batch], snapshot: Callable[[], bytes]) -> Journal[Batch]:
        """Register a snapshot with its journal, which `reset --model-only` drops."""
        journal = Journal(name, *self._take(name, of_model=True), batch_type, self._logged)
        self._stores[name] = JournalStore(journal, snapshot)
        return journal

    def rows(self, name: str, table: RowTable) -> None:
        """Register a table of the model, and load its stored rows into it. `reset --model-only` drops it."""
        self._stores[name] = RowStore(name, *self._take(name, of_model=True), table)

    def archive(self, names: list[str], flush: Callable[[ChangelogBatch, bool], None]) -> None:
        """Register stores that a task only writes, and that have no digest. `reset --model-only` drops them."""
        for name in names:
            self._mark(name, of_model=True)
        self._archives.append(flush)

    @property
    def logged(self) -> bool:
        """Whether the stores have a changelog."""
        return self._logged

    def sizes(self) -> dict[str, int]:
        """The number of records in each keyed store now."""
        return {name: len(store) for name, store in self._keyed.items()}

    @property
    def memory_bytes(self) -> int:
        """About how much memory the flushed records of the join's stores take."""
        return sum(store.memory_bytes for name, store in self._keyed.items() if name in JOIN_STORES)

    def end_batch(self) -> None:
        """Let stores free memory, which a flush does where there is a changelog."""
        if not self._logged:
            for store in self._keyed.values():
                store.spill()

    def flush(self, compact: bool = False) -> list[ChangelogRecord]:
        """What to write since the last call, all or nothing: each store's changes, and the manifest if it differs.

        With a folder, the stores must not be used again before `committed`.
        """
        changes, self._unwritten = self._unwritten, ChangelogBatch()
        # Last registered first, since a store's serde may append to a store that it was built on.
        for name, store in reversed(self._stores.items()):
            store.flush(changes, compact)
            self.manifest.stores[name] = copy(store.digest)
        for flush in self._archives:
            flush(changes, compact)
        self.manifest.format = self.manifest.stores_format = FORMAT_VERSION
        written = self.manifest.to_bytes()
        if written != self._written_manifest:
            changes.delete(MANIFEST_KEY, len(self._written_manifest))
            changes.put(MANIFEST_KEY, written)
            self._written_manifest = written
        records = changes.records()
        if self._folder is not None:
            self._uncommitted = records
        return records

    def committed(self) -> None:
        """Write the last flush to the folder, now that the changelog has it."""
        records, self._uncommitted = self._uncommitted, []
        if self._folder is not None and records:
            index = [change for store in self._on_disk for change in store.take_index_changes()]
            self._folder.commit(records, index, self.manifest.stores)

    def _take(self, name: str, of_model: bool) -> tuple[list[bytes], Digest]:
        digest = self._register(name, of_model)
        return take_store(self._entries, name, digest, RESET_MODEL if of_model else RESET), digest

    def _register(self, name: str, of_model: bool) -> Digest:
        if name in self._stores:
            raise ValueError(f"the store {name} is registered twice")
        self._mark(name, of_model)
        return self._digests.pop(name, Digest())

    def _mark(self, name: str, of_model: bool) -> None:
        if of_model and name not in self.manifest.of_model:
            self.manifest.of_model.append(name)
