"""The detect stage: drift flags and episodes, from labelled examples and from the records that are predicted."""

from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, field, structs

from driftwake.batches import FeatureBatch
from driftwake.drift.detector import DriftDetector
from driftwake.drift.episode_log import EpisodeLog
from driftwake.drift.findings import Finding
from driftwake.drift.flags import FlagBatch
from driftwake.drift.instances import ObservedBatch
from driftwake.drift.segments import Segment, rows_in
from driftwake.learning.example_encoder import ExampleEncoder
from driftwake.learning.feature_table import FeatureTable
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.input_monitor import InputMonitor
from driftwake.pipeline.join_result import JoinResult
from driftwake.pipeline.label_guard.state import LABEL_GUARD
from driftwake.probabilities import Probabilities
from driftwake.records import DriftEvent, Features
from driftwake.state.manifest import Section
from driftwake.state.registry import StoreRegistry


class DetectCounts(Struct):
    """What the stage has published. These outlive a `reset --model-only`, as the join's counts do."""

    flags_below_alpha: int = 0
    flags_confirmed: int = 0
    episodes: int = 0


class UnsentEvents(Struct):
    """The starts and ends that a restore under other settings has led to. They go out with the next record."""

    events: list[DriftEvent] = field(default_factory=list)


UNSENT = Section("unsent_events", UnsentEvents)
DETECT = Section("detect", DetectCounts)
EPISODES = Section("episodes", EpisodeLog, of_model=True)
_EXAMPLES, _INPUTS, _GUARD = "examples", "inputs", "guard"
"""The sources of findings in the episode log."""

_Placed: TypeAlias = tuple[int, int, str, Finding]
"""A finding with its source, after so many of a batch's features and examples."""

EpisodeSegments: TypeAlias = list[tuple[int, Segment]]
"""The number and the segment of each open episode. A record in several belongs to the first."""


class Detected(NamedTuple):
    """The flags and events of a batch, and for each of its features the open episode whose segment holds it."""

    flags: FlagBatch
    events: list[DriftEvent]
    episodes: list[int | None]


class DetectStage:
    """Owns the episodes, the input monitor, and the drift detector, which it keeps in the store `detector`."""

    def __init__(
        self, config: TaskConfig, partition: int, stores: StoreRegistry, start: ExampleEncoder | None = None
    ) -> None:
        """With no detector stored, it begins with the columns and classes of `start`, and with no instances."""
        had_log = EPISODES.name in stores.manifest.sections
        self.counts, self._log = stores.section(DETECT), stores.section(EPISODES)
        self._store = stores.journal("detector", ObservedBatch, lambda: self._detector.snapshot())
        snapshot, journal = self._store.recover()
        flags, positive_class = config.flags, config.decision.positive_class
        self._detector: DriftDetector = (
            DriftDetector(flags, partition, start and start.copy(), positive_class)
            if snapshot is None
            else DriftDetector.restore(snapshot, flags, partition, positive_class)
        )
        stored = self._detector.log.count
        found = self._detector.update(journal).findings  # What this raises was published the first time.
        if snapshot is not None and not had_log:
            self._log.continue_from(_EXAMPLES, self._detector.log, self.counts.episodes, stored)
        self._unsent = stores.section(UNSENT)
        self._unsent.events += self._log.reconcile(_EXAMPLES, self._detector.log, found, partition)
        self._inputs = InputMonitor(partition, stores, config.score_field, positive_class)
        self._has_episodes = flags.confirmed_flags
        if not self._has_episodes:
            self._unsent.events += self._log.forget(_INPUTS, partition)
            self._inputs.clear()
        # `reset --model-only` drops the episodes and keeps the guard, whose open alarms then start again in this log.
        logged = {one.source_number for one in self._log.open if one.source == _GUARD}
        for alarm in stores.section(LABEL_GUARD).alarms:
            if alarm.started and alarm.number not in logged:
                events, _ = self._apply([(0, 0, _GUARD, _finding_of(alarm.started))], FeatureBatch.empty())
                self._unsent.events += events

    def run(
        self,
        joined: JoinResult,
        tables: list[FeatureTable],
        likeliest: list[str | None],
        probabilities: list[Probabilities],
    ) -> Detected:
        """`tables` hold the examples, and `likeliest` the model's class for each, for the accuracy in an episode."""
        examples = joined.examples
        observed = ObservedBatch(
            ids=examples.ids,
            keys=examples.keys,
            features=examples.features,
            labels=examples.labels,
            likeliest=likeliest,
            feature_timestamps=examples.feature_timestamps,
            timestamps=examples.timestamps,
            orders=examples.orders,
            oldest_waiting=examples.oldest_waiting,
            scores=examples.scores,
        )
        self._store.append(observed)
        flags, findings = self._detector.update(observed, tables)
        placed = [(features, earlier, _GUARD, _finding_of(event)) for features, earlier, event in joined.alarms]
        if self._has_episodes and not joined.redriven:
            changes = self._inputs.run(joined.features, probabilities, joined.first_order)
            placed += [(finding.row + 1, -1, _INPUTS, finding) for finding in changes]
        placed += [(joined.order.positions[finding.row], finding.row, _EXAMPLES, finding) for finding in findings]
        events, episodes = self._apply(sorted(placed, key=itemgetter(0, 1)), joined.features)
        if self._unsent.events and (times := joined.features.timestamps or examples.timestamps):
            events[:0] = [structs.replace(event, timestamp=times[0]) for event in self._unsent.events]
            self._unsent.events = []
        confirmed = int(flags.confirmed.sum())
        self.counts.flags_confirmed += confirmed
        self.counts.flags_below_alpha += len(flags) - confirmed
        self.counts.episodes += sum(event.kind == "started" for event in events)
        return Detected(flags, events, episodes)

    def segments(self) -> EpisodeSegments:
        return self._log.segments()

    def _apply(self, placed: list[_Placed], features: FeatureBatch) -> tuple[list[DriftEvent], list[int | None]]:
        """Enter findings in the log, each after the number of features that came before it."""
        events: list[DriftEvent] = []
        episodes: list[int | None] = []
        for position, _, source, finding in placed:
            episodes += episodes_of(self.segments(), features.features[len(episodes) : position])
            admitted = self._log.admit(source, finding)
            if admitted and admitted.event:
                events.append(admitted.event)
        return events, episodes + episodes_of(self.segments(), features.features[len(episodes) :])


def episodes_of(segments: EpisodeSegments, features: list[Features]) -> list[int | None]:
    """For each record, the open episode whose segment holds it."""
    if not segments:
        return [None] * len(features)
    episodes = np.empty(len(features), object)
    for episode, segment in reversed(segments):
        episodes[rows_in(segment, features)] = episode
    listed: list[int | None] = episodes.tolist()
    return listed


def _finding_of(alarm: DriftEvent) -> Finding:
    """An event of the label guard, which has no segment and is never a second report of a change."""
    return Finding(0, alarm.episode, alarm, [], -1, -1, is_fault=True)
