"""Features that a caller gives as Python values, selected and flattened as those of a worker's record are."""

from collections.abc import Collection, Mapping
from typing import Any

from driftwake.formats.config import WHOLE_RECORD, FormatConfig
from driftwake.formats.envelopes import open_envelopes
from driftwake.formats.keys import KeyReader
from driftwake.formats.limits import BadRecord
from driftwake.formats.mapping import RecordMapping
from driftwake.formats.paths import look_up
from driftwake.formats.python_values import plain_document
from driftwake.formats.selection import Selection
from driftwake.formats.table_cells import read_cell
from driftwake.records import Features, Value


class _QuietSelection(Selection):
    """A selection that logs nothing, since a row that comes with its label is usual here."""

    def _withhold(self, name: str) -> None:
        pass


class _FeaturesAlone(RecordMapping):
    """The worker's mapping, for records that need no id and no time."""

    def __init__(self, config: FormatConfig) -> None:
        super().__init__(config, None, [KeyReader("auto", "key_format", None)] * 2)
        self.selection = _QuietSelection(config, self.selection._reserved)

    def _id(self, *_: Any, **__: Any) -> str:
        return ""

    def _time(self, *_: Any, **__: Any) -> int:
        return 0


class GivenFeatures:
    """Turns what a caller gives into what a model reads.

    `known` are names of features that the model has. `columns` has the kind of each, if it learned from a table.
    """

    def __init__(self, config: FormatConfig, known: Collection[str], columns: Mapping[str, str] | None) -> None:
        self._field, self._columns = config.features_field, columns
        self._mapping, self._selection = _FeaturesAlone(config), _QuietSelection(config)
        self._field_is_feature = any(name.startswith(self._field + ".") for name in columns or known)

    def __call__(self, given: object) -> Features:
        """`given` is the object at `features_field`, or a whole record. Raises TypeError or ValueError."""
        if not isinstance(given, Mapping):
            raise TypeError(f"features are a dict of names and values, and not a {type(given).__name__}")
        try:
            document = plain_document(given)
            inner = None if self._field_is_feature else look_up(document, self._field)
            if self._columns is not None:
                return self._row(inner if isinstance(inner, dict) else document, self._columns)
            if self._field != WHOLE_RECORD and not isinstance(inner, dict | list):
                document = {self._field: document}
            return self._mapping.feature(open_envelopes(document, None), None, None, 0, 0).features
        except BadRecord as bad:
            raise ValueError(f"a worker would reject this record: {bad.detail}") from None

    def _row(self, fields: dict[str, Any], columns: Mapping[str, str]) -> Features:
        # The reader takes a header without its spaces and its byte order mark.
        headers = {
            name: header for name in fields.keys() - columns if (header := name.lstrip("\ufeff").strip()) in columns
        }
        cells = self._selection({headers.get(name, name): value for name, value in fields.items()})
        if cells and cells.keys().isdisjoint(columns):
            raise ValueError(f"the record has none of the model's features, such as {list(columns)[:5]}")
        return {name: self._cell(name, cells.get(name), kind) for name, kind in columns.items()}

    def _cell(self, name: str, value: Value, kind: str) -> Value:
        if value == "" and self._selection.is_category(name):
            return None
        try:
            return read_cell(value, kind)
        except ValueError:
            raise ValueError(
                f"the feature {name!r} was a {kind} in the table, and {str(value)[:40]!r} is none"
            ) from None
