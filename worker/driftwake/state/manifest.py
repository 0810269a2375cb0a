"""The manifest: the record that every commit writes, with the offsets, the stages' counters and each store's digest."""

import struct
from typing import Any, Generic, NamedTuple, TypeVar
from zlib import crc32

import msgspec
from msgspec import Struct, field

from driftwake.errors import RESET, StateError, damaged, other_topology
from driftwake.records import Topology
from driftwake.state.changelog import (
    ChangelogBatch,
    ChangelogRecord,
    Digest,
    Entries,
    pack,
    store_of,
    take_value,
    unpack,
)
from driftwake.state.migrations import FORMAT_VERSION, MIGRATIONS, migrate_manifest

MANIFEST_KEY = b"head"

_MAGIC = b"driftwake"
_PREAMBLE = struct.Struct(">9sHI")
"""The magic word, the format version, and the checksum of the rest. This much never changes."""

T = TypeVar("T", bound=Struct)


class Section(NamedTuple, Generic[T]):
    """The name and type of a stage's small state, which the manifest itself holds. All its fields have defaults."""

    name: str
    kind: type[T]
    of_model: bool = False
    """Whether `reset --model-only` drops it."""


def overwrite(section: T, new: T) -> None:
    """Give a section the fields of another. It stays the object that the manifest and the stages hold."""
    for name in section.__struct_fields__:
        setattr(section, name, getattr(new, name))


class Manifest(Struct):
    """One task's committed position. It names every store, so it is all that `inspect` and `reset` need to read."""

    partition: int
    partitions: int
    format: int = FORMAT_VERSION
    """The format in which it was written."""
    stores_format: int = FORMAT_VERSION
    """The format of the stores' records. It is older than `format` only between a `reset` and the next commit."""
    offsets: list[int | None] = field(default_factory=lambda: [None, None])
    metadata: dict[str, str] = field(default_factory=dict)
    sections: dict[str, Any] = field(default_factory=dict)
    stores: dict[str, Digest] = field(default_factory=dict)
    of_model: list[str] = field(default_factory=list)
    """The names of the sections and stores that `reset --model-only` drops."""
    topology: Topology = "partitioned"

    def require_topology(self, topology: Topology) -> None:
        """Refuse state of the other topology."""
        if self.topology != topology:
            raise other_topology(self.topology)

    def section(self, section: Section[T]) -> T:
        """A stage's state, with its defaults if none is stored. Changes nothing."""
        stored = self.sections.get(section.name, {})
        try:
            return stored if isinstance(stored, section.kind) else msgspec.convert(stored, section.kind)
        except msgspec.ValidationError as error:
            raise damaged(f"a record cannot be read ({error})", RESET) from None

    @property
    def model_bytes(self) -> int:
        """The stored size of the model and of all that is dropped with it."""
        return sum(digest.size for name, digest in self.stores.items() if name in self.of_model)

    def to_bytes(self) -> bytes:
        body = pack(self)
        return _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, crc32(body)) + body

    @staticmethod
    def from_bytes(value: bytes) -> "Manifest":
        """Reads this format and every earlier one."""
        if not value:
            raise damaged("it has records but no head", RESET)
        if len(value) < _PREAMBLE.size or not value.startswith(_MAGIC):
            raise damaged("its head was not written by Driftwake", RESET)
        _, version, checksum = _PREAMBLE.unpack_from(value)
        if version != FORMAT_VERSION and version not in MIGRATIONS:
            raise StateError(
                f"The stored state has format {version}, and this release reads formats 1 to {FORMAT_VERSION}. "
                f"Run the release that wrote it or a later one, or {RESET}."
            )
        body = value[_PREAMBLE.size :]
        if crc32(body) != checksum:
            raise damaged("the checksum of its head is wrong", RESET)
        return unpack(migrate_manifest(body, version), Manifest, RESET)


def read_manifest(entries: Entries) -> Manifest:
    """The manifest among a partition's entries, which stay as they are."""
    parts = {key: value for key, value in entries.items() if key.startswith(MANIFEST_KEY)}
    return Manifest.from_bytes(take_value(parts, MANIFEST_KEY))


def drop_model(entries: Entries) -> list[ChangelogRecord]:
    """The writes that remove every section and store of the model. Of the stores' entries, only the keys are read."""
    manifest = read_manifest(entries)
    dropped, manifest.of_model, manifest.format = manifest.of_model, [], FORMAT_VERSION
    for name in dropped:
        manifest.sections.pop(name, None)
        manifest.stores.pop(name, None)
    changes = ChangelogBatch()
    changes.values = {key: None for key in entries if store_of(key) in dropped or key.startswith(MANIFEST_KEY)}
    changes.put(MANIFEST_KEY, manifest.to_bytes())
    return changes.records()
