"""The `confirmed` level: the two detectors that raise it, and the merging of their flags and episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from driftwake.batches import column_of
from driftwake.drift.config import FlagConfig
from driftwake.drift.episode_log import EpisodeLog
from driftwake.drift.findings import LABELS, REGIONS, Finding
from driftwake.drift.flags import RaisedFlags
from driftwake.drift.instances import InstanceRef, ObservedBatch
from driftwake.drift.labels.detector import LabelDetector, LabelState
from driftwake.drift.regions.detector import RegionDetector, RegionState
from driftwake.learning.feature_table import FeatureTable

_PRUNE_AFTER = 50_000


class MergeState(Struct):
    """What is stored beside the region detector, which is all that format 1 had."""

    labels: LabelState
    confirmed: list[int]


class Confirmed(NamedTuple):
    flags: list[RaisedFlags]
    findings: list[Finding]


class Confirmation:
    """Owns the region detector and the label detector. An instance is confirmed once, by whichever is first."""

    def __init__(self, config: FlagConfig, partition: int, positive_class: str | None, log: EpisodeLog) -> None:
        self.regions = RegionDetector(config, partition)
        self._labels = LabelDetector(config, partition, positive_class)
        self._log = log
        self._confirmed: set[int] = set()
        """The orders of the confirmed instances that either detector may still hold."""
        self._prune_at = _PRUNE_AFTER

    def update(
        self,
        examples: ObservedBatch,
        refs: list[InstanceRef],
        tables: Sequence[FeatureTable],
        region_flags: list[RaisedFlags],
        region_findings: list[Finding],
    ) -> Confirmed:
        """Add what the label detector finds in a batch to what `regions` has found in it.

        Returns the new flags, and the findings that the log admits, with its numbers.
        """
        label_flags, label_findings = self._labels.update(examples, refs, tables)
        found = [(LABELS, one) for one in label_findings] + [(REGIONS, one) for one in region_findings]
        admitted = [self._log.admit(*pair) for pair in sorted(found, key=lambda pair: pair[1].row)]
        return Confirmed(self._first_flags(label_flags + region_flags), [one for one in admitted if one])

    def _first_flags(self, raised: list[RaisedFlags]) -> list[RaisedFlags]:
        """The flags of instances that had none, taken in the order of their triggers."""
        if not raised:
            return []
        flags = RaisedFlags.concat(raised)
        orders, first, confirmed = column_of(flags.refs, "order"), [], self._confirmed
        for index in flags.triggers.argsort(kind="stable").tolist():
            if orders[index] < 0 or orders[index] not in confirmed:
                confirmed.add(orders[index])
                first.append(index)
        is_first = np.zeros(len(orders), np.bool_)
        is_first[first] = True
        if len(self._confirmed) > self._prune_at:
            self._prune()
        return [flags.where(is_first)]

    def _prune(self) -> None:
        self._confirmed.intersection_update(column_of(self.regions.monitored() + self._labels.monitored(), "order"))
        self._confirmed.discard(-1)
        self._prune_at = len(self._confirmed) + _PRUNE_AFTER

    def state(self) -> tuple[RegionState, MergeState]:
        self._prune()
        return self.regions.state(), MergeState(self._labels.state(), sorted(self._confirmed))

    def load(self, regions: RegionState, merged: MergeState | None) -> None:
        """Restore a state. Raises ValueError if it is damaged."""
        self.regions.load(regions)
        if merged:
            self._labels.load(merged.labels)
            self._confirmed = set(merged.confirmed)
