"""Finds the row in a record that Kafka Connect or Debezium has wrapped, and the operation that wrote it."""

from itertools import chain, repeat
from operator import contains
from types import NoneType
from typing import Any

from msgspec import Struct

from driftwake.formats.connect_json import is_envelope, payload_of
from driftwake.formats.connect_types import variable_scale_decimal
from driftwake.formats.paths import look_up_all
from driftwake.records import Headers

ADDED_PREFIX = "__"
"""Of the fields and headers that Debezium's `ExtractNewRecordState` adds to a row."""
UNSTATED = "unstated"
"""The operation of a flattened row that says only that it is no delete."""
UNAVAILABLE = "__debezium_unavailable_value"
"""Stands in an update for a large column that has not changed, and that the database's log leaves out."""

_OPERATIONS = {"c": "create", "r": "snapshot", "u": "update", "d": "delete", "t": "truncate", "m": "message"}
_IN_SNAPSHOT = True, "true", "first", "last", "first_in_data_collection", "last_in_data_collection", "incremental"
_EVENT_FIELDS = frozenset(("before", "after", "source", "op", "ts_ms", "ts_us", "ts_ns", "transaction", "message"))
_MONGODB_FIELDS = "patch", "filter", "updateDescription"
_SIGNS = frozenset(("op", "payload", "__op", "__deleted"))
"""A record with none of these fields is no envelope or change event, unless a header says so."""
_PREFIXES = "payload.", "after."


class Content(Struct, gc=False):
    """A record's parsed value, with its envelopes opened."""

    row: Any
    """The innermost part. In a record with no envelope, that is the whole value."""
    fields: Any
    """What a path is looked up in: the fields of the row and of each envelope. Of equal names, the outermost wins."""
    envelopes: tuple[tuple[str, dict[str, Any]], ...] = ()
    """From the outermost. Each comes with the start of a path from it into the row, such as `payload.after.`."""
    operation: str | None = None
    """Of a change event, flattened or not. None for any other record."""
    before: Any = None
    """The row before an update, if the database gives it."""

    @property
    def is_flattened(self) -> bool:
        """Whether this is a change event whose row holds the fields that `ExtractNewRecordState` adds."""
        return self.operation is not None and not (self.envelopes and self.envelopes[-1][0] == "after.")


def open_envelopes(document: object, headers: Headers | None) -> Content:
    """The content of a parsed value. Raises `BadRecord`."""
    content = Content(document, document)
    if not isinstance(document, dict):
        if headers:  # Connect's `ExtractField` can leave one column of a flattened row.
            content.operation = _flattened_operation({}, headers)
        return content
    if not headers and document.keys().isdisjoint(_SIGNS):
        return content
    if is_envelope(document):
        content.row = document["payload"] = payload_of(document)
        content.envelopes = (("payload.", document),)
    if isinstance(event := content.row, dict):
        if _is_change_event(event):
            source = event.get("source")
            content.operation = _operation(event["op"], source.get("snapshot") if isinstance(source, dict) else None)
            content.row, content.before = event.get("after"), event.get("before")
            content.envelopes = (*((path + "after.", outer) for path, outer in content.envelopes), ("after.", event))
        else:
            content.operation = _flattened_operation(event, headers)
    if content.operation is not None:
        _convert_columns(content.row)
        _convert_columns(content.before)
    if content.envelopes:
        content.fields = dict(content.row) if isinstance(content.row, dict) else {}
        for _, envelope in reversed(content.envelopes):
            content.fields |= envelope
    return content


def open_all(documents: list[Any], headers: list[Headers | None]) -> list[Content]:
    """`open_envelopes` for each parsed value."""
    if not any(headers) and set(map(type, documents)) == {dict}:
        names = set(chain.from_iterable(documents))
        if _SIGNS.isdisjoint(names):
            return list(map(Content, documents, documents))
        if names <= _EVENT_FIELDS and (contents := _open_change_events(documents)):
            return contents
    return list(map(open_envelopes, documents, headers))


def _open_change_events(events: list[dict[str, Any]]) -> list[Content] | None:
    """For records that have only a change event's fields. None unless each has an operation and a row's images."""
    codes, rows, before = (look_up_all(events, name) for name in ("op", "after", "before"))
    has_rows = all(map(contains, events, repeat("after"))) and set(map(type, rows + before)) <= {dict, NoneType}
    if not (has_rows and set(map(type, codes)) == {str} and _OPERATIONS.keys() >= set(codes)):
        return None
    for row in filter(None, rows + before):
        _convert_columns(row)
    fields = [row | event if row else event for row, event in zip(rows, events, strict=True)]
    envelopes = [(("after.", event),) for event in events]
    operations = map(_operation, codes, look_up_all(events, "source.snapshot"))
    return list(map(Content, rows, fields, envelopes, operations, before))


def column_name(path: str) -> str:
    """A path from the row, for one that may start at an envelope.

    >>> column_name("payload.after.id"), column_name("after.id"), column_name("id")
    ('id', 'id', 'id')
    """
    for prefix in _PREFIXES:
        path = path.removeprefix(prefix)
    return path


def _is_change_event(fields: dict[str, Any]) -> bool:
    """It takes two of three signs, since an application's own record may have any one of them."""
    if not (isinstance(code := fields.get("op"), str) and code in _OPERATIONS):
        return False
    images = [fields[name] for name in ("before", "after") if name in fields]
    names_connector = isinstance(source := fields.get("source"), dict) and "connector" in source
    has_rows = bool(images) and all(isinstance(image, dict | None) for image in images)
    return names_connector + has_rows + _EVENT_FIELDS.issuperset(fields.keys() - _MONGODB_FIELDS) >= 2


def _flattened_operation(row: dict[str, Any], headers: Headers | None) -> str | None:
    code, deleted = row.get("__op"), row.get("__deleted")
    if deleted == "true" or deleted is True:
        return "delete"
    if code is None and headers:
        # Quoted if the header converter is JSON's.
        code = (dict(headers).get("__op") or b"").strip(b'"').decode(errors="replace")
    if isinstance(code, str) and code in _OPERATIONS:
        return _operation(code, row.get("__source_snapshot", row.get("__snapshot")))
    if not (deleted == "false" or (deleted is False and "_id" in row)):  # It is a boolean only from MongoDB.
        return None
    return "snapshot" if row.get("__source_snapshot", row.get("__snapshot")) in _IN_SNAPSHOT else UNSTATED


def _operation(code: str, snapshot: object) -> str:
    # A connector can be set to send a snapshot's rows as inserts, and the first MySQL connector always did.
    return "snapshot" if code == "c" and snapshot in _IN_SNAPSHOT else _OPERATIONS[code]


def _convert_columns(row: object) -> None:
    if isinstance(row, dict) and (dict in map(type, row.values()) or UNAVAILABLE in row.values()):
        for name, value in row.items():
            if type(value) is dict:
                row[name] = variable_scale_decimal(value, from_debezium=True)
            elif value == UNAVAILABLE:
                row[name] = None
