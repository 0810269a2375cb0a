"""The learn stage alone: its model, its baselines and its store."""

from driftwake.learning.batches import NOT_IN_BATCH, Interleaving
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.learn import LearnStage
from tests.pipeline.stages import examples, new_stores, restored_stores
from tests.pipeline.streams import store

BLEND = LearnerConfig(learner="blend")
ROWS = [{"x": float(row % 7), "y": float(row % 5)} for row in range(60)]
LABELS = ["high" if row["x"] > 3 else "low" for row in ROWS]


def prequential(stage, start, stop):
    size = stop - start
    order = Interleaving(list(range(1, size + 1)), list(range(size)))
    return stage.run(examples(ROWS[start:stop], LABELS[start:stop], start), ROWS[start:stop], order)


def test_each_prediction_is_made_before_its_own_label_is_learned():
    estimates, baselines, likeliest, _ = prequential(LearnStage(BLEND, 0, new_stores()), 0, 60)
    assert estimates.model_versions == list(range(60))
    assert likeliest == estimates.likeliest and likeliest[0] is None
    assert baselines.last_labels == [None, *LABELS[:-1]]


def test_the_majority_changes_only_when_another_class_passes_it():
    batch = examples(ROWS[:5], ["a", "b", "b", "a", "a"])
    order = Interleaving([1, 2, 3, 4, 5], [NOT_IN_BATCH] * 5)
    result = LearnStage(BLEND, 0, new_stores()).run(batch, ROWS[:6], order)
    assert result.baselines.majorities == [None, "a", "a", "b", "b", "a"]


def test_it_restores_from_its_own_snapshot_and_journal():
    stores, entries = new_stores(), {}
    stage = LearnStage(BLEND, 0, stores)
    for start in 0, 20:
        prequential(stage, start, start + 20)
        store(entries, stores.flush())
    numbered = {b"%b/00000000000%d" % (name, number) for name in (b"model", b"history") for number in (0, 1)}
    assert {key.partition(b"+")[0] for key in entries} == {b"head", *numbered}
    restored = LearnStage(BLEND, 0, restored_stores(entries))
    assert (stage.is_new, restored.is_new, restored.model.snapshot()) == (True, False, stage.model.snapshot())
    assert prequential(restored, 40, 60) == prequential(stage, 40, 60)


def test_a_context_from_a_dropped_model_is_not_used():
    stage = LearnStage(BLEND, 0, new_stores(), next_order=100)
    context = prequential(stage, 0, 40).estimates.contexts[-1]
    batch = examples(ROWS[:2], LABELS[:2], first=99, contexts=[context] * 2)
    likeliest = stage.run(batch, [], Interleaving([0, 0], [NOT_IN_BATCH] * 2)).likeliest
    assert [one is None for one in likeliest] == [True, False]
