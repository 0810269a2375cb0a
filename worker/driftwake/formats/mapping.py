"""Maps a decoded record of any shape to a feature or a label, by the settings."""

import re
from datetime import UTC, datetime, timedelta
from math import isfinite
from typing import Any

from driftwake.formats.avro import EpochMillis
from driftwake.formats.config import HEADER, KEY, WHOLE_RECORD, FormatConfig
from driftwake.formats.limits import (
    MAX_DEAD_LETTER_BYTES,
    MAX_FEATURES,
    MAX_ID_BYTES,
    MAX_LABEL_BYTES,
    MAX_NAME_BYTES,
    BadRecord,
    Reason,
)
from driftwake.formats.score_reader import ScoreReader
from driftwake.formats.selection import Selection, check_size, plain_value
from driftwake.records import Feature, Features, Headers, Label, as_text

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIMESTAMP_LIMIT = 253_402_300_800_000  # the year 10000
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]+)?")


def look_up(document: object, path: str) -> Any:
    """The value at a dotted path, or None. A name may itself hold dots.

    >>> look_up({"a": [{"b.c": 1}]}, "a.0.b.c")
    1
    """
    if isinstance(document, list):
        head, dot, rest = path.partition(".")
        item = document[int(head)] if head.isdecimal() and int(head) < len(document) else None
        return look_up(item, rest) if dot else item
    if not isinstance(document, dict):
        return None
    if path in document:
        return document[path]
    cut = -1
    while (cut := path.find(".", cut + 1)) >= 0:
        if path[:cut] in document:
            return look_up(document[path[:cut]], path[cut + 1 :])
    return None


def _find(source: str, document: object, key: bytes | None, headers: Headers | None) -> Any:
    if source == KEY:
        return key
    if source.startswith(HEADER):
        return dict(headers or ()).get(source.removeprefix(HEADER))
    return look_up(document, source)


def _text(value: object, what: str, limit: int, reason: Reason) -> str:
    """An id or a class as the text by which it is compared."""
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise BadRecord(reason, f"the {what} is not UTF-8 text") from None
    if not isinstance(value, str | int | float) or (isinstance(value, float) and not isfinite(value)):
        raise BadRecord(reason, f"the {what} is not text, a finite number or a boolean")
    text = value if isinstance(value, str) else as_text(value)
    if len(text.encode()) > limit:
        raise BadRecord(reason, f"the {what} is longer than {limit:,} bytes")
    return text


def _list_fields(document: object) -> str:
    if not isinstance(document, dict):
        return "the record is not an object"
    return f"the record's fields are {[name[:40] for name in list(document)[:12]]}"


class RecordMapping:
    """Extracts the id, time, features and label from parsed records, at the paths that the settings name.

    Raises `BadRecord` for a record that lacks one.
    """

    def __init__(self, config: FormatConfig, scores: ScoreReader | None) -> None:
        self._config, self._scores = config, scores
        self._score_source, self._score_name = config.score_field or "", config.score_name or ""
        prefix = "" if config.features_field == WHOLE_RECORD else config.features_field + "."
        reserved = (config.feature_id_field or "id", config.feature_time_field)
        self.selection = Selection(
            config, [path.removeprefix(prefix) for path in reserved if path and path.startswith(prefix)]
        )

    def feature(
        self, document: object, key: bytes | None, headers: Headers | None, offset: int, timestamp: int
    ) -> Feature:
        """The feature in a parsed record. `timestamp` is Kafka's, in milliseconds, and is used if no field is set."""
        config = self._config
        fields = document if config.features_field == WHOLE_RECORD else look_up(document, config.features_field)
        if isinstance(fields, list):
            fields = {str(index): item for index, item in enumerate(fields)}
        if not isinstance(fields, dict):
            raise BadRecord(
                Reason.MISSING_FEATURES,
                f"no object at {config.features_field!r} ({_list_fields(document)}); "
                "set features_field, to '.' for the whole record",
            )
        record_id = self._id(config.feature_id_field, "feature_id_field", document, key, headers)
        if config.feature_time_field is not None:
            timestamp = self._time(config.feature_time_field, document, key, headers)
        features = self.selection(fields)
        passthrough = self._passthrough(document, fields, key, headers) if config.passthrough else None
        check_size(features, passthrough)
        score = None
        if self._scores:
            found = _find(self._score_source, document, key, headers)
            score = self._scores(look_up(fields, self._score_name) if found is None else found)
        return Feature(record_id, features, key, offset, timestamp, passthrough, score)

    def label(
        self, document: object, key: bytes | None, value: bytes, headers: Headers | None, offset: int, timestamp: int
    ) -> Label:
        """The label in a parsed record. `value` is the record's bytes, kept in case it becomes a dead letter."""
        config = self._config
        record_id = self._id(config.label_id_field, "label_id_field", document, key, headers)
        label = config.label_value
        if label is None:
            found = _find(config.label_field, document, key, headers)
            if found in (None, "", b"") or found != found:  # NaN is how a data frame writes an empty cell
                raise BadRecord(
                    Reason.MISSING_LABEL,
                    f"no label at {config.label_field!r} ({_list_fields(document)}); set label_field, or label_value",
                )
            label = _text(found, "label", MAX_LABEL_BYTES, Reason.BAD_LABEL)
        if config.label_time_field is not None:
            timestamp = self._time(config.label_time_field, document, key, headers)
        # One byte more than a dead letter keeps, so that it is still marked as truncated.
        return Label(record_id, label, key, offset, timestamp, value[: MAX_DEAD_LETTER_BYTES + 1])

    def _id(
        self, source: str | None, setting: str, document: object, key: bytes | None, headers: Headers | None
    ) -> str:
        found = _find(source or "id", document, key, headers)
        if source is None and found in (None, ""):
            found = key
        if found in (None, "", b""):
            where = repr(source) if source else "'id' and no key"
            raise BadRecord(Reason.MISSING_ID, f"no id at {where} ({_list_fields(document)}); see {setting}")
        return _text(found, "id", MAX_ID_BYTES, Reason.BAD_ID)

    def _time(self, source: str, document: object, key: bytes | None, headers: Headers | None) -> int:
        found = _find(source, document, key, headers)
        if found is None:
            raise BadRecord(Reason.BAD_TIME, f"no time at {source!r} ({_list_fields(document)})")
        text = _text(found, "time", 64, Reason.BAD_TIME)
        unit = _NANOSECONDS[self._config.event_time_unit]
        if isinstance(found, EpochMillis):
            milliseconds = int(found)
        elif number := _NUMBER.fullmatch(text):
            milliseconds = round(float(text) * unit / 10**6) if number[1] else int(text) * unit // 10**6
        else:
            try:
                parsed = datetime.fromisoformat(text)
            except ValueError:
                raise BadRecord(Reason.BAD_TIME, f"the time {text!r} is neither ISO 8601 nor a number") from None
            milliseconds = (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
        if not 0 <= milliseconds < _TIMESTAMP_LIMIT:
            raise BadRecord(Reason.BAD_TIME, f"the time {text} is not between 1970 and 9999; see event_time_unit")
        return milliseconds

    def _passthrough(self, document: object, fields: object, key: bytes | None, headers: Headers | None) -> Features:
        passed: Features = {}
        for source in self._config.passthrough:
            found = _find(source, document, key, headers)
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
