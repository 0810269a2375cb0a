"""Deserialization: from Kafka records to the input of a task."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from msgspec import DecodeError, Meta, Struct, defstruct, json

from driftwake.batches import FeatureBatch, InputBatch, LabelBatch, column_of
from driftwake.errors import DriftwakeError
from driftwake.formats.change_filter import ChangeFilter
from driftwake.formats.config import HEADER, FormatConfig, alternatives, in_value
from driftwake.formats.envelopes import ADDED_PREFIX, open_envelopes
from driftwake.formats.keys import TEXT_STARTS, KeyReader
from driftwake.formats.limits import (
    MAX_ID_BYTES,
    MAX_KEY_BYTES,
    MAX_LABEL_BYTES,
    MAX_RECORD_BYTES,
    BadRecord,
    Reason,
)
from driftwake.formats.look_ahead import look_ahead
from driftwake.formats.mapping import RecordMapping
from driftwake.formats.parsing import FetchSchema, FramedParser
from driftwake.formats.registry import Registry, RegistryUnavailable
from driftwake.formats.registry_errors import SchemaWithheld
from driftwake.formats.score_reader import ScoreReader, Warn, log_notice
from driftwake.formats.values import ValueReader
from driftwake.records import Feature, Headers, Input, Label, Rejection, Side, SkippedChange, Tombstone

__all__ = ["Decoder", "RawBatch", "RegistryUnavailable"]

UNFORESEEN = "reading the record raised"
"""Starts the detail of a rejection for which there is no check."""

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

    `topics` are the inputs' names, by which the registry tells whose schema an id means.
    `fetch` and `plain_schemas` take the place of the registry and of schema files, for a recording. `warn` takes the
    warnings about scores and change events.
    """

    def __init__(
        self,
        config: FormatConfig,
        topics: tuple[str, str] | None = None,
        *,
        fetch: FetchSchema | None = None,
        plain_schemas: dict[Side, str] | None = None,
        warn: Warn = log_notice,
    ) -> None:
        self.scores = ScoreReader(config.score_field, warn) if config.score_field else None
        self._score_name = config.score_name or ""
        if fetch is None and config.uses_registry:
            fetch = Registry(config).fetch
        self._fetch = fetch
        self._values, keys = [], []
        for side, topic in zip(Side, topics or (None, None), strict=True):
            self._values.append(ValueReader(config, side, topic, fetch, (plain_schemas or {}).get(side)))
            framed = FramedParser(fetch, topic, "key") if fetch else None
            keys.append(KeyReader(config.key_format_of(side), config.key_setting_of(side), framed))
        self._mapping = RecordMapping(config, self.scores, keys)
        self.changes = ChangeFilter(config, warn)
        self.selection = self._mapping.selection
        self._unchanged = self.selection.unchanged.issuperset
        self._usual_ids = [_usual_id if config.key_format_of(side) in ("auto", "text") else _own_id for side in Side]

        feature_sources = [config.feature_id_field, config.feature_time_field, *config.passthrough]
        usual_score = _USUAL_SCORE.fullmatch(config.score_field or "")
        if not usual_score:
            feature_sources.append(config.score_field)
        self._decode_feature = _usual_feature_decoder(config.score_field if usual_score else None)
        label_sources = [config.label_id_field, config.label_time_field, config.label_field]
        self._usual = (
            config.format_of(Side.FEATURES) == "json"
            and config.features_field == "features"
            and not any(feature_sources),
            config.format_of(Side.LABELS) == "json"
            and config.label_value is None
            and label_sources == [None, None, "label"],
        )
        # Where the record itself is the label and the key says whose, the value may be in any format or none.
        self._reads_label_values = config.label_value is None or any(
            map(in_value, alternatives(config.label_id_field or "id") + alternatives(config.label_time_field))
        )
        self.needs_headers = (
            fetch is not None
            or any(source.startswith(HEADER) for one in feature_sources + label_sources for source in alternatives(one))
            # A flattened change event may have its operation in a header.
            or not all(usual or values.is_own_avro for usual, values in zip(self._usual, self._values, strict=True))
            or config.label_value is not None
            or "label_operations" in config.model_fields_set
        )
        """Whether `decode` reads its `headers`. If not, pass None and save fetching them."""

    def decode_batch(self, side: Side, raw: RawBatch) -> tuple[InputBatch, RegistryUnavailable | None]:
        """Decode records of one side. If the registry fails, the batch ends there and the failure comes with it."""
        if self._usual[side] and raw.values and (batch := self._decode_usual(side, raw)) is not None:
            return InputBatch.of_one_side(batch), None
        records: list[Input] = []
        try:
            for row in zip(*raw, strict=True):
                try:
                    records.append(self.decode(side, *row))
                except SchemaWithheld as withheld:
                    others = zip(raw.keys, raw.values, raw.headers, strict=True)
                    if not (self._fetch and look_ahead(self._fetch, withheld.subject, others)):
                        raise
                    records.append(self.decode(side, *row))
        except RegistryUnavailable as failure:
            return InputBatch.of(records), failure
        return InputBatch.of(records), None

    def _decode_usual(self, side: Side, raw: RawBatch) -> FeatureBatch | LabelBatch | None:
        """The whole batch a column at a time, if `decode` would take the short way for each of its records."""
        keys, values, headers, offsets, timestamps = raw
        if not all(values) or _longest(values) > _SMALL_BYTES or _longest(keys) > MAX_ID_BYTES:
            return None
        if self.needs_headers and any(map(_has_added_header, filter(None, headers))):
            return None
        with suppress(DecodeError, UnicodeDecodeError):
            parsed = list(map(_decode_label if side else self._decode_feature, filter(None, values)))
            ids = list(map(self._usual_ids[side], column_of(parsed, "id"), keys))
            if not all(ids):
                return None
            if side:
                labels = list(map(str, column_of(parsed, "label")))
                return LabelBatch(ids, labels, keys, offsets, timestamps, values, [False] * len(ids))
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
        if not self.needs_headers:
            headers = None  # as in the worker, which does not fetch them
        is_small = len(value) <= _SMALL_BYTES and (key is None or len(key) <= MAX_ID_BYTES)
        if self._usual[side] and is_small and not (headers and _has_added_header(headers)):
            try:
                usual = _decode_label(value) if side else self._decode_feature(value)
                if record_id := self._usual_ids[side](usual.id, key):
                    if isinstance(usual, _UsualLabel):
                        return Label(record_id, str(usual.label), key, offset, timestamp, value)
                    found = self._take_score(usual) if self.scores else None
                    if self._unchanged(usual.features):
                        score = self.scores(found) if self.scores else None
                        return Feature(record_id, usual.features, key, offset, timestamp, None, score)
            except (DecodeError, UnicodeDecodeError):
                pass
        try:
            return self._decode_any(side, key, value, headers, offset, timestamp)
        except BadRecord as bad:
            return Rejection(side, bad.reason, bad.detail, key, value, offset)
        except (DriftwakeError, MemoryError):
            raise
        except Exception as error:  # The same record would raise it again at every restart.
            return Rejection(side, Reason.UNDECODABLE.value, f"{UNFORESEEN} {error!r:.200}", key, value, offset)

    def _decode_any(
        self, side: Side, key: bytes | None, value: bytes, headers: Headers | None, offset: int, timestamp: int
    ) -> Input:
        if len(value) > MAX_RECORD_BYTES or (key and len(key) > MAX_KEY_BYTES):
            raise _too_large(key, value)
        values = self._values[side]
        if side and not self._reads_label_values:
            content = values.peek(value, headers)
        else:
            content = open_envelopes(values(value, headers), headers)
        if content.operation is not None:
            if kind := self.changes.skip(side, content):
                return SkippedChange(side, offset, kind)
        elif content.envelopes and content.row is None:  # as older releases of Connect write a tombstone
            return Tombstone(side, offset)
        if side:
            return self._mapping.label(content, key, value, headers, offset, timestamp)
        feature = self._mapping.feature(content, key, headers, offset, timestamp)
        if content.operation is not None:
            self.changes.warn_of_decimals(feature.features)
        return feature


def _usual_id(id: str | int | None, key: bytes | None) -> str:
    """Empty if the key has to be deserialized."""
    if id is None:
        return key.decode() if key and key[0] in TEXT_STARTS else ""
    return str(id)


def _own_id(id: str | int | None, key: bytes | None) -> str:
    return "" if id is None else str(id)


def _has_added_header(headers: Headers | None) -> bool:
    """Whether a serializer or Debezium may have said in a header how to read the record."""
    return any(name.startswith(ADDED_PREFIX) for name, _ in headers or ())


def _too_large(key: bytes | None, value: bytes) -> BadRecord:
    in_key = len(key or b"") > MAX_KEY_BYTES
    part, size, limit = ("key", len(key or b""), MAX_KEY_BYTES) if in_key else ("value", len(value), MAX_RECORD_BYTES)
    return BadRecord(Reason.TOO_LARGE, f"the {part} has {size:,} bytes; the limit is {limit:,}")


def _longest(column: list[bytes | None]) -> int:
    return max(map(len, filter(None, column)), default=0)
