"""Maps a decoded record of any shape to a feature or a label, by the settings."""

import re
from typing import Any

from msgspec import json

from driftwake.formats.bare_labels import holds_json
from driftwake.formats.config import KEY, KEY_FIELD, WHOLE_RECORD, FormatConfig, alternatives, in_value
from driftwake.formats.envelopes import ADDED_PREFIX, Content, column_name
from driftwake.formats.event_time import event_time
from driftwake.formats.feature_root import feature_root
from driftwake.formats.keys import KeyReader, binary_id
from driftwake.formats.limits import (
    MAX_DEAD_LETTER_BYTES,
    MAX_ESCAPED_LABEL_BYTES,
    MAX_FEATURES,
    MAX_ID_BYTES,
    MAX_LABEL_BYTES,
    MAX_NAME_BYTES,
    MAX_TIME_BYTES,
    BadRecord,
    Reason,
)
from driftwake.formats.paths import look_up
from driftwake.formats.score_reader import ScoreReader
from driftwake.formats.selection import Selection, check_size, plain_value
from driftwake.formats.sources import Sources, checked_text, is_empty, quoted
from driftwake.records import Feature, Features, Headers, Label, Side

DEBEZIUM_TIME = re.compile(r"(?:__\w*|(?:payload\.)?(?:source\.)?)ts_(ms|us|ns)")
"""The times that Debezium adds to a change event, whose names state their unit."""


def _is_outside(content: Content, path: str) -> bool:
    """Whether a path starts at a record's outermost envelope."""
    return bool(content.envelopes) and look_up(content.envelopes[0][1], path) is not None


class RecordMapping:
    """Extracts the id, time, features and label from parsed records, at the paths that the settings name.

    Raises `BadRecord` for a record that lacks one. `keys` has a reader for each side.
    """

    def __init__(self, config: FormatConfig, scores: ScoreReader | None, keys: list[KeyReader]) -> None:
        self._config, self._scores, self._keys = config, scores, keys
        self._ids = [alternatives(config.id_field_of(side)) for side in Side]
        self._times = [alternatives(config.feature_time_field), alternatives(config.label_time_field)]
        self._labels = alternatives(config.label_field)
        self._score_sources = list(zip(alternatives(config.score_field), config.score_names, strict=True))
        self._labels_have_schema = config.format_of(Side.LABELS) != "json"
        prefix = "" if config.features_field == WHOLE_RECORD else config.features_field + "."
        reserved = [*(self._ids[Side.FEATURES] or ["id"]), *self._times[Side.FEATURES]]
        self.selection = Selection(config, [path.removeprefix(prefix) for path in reserved if path.startswith(prefix)])
        self._patterns: tuple[str, ...] = (*config.include, *config.exclude, *config.categorical)
        self._patterns += tuple(path for path in self._ids[Side.FEATURES] if column_name(path) != path)
        # In an envelope, the path of the features and that of the id may start at different levels.
        columns = {path: column_name(path.removeprefix(KEY_FIELD)) for path in reserved}
        self._reserved_columns = {path: name for path, name in columns.items() if name not in config.include}
        self._score_columns = [column_name(source) for source, _ in self._score_sources]
        self._pairs_with_field = [config.id_field_of(Side(1 - side)) not in (None, KEY) for side in Side]

    def feature(
        self, content: Content, key: bytes | None, headers: Headers | None, offset: int, timestamp: int
    ) -> Feature:
        """The feature in a parsed record. `timestamp` is Kafka's, in milliseconds, and is used if no field is set."""
        config, sources = self._config, Sources(content, key, headers, self._keys[Side.FEATURES])
        fields, outside = self._fields(sources)
        record_id = self._id(Side.FEATURES, sources, outside)
        if config.feature_time_field is not None:
            timestamp = self._time(Side.FEATURES, sources)
        features = self._without_metadata(self.selection(fields), fields, sources, outside)
        passthrough = self._passthrough(sources, fields) if config.passthrough else None
        check_size(features, passthrough)
        score = self._scores(self._score(sources, fields)) if self._scores else None
        return Feature(record_id, features, key, offset, timestamp, passthrough, score)

    def label(
        self, content: Content, key: bytes | None, value: bytes, headers: Headers | None, offset: int, timestamp: int
    ) -> Label:
        """The label in a parsed record. `value` is the record's bytes, kept in case it becomes a dead letter."""
        config, sources = self._config, Sources(content, key, headers, self._keys[Side.LABELS])
        record_id = self._id(Side.LABELS, sources, self._label_is_outside(sources))
        label = self._class(sources) if config.label_value is None else config.label_value
        if config.label_time_field is not None:
            timestamp = self._time(Side.LABELS, sources)
        # One byte more than a dead letter keeps, so that it is still marked as truncated.
        kept = value[: MAX_DEAD_LETTER_BYTES + 1]
        return Label(record_id, label, key, offset, timestamp, kept, content.operation == "snapshot")

    def _fields(self, sources: Sources) -> tuple[dict[str, Any], bool]:
        """The fields from which features are selected, and whether their path starts at an envelope."""
        config, content = self._config, sources.content
        if config.features_field == WHOLE_RECORD:
            fields = feature_root(content, self._patterns)
            outside = fields is not content.row
        else:
            fields = look_up(content.fields, config.features_field)
            outside = _is_outside(content, config.features_field)
        if isinstance(fields, list):
            fields = {str(index): item for index, item in enumerate(fields)}
        if not isinstance(fields, dict):
            found = sources.describe((config.features_field,), nested=True)
            raise BadRecord(
                Reason.MISSING_FEATURES,
                f"no object at {config.features_field!r} ({found}); set features_field, to '.' for the whole record",
            )
        return fields, outside

    def _label_is_outside(self, sources: Sources) -> bool:
        if not sources.content.envelopes:
            return False
        source = self._labels[0] if len(self._labels) == 1 else sources.first(self._labels)[0]
        return self._config.label_value is not None or not in_value(source) or _is_outside(sources.content, source)

    def _class(self, sources: Sources) -> str:
        source, row = self._config.label_field, sources.content.row
        is_bare = not (isinstance(row, dict) or row is None or isinstance(row, list))
        # In plain JSON, only the setting tells a bare label from a stray value. Any other format has a schema for that.
        if is_bare and source == "label" and (sources.content.envelopes or self._labels_have_schema):
            source = WHOLE_RECORD
        found = row if source == WHOLE_RECORD else sources.first(self._labels)[1]
        if is_empty(found):
            if source == WHOLE_RECORD:
                raise BadRecord(Reason.MISSING_LABEL, "the value is empty, null or NaN")
            advice = "to '.' if the value is the label itself" if is_bare else "or label_value"
            detail = f"no label at {quoted(self._labels)} ({sources.describe(self._labels)}); set label_field, {advice}"
            raise BadRecord(Reason.MISSING_LABEL, detail)
        if source == WHOLE_RECORD and (not is_bare or holds_json(found)):
            raise BadRecord(Reason.BAD_LABEL, "the value is a record, or the JSON of one, and not a bare label")
        label = checked_text(found, "label", MAX_LABEL_BYTES, Reason.BAD_LABEL)
        if 6 * len(label) > MAX_ESCAPED_LABEL_BYTES and len(json.encode(label)) - 2 > MAX_ESCAPED_LABEL_BYTES:
            raise BadRecord(Reason.BAD_LABEL, f"the label is longer than {MAX_ESCAPED_LABEL_BYTES} bytes in JSON")
        return label

    def _id(self, side: Side, sources: Sources, outside: bool) -> str:
        """With `outside`, the other paths start at an envelope. If that has no `id`, the key precedes the row's.

        A key in JSON is parsed where it must equal a field: the other input's id is set to one, or envelopes are read
        by their rows. Anywhere else its text pairs as well, and consumers know their predictions by that.
        """
        named, content = self._ids[side], sources.content
        by_rows = not outside or (side == Side.LABELS and self._config.features_field == WHOLE_RECORD)
        parse = self._pairs_with_field[side] or (by_rows and bool(content.envelopes))
        if not named:
            found = sources.key_id(parse) if outside and not _is_outside(content, "id") else None
            if found in (None, "", b""):
                found = sources.find("id")
            if found in (None, ""):
                found = sources.key_id(parse)
        for source in named:
            if not is_empty(found := sources.key_id(parse) if source == KEY else sources.find(source)):
                break
        if found in (None, "", b""):
            where = quoted(named) or "'id' and no key"
            setting = ("feature_id_field", "label_id_field")[side]
            raise BadRecord(
                Reason.MISSING_ID, f"no id at {where} ({sources.describe(named or ('id',))}); see {setting}"
            )
        return checked_text(binary_id(found) if isinstance(found, bytes) else found, "id", MAX_ID_BYTES, Reason.BAD_ID)

    def _score(self, sources: Sources, fields: object) -> object:
        for source, name in self._score_sources:
            found = sources.find(source)
            if not is_empty(found := look_up(fields, name) if found is None else found):
                return found
        return None

    def _time(self, side: Side, sources: Sources) -> int:
        named, unit = self._times[side], self._config.event_time_unit
        source, found = sources.first(named)
        if found is None:
            raise BadRecord(Reason.BAD_TIME, f"no time at {quoted(named)} ({sources.describe(named)})")
        stated = DEBEZIUM_TIME.fullmatch(source) if sources.content.operation else None
        return event_time(
            found, checked_text(found, "time", MAX_TIME_BYTES, Reason.BAD_TIME), stated[1] if stated else unit
        )

    def _without_metadata(self, features: Features, fields: object, sources: Sources, outside: bool) -> Features:
        """A row's features without its id, time and score, and the fields that Debezium added in flattening it."""
        content = sources.content
        if fields is not content.row or not (content.envelopes or content.operation):
            return features
        for name in self._score_columns:
            features.pop(name, None)
        for path, name in self._reserved_columns.items():
            # From outside, such a column is not the source but has its name. The selection leaves out one that is.
            is_key = path == "id" and sources.key and self._config.feature_id_field is None
            if not (outside and (is_key or _is_outside(content, path))):
                features.pop(name, None)
        if not content.is_flattened:
            return features
        include = self._config.include
        return {name: value for name, value in features.items() if not name.startswith(ADDED_PREFIX) or name in include}

    def _passthrough(self, sources: Sources, fields: object) -> Features:
        passed: Features = {}
        for source in self._config.passthrough:
            found = sources.find(source)
            _flatten_into(look_up(fields, source) if found is None else found, source, passed)
        return passed


def _flatten_into(value: object, name: str, passed: Features) -> None:
    if isinstance(value, dict | list):
        for field, item in value.items() if isinstance(value, dict) else enumerate(value):
            _flatten_into(item, f"{name}.{field}", passed)
            if len(passed) > MAX_FEATURES or len(name) > MAX_NAME_BYTES:
                raise BadRecord(Reason.TOO_LARGE, "the passed-through fields are past the limits for features")
    else:
        passed[name] = value.decode(errors="backslashreplace") if isinstance(value, bytes) else plain_value(value)
