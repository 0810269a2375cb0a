"""Deserialization: from Kafka records to the input of a task."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from typing import Annotated, Any, NamedTuple

from msgspec import DecodeError, Meta, Struct, defstruct, json

from driftwake.batches import FeatureBatch, InputBatch, LabelBatch, column_of
from driftwake.errors import UsageError
from driftwake.formats.avro import AvroReader
from driftwake.formats.config import HEADER, KEY, FormatConfig
from driftwake.formats.limits import (
    MAX_ID_BYTES,
    MAX_KEY_BYTES,
    MAX_LABEL_BYTES,
    MAX_RECORD_BYTES,
    BadRecord,
    Reason,
)
from driftwake.formats.mapping import RecordMapping
from driftwake.formats.parsing import FetchSchema, FramedParser, Parser, parse_json
from driftwake.formats.registry import Registry, RegistryUnavailable, framed_id
from driftwake.formats.schemas import INPUT_SCHEMAS, plain_schema
from driftwake.formats.score_reader import ScoreReader, Warn, log_notice
from driftwake.records import Feature, Headers, Input, Label, Rejection, Side, Tombstone

__all__ = ["Decoder", "RawBatch", "RegistryUnavailable"]

_AVRO_STARTS = b"\0", b"\2", b"\4"
"""Our own inputs begin with the branch of their id."""

# JSON in our own shape is parsed and checked in one call. Whatever that declines takes the general way, which gives
# the same result for all that it accepts. A record this small cannot pass a limit on counts or sizes.
_SMALL_BYTES = 32 * 1024
_USUAL_SCORE = re.compile(r"(?!(id|features)$)[\w.-]+")
"""A `score_field` that can be one more field of that shape."""
_Int = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Id = Annotated[str, Meta(max_length=MAX_ID_BYTES // 4)]
_Class = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_BYTES // 4)]


class _UsualFeature(Struct, gc=False, forbid_unknown_fields=True):
    features: dict[str, float | _Int | bool | str | None]
    id: _Id | _Int | None = None


class _UsualLabel(Struct, gc=False, forbid_unknown_fields=True):
    label: _Class | _Int
    id: _Id | _Int | None = None


_decode_label = json.Decoder(_UsualLabel).decode


def _usual_feature_decoder(score_field: str | None) -> Callable[[bytes], _UsualFeature]:
    """Parses our own shape. With a `score_field`, the result has that top-level field too, as `score`."""
    if score_field is None:
        return json.Decoder(_UsualFeature).decode
    fields = [("score", float | None, None)]
    scored: Any = defstruct("_ScoredFeature", fields, bases=(_UsualFeature,), rename={"score": score_field})
    return json.Decoder(scored).decode


class RawBatch(NamedTuple):
    """Kafka records of one input partition, as columns."""

    keys: list[bytes | None]
    values: list[bytes | None]
    headers: list[Headers | None]
    offsets: list[int]
    timestamps: list[int]


class Decoder:
    """Reads the inputs' records by the settings of format and mapping.

    `fetch` and `plain_schemas` take the place of the registry and of schema files, for a recording. `warn` takes the
    warnings about scores.
    """

    def __init__(
        self,
        config: FormatConfig,
        *,
        fetch: FetchSchema | None = None,
        plain_schemas: dict[Side, str] | None = None,
        warn: Warn = log_notice,
    ) -> None:
        self._config = config
        self.scores = ScoreReader(config.score_field, warn) if config.score_field else None
        self._score_name = config.score_name or ""
        self._mapping = RecordMapping(config, self.scores)
        self.selection = self._mapping.selection
        self._unchanged = self.selection.unchanged.issuperset
        self._parsers = [self._parser(side, fetch, (plain_schemas or {}).get(side)) for side in Side]

        feature_sources = [config.feature_id_field, config.feature_time_field, *config.passthrough]
        usual_score = _USUAL_SCORE.fullmatch(config.score_field or "")
        if not usual_score:
            feature_sources.append(config.score_field)
        self._decode_feature = _usual_feature_decoder(config.score_field if usual_score else None)
        label_sources = [config.label_id_field, config.label_time_field, config.label_field]
        self.needs_headers = any(source and source.startswith(HEADER) for source in feature_sources + label_sources)
        """Whether `decode` reads its `headers`. If not, pass None and save fetching them."""
        self._usual = (
            config.format_of(Side.FEATURES) == "json"
            and config.features_field == "features"
            and not any(feature_sources),
            config.format_of(Side.LABELS) == "json"
            and config.label_value is None
            and label_sources == [None, None, "label"],
        )
        # Where the record itself is the label and the key says whose, the value may be in any format or none.
        self._reads_label_values = config.label_value is None or not all(
            source == KEY or source.startswith(HEADER)
            for source in (config.label_id_field or "id", config.label_time_field or KEY)
        )

    def decode_batch(self, side: Side, raw: RawBatch) -> tuple[InputBatch, RegistryUnavailable | None]:
        """Decode records of one side. If the registry fails, the batch ends there and the failure comes with it."""
        if self._usual[side] and raw.values and (batch := self._decode_usual(side, raw)) is not None:
            return InputBatch.of_one_side(batch), None
        records: list[Input] = []
        try:
            for record in map(self.decode, repeat(side), *raw):
                records.append(record)
        except RegistryUnavailable as failure:
            return InputBatch.of(records), failure
        return InputBatch.of(records), None

    def _decode_usual(self, side: Side, raw: RawBatch) -> FeatureBatch | LabelBatch | None:
        """The whole batch a column at a time, if `decode` would take the short way for each of its records."""
        keys, values, _, offsets, timestamps = raw
        if not all(values) or _longest(values) > _SMALL_BYTES or _longest(keys) > MAX_ID_BYTES:
            return None
        with suppress(DecodeError, UnicodeDecodeError):
            parsed = list(map(_decode_label if side else self._decode_feature, filter(None, values)))
            ids = list(map(_usual_id, column_of(parsed, "id"), keys))
            if not all(ids):
                return None
            if side:
                return LabelBatch(ids, list(map(str, column_of(parsed, "label"))), keys, offsets, timestamps, values)
            features = column_of(parsed, "features")
            found = list(map(self._take_score, parsed)) if self.scores else []
            if all(map(self._unchanged, features)):
                scores: list[float | None] = list(map(self.scores, found)) if self.scores else [None] * len(ids)
                return FeatureBatch(ids, features, keys, offsets, timestamps, [None] * len(ids), scores)
        return None

    def _take_score(self, usual: Any) -> object:
        """The value of `score_field` in a record of our own shape, which is left without it among its features."""
        among_features = usual.features.pop(self._score_name, None)
        return among_features if usual.score is None else usual.score

    def decode(
        self, side: Side, key: bytes | None, value: bytes | None, headers: Headers | None, offset: int, timestamp: int
    ) -> Input:
        """Decode one record. Bad data gives a `Rejection`. Only `RegistryUnavailable` is raised: try again later."""
        if value is None:
            return Tombstone(side, offset)
        if self._usual[side] and len(value) <= _SMALL_BYTES and (key is None or len(key) <= MAX_ID_BYTES):
            try:
                usual = _decode_label(value) if side else self._decode_feature(value)
                if record_id := _usual_id(usual.id, key):
                    if isinstance(usual, _UsualLabel):
                        return Label(record_id, str(usual.label), key, offset, timestamp, value)
                    found = self._take_score(usual) if self.scores else None
                    if self._unchanged(usual.features):
                        score = self.scores(found) if self.scores else None
                        return Feature(record_id, usual.features, key, offset, timestamp, None, score)
            except (DecodeError, UnicodeDecodeError):
                pass
        try:
            for part, data, limit in (("key", key or b"", MAX_KEY_BYTES), ("value", value, MAX_RECORD_BYTES)):
                if len(data) > limit:
                    raise BadRecord(Reason.TOO_LARGE, f"the {part} has {len(data):,} bytes; the limit is {limit:,}")
            if side == Side.FEATURES:
                return self._mapping.feature(self._parse(side, value), key, headers, offset, timestamp)
            document = self._parse(side, value) if self._reads_label_values else {}
            return self._mapping.label(document, key, value, headers, offset, timestamp)
        except BadRecord as bad:
            return Rejection(side, bad.reason, bad.detail, key, value, offset)

    def _parse(self, side: Side, value: bytes) -> object:
        try:
            return self._parsers[side](value)
        except BadRecord as bad:
            raise self._explain(bad, side, value) from None

    def _explain(self, bad: BadRecord, side: Side, value: bytes) -> BadRecord:
        """Names the likely cause when a value looks like another format than the one that is set."""
        expected, setting = self._config.format_of(side), f"format or {INPUT_SCHEMAS[side]}_format"
        if bad.reason != Reason.UNDECODABLE or expected == "registry":
            return bad
        if (schema_id := framed_id(value)) and schema_id < 2**24:
            return BadRecord(
                Reason.WRONG_FRAMING,
                f"the value looks Confluent-framed (schema id {schema_id}), not plain {expected}; "
                f"set {setting} to registry",
            )
        if expected == "avro" and value.lstrip().startswith(b"{"):
            return BadRecord(Reason.UNDECODABLE, f"the value looks like JSON, not Avro; set {setting} to json")
        if expected == "json" and value.startswith(_AVRO_STARTS):
            return BadRecord(Reason.UNDECODABLE, f"the value is binary, not JSON; if it is Avro, set {setting} to avro")
        return bad

    def _parser(self, side: Side, fetch: FetchSchema | None, schema: str | None) -> Parser:
        match self._config.format_of(side):
            case "json":
                return parse_json
            case "registry":
                return FramedParser(fetch or Registry(self._config).fetch)
            case "avro":
                try:
                    return AvroReader(schema or plain_schema(self._config, side))
                except ValueError as error:
                    source = self._config.schema_of(side) or "in the recording"
                    raise UsageError(f"The {INPUT_SCHEMAS[side]}_schema {source} is {error}.") from None


def _usual_id(id: str | int | None, key: bytes | None) -> str:
    return (key or b"").decode() if id is None else str(id)


def _longest(column: list[bytes | None]) -> int:
    return max(map(len, filter(None, column)), default=0)
