"""The join stage alone, with made-up predictions and no model."""

from driftwake.batches import InputBatch
from driftwake.learning.batches import NOT_IN_BATCH
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join import JoinStage
from driftwake.probabilities import Probabilities
from tests.pipeline.stages import new_stores, restored_stores
from tests.pipeline.streams import feature, label, numbered, store


def join(stage, records, limit=100, score_from=0):
    """One batch through both calls. The prediction for a feature is named after its id."""
    result = stage.match(InputBatch.of(records), limit)
    ids = result.features.ids
    pending = PendingBatch(
        predicted=[f"predicted {id}" for id in ids],
        probabilities=[Probabilities.of({id: 1.0}) for id in ids],
        contexts=[id.encode() for id in ids],
        last_labels=[f"last {id}" for id in ids],
        majorities=[f"majority {id}" for id in ids],
    )
    return result, *stage.complete(pending, [0] * len(pending), score_from)


def test_examples_are_placed_among_the_predictions_and_point_at_their_own():
    records = numbered([feature("a", 0), feature("b", 1), label("b", 2), label("c", 3), feature("c", 4), label("a", 5)])
    result, scored, _ = join(JoinStage(JoinConfig(), 0, new_stores()), records)
    assert (result.features.ids, result.label_offsets) == (["a", "b", "c"], [0, 0, 2])
    assert (result.examples.ids, result.examples.oldest_waiting) == (["b", "c", "a"], [0, 0, None])
    assert result.order == ([2, 3, 3], [1, 2, 0])
    assert (scored.predicted, scored.delays) == (["predicted b", "predicted c", "predicted a"], [1, -1, 5])


def test_a_prediction_waits_with_its_feature_through_a_restore():
    stores = new_stores()
    join(JoinStage(JoinConfig(), 0, stores), [feature("a", 0, x=2.0)])
    stage = JoinStage(JoinConfig(outcomes=True), 7, restored_stores(store({}, stores.flush())))
    result, scored, outcomes = join(stage, [label("a", 9)])
    assert (result.examples.features, result.examples.contexts) == ([{"x": 2.0}], [b"a"])
    assert result.order.prediction_rows == [NOT_IN_BATCH]
    assert (scored.probabilities, scored.last_labels, scored.majorities) == ([{"a": 1.0}], ["last a"], ["majority a"])
    assert [(one.prediction, one.label, one.partition) for one in outcomes.records()] == [("predicted a", "yes", 7)]


def test_it_stops_at_its_limit_and_says_how_many_records_it_took():
    records = numbered([feature(row, row) for row in range(10)])
    stage = JoinStage(JoinConfig(), 0, new_stores())
    result, _, _ = join(stage, records, limit=4)
    assert (result.taken, result.features.ids, stage.state.offsets) == (4, ["0", "1", "2", "3"], [4, None])


def test_examples_before_the_given_order_are_learned_and_not_scored():
    records = numbered([feature("a", 0), feature("b", 1), label("a", 2), label("b", 3)])
    result, scored, _ = join(JoinStage(JoinConfig(), 0, new_stores()), records, score_from=1)
    assert (result.examples.ids, scored.predicted) == (["a", "b"], ["predicted b"])
