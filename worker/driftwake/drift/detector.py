"""The drift detector: finds concept drift in labelled examples, and says which instances it has outdated."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct, field

from driftwake.drift.config import FlagConfig
from driftwake.drift.confirmation import Confirmation, MergeState
from driftwake.drift.episode_log import EpisodeLog
from driftwake.drift.findings import LABELS, REGIONS, Finding
from driftwake.drift.flags import FlagBatch, RaisedFlags
from driftwake.drift.instances import InstanceRef, ObservedBatch
from driftwake.drift.regions.detector import RegionState
from driftwake.drift.weight_decay.detector import WeightDecayDetector, WeightDecayState
from driftwake.learning.encoding import StoredEncoder
from driftwake.learning.example_encoder import LARGEST_BATCH, ExampleEncoder, Segment
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.learner import Column, Kept
from driftwake.learning.snapshot import decode_snapshot, encode_snapshot, reading_snapshot
from driftwake.learning.usage import StoredUsage
from driftwake.records import DriftEvent


class DetectorSnapshot(Struct):
    """A drift detector as it is stored. `episodes` counts the region detector's. Format 1 had no `log`."""

    classes: list[str]
    encoder: StoredEncoder
    weight_decay: WeightDecayState | None = field(default=None, name="forgetting")
    region: RegionState | None = field(default=None, name="confirmation")
    episodes: int = 0
    merged: MergeState | None = None
    log: EpisodeLog | None = None
    usage: StoredUsage | None = None


def _from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """In format 1 the detector was part of the model's snapshot, and shared its encoder."""
    levels = msgspec.msgpack.decode(model["watcher"]) if model["classes"] else {}
    return {"classes": model["classes"], "encoder": model["encoder"], **levels}


MIGRATIONS = {1: _from_format_1}


class Detections(NamedTuple):
    """The flags that a batch of examples raised, and the starts and ends of episodes."""

    flags: FlagBatch
    findings: list[Finding]

    @property
    def events(self) -> list[DriftEvent]:
        return [finding.event for finding in self.findings if finding.event]


class DriftDetector:
    """Raises both levels of drift flag, `below_alpha` and `confirmed`, and the episodes, for one partition.

    It needs no model, and what it returns does not depend on batching. A level that is switched off drops its state,
    and starts again from nothing when it is back on.
    """

    def __init__(
        self,
        config: FlagConfig,
        partition: int = 0,
        encoder: ExampleEncoder | None = None,
        positive_class: str | None = None,
    ) -> None:
        """It takes over `encoder`, which is how it learns the columns and classes of a warm start.

        `positive_class` is the class of the examples' own scores.
        """
        self._alpha, self._partition = config.flag_alpha, partition
        self._encoder = ExampleEncoder() if encoder is None else encoder
        self._encoder.features.drop_ids = False  # The flags do not depend on the learner.
        self._weight_decay = WeightDecayDetector(config) if config.below_alpha_flags else None
        self.log = EpisodeLog()
        self._confirmation = (
            Confirmation(config, partition, positive_class, self.log) if config.confirmed_flags else None
        )
        if self._encoder.classes:
            self._grow(list(self._encoder.features.columns), list(self._encoder.classes))

    def update(self, examples: ObservedBatch, tables: Sequence[FeatureTable] = ()) -> Detections:
        """Take in labelled examples, in the order in which they were learned.

        `tables` hold their features, in consecutive parts, if the model has read them already.
        """
        columns = examples.ids, examples.labels, examples.keys, examples.feature_timestamps, examples.orders
        refs = list(map(InstanceRef, *columns))
        decayed: list[RaisedFlags] = []
        confirmed: list[RaisedFlags] = []
        findings: list[Finding] = []
        for start, segment in self._encode(examples, tables):
            if self._weight_decay:
                decayed += self._weight_decay.update(segment.rows, refs, start)
            if self._confirmation:
                found = self._confirmation.regions.update(segment.rows, segment.labels, examples, refs, start)
                confirmed += found[0]
                findings += found[1]
        if self._confirmation and refs:
            confirmed, findings = self._confirmation.update(examples, refs, tables, confirmed, findings)
        return Detections(FlagBatch.of(decayed + confirmed, examples, self._alpha, self._partition), findings)

    def _encode(self, examples: ObservedBatch, tables: Iterable[FeatureTable]) -> Iterator[tuple[int, Segment]]:
        """Each segment that has examples, with its first row, once the detectors have its columns and classes."""
        if not tables:
            starts = range(0, len(examples), LARGEST_BATCH)
            tables = (FeatureTable.of(examples.features[start : start + LARGEST_BATCH]) for start in starts)
        stop = 0
        for table in filter(None, tables):
            first, stop = stop, stop + len(table)
            for segment in self._encoder.fit_transform(table, examples.labels[first:stop]):
                if segment.kept:
                    self._drop(segment.kept)
                if segment.grown:
                    self._grow(*segment.grown)
                if segment.stop > segment.start:
                    yield first + segment.start, segment

    def _drop(self, kept: Kept) -> None:
        if self._weight_decay:
            self._weight_decay.drop(kept.columns)
        if self._confirmation:
            self._confirmation.regions.drop(kept)

    def _grow(self, columns: list[Column], classes: list[str]) -> None:
        if self._weight_decay:
            self._weight_decay.grow(columns)
        if self._confirmation:
            self._confirmation.regions.grow(columns, classes)

    def snapshot(self) -> bytes:
        """The whole state as plain data. The same state gives the same bytes."""
        encoder = self._encoder
        snapshot = DetectorSnapshot(
            encoder.classes, encoder.features.state(), log=self.log, usage=encoder.usage.state()
        )
        if snapshot.classes:
            snapshot.weight_decay = self._weight_decay.state() if self._weight_decay else None
            if self._confirmation:
                snapshot.region, snapshot.merged = self._confirmation.state()
                snapshot.episodes = self._confirmation.regions.episodes
        return encode_snapshot(snapshot)

    @classmethod
    def restore(cls, data: bytes, config: FlagConfig, partition: int = 0, positive_class: str | None = None) -> Self:
        """The detector of a snapshot, of this format or an earlier one. Settings and partition may have changed."""
        with reading_snapshot("drift detector"):
            snapshot = decode_snapshot(data, DetectorSnapshot, MIGRATIONS)
            encoder = ExampleEncoder.restore(snapshot.encoder, snapshot.classes, snapshot.usage)
            detector = cls(config, partition, encoder, positive_class)
            if snapshot.classes:
                detector._load(snapshot)
        return detector

    def _load(self, snapshot: DetectorSnapshot) -> None:
        if self._weight_decay and snapshot.weight_decay:
            self._weight_decay.load(snapshot.weight_decay)
        self.log.load(snapshot.log or EpisodeLog(snapshot.episodes))
        if self._confirmation and snapshot.region:
            self._confirmation.regions.episodes = snapshot.episodes
            self._confirmation.load(snapshot.region, snapshot.merged)
            if snapshot.log is None:
                self.log.adopt(REGIONS, self._confirmation.regions.open_episodes())
        else:
            for source in REGIONS, LABELS:
                self.log.forget(source, self._partition)
