"""Decides which change events are features or labels, and warns of those that are skipped."""

from collections import Counter
from collections.abc import Iterable

from driftwake.formats.config import RecordConfig, alternatives, in_value
from driftwake.formats.connect_types import DECIMAL_ADVICE, could_be_decimal
from driftwake.formats.envelopes import UNSTATED, Content, column_name
from driftwake.formats.paths import look_up
from driftwake.formats.score_reader import Warn
from driftwake.pipeline.output import Notice
from driftwake.records import Features, Side

_ABSENT = object()
_OPERATION_FIELDS = "op", "__op", "__deleted"
_ROWS_SEARCHED = 1000
"""For decimals in base64."""
_KINDS = {
    "create": "inserts",
    "snapshot": "snapshot reads",
    "update": "updates",
    "delete": "deletes",
    "truncate": "truncates",
    "message": "logical messages",
    "no_label": "rows whose label is still empty",
    "same_label": "updates that leave the label as it was",
}


def describe_skipped(side: Side, counts: Counter[str]) -> str:
    """The numbers of skipped change events by kind, and the setting that would use them if there is one."""
    listed = ", ".join(f"{_KINDS[kind]} {count:,}" for kind, count in counts.most_common())
    optional = [kind for kind in ("create", "snapshot", "update") if kind in counts]
    setting = ("feature_operations", "label_operations")[side]
    advice = f" To use them, add {' or '.join(optional)} to {setting}." if optional else ""
    return f"Change events of the {side.name.lower()} are skipped: {listed}.{advice}"


def _labels_deletes(config: RecordConfig) -> bool:
    """Whether a label is read from what a delete holds: its operation, or the row as it was."""
    labels, ids = (
        [path.removeprefix("payload.") for path in alternatives(setting)]
        for setting in (config.label_field, config.label_id_field)
    )
    by_row_before = any(path.startswith("before.") for path in (labels if config.label_value is None else ids))
    return by_row_before or any(label in _OPERATION_FIELDS for label in labels)


def _first_in_row(row: object, paths: Iterable[str]) -> object:
    """The first value that is not empty in the columns that these paths name."""
    return next((found for path in paths if (found := look_up(row, column_name(path))) not in (None, "")), None)


class ChangeFilter:
    """Tells the change events that must not become examples.

    It warns of each kind when it first comes, and again whenever its count has grown tenfold.
    """

    def __init__(self, config: RecordConfig, warn: Warn) -> None:
        self._used = [{*used, UNSTATED} for used in (config.feature_operations, config.label_operations)]
        if _labels_deletes(config):
            self._used[Side.LABELS].add("delete")
        labels = alternatives(config.label_field)
        self._label_fields = labels if config.label_value is None and all(map(in_value, labels)) else ()
        self._label_ids = alternatives(config.label_id_field or "id")
        self._warn = warn
        self.skipped = Counter[str](), Counter[str]()
        """For each side, by kind."""
        self.unstated = [0, 0]
        """For each side, the flattened rows that do not say which operation wrote them."""
        self.feature_updates = 0
        """The updates that were used as features."""
        self._warned_at = Counter[tuple[Side, str]]()
        self._rows_to_search = _ROWS_SEARCHED

    def why_skipped(self, side: Side, event: Content) -> str | None:
        """Why a change event is skipped, or None if it is used or is none."""
        if event.operation not in self._used[side]:
            return event.operation
        return self._lacks_label(event) if side == Side.LABELS else None

    def count(self, side: Side, event: Content, skipped: str | None) -> None:
        """Count a change event. `skipped` is what `why_skipped` gave."""
        self.unstated[side] += event.operation == UNSTATED
        if skipped is None:
            self.feature_updates += event.operation == "update" and side == Side.FEATURES
            return
        counts = self.skipped[side]
        counts[skipped] += 1
        if counts[skipped] >= 10 * self._warned_at[side, skipped]:
            self._warned_at[side, skipped] = counts[skipped]
            self._warn(Notice("changes_skipped", describe_skipped(side, counts)))

    def warn_of_decimals(self, features: Features) -> None:
        """Warn, once, if a change event's feature seems to be a decimal that came without its schema."""
        if not self._rows_to_search:
            return
        self._rows_to_search -= 1
        for name, value in features.items():
            if isinstance(value, str) and value.endswith("=") and len(value) <= 12 and could_be_decimal(value):
                self._rows_to_search = 0
                message = f"The feature {name!r} is {value!r}, which looks like a decimal in base64. {DECIMAL_ADVICE}"
                self._warn(Notice("base64_decimals", message))
                return

    def _lacks_label(self, event: Content) -> str | None:
        if not self._label_fields:
            return None
        # A column that is absent, and not null, is a wrong setting: that record is rejected.
        present = [one for path in self._label_fields if (one := look_up(event.fields, path, _ABSENT)) is not _ABSENT]
        label = next((one for one in present if one not in (None, "")), None)
        if label is None:
            return "no_label" if present else None
        same_id = _first_in_row(event.before, self._label_ids) == _first_in_row(event.row, self._label_ids)
        before = _first_in_row(event.before, self._label_fields)
        return "same_label" if event.operation == "update" and same_id and before == label else None
