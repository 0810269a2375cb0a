"""Reads JSON in Driftwake's own shape, which msgspec parses and checks in one call.

Whatever this declines takes the general way, which gives the same result for all that this accepts.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Struct, defstruct, json

from driftwake.batches import FeatureBatch, InputBatch, LabelBatch, column_of
from driftwake.formats.config import FormatConfig
from driftwake.formats.keys import TEXT_STARTS
from driftwake.formats.limits import MAX_ID_BYTES, MAX_LABEL_BYTES
from driftwake.formats.raw_batch import RawBatch, has_added_header, longest
from driftwake.formats.score_reader import ScoreReader
from driftwake.formats.selection import Int64, Selection
from driftwake.records import Feature, Headers, Label, Side

_SMALL_BYTES = 32 * 1024
"""A record this small cannot pass a limit on counts or sizes."""
_OWN_SCORE = re.compile(r"(?!(id|features)$)[\w.-]+")
"""A `score_field` that can be one more field of this shape."""
_Id = Annotated[str, Meta(max_length=MAX_ID_BYTES // 4)]
_Class = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_BYTES // 4)]


class _OwnFeature(Struct, gc=False, forbid_unknown_fields=True):
    features: dict[str, float | Int64 | bool | str | None]
    id: _Id | Int64 | None = None


class _OwnLabel(Struct, gc=False, forbid_unknown_fields=True):
    label: _Class | Int64
    id: _Id | Int64 | None = None


def _feature_parser(score_field: str | None) -> Callable[[bytes], _OwnFeature]:
    """With a `score_field`, the result has that top-level field too, as `score`."""
    if score_field is None:
        return json.Decoder(_OwnFeature).decode
    fields = [("score", float | None, None)]
    scored: Any = defstruct("_ScoredFeature", fields, bases=(_OwnFeature,), rename={"score": score_field})
    return json.Decoder(scored).decode


class OwnJson:
    """Decodes the inputs whose settings leave that shape as it is. Each method gives None for what it declines."""

    def __init__(self, config: FormatConfig, selection: Selection, scores: ScoreReader | None) -> None:
        self._unchanged, self._scores, self._score_name = (
            selection.unchanged.issuperset,
            scores,
            config.score_name or "",
        )
        self._ids = [_id_or_key if config.key_format_of(side) in ("auto", "text") else _id for side in Side]
        own_score = config.score_field if _OWN_SCORE.fullmatch(config.score_field or "") else None
        self._parsers: list[Callable[[bytes], Any]] = [_feature_parser(own_score), json.Decoder(_OwnLabel).decode]
        self.reads = (
            config.format_of(Side.FEATURES) == "json"
            and config.features_field == "features"
            and not (config.feature_id_field or config.feature_time_field or config.passthrough)
            and (own_score is not None or not config.score_field),
            config.format_of(Side.LABELS) == "json"
            and config.label_value is None
            and (config.label_id_field, config.label_time_field, config.label_field) == (None, None, "label"),
        )
        """For each side, whether its settings are such."""

    def decode(
        self, side: Side, key: bytes | None, value: bytes, headers: Headers | None, offset: int, timestamp: int
    ) -> Feature | Label | None:
        is_small = len(value) <= _SMALL_BYTES and (key is None or len(key) <= MAX_ID_BYTES)
        if not (self.reads[side] and is_small) or (headers and has_added_header(headers)):
            return None
        with suppress(DecodeError, UnicodeDecodeError):
            parsed = self._parsers[side](value)
            if record_id := self._ids[side](parsed.id, key):
                if side:
                    return Label(record_id, str(parsed.label), key, offset, timestamp, value)
                found = self._take_score(parsed) if self._scores else None
                if self._unchanged(parsed.features):
                    score = self._scores(found) if self._scores else None
                    return Feature(record_id, parsed.features, key, offset, timestamp, None, score)
        return None

    def decode_all(self, side: Side, raw: RawBatch) -> InputBatch | None:
        """The whole batch a column at a time, if `decode` would take each of its records."""
        keys, values, headers, offsets, timestamps = raw
        if not (self.reads[side] and all(values)) or longest(values) > _SMALL_BYTES or longest(keys) > MAX_ID_BYTES:
            return None
        if any(map(has_added_header, filter(None, headers))):
            return None
        with suppress(DecodeError, UnicodeDecodeError):
            parsed = list(map(self._parsers[side], filter(None, values)))
            ids = column_of(parsed, "id")
            if set(map(type, ids)) != {str}:
                ids = list(map(self._ids[side], ids, keys))
            if not all(ids):
                return None
            if side:
                labels = list(map(str, column_of(parsed, "label")))
                return InputBatch.of_one_side(
                    LabelBatch(ids, labels, keys, offsets, timestamps, values, [False] * len(ids))
                )
            features = column_of(parsed, "features")
            found = list(map(self._take_score, parsed)) if self._scores else []
            if self._unchanged(chain.from_iterable(features)):
                scores: list[float | None] = list(map(self._scores, found)) if self._scores else [None] * len(ids)
                return InputBatch.of_one_side(
                    FeatureBatch(ids, features, keys, offsets, timestamps, [None] * len(ids), scores)
                )
        return None

    def _take_score(self, parsed: Any) -> object:
        """The value of `score_field` in a record, which is left without it among its features."""
        among_features = parsed.features.pop(self._score_name, None)
        return among_features if parsed.score is None else parsed.score


def _id_or_key(id: str | int | None, key: bytes | None) -> str:
    """Empty if the key has to be deserialized."""
    if id is None:
        return key.decode() if key and key[0] in TEXT_STARTS else ""
    return str(id)


def _id(id: str | int | None, key: bytes | None) -> str:
    return "" if id is None else str(id)
