"""Parses a record's bytes to nested dicts, lists and plain values, in each format."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from operator import itemgetter
from typing import Any, Protocol, TypeAlias

from pydantic_core import from_json

from driftwake.formats.avro import AvroReader
from driftwake.formats.framing import FRAME, ID_HEADERS, Part, SchemaId, framed_id, id_header, subject_of, unframe
from driftwake.formats.limits import MAX_NESTING, MAX_VALUES, BadRecord, Reason, too_deep, too_many_values
from driftwake.formats.protobuf import ProtobufReader
from driftwake.formats.protobuf_schema import compile_schema
from driftwake.formats.registry import WriterSchema
from driftwake.records import Headers

Parser: TypeAlias = Callable[[bytes], object]
"""Raises `BadRecord`."""

_MAX_CACHED_SCHEMAS = 1000


class FetchSchema(Protocol):
    """Finds a schema by its id and, where the topic is known, by the topic's subject."""

    def __call__(self, schema_id: SchemaId, subject: str = ..., /) -> WriterSchema | None: ...


def parse_json(data: bytes) -> object:
    """Parse JSON, with the NaN and Infinity that Python's producers write into it."""
    containers = data.count(b"{") + data.count(b"[")
    # Counted before anything is built. Those inside text count too, which errs only in records full of them.
    if len(data) > MAX_VALUES and containers + data.count(b",") > MAX_VALUES:
        raise too_many_values()
    try:
        document = from_json(data, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep() from None
        raise BadRecord(Reason.UNDECODABLE, f"not JSON: {error}") from None
    if containers > MAX_NESTING:
        _check_nesting(document)
    return document


def _check_nesting(document: object) -> None:
    level = [document]
    for _ in range(MAX_NESTING):
        # The items of all lists and dicts in one call. Text and numbers refer to nothing.
        if not (level := gc.get_referents(*level)):
            return
    if any(isinstance(item, dict | list) for item in level):
        raise too_deep()


def parse_all(parser: Parser, values: Sequence[bytes], skip: int = 0) -> list[object] | None:
    """Parse each value without its first `skip` bytes. None if they have to be parsed one at a time."""
    if isinstance(parser, AvroReader | ProtobufReader):
        return parser.read_all(values, skip)
    return [parser(value[skip:]) for value in values]


class FramedParser:
    """Parses one topic's values, or its keys, in Confluent's wire format, each by its writer schema."""

    def __init__(self, fetch: FetchSchema, topic: str | None, part: Part = "value") -> None:
        self._fetch, self._subject, self._part = fetch, topic and subject_of(topic, part), part
        self._parsers: dict[SchemaId, Parser] = {}

    def __call__(self, data: bytes, headers: Headers | None = None) -> object:
        """Raises `BadRecord`, and `RegistryUnavailable`."""
        framed = unframe(data, headers, self._part)
        if framed is None:
            raise self._not_framed()
        if parser := self._parsers.get(framed.schema_id) or self._add_parser(framed.schema_id):
            return parser(framed.payload)
        if isinstance(framed.schema_id, int) or id_header(headers, self._part):
            raise BadRecord(Reason.UNKNOWN_SCHEMA, f"the Schema Registry has no schema {framed.schema_id}")
        raise self._not_framed()  # plain bytes that happen to start as those with a GUID do

    def parse_all(self, values: list[bytes], headers: list[Headers | None]) -> list[object] | None:
        """As the function `parse_all`. Also None if a value names no schema that is known without the registry."""
        marks: list[Any] = list(map(itemgetter(slice(FRAME.size)), values))
        ids: dict[object, Any] = {frame: framed_id(frame) for frame in set(marks)}
        skip = FRAME.size
        if any(headers) or None in ids.values():
            framed = [one for pair in zip(values, headers, strict=True) if (one := unframe(*pair, self._part))]
            if len(framed) < len(values):
                return None
            marks, values, skip = [one.schema_id for one in framed], [one.payload for one in framed], 0
            ids = {schema_id: schema_id for schema_id in marks}
        if not all(schema_id in self._parsers for schema_id in ids.values()):
            return None
        parsed = {}
        for mark, schema_id in ids.items():
            own = list(compress(values, map({mark}.__contains__, marks)))
            if (documents := parse_all(self._parsers[schema_id], own, skip)) is None:
                return None
            parsed[mark] = iter(documents)
        return list(map(next, map(parsed.__getitem__, marks)))

    def has_schema(self, data: bytes, headers: Headers | None) -> bool:
        """Whether the data can be parsed without asking the registry."""
        framed = unframe(data, headers, self._part)
        return framed is not None and framed.schema_id in self._parsers

    def _not_framed(self) -> BadRecord:
        return BadRecord(
            Reason.WRONG_FRAMING,
            f"the {self._part} does not start with a schema id, and no header {ID_HEADERS[self._part]} holds one; "
            "if the topic is plain, set its format to avro or json",
        )

    def _add_parser(self, schema_id: SchemaId) -> Parser | None:
        """The parser for a schema that is new here, or None if the registry has no such schema."""
        schema = self._fetch(schema_id, self._subject) if self._subject else self._fetch(schema_id)
        if schema is None:
            return None
        try:
            parser = _parser_of(schema)
        except ValueError as error:
            parser = partial(_reject, f"schema {schema_id} is {error}")
        if len(self._parsers) >= _MAX_CACHED_SCHEMAS:
            del self._parsers[next(iter(self._parsers))]
        self._parsers[schema_id] = parser
        return parser


def _parser_of(schema: WriterSchema) -> Parser:
    match schema.type:
        case "AVRO":
            return AvroReader(schema.text, schema.references)
        case "JSON":
            return parse_json
        case "PROTOBUF":
            return ProtobufReader(compile_schema(schema.text, schema.imports))
    raise ValueError(f"{schema.type}; only Avro, JSON and Protobuf are read")


def _reject(detail: str, _: bytes) -> object:
    raise BadRecord(Reason.UNKNOWN_SCHEMA, detail)
