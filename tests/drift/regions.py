"""Runs the region detector alone, so that the label detector is never first to a change."""

from typing import NamedTuple

from driftwake.drift.config import FlagConfig
from driftwake.drift.findings import Finding
from driftwake.drift.flags import FlagBatch
from driftwake.drift.instances import InstanceRef
from driftwake.drift.regions.detector import RegionDetector
from driftwake.learning.example_encoder import ExampleEncoder
from driftwake.learning.feature_table import FeatureTable
from driftwake.records import DriftFlag


class Found(NamedTuple):
    flags: list[DriftFlag]
    findings: list[Finding]

    @property
    def events(self):
        return [finding.event for finding in self.findings]

    @property
    def rows(self):
        return {int(flag.id) for flag in self.flags}


def detect_regions(batch, **settings):
    """The flags and findings of a new region detector with these settings."""
    config, found = FlagConfig(**settings), Found([], [])
    detector = RegionDetector(config, 0)
    for segment in ExampleEncoder().fit_transform(FeatureTable.of(batch.features), batch.labels):
        if segment.grown:
            detector.grow(*segment.grown)
        if part := batch.slice(segment.start, segment.stop):
            refs = list(map(InstanceRef, part.ids, part.labels, part.keys, part.feature_timestamps, part.orders))
            raised, findings = detector.update(segment.rows, segment.labels, part, refs, 0)
            found.flags.extend(FlagBatch.of(raised, part, config.flag_alpha, 0).records())
            found.findings.extend(findings)
    return found


def started(found):
    return [event for event in found.events if event.kind == "started"]
