"""The drift detector: finds concept drift in labelled examples, and says which instances it has outdated."""

from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct, field

from driftwake.drift.config import FlagConfig
from driftwake.drift.flags import FlagBatch, RaisedFlags
from driftwake.drift.instances import InstanceRef, ObservedBatch
from driftwake.drift.region_detector import RegionDetector, RegionState
from driftwake.drift.weight_decay import WeightDecayDetector, WeightDecayState
from driftwake.learning.encoding import StoredEncoder
from driftwake.learning.example_encoder import LARGEST_BATCH, ExampleEncoder, Segment
from driftwake.learning.learner import Column
from driftwake.learning.snapshot import decode_snapshot, encode_snapshot, reading_snapshot
from driftwake.records import DriftEvent


class DetectorSnapshot(Struct):
    """A drift detector as it is stored. `episodes` counts those started, and outlives the region detector."""

    classes: list[str]
    encoder: StoredEncoder
    weight_decay: WeightDecayState | None = field(default=None, name="forgetting")
    region: RegionState | None = field(default=None, name="confirmation")
    episodes: int = 0


def _from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """In format 1 the detector was part of the model's snapshot, and shared its encoder."""
    levels = msgspec.msgpack.decode(model["watcher"]) if model["classes"] else {}
    return {"classes": model["classes"], "encoder": model["encoder"], **levels}


MIGRATIONS = {1: _from_format_1}


class Detections(NamedTuple):
    """The flags that a batch of examples raised, and the starts and ends of episodes."""

    flags: FlagBatch
    events: list[DriftEvent]


class DriftDetector:
    """Raises both levels of drift flag, `below_alpha` and `confirmed`, and the episodes, for one partition.

    It needs no model, and what it returns does not depend on batching. A level that is switched off drops its state,
    and starts again from nothing when it is back on.
    """

    def __init__(self, config: FlagConfig, partition: int = 0, encoder: ExampleEncoder | None = None) -> None:
        """It takes over `encoder`, which is how it learns the columns and classes of a warm start."""
        self._alpha, self._partition = config.flag_alpha, partition
        self._encoder = ExampleEncoder() if encoder is None else encoder
        self._weight_decay = WeightDecayDetector(config) if config.below_alpha_flags else None
        self._region = RegionDetector(config, partition) if config.confirmed_flags else None
        self._episodes = 0
        if self._encoder.classes:
            self._grow(list(self._encoder.features.columns), list(self._encoder.classes))

    def update(self, examples: ObservedBatch) -> Detections:
        """Take in labelled examples, in the order in which they were learned."""
        found = []
        for first in range(0, len(examples), LARGEST_BATCH):
            batch = examples.slice(first, first + LARGEST_BATCH)
            for segment in self._encoder.fit_transform(batch.features, batch.labels):
                if segment.grown:
                    self._grow(*segment.grown)
                if segment.stop > segment.start:
                    found.append(self._update_levels(batch.slice(segment.start, segment.stop), segment))
        events = [event for part in found for event in part.events]
        return Detections(FlagBatch.concat(part.flags for part in found), events)

    def _update_levels(self, examples: ObservedBatch, encoded: Segment) -> Detections:
        columns = examples.ids, examples.labels, examples.keys, examples.feature_timestamps, examples.orders
        refs = list(map(InstanceRef, *columns))
        raised: list[RaisedFlags] = []
        events: list[DriftEvent] = []
        if self._weight_decay:
            raised += self._weight_decay.update(encoded.rows, refs)
        if self._region:
            confirmed, findings = self._region.update(encoded.rows, encoded.labels, examples, refs)
            events = [finding.event for finding in findings if finding.event]
            raised += confirmed
            self._episodes = self._region.episodes
        return Detections(FlagBatch.of(raised, examples, self._alpha, self._partition), events)

    def _grow(self, columns: list[Column], classes: list[str]) -> None:
        if self._weight_decay:
            self._weight_decay.grow(columns)
        if self._region:
            self._region.grow(columns, classes)

    def snapshot(self) -> bytes:
        """The whole state as plain data. The same state gives the same bytes."""
        snapshot = DetectorSnapshot(self._encoder.classes, self._encoder.features.state(), episodes=self._episodes)
        if snapshot.classes:
            snapshot.weight_decay = self._weight_decay.state() if self._weight_decay else None
            snapshot.region = self._region.state() if self._region else None
        return encode_snapshot(snapshot)

    @classmethod
    def restore(cls, data: bytes, config: FlagConfig, partition: int = 0) -> Self:
        """The detector of a snapshot, of this format or an earlier one. Settings and partition may have changed."""
        with reading_snapshot("drift detector"):
            snapshot = decode_snapshot(data, DetectorSnapshot, MIGRATIONS)
            detector = cls(config, partition, ExampleEncoder.restore(snapshot.encoder, snapshot.classes))
            if snapshot.classes:
                detector._load(snapshot)
        return detector

    def _load(self, snapshot: DetectorSnapshot) -> None:
        self._episodes = snapshot.episodes
        if self._weight_decay and snapshot.weight_decay:
            self._weight_decay.load(snapshot.weight_decay)
        if self._region:
            self._region.episodes = snapshot.episodes
            if snapshot.region:
                self._region.load(snapshot.region)
