"""Counting the labels of a span of time that wait in a stored join."""

from driftwake.pipeline.join_state import FEATURE_STORE, LABEL_STORE
from driftwake.pipeline.pending import PendingLabel
from driftwake.pipeline.pending_serde import held_label_time
from driftwake.pipeline.withdrawal import TimeSpan, is_withdrawn
from driftwake.state.changelog import PART_SIZE, ChangelogTable, read_value
from driftwake.state.store import Serde, reading_records

_FEATURES, _LABELS = (f"{store}/".encode() for store in (FEATURE_STORE, LABEL_STORE))
_early_label = Serde(PendingLabel).deserialize


class WaitingLabels:
    """Takes in one changelog partition. It keeps only the keys of the records that count, and very long values."""

    def __init__(self, span: TimeSpan) -> None:
        self._span, self._keys, self._long = span, set[bytes](), ChangelogTable()

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take in the changelog's next record."""
        if not key.startswith((_FEATURES, _LABELS)):
            return
        is_part = b"+" in key or len(value or b"") == PART_SIZE
        self._long.apply(key, value if is_part else None)
        if value is not None and not is_part and self._in_span(key, value):
            self._keys.add(key)
        else:
            self._keys.discard(key)

    def count(self) -> int:
        """The labels that came first, and those that are held with their feature."""
        long = self._long.entries
        return len(self._keys) + sum(
            self._in_span(key, read_value(long.get, key) or b"") for key in long if b"+" not in key
        )

    def _in_span(self, key: bytes, value: bytes) -> bool:
        with reading_records():
            time = held_label_time(value) if key.startswith(_FEATURES) else _early_label(value).timestamp
        return is_withdrawn(time, [self._span])
