"""`Model`: its results do not depend on how a stream is cut into calls, and predicting changes nothing."""

import weakref
from itertools import pairwise

import numpy as np
import pytest

from driftwake.learning.batches import Estimates, Interleaving, ModelResult
from driftwake.learning.example_encoder import LARGEST_BATCH
from driftwake.learning.model import Model
from driftwake.learning.text import Tokenizer
from tests.learning.helpers import (
    CONFIGS,
    linear_stream,
    messy_stream,
    prequential_call,
    run_calls,
    run_prequential,
    training_batch,
)


def late_label_steps(rows, seed):
    """Steps for `run_calls` in which labels come out of order: at once, a little late, very late or never."""
    delays = np.random.default_rng(seed).choice([0, 1, 7, 60, rows // 2, -1], rows).tolist()
    events = [(row, False, row) for row in range(rows)]
    events += [(row + delay, True, row) for row, delay in enumerate(delays) if delay >= 0]
    return [row for _, _, row in sorted(events)]


def run_record_by_record(config, examples, steps):
    """The result and the final snapshot, with a call for each step."""
    model, estimates, likeliest = Model(config), [], []
    for row in steps:
        if row == len(estimates):
            estimates.append(model.apply([examples[row][0]], training_batch([]), Interleaving([], [])).estimates)
        else:
            likeliest += model.learn(training_batch([examples[row]], estimates[row].contexts[0]))
    return ModelResult(Estimates.concat(estimates), likeliest), model.snapshot()


def run_with_cuts(config, examples, steps, cuts):
    """The result and the final snapshot, with a new call of `apply` at each cut. A repeated cut is an empty call."""
    calls = [steps[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(steps)])]
    result, model = run_calls(Model(config), examples, calls)
    return result, model.snapshot()


@pytest.mark.parametrize("seed", [0, 1])
def test_any_cutting_into_calls_equals_record_by_record(config, seed):
    examples, steps = messy_stream(1300, seed), late_label_steps(1300, seed)
    assert len(steps) > LARGEST_BATCH
    expected = run_record_by_record(config, examples, steps)
    random_cuts = [np.random.default_rng(seed).integers(len(steps), size=count).tolist() for count in (3, 200)]
    for cuts in [], [0, 1, 2, 2], [LARGEST_BATCH], *random_cuts:
        assert run_with_cuts(config, examples, steps, cuts) == expected


@pytest.mark.parametrize("growth", [["class"], ["number"], ["category"], ["class", "number", "category"]], ids="+".join)
@pytest.mark.parametrize("step", [LARGEST_BATCH - 1, LARGEST_BATCH, LARGEST_BATCH + 1])
def test_growth_at_the_edge_of_what_is_encoded_at_once_equals_record_by_record(step, growth):
    # The blend, since its prediction contexts grow with the classes. The delay makes `step` one that learns.
    config, examples = CONFIGS["blend"], linear_stream(LARGEST_BATCH // 2 + 40)
    steps = prequential_call(range(len(examples)), delay=5 if step % 2 == 0 else 6)
    growing = steps[step]
    assert growing in steps[:step]
    if "class" in growth:
        examples[growing] = examples[growing][0], "new"
    for features, label in examples[growing - 1 :]:  # A column is added when it is learned a second time.
        features |= {"late": len(label)} if "number" in growth else {}
        features |= {"shop": "A"} if "category" in growth else {}

    sizes = []
    for end in step, step + 1:
        _, model = run_calls(Model(config), examples, [steps[:end]])
        sizes.append(len(model.classes) + len(model.encoder.features.columns))
    assert sizes == [4, 4 + len(growth)]
    assert run_with_cuts(config, examples, steps, []) == run_record_by_record(config, examples, steps)


def test_a_long_run_of_predictions_and_then_of_labels_equals_short_calls():
    config, examples = CONFIGS["blend"], messy_stream(2 * LARGEST_BATCH + 100)
    later = list(range(50, len(examples)))
    steps = prequential_call(range(50)) + later + later
    assert run_with_cuts(config, examples, steps, []) == run_with_cuts(
        config, examples, steps, range(0, len(steps), 99)
    )


def test_an_example_comes_back_with_the_class_that_was_likeliest_when_it_was_predicted(config):
    examples = messy_stream(300)
    calls = [prequential_call(range(start, start + 100), delay=20) for start in (0, 100, 200)]
    result, model = run_calls(Model(config), examples, calls)
    assert result.likeliest == result.estimates.likeliest[:280]
    assert model.learn(training_batch(examples[280:])) == [None] * 20


@pytest.mark.parametrize("learned", [0, 300])
def test_predict_changes_nothing(config, learned):
    examples, model, untouched = messy_stream(400), Model(config), Model(config)
    for one in model, untouched:
        run_prequential(one, examples[:learned])
    records = [features | {"unseen": 1e9, "kind": "unseen"} for features, _ in examples]
    assert model.predict(records) == model.predict(records)
    assert model.snapshot() == untouched.snapshot()
    assert run_prequential(model, examples[learned:]) == run_prequential(untouched, examples[learned:])


def test_the_examples_that_the_detector_reads_are_those_last_learned_even_after_a_prediction():
    model, batch = Model(CONFIGS["dela"]), training_batch([({"x": row}, "ab"[row % 2]) for row in range(1100)])
    model.apply(batch.features, batch, Interleaving.test_then_train(len(batch)))
    model.predict([{"x": 0}])
    assert len(model.latest) == 2
    assert [x for table in model.latest for x in table.number_columns(["x"])[0]] == list(range(1100))


def test_traffic_that_is_only_counted_is_not_tokenized_and_no_tokens_outlive_a_call(monkeypatch):
    model, tokenized, tokenize = Model(CONFIGS["blend"]), [], Tokenizer.tokenize

    def recording(tokenizer, strings):
        tokens = tokenize(tokenizer, strings)
        tokenized.append((len(tokens.starts) - 1, weakref.ref(tokens.hashes)))
        return tokens

    monkeypatch.setattr(Tokenizer, "tokenize", recording)
    traffic = [{"note": f"some words of text {row}"} for row in range(50)]
    model.observe(traffic, training_batch([(traffic[0], "a"), (traffic[1], "b")]), [50, 50])
    assert sum(records for records, _ in tokenized) == 2
    assert not any(hashes() is not None for _, hashes in tokenized)
