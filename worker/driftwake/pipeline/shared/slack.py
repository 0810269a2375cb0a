"""How far the sources may predict ahead of the model, in a backlog under `join_sample`."""

from collections.abc import Mapping

from driftwake.pipeline.shared.state import Progress, SourceId
from driftwake.records import Side

_EXAMPLES = 4000
"""About the most for all sources together."""
_FEWEST_EXAMPLES = 4
_OF_AGE = 8
"""A source's slack is at most this fraction of its records so far, so that a young model learns as it predicts."""


def slack(taken: int, share: float, join_sample: float) -> int:
    """The records that a source with this `share` of the features may predict beyond the `taken` ones."""
    return int(max(min(taken / _OF_AGE, share * _EXAMPLES / join_sample), _FEWEST_EXAMPLES / join_sample))


class TrafficShares:
    """Each source's share of the features that the shared task has taken lately."""

    def __init__(self, join_sample: float) -> None:
        self._period = _EXAMPLES / join_sample
        self._older: dict[SourceId, int] = {}
        self._newer: dict[SourceId, int] = {}
        """The records taken at the start of this period, and above, of the one before."""
        self._recent: dict[SourceId, int] = {}
        self._total = 0

    def update(self, progress: Mapping[SourceId, Progress]) -> None:
        taken = {source: one.records for source, one in progress.items() if source.side == Side.FEATURES}
        if sum(taken.values()) - sum(self._newer.values()) >= self._period:
            self._older, self._newer = self._newer, taken
        self._recent = {source: max(records - self._older.get(source, 0), 0) for source, records in taken.items()}
        self._total = sum(self._recent.values())

    def of(self, source: SourceId) -> float:
        return self._recent.get(source, 0) / max(self._total, 1)
