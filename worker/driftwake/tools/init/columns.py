"""An input's sample as a table, with a column for each source that a setting could name."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from driftwake.files.names import words
from driftwake.formats.config import HEADER, KEY, KEY_FIELD, WHOLE_RECORD, alternatives, in_value
from driftwake.formats.connect_types import variable_scale_decimal
from driftwake.formats.envelopes import ADDED_PREFIX, Content, column_name, open_envelopes
from driftwake.formats.keys import KeyReader, binary_id
from driftwake.formats.limits import BadRecord
from driftwake.formats.paths import look_up
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import Message
from driftwake.records import as_text
from driftwake.tools.init.formats import Reading
from driftwake.tools.init.topic_sample import TopicSample

Scalar: TypeAlias = str | int | float | bool
Column: TypeAlias = dict[int, Scalar]
"""By row, without the rows that have no value."""

CHANGE_TIME = "source.ts_ms"
"""When the database made the change of a change event."""
_MAX_COLUMNS = 2000


class Row(NamedTuple):
    message: Message
    content: Content


def parse_rows(topic: TopicSample, reading: Reading | None) -> list[Row]:
    """The records that can be read, tombstones apart. With no `reading`, only their keys and headers are."""
    rows = []
    for message in topic.messages:
        if (value := message.value()) is not None:
            with suppress(BadRecord):
                headers = headers_of(message)
                content = open_envelopes(reading.parse(value, headers) if reading else None, headers)
                if content.envelopes and "schema" in (outermost := content.envelopes[0][1]):
                    outermost["schema"] = content.fields["schema"] = None  # Connect's is most of the record.
                rows.append(Row(message, content))
    return rows


class Table:
    """The values at each path of the rows, in their keys and in their headers.

    Paths that differ only in spelling and never come together, as `created_at` and `createdAt`, are one column.
    """

    def __init__(self, topic: TopicSample, rows: list[Row], keys: KeyReader) -> None:
        self.topic, self.rows = topic, rows
        self.columns: dict[str, Column] = {}
        for number, row in enumerate(rows):
            for source, value in _sources(row, keys):
                if source in self.columns:
                    self.columns[source][number] = value
                elif len(self.columns) < _MAX_COLUMNS:
                    self.columns[source] = {number: value}
        self._spellings = self._merge_spellings()
        self._texts: dict[str, dict[int, str]] = {}

    def _merge_spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = defaultdict(list)
        first: dict[str, str] = {}
        for source in sorted(filter(in_value, self.columns), key=lambda one: -len(self.columns[one])):
            usual = first.setdefault("".join(words(source)) or source, source)
            if usual != source and self.columns[usual].keys().isdisjoint(self.columns[source]):
                self.columns[usual] |= self.columns.pop(source)
                spellings[usual].append(source)
        return spellings

    def spellings(self, source: str) -> list[str]:
        """The paths of a column, the commonest first."""
        return [source, *self._spellings.get(source, ())]

    def setting(self, source: str) -> str | list[str]:
        """What a setting must say to read a column."""
        return self.spellings(source) if source in self._spellings else source

    def add_given(self, setting: str) -> str:
        """Make a column of a source as the user wrote it, which may start at an envelope, and give its name."""
        sources = alternatives(setting)
        for source in (*sources, *map(column_name, sources)):
            if source in self.columns:
                return source
        found = ((number, look_up(row.content.fields, sources[0])) for number, row in enumerate(self.rows))
        self.columns[sources[0]] = {number: value for number, value in found if isinstance(value, Scalar)}
        return sources[0]

    def texts(self, source: str) -> dict[int, str]:
        """A column as the texts by which ids and classes are compared."""
        if source not in self._texts:
            self._texts[source] = {number: as_text(value) for number, value in self.columns[source].items()}
        return self._texts[source]

    def presence(self, source: str) -> float:
        """The share of the rows that have a value."""
        return len(self.columns[source]) / max(len(self.rows), 1)

    def present(self, share: float, but: Collection[str | None] = ()) -> list[str]:
        """The columns that at least this share of the rows have."""
        return [source for source in self.columns if self.presence(source) >= share and source not in but]

    @cached_property
    def operations(self) -> Counter[str | None]:
        return Counter(row.content.operation for row in self.rows)


def _sources(row: Row, keys: KeyReader) -> Iterator[tuple[str, Scalar]]:
    message, content = row
    for path, value in _leaves(content.row, ""):
        if in_value(path) and not path.startswith(HEADER[:-1]):  # No setting could name any other.
            # An envelope's field hides a column of its name.
            is_hidden = any(path.partition(".")[0] in envelope for _, envelope in content.envelopes)
            yield (content.envelopes[0][0] + path if is_hidden else path), value
    if content.operation and isinstance(changed := look_up(content.fields, CHANGE_TIME), int):
        yield CHANGE_TIME, changed
    headers = headers_of(message)
    if key := message.key():
        with suppress(BadRecord):
            yield from _leaves(keys.id(key, headers), KEY)
            if isinstance(fields := keys.fields(key, headers), dict) and len(fields) > 1:
                yield from ((KEY_FIELD + path, value) for path, value in _leaves(fields, ""))
    for name, data in headers:
        if name and not name.startswith(ADDED_PREFIX):
            yield from _leaves(data, HEADER + name)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Scalar]]:
    """The single values in a document. Of a list only the first item is read, since no role lies deeper."""
    if type(value) is dict and "scale" in value:
        with suppress(BadRecord):
            value = variable_scale_decimal(value)
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            value = binary_id(value)
            value = value.decode() if isinstance(value, bytes) else value
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else zip("0", value, strict=False):
            if name:
                yield from _leaves(item, f"{path}.{name}" if path else name)
    elif (isinstance(value, str | int) and value != "") or (isinstance(value, float) and isfinite(value)):
        yield path or WHOLE_RECORD, value
