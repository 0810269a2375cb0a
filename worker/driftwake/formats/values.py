"""Deserializes a Kafka value, and names the likely cause when it is not in the format that is set."""

import re
import time
from contextlib import suppress
from itertools import compress
from math import inf

import structlog

from driftwake.errors import UsageError
from driftwake.formats.avro import AvroReader
from driftwake.formats.bare_labels import java_label, parse_bare_label, plain_label
from driftwake.formats.config import WHOLE_RECORD, FormatConfig
from driftwake.formats.envelopes import Content, open_envelopes
from driftwake.formats.framing import framed_id, id_header
from driftwake.formats.limits import BadRecord, Reason
from driftwake.formats.parsing import FetchSchema, FramedParser, Parser, parse_all, parse_json
from driftwake.formats.registry_errors import SchemaWithheld
from driftwake.formats.schemas import INPUT_SCHEMAS, own_schema, plain_schema
from driftwake.records import Headers, Side

log = structlog.get_logger()

_WITHHELD_SECONDS = 60
_AVRO_STARTS = b"\0", b"\2", b"\4"
"""Our own inputs begin with the branch of their id."""
_MAY_BE_ENVELOPE = re.compile(rb'"(?:op|payload|__op|__deleted)"')


class ValueReader:
    """Parses the values of one input. Raises `BadRecord`, and passes on `RegistryUnavailable`.

    `schema` takes the place of the file of a plain Avro schema.
    """

    def __init__(
        self, config: FormatConfig, side: Side, topic: str | None, fetch: FetchSchema | None, schema: str | None
    ) -> None:
        self._side, self._format = side, config.format_of(side)
        self._bare = side == Side.LABELS and config.label_field == WHOLE_RECORD
        self._withheld_until = -inf
        self.is_own_avro = False
        """Whether the values have Driftwake's own Avro schema, which has no room for an envelope."""
        self._parse: Parser = parse_bare_label if self._bare else parse_json
        if self._format == "registry":
            assert fetch is not None
            self._parse = FramedParser(fetch, topic)
        elif self._format == "avro":
            try:
                schema = schema or plain_schema(config, side)
                self.is_own_avro = schema == own_schema(INPUT_SCHEMAS[side])
                if not (self._bare and self.is_own_avro):  # A bare label cannot be a record of ours.
                    self._parse = AvroReader(schema)
            except ValueError as error:
                source = config.schema_of(side) or "in the recording"
                raise UsageError(f"The {INPUT_SCHEMAS[side]}_schema {source} is {error}.") from None
        lacking = {"label_format to json": self._format != "json", "label_field to '.'": not self._bare}
        self._for_bare_labels = " and ".join(compress(lacking, lacking.values())) if side == Side.LABELS else ""
        """The settings that bare labels would still need."""

    def __call__(self, value: bytes, headers: Headers | None) -> object:
        parse = self._parse
        try:
            return parse(value, headers) if isinstance(parse, FramedParser) else parse(value)
        except BadRecord as bad:
            raise self._explain(bad, value, headers) from None

    def parse_all(self, values: list[bytes], headers: list[Headers | None]) -> list[object] | None:
        """Parse many values, or give None if each must be parsed alone. Its `BadRecord` names no likely cause."""
        parse = self._parse
        return parse.parse_all(values, headers) if isinstance(parse, FramedParser) else parse_all(parse, values)

    def peek(self, value: bytes, headers: Headers | None) -> Content:
        """What can be read of a value that may be in any format, for it may be a delete."""
        with suppress(BadRecord):
            if value.startswith(b"{"):
                if _MAY_BE_ENVELOPE.search(value):
                    return open_envelopes(parse_json(value), headers)
            elif self._format != "json" and not self.is_own_avro:
                return open_envelopes(self._unless_withheld(value, headers), headers)
        return open_envelopes(None, headers)

    def _unless_withheld(self, value: bytes, headers: Headers | None) -> object:
        """Labels must not wait for the right to a schema that they do not need, or each cost a request for it."""
        if time.monotonic() < self._withheld_until and self._lacks_schema(value, headers):
            return None
        try:
            return self(value, headers)
        except SchemaWithheld as withheld:
            self._withheld_until = time.monotonic() + _WITHHELD_SECONDS
            log.warning("labels are taken unread, so a delete among them would count as one", cause=str(withheld))
            return None

    def _lacks_schema(self, value: bytes, headers: Headers | None) -> bool:
        return isinstance(self._parse, FramedParser) and not self._parse.has_schema(value, headers)

    def _explain(self, bad: BadRecord, value: bytes, headers: Headers | None) -> BadRecord:
        expected, setting = self._format, f"format or {INPUT_SCHEMAS[self._side]}_format"
        if bad.reason not in (Reason.UNDECODABLE, Reason.WRONG_FRAMING):
            return bad
        if expected != "registry" and id_header(headers):
            return BadRecord(
                Reason.WRONG_FRAMING,
                f"a header names the value's schema in the Schema Registry; set {setting} to registry",
            )
        if self._for_bare_labels and (plain_label(value.strip(b'"')) or java_label(value) is not None):
            remedy = f"if the value is the label itself, set {self._for_bare_labels}"
            return BadRecord(Reason(bad.reason), f"{bad.detail}; {remedy}")
        if expected == "registry":
            return bad
        if (schema_id := framed_id(value)) and schema_id < 2**24:
            return BadRecord(
                Reason.WRONG_FRAMING,
                f"the value looks Confluent-framed (schema id {schema_id}), not plain {expected}; "
                f"set {setting} to registry",
            )
        if expected == "avro" and not self._bare and value.lstrip().startswith(b"{"):
            return BadRecord(Reason.UNDECODABLE, f"the value looks like JSON, not Avro; set {setting} to json")
        if expected == "json" and value.startswith(_AVRO_STARTS):
            return BadRecord(Reason.UNDECODABLE, f"the value is binary, not JSON; if it is Avro, set {setting} to avro")
        return bad
