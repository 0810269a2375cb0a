"""Finds what a source names in a record's value, key or headers, and describes what is there if it finds nothing."""

from itertools import islice
from math import isfinite
from typing import Any

from msgspec import Struct

from driftwake.formats.config import HEADER, KEY, KEY_FIELD, in_value
from driftwake.formats.connect_types import variable_scale_decimal
from driftwake.formats.envelopes import Content
from driftwake.formats.keys import KeyReader
from driftwake.formats.limits import BadRecord, Reason
from driftwake.formats.nearest_path import nearest_path
from driftwake.formats.paths import look_up
from driftwake.records import Headers, as_text


class Sources(Struct, gc=False):
    """The parts of one record that a source can name."""

    content: Content
    key: bytes | None
    headers: Headers | None
    keys: KeyReader

    def find(self, source: str) -> Any:
        if source[0] != "@" or in_value(source):
            found = look_up(self.content.fields, source)
        elif source == KEY:
            return self.key and self.keys.value(self.key, self.headers)
        elif source.startswith(HEADER):
            return dict(self.headers or ()).get(source.removeprefix(HEADER))
        else:
            found = look_up(self.key and self.keys.fields(self.key, self.headers), source.removeprefix(KEY_FIELD))
        return variable_scale_decimal(found) if type(found) is dict else found

    def key_id(self, parse: bool) -> Any:
        return self.key and self.keys.id(self.key, self.headers, parse=parse)

    def first(self, sources: tuple[str, ...]) -> tuple[str, Any]:
        """The first source that is not empty, and its value. If all are, the last one."""
        for source in sources:
            if not is_empty(found := self.find(source)):
                break
        return source, found

    def describe(self, sources: tuple[str, ...], nested: bool = False) -> str:
        """What the record has where `sources` look, for the message that it has nothing there."""
        content, prefix = self.content, ""
        if paths := [source for source in sources if in_value(source)]:
            if content.operation and isinstance(content.row, str):
                return "the row is text, as MongoDB's connector writes it without ExtractNewDocumentState"
            document = content.fields
            fields = _list_fields(content.row, "row") if content.envelopes else _list_fields(document, "record")
        elif sources[0].startswith(HEADER):
            document, prefix = dict(self.headers or ()), HEADER
            fields = f"the headers are {_names(document)}"
        elif not self.key:
            return "there is no key"
        elif sources[0] == KEY:
            return "the key is empty"
        else:
            document, prefix = self.keys.fields(self.key, self.headers), KEY_FIELD
            fields = _list_fields(document, "key")
        nearest = nearest_path(document, paths or [sources[0].removeprefix(prefix)], nested=nested)
        if nearest is None:
            return fields
        if not nested and isinstance(parent := look_up(document, nearest), dict):
            return f"the nearest path is {prefix + nearest!r}, whose fields are {_names(parent)}"
        return f"the nearest path is {prefix + nearest!r}; {fields}"


def is_empty(found: object) -> bool:
    return found in (None, "", b"") or found != found  # NaN is how a data frame writes an empty cell


def quoted(sources: tuple[str, ...]) -> str:
    return " or ".join(map(repr, sources))


def checked_text(value: object, what: str, limit: int, reason: Reason) -> str:
    """An id or a class as the text by which it is compared."""
    if type(value) is str and value.isascii() and len(value) <= limit:
        return value
    if type(value) is int and 0 <= value < 2**63:
        return str(value)
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise BadRecord(reason, f"the {what} is not UTF-8 text") from None
    if isinstance(value, str):
        text = value
    elif isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        text = as_text(value)
    else:
        raise BadRecord(reason, f"the {what} is not text, a finite number or a boolean")
    if len(text.encode()) > limit:
        raise BadRecord(reason, f"the {what} is longer than {limit:,} bytes")
    return text


def _list_fields(document: object, what: str) -> str:
    if not isinstance(document, dict):
        return f"the {what} is not an object"
    return f"the {what}'s fields are {_names(document)}"


def _names(fields: dict[str, Any]) -> list[str]:
    return [name[:40] for name in islice(fields, 12)]
