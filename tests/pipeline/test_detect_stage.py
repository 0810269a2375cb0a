"""The detect stage alone, with no model: its counts and its store."""

from driftwake.batches import FeatureBatch
from driftwake.learning.batches import NOT_IN_BATCH, Interleaving
from driftwake.learning.feature_table import FeatureTable
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.detect import DetectCounts, DetectStage
from driftwake.pipeline.join_result import JoinResult
from driftwake.records import Feature, Label
from tests.pipeline.stages import examples, new_stores, restored_stores
from tests.pipeline.streams import drifting, store

RECORDS = drifting(2400, delay=0)
ROWS = [record.features for record in RECORDS if isinstance(record, Feature)]
LABELS = [record.label for record in RECORDS if isinstance(record, Label)]


def detect(stage, start, stop):
    """The model is right until the drift at row 1,200, and wrong after it."""
    opposite = {"up": "down", "down": "up"}
    likeliest = [LABELS[row] if row < 1200 else opposite[LABELS[row]] for row in range(start, stop)]
    labelled, size = examples(ROWS[start:stop], LABELS[start:stop], start), stop - start
    order = Interleaving([0] * size, [NOT_IN_BATCH] * size)
    joined = JoinResult(size, size, FeatureBatch.empty(), [], labelled, order, [], likeliest, [{}] * size, stop)
    return stage.run(joined, [FeatureTable.of(ROWS[start:stop])], likeliest, [])


def test_it_counts_what_it_publishes():
    stage = DetectStage(TaskConfig(), 5, new_stores())
    flags, events, _ = detect(stage, 0, 2400)
    levels = [flag.level for _, flag in flags]
    started = [event for event in events if event.kind == "started"]
    assert stage.counts == DetectCounts(levels.count("below_alpha"), levels.count("confirmed"), len(started))
    assert (set(levels), {flag.partition for _, flag in flags}) == ({"below_alpha", "confirmed"}, {5})
    assert flags.keys == [b"k" + flag.id.encode() for _, flag in flags]
    assert started[0].accuracy_before > 0.95 > 0.3 > started[0].accuracy_since


def test_it_restores_from_its_own_snapshot_and_journal_and_repeats_nothing():
    stores, entries = new_stores(), {}
    stage = DetectStage(TaskConfig(), 0, stores)
    for start, stop in (0, 900), (900, 1220):
        detect(stage, start, stop)
        store(entries, stores.flush())
    assert sorted(entries) == [b"detector/000000000000", b"detector/000000000001", b"head", b"inputs/000000000000"]
    restored = DetectStage(TaskConfig(), 0, restored_stores(entries))
    assert restored.counts == stage.counts
    found = detect(restored, 1220, 2400)
    assert found == detect(stage, 1220, 2400)
    assert found.flags and found.events
