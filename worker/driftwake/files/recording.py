"""A recording: both input topics in one Avro container file, in the order in which each task takes them."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import fastavro
import msgspec
from fastavro.write import Writer
from msgspec import Struct
from pydantic import ValidationError

from driftwake.errors import UsageError
from driftwake.files.atomic import atomic_write, folder_beside
from driftwake.files.recorded_schemas import RecordedSchemas
from driftwake.files.signatures import AVRO_MAGIC
from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.formats.framing import SchemaId
from driftwake.formats.parsing import FetchSchema
from driftwake.formats.registry import WriterSchema
from driftwake.formats.schemas import own_schema, plain_schema
from driftwake.pipeline.input_start import InputStart
from driftwake.records import NO_TIME, Headers, Input, Side, Topology

FORMAT_VERSION = 2
_WRITTEN_FORMATS: dict[Topology, int] = {"partitioned": 1, "shared": 2}
"""The earliest format that can hold each, so that as many releases as possible read the file."""
_VERSION_KEY = "driftwake.format"
_CONTENTS_KEY = "driftwake.contents"
_BLOCK_BYTES = 256 * 1024
_SIDE_NAMES = ("features", "labels")


class TaskOrder(Struct, gc=False):
    """A record's place in the work of the shared topology. schemas/recording.avsc describes the fields."""

    rank: int
    read_at: int
    position: int | None


class RawRecord(Struct, gc=False):
    """A raw Kafka record of one of the two input topics."""

    side: Side
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    order: TaskOrder | None = None
    """Only in the shared topology."""


class RecordingHeader(Struct):
    """The recording's header: its topics, settings, schemas and totals."""

    topics: tuple[str, str]
    partitions: int
    """Of the features."""
    settings: dict[str, Any]
    """The format and mapping settings that were given when it was made."""
    plain_schemas: dict[str, str]
    """For each input in plain Avro, by `features` or `labels`."""
    schemas: dict[int, WriterSchema] = {}
    """The registry's for the values, by id. The first recordings have only these."""
    count: int = 0
    last_timestamp: int = NO_TIME
    subject_schemas: dict[str, dict[str, WriterSchema]] = {}
    """The registry's, by the subject of a topic's keys or values, and then by id or GUID."""
    topology: Topology = "partitioned"
    label_partitions: int | None = None
    """Only in the shared topology."""
    starts: list[InputStart] | None = None
    """Each task's, if the recording begins where the deployment did. None from a release that had no such thing."""

    @property
    def partition_counts(self) -> tuple[int, int]:
        """By side."""
        return self.partitions, self.label_partitions or self.partitions

    def schema(self, schema_id: SchemaId, subject: str | None = None) -> WriterSchema | None:
        """What the registry gave for this id on the subject's topic."""
        if self.subject_schemas:
            return self.subject_schemas.get(subject or "", {}).get(str(schema_id))
        return self.schemas.get(schema_id) if isinstance(schema_id, int) else None


class Migration(NamedTuple):
    """Converts a recording of one format to the next, as it is read. The file is not rewritten."""

    contents: Callable[[str], str]
    """Converts the header's JSON."""
    row: Callable[[dict[str, Any]], dict[str, Any]]
    """Converts one Avro record."""


MIGRATIONS = {1: Migration(lambda contents: contents, lambda row: row)}  # Format 2 only adds fields.
"""By the format that each converts from. Raising FORMAT_VERSION needs an entry for the format before."""


def _migrations_from(version: str, path: Path) -> list[Migration]:
    """The steps from a file's format to the current one, in order. Refuses a format that is not known."""
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise UsageError(
            f"{path} is a recording of format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Use the release that made it, or a later one."
        )
    return [MIGRATIONS[older] for older in range(int(version), FORMAT_VERSION)]


def is_recording(path: Path) -> bool:
    """Whether the file is an Avro container that `driftwake record` made, whatever its name."""
    try:
        with path.open("rb") as file:
            is_avro = file.read(len(AVRO_MAGIC)) == AVRO_MAGIC
            file.seek(0)
            return is_avro and is_recording_header(fastavro.reader(file).metadata)
    except Exception:  # whoever opens it as a table says what is wrong with it
        return False


def is_recording_header(metadata: dict[str, str]) -> bool:
    """Whether this metadata of an Avro container is a recording's."""
    return _VERSION_KEY in metadata


def write_recording(
    path: Path,
    records: Iterable[RawRecord],
    topics: tuple[str, str],
    partitions: int,
    config: FormatConfig,
    fetch: FetchSchema | None,
    *,
    label_partitions: int | None = None,
    starts: list[InputStart] | None = None,
) -> RecordingHeader:
    """Write a recording atomically, and return its header. After any failure `path` is as it was.

    With `label_partitions` it is of the shared topology, and each record needs its `order`.
    """
    # Paths, addresses and credentials belong to this machine, and a recording is passed around.
    private = {name for name in FormatConfig.model_fields if "schema" in name}
    contents = RecordingHeader(
        topics,
        partitions,
        {"format": config.format, **config.model_dump(mode="json", exclude_unset=True, exclude=private)},
        {_SIDE_NAMES[side]: plain_schema(config, side) for side in Side if config.format_of(side) == "avro"},
        topology="partitioned" if label_partitions is None else "shared",
        label_partitions=label_partitions,
        starts=starts,
    )
    schema, version = _row_schema(contents.topology), _WRITTEN_FORMATS[contents.topology]
    sync = os.urandom(16)
    # The header is known only at the end, so the compressed blocks are written first and copied behind it.
    with atomic_write(path) as output, folder_beside(path) as folder, (folder / "blocks").open("w+b") as blocks:
        writer = Writer(blocks, schema, "deflate", _BLOCK_BYTES, sync_marker=sync, compression_level=1)
        first_block = blocks.tell()
        for row in _rows(records, contents, config, fetch):
            writer.write(row)
        writer.flush()
        metadata = {_VERSION_KEY: str(version), _CONTENTS_KEY: msgspec.json.encode(contents).decode()}
        Writer(output, schema, "deflate", metadata=metadata, sync_marker=sync).flush()
        blocks.seek(first_block)
        shutil.copyfileobj(blocks, output)
    return contents


def _row_schema(topology: Topology) -> Any:
    schema = json.loads(own_schema("recording"))
    if topology == "partitioned":
        schema["fields"] = [field for field in schema["fields"] if field["name"] != "order"]
    return fastavro.parse_schema(schema)


def _rows(
    records: Iterable[RawRecord], contents: RecordingHeader, config: FormatConfig, fetch: FetchSchema | None
) -> Iterator[dict[str, object]]:
    schemas = RecordedSchemas(config, contents.topics, fetch) if fetch else None
    for record in records:
        contents.count += 1
        contents.last_timestamp = max(contents.last_timestamp, record.timestamp)
        if schemas and record.value is not None:
            schemas.add(record.side, record.key, record.value, record.headers)
        yield msgspec.structs.asdict(record) | {
            "side": _SIDE_NAMES[record.side],
            "headers": [{"name": name, "value": value} for name, value in record.headers],
            "order": record.order and msgspec.structs.asdict(record.order),
        }
    if schemas:
        contents.schemas, contents.subject_schemas = schemas.by_id(), schemas.by_subject()


class Recording:
    """Reads a recording as a stream. It needs no broker, registry or schema file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._translate_errors(), path.open("rb") as file:
            metadata = fastavro.reader(file).metadata
            if _VERSION_KEY not in metadata:
                raise UsageError(f"{path} is an Avro file, but not one that `driftwake record` made")
            self._migrations = _migrations_from(metadata[_VERSION_KEY], path)
            contents = metadata[_CONTENTS_KEY]
            for migration in self._migrations:
                contents = migration.contents(contents)
            self.contents = msgspec.json.decode(contents, type=RecordingHeader)
        self.partitions = self.contents.partitions
        self.shared = self.contents.topology == "shared"
        self.count = self.contents.count
        self.last_timestamp = self.contents.last_timestamp

    def formats(self, config: FormatConfig) -> FormatConfig:
        """The recorded format settings, overridden by those that the user has set now."""
        given = config.model_dump(exclude_unset=True)
        recorded = dict(self.contents.settings)
        if given.keys() & {"label_field", "label_value"}:
            recorded = {name: value for name, value in recorded.items() if name not in ("label_field", "label_value")}
        try:
            return FormatConfig(**recorded | given)
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise UsageError(f"the settings do not fit those recorded in {self._path}: {cause}") from None

    def raw(self) -> Iterator[RawRecord]:
        """Every record. Those of one partition are in their final order: in the shared topology, that of offsets."""
        count, read_at, ranks, partitions = 0, 0, 0, self.contents.partition_counts
        with self._translate_errors(), self._path.open("rb") as file:
            for block in fastavro.block_reader(file):
                rows: Iterable[Any] = block
                for migration in self._migrations:
                    rows = map(migration.row, rows)
                for row in rows:
                    row["side"] = Side(_SIDE_NAMES.index(row["side"]))
                    row["headers"] = [(header["name"], header["value"]) for header in row["headers"]]
                    if not 0 <= row["partition"] < partitions[row["side"]]:
                        raise ValueError(f"a record is of partition {row['partition']}")
                    if self.shared:
                        row["order"] = order = TaskOrder(**row["order"])
                        if not read_at <= (read_at := order.read_at) <= order.rank < self.count:
                            raise ValueError(f"a record of rank {order.rank} is out of order")
                        ranks += order.rank
                    count += 1
                    yield RawRecord(**row)
            if count != self.count:
                raise ValueError(f"it has {count:,} of its {self.count:,} records")
            if self.shared and ranks != count * (count - 1) // 2:
                raise ValueError("two records have the same rank")

    def inputs(self, config: FormatConfig) -> Iterator[tuple[int, Input]]:
        """Each record decoded, with its partition, in the order in which its task takes it."""
        early: dict[int, tuple[int, Input]] = {}
        rank = 0
        for raw, record in self.decoded(config):
            early[rank if raw.order is None else raw.order.rank] = raw.partition, record
            while rank in early:
                yield early.pop(rank)
                rank += 1

    def decoded(self, config: FormatConfig) -> Iterator[tuple[RawRecord, Input]]:
        """Each record of `raw`, and its decoded form."""
        config = self.formats(config)
        schemas = {
            side: self.contents.plain_schemas[name]
            for side, name in zip(Side, _SIDE_NAMES, strict=True)
            if name in self.contents.plain_schemas and config.schema_of(side) is None
        }
        decode = Decoder(config, self.contents.topics, fetch=self.contents.schema, plain_schemas=schemas).decode
        for record in self.raw():
            decoded = decode(record.side, record.key, record.value, record.headers, record.offset, record.timestamp)
            yield record, decoded

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except OSError as error:
            raise UsageError(f"cannot read {self._path}: {error.strerror}") from None
        except Exception as error:  # fastavro raises whatever the damage happens to cause
            raise UsageError(
                f"the recording {self._path} is damaged or cut short ({error}). Copy it or record it again."
            ) from None
