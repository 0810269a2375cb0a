"""The detect stage: drift flags and episodes from labelled examples."""

from msgspec import Struct

from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import Detections, DriftDetector
from driftwake.drift.instances import ObservedBatch
from driftwake.learning.example_encoder import ExampleEncoder
from driftwake.pipeline.batches import ExampleBatch
from driftwake.state.manifest import Section
from driftwake.state.registry import StoreRegistry


class DetectCounts(Struct):
    """What the stage has published. These outlive a `reset --model-only`, as the join's counts do."""

    flags_below_alpha: int = 0
    flags_confirmed: int = 0
    episodes: int = 0


DETECT = Section("detect", DetectCounts)


class DetectStage:
    """Owns the drift detector, which it keeps in the store `detector` as a snapshot and a journal."""

    def __init__(
        self, config: FlagConfig, partition: int, stores: StoreRegistry, start: ExampleEncoder | None = None
    ) -> None:
        """With no detector stored, it begins with the columns and classes of `start`, and with no instances."""
        self.counts = stores.section(DETECT)
        self._store = stores.journal("detector", ObservedBatch, lambda: self._detector.snapshot())
        snapshot, journal = self._store.recover()
        self._detector: DriftDetector = (
            DriftDetector(config, partition, start and start.copy())
            if snapshot is None
            else DriftDetector.restore(snapshot, config, partition)
        )
        self._detector.update(journal)  # What this raises was published the first time.

    def run(self, examples: ExampleBatch, likeliest: list[str | None]) -> Detections:
        """`likeliest` is the model's class for each example, from which an episode reports accuracy."""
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
        found = self._detector.update(observed)
        confirmed = int(found.flags.confirmed.sum())
        self.counts.flags_confirmed += confirmed
        self.counts.flags_below_alpha += len(found.flags) - confirmed
        self.counts.episodes += sum(event.kind == "started" for event in found.events)
        return found
