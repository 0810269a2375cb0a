"""The tumbling window in which predicted records wait until there are enough for a summary."""

from collections.abc import Iterable
from itertools import chain, groupby

from msgspec import Struct

from driftwake.drift.inputs.summarize import feature_columns, summarize_columns
from driftwake.drift.inputs.summary import PREDICTIONS, WINDOW, WindowSummary
from driftwake.drift.segments import LONGEST_TEXT, Segment, rows_in, shorten
from driftwake.records import NO_TIME, Features, Value

EXAMPLE_RECORDS = 40
"""An episode's examples come from so many records at the end of a window, and only their ids are kept."""
_EXAMPLE_IDS = 5


class PackedRecords(Struct, array_like=True, tag=1):
    """Records of an unfinished window as they are stored. Neighbours with the same feature names share them."""

    groups: list[tuple[list[str], list[list[Value]]]]
    scores: list[float | None]
    predictions: list[float | None]
    ids: list[str]
    first_timestamp: int


class Window(Struct):
    """Up to `WINDOW` consecutive records."""

    features: list[Features] = []
    scores: list[float | None] = []
    predictions: list[float | None] = []
    ids: list[str] = []
    """Of those records that are among the last `EXAMPLE_RECORDS` of a full window."""
    first_timestamp: int = NO_TIME

    @classmethod
    def unpack(cls, packed: PackedRecords) -> "Window":
        features = [dict(zip(names, values, strict=True)) for names, rows in packed.groups for values in rows]
        scores = packed.scores or [None] * len(features)
        if not len(features) == len(scores) == len(packed.predictions) < WINDOW:
            raise ValueError("the records of a window are incomplete")
        return cls(features, scores, packed.predictions, packed.ids, packed.first_timestamp)

    def pack(self) -> PackedRecords:
        groups = [(list(names), _short_values(group)) for names, group in groupby(self.features, tuple)]
        scores = self.scores if self.scores.count(None) < len(self.scores) else []
        return PackedRecords(groups, scores, self.predictions[:], self.ids[:], self.first_timestamp)

    def extend(self, later: "Window") -> None:
        if not self.features:
            self.first_timestamp = later.first_timestamp
        self.features += later.features
        self.scores += later.scores
        self.predictions += later.predictions
        self.ids += later.ids

    def summarize(
        self, score_field: str | None, positive_class: str | None, timestamp: int, order: int
    ) -> WindowSummary:
        """The summary of a full window, whose last record has this timestamp and order."""
        features, left_out = feature_columns(self.features)
        outputs = {PREDICTIONS: self.predictions}
        if score_field is not None:
            outputs[score_field] = self.scores
        values = features | outputs
        columns = dict(zip(values, summarize_columns(values.values()), strict=True))
        return WindowSummary(
            columns, list(outputs), positive_class, self.first_timestamp, timestamp, order, self.ids[-1], left_out
        )

    def example_ids(self, segments: list[Segment]) -> list[str]:
        """The ids of the last few records of a full window that lie in any of the segments."""
        # Shortened, as those of a restored window are.
        last = self.features[-len(self.ids) :]
        features = list(map(dict, map(zip, last, _short_values(last))))
        rows = {row for segment in segments for row in rows_in(segment, features).tolist()}
        return [self.ids[row] for row in sorted(rows)[-_EXAMPLE_IDS:]]


def _short_values(records: Iterable[Features]) -> list[list[Value]]:
    """The values of each record, with long texts shortened."""
    rows = list(map(list, map(dict.values, records)))
    texts = [value for value in chain.from_iterable(rows) if type(value) is str]
    if max(map(len, texts), default=0) <= LONGEST_TEXT:
        return rows
    return [[shorten(value) if type(value) is str else value for value in row] for row in rows]
