"""Maps a batch of parsed records a column at a time, to the same features and labels as `mapping.py` gives."""

from itertools import repeat
from math import isnan
from operator import itemgetter
from typing import Any

from msgspec import msgpack

from driftwake.batches import FeatureBatch, LabelBatch, column_of, to_dicts
from driftwake.formats.config import KEY, WHOLE_RECORD, in_value
from driftwake.formats.envelopes import Content
from driftwake.formats.event_time import event_time
from driftwake.formats.framing import id_header
from driftwake.formats.keys import TEXT_STARTS
from driftwake.formats.limits import MAX_ESCAPED_LABEL_BYTES, MAX_FEATURE_BYTES, MAX_ID_BYTES, MAX_TIME_BYTES
from driftwake.formats.mapping import DEBEZIUM_TIME, RecordMapping
from driftwake.formats.paths import look_up_all
from driftwake.formats.raw_batch import RawBatch
from driftwake.formats.selection import check_size, plain_value
from driftwake.formats.sources import Sources
from driftwake.records import Features, Side, as_text


class BatchMapping(RecordMapping):
    """Takes each part, such as the id, as a column if all records have a plain value at its first source.

    Otherwise that part is taken record by record. One bad record raises `BadRecord`, before any score is counted.
    """

    def features(self, contents: list[Content], raw: RawBatch) -> FeatureBatch:
        """`contents` are the parsed values of `raw`."""
        config, size = self._config, len(contents)
        sources, documents = self._sources(Side.FEATURES, contents, raw), column_of(contents, "fields")
        fields = documents if config.features_field == WHOLE_RECORD else look_up_all(documents, config.features_field)
        has_envelopes, outside = any(column_of(contents, "envelopes")), [False] * size
        if has_envelopes or _types(fields) != {dict}:
            fields, outside = map(list, zip(*map(self._fields, sources), strict=True))
        ids = self._all_ids(Side.FEATURES, documents, sources, outside, raw)
        timestamps = self._all_times(Side.FEATURES, documents, sources, raw)
        features = self.selection.select_all(fields)
        if has_envelopes or any(column_of(contents, "operation")):
            features = list(map(self._without_metadata, features, fields, sources, outside))
        passthrough = self._all_passthrough(documents, sources, fields)
        # MessagePack is quicker to write than JSON, which takes at most six times its bytes.
        if 6 * max(map(len, map(msgpack.encode, zip(features, passthrough, strict=True)))) > MAX_FEATURE_BYTES:
            for one in zip(features, passthrough, strict=True):
                check_size(*one)
        scores: list[float | None] = [None] * size
        if self._scores:
            found = _column(documents, self._score_sources[0][0])
            if _types(found) != {float} or any(map(isnan, found)):
                found = list(map(self._score, sources, fields))
            scores = list(map(self._scores, found))
        return FeatureBatch(ids, features, raw.keys, raw.offsets, timestamps, passthrough, scores)

    def labels(self, contents: list[Content], raw: RawBatch) -> LabelBatch:
        """`contents` are the parsed values of `raw`, none of which is too long for a dead letter."""
        config, size = self._config, len(contents)
        sources, documents = self._sources(Side.LABELS, contents, raw), column_of(contents, "fields")
        has_envelopes = any(column_of(contents, "envelopes"))
        outside = list(map(self._label_is_outside, sources)) if has_envelopes else [False] * size
        ids = self._all_ids(Side.LABELS, documents, sources, outside, raw)
        labels = None if config.label_value is None else [config.label_value] * size
        if not labels and config.label_field != WHOLE_RECORD and _types(column_of(contents, "row")) == {dict}:
            labels = _texts(_column(documents, self._labels[0]), MAX_ESCAPED_LABEL_BYTES // 6)
        labels = labels or list(map(self._class, sources))
        timestamps = self._all_times(Side.LABELS, documents, sources, raw)
        from_snapshot = [content.operation == "snapshot" for content in contents]
        return LabelBatch(ids, labels, raw.keys, raw.offsets, timestamps, raw.values, from_snapshot)

    def _sources(self, side: Side, contents: list[Content], raw: RawBatch) -> list[Sources]:
        return list(map(Sources, contents, raw.keys, raw.headers, repeat(self._keys[side])))

    def _all_ids(
        self, side: Side, documents: list[Any], sources: list[Sources], outside: list[bool], raw: RawBatch
    ) -> list[str]:
        named, found = self._ids[side], []
        if named or not any(outside):
            found = _column(documents, named[0] if named else "id")
            by_key = named[0] == KEY if named else found.count(None) == len(found)
            if by_key and self._config.key_format_of(side) in ("auto", "text") and _has_text_keys(raw):
                found = list(map(bytes.decode, filter(None, raw.keys)))
        return _texts(found, MAX_ID_BYTES) or list(map(self._id, repeat(side), sources, outside))

    def _all_times(self, side: Side, documents: list[Any], sources: list[Sources], raw: RawBatch) -> list[int]:
        if not (named := self._times[side]):
            return raw.timestamps
        found = [] if DEBEZIUM_TIME.fullmatch(named[0]) else _column(documents, named[0])
        if texts := _texts(found, MAX_TIME_BYTES):
            return list(map(event_time, found, texts, repeat(self._config.event_time_unit)))
        return list(map(self._time, repeat(side), sources))

    def _all_passthrough(
        self, documents: list[Any], sources: list[Sources], fields: list[Any]
    ) -> list[Features | None]:
        if not (names := self._config.passthrough):
            return [None] * len(documents)
        columns = [_column(documents, name) for name in names]
        if all(column and _types(column) <= {str, int, float, bool} for column in columns):
            return [*to_dicts(names, [map(plain_value, column) for column in columns], len(documents))]
        return list(map(self._passthrough, sources, fields))


def _column(documents: list[Any], source: str) -> list[Any]:
    """What each record's value holds at a source. Empty for a source in the key or the headers."""
    return look_up_all(documents, source) if in_value(source) else []


def _types(column: list[Any]) -> set[type]:
    return set(map(type, column))


def _texts(column: list[Any], limit: int) -> list[str] | None:
    """The column as text, if it holds only integers, only booleans, or only ASCII of 1 to `limit` characters."""
    types = _types(column)
    if len(types) != 1 or not issubclass(kind := types.pop(), str | int):
        return None
    texts = column if kind is str else list(map(as_text if kind is bool else str, column))
    return texts if all(texts) and max(map(len, texts)) <= limit and "".join(texts).isascii() else None


def _has_text_keys(raw: RawBatch) -> bool:
    keys = list(filter(None, raw.keys))
    return (
        len(keys) == len(raw.keys)
        and TEXT_STARTS.issuperset(map(itemgetter(0), keys))
        and b"".join(keys).isascii()
        and not any(id_header(headers, "key") for headers in filter(None, raw.headers))
    )
