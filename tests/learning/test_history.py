"""History features: their values, their bounded table, and that they are those of the time of the prediction."""

import math

import msgspec
import numpy as np
import pytest

from driftwake.learning.batches import Interleaving
from driftwake.learning.categories import find_strings, hash_categories
from driftwake.learning.config import LearnerConfig
from driftwake.learning.derived import MISSING, SCALE
from driftwake.learning.envelope import unseal
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.history.history import History, StoredRows
from driftwake.learning.history.layout import IDLE_RECORDS
from driftwake.learning.history.statistics import NEVER_SEEN_AGE
from driftwake.learning.learner import PREDICT
from driftwake.learning.model import Model
from tests.learning.helpers import prequential_call, run_calls, run_prequential, training_batch

CLASSES = ["no", "yes"]
LABELS, AGE, SHARES, AGAINST_USUAL, TREND = slice(6, 10), 10, slice(11, 13), 13, 14
"""The columns of the first feature."""


def run(history, records, label=PREDICT, classes=CLASSES, count=True):
    labels = np.full(len(records), label, np.int32)
    table = FeatureTable.of(records)
    values = history.run(table, np.arange(len(table)), hash_categories(find_strings(table)), labels, classes, count)
    return np.where(values == MISSING, np.nan, values / SCALE)


def read(history, classes=CLASSES, **features):
    return run(history, [features], classes=classes, count=False)[0]


def started(limit=1000):
    history = History(limit)
    run(history, [{"card": "first"}])
    return history


def fraud_stream(rows, cards=300, seed=0):
    """One card in ten is mostly fraud."""
    random = np.random.default_rng(seed)
    return [
        ({"card": f"c{card}", "x": random.normal()}, CLASSES[int(random.random() < (0.9 if card % 10 == 0 else 0.02))])
        for card in random.integers(cards, size=rows).tolist()
    ]


def test_label_history_is_the_log_odds_against_the_stream_with_two_pseudo_labels():
    history = started()
    run(history, [{"card": "a"}] * 3, 1)
    run(history, [{"card": "b"}] * 600, 0)
    prior = 3.5 / 604

    def expected(count):
        share = (count + 2 * prior) / (count + 2)
        return math.log(share / (1 - share)) - math.log(prior / (1 - prior))

    counts = [sum(0.5 ** (age / half_life) for age in (600, 601, 602)) for half_life in (300, 1e4, 3e5)]
    assert read(history, card="a")[LABELS] == pytest.approx([*map(expected, counts), expected(1.75)], abs=0.005)
    assert (read(history, card="b")[LABELS] < 0).all()
    assert (read(history, card="new")[LABELS] == 0).all()


def test_count_and_recency_come_from_traffic_with_no_label():
    history = started()
    run(history, [{"card": "a"}] * 50 + [{"card": "b"}] * 149, classes=[])
    a, b, new = (read(history, [], card=card) for card in ("a", "b", "new"))
    assert [a[AGE], b[AGE], new[AGE]] == pytest.approx([math.log(150), 0, NEVER_SEEN_AGE], abs=0.002)
    assert np.exp([a[SHARES][1], b[SHARES][1]]) == pytest.approx([0.25, 0.75], abs=0.01)


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (1e-6, 0), (1, 1e9)])
def test_a_number_is_compared_with_its_usual_value_for_an_id_in_any_unit(factor, shift):
    history, random = started(), np.random.default_rng(0)
    cards = random.integers(50, size=3000).tolist()
    run(history, [{"card": str(card), "amount": (10 * card + random.normal()) * factor + shift} for card in cards])
    usual, high = (read(history, card=card, amount=100 * factor + shift)[AGAINST_USUAL] for card in ("10", "2"))
    assert abs(usual) < 0.1 and 2 < high < 4
    run(history, [{"card": "10", "amount": 200 * factor + shift}] * 5)
    assert read(history, card="10", amount=shift)[TREND] > 1 > abs(read(history, card="2", amount=shift)[TREND])
    assert np.isnan([read(history, card="10")[AGAINST_USUAL], read(history, card="new", amount=1)[AGAINST_USUAL]]).all()


def test_a_full_table_evicts_what_comes_seldom_and_keeps_what_comes_often():
    history = started(limit=1000)
    run(history, [{"card": "regular"}], 1)
    run(history, [{"card": "once"}])
    run(history, [{"card": "regular" if row % 200 == 0 else f"unique {row}"} for row in range(20_000)])
    assert len(history) == 1000
    assert read(history, card="regular")[LABELS].all()
    assert read(history, card="once")[AGE] == NEVER_SEEN_AGE
    assert read(history, card="unique 19999")[AGE] == 0


def test_eviction_does_not_depend_on_batching_or_restores():
    config, examples = LearnerConfig(history_size=1000), fraud_stream(3000, cards=5000)
    whole, model = run_calls(Model(config), examples, [prequential_call(range(3000), 40)])
    calls = [prequential_call(range(start, start + 250), 40) for start in range(0, 3000, 250)]
    parts, restored = run_calls(Model(config), examples, calls, lambda one: Model.restore(one.snapshot(), config))
    assert len(model.history) == 1000
    assert (parts, restored.snapshot()) == (whole, model.snapshot())


@pytest.mark.parametrize(("limit", "expected"), [(1000, 1500), (2000, 2000)])
def test_a_changed_limit_loses_no_stored_row(limit, expected):
    before, after = started(1500), History(limit)
    run(before, [{"card": str(row)} for row in range(3000)])
    after.load(before.dump())
    assert after.dump() == before.dump()
    run(after, [{"card": f"new {row}"} for row in range(3000)])
    assert len(after) == expected


def test_junk_feature_names_give_their_slots_to_a_real_one():
    history = started(100_000)
    run(history, [{f"junk {name}": "x" for name in range(200)}] * 300)
    width = history.width
    run(history, [{"card": "a", "real": "b"}] * (IDLE_RECORDS + 200))
    assert history.width == width
    assert np.isfinite(read(history, real="b")[6:]).any() and np.isfinite(read(history, card="a")[6:]).any()


def test_a_class_that_takes_the_slot_of_a_retired_one_starts_with_no_labels():
    history = started()
    run(history, [{"card": "a"}] * 50, 1, ["no", "junk"])
    run(history, [{"card": "b"}] * 5, 1, ["no", "yes"])
    assert (read(history, card="a")[LABELS] < 0).all() and (read(history, card="b")[LABELS] > 0).all()


def test_an_example_is_learned_with_the_history_of_its_prediction():
    examples, model = fraud_stream(150, cards=5), Model(LearnerConfig())
    waited = unseal(run_prequential(model, examples, delay=30).contexts[:120], np.zeros(120, np.int64)).history
    sample = model._runner.learner.base_learners["boosting"].state()["sample.history"]
    assert len(np.unique(sample[:, 7])) > 10
    assert np.array_equal(sample, waited)


@pytest.mark.parametrize("delay", [0, 200])
def test_nothing_leaks_through_the_history_of_ids_that_come_once_or_twice(delay):
    flips = np.random.default_rng(1).integers(2, size=4000).tolist()
    examples = [({"card": f"c{row // 2}", "order": f"o{row}"}, CLASSES[flip]) for row, flip in enumerate(flips)]
    estimates = run_prequential(Model(LearnerConfig()), examples, delay).slice(1000)
    given = [proba[label] for proba, (_, label) in zip(estimates.probabilities, examples[1000:], strict=True)]
    assert -np.log(given).mean() == pytest.approx(math.log(2), abs=0.015)


def test_ids_carry_signal_with_no_column():
    model, examples = Model(LearnerConfig()), fraud_stream(6000)
    predicted = run_prequential(model, examples, delay=200).likeliest[4000:]
    risky = [features["card"].endswith("0") for features, _ in examples[4000:]]
    assert np.mean((np.array(predicted) == "yes") == risky) > 0.99
    assert [column.name for column in model.encoder.features.columns] == ["x"]


def test_records_before_the_first_label_wait_with_their_history():
    model = Model(LearnerConfig())
    estimates = model.apply([{"card": "a"}] * 3, training_batch([]), Interleaving([], [])).estimates
    assert unseal(estimates.contexts, np.zeros(3, np.int64)).history[2, AGE] == 0


@pytest.mark.parametrize(
    "change",
    [
        {"counters": [0, 0, 0]},
        {"counters": [5, 0, 1, 0]},
        {"counters": [-1, 0, 3, 0]},
        {"rows": b"x"},
        {"indices": b""},
    ],
)
def test_damaged_rows_are_refused(change):
    history = started()
    run(history, [{"card": "a"}, {"card": "b"}])
    stored = msgspec.msgpack.decode(history.dump(), type=StoredRows)
    with pytest.raises(ValueError, match=r"history|reshape"):
        History(1000).load(msgspec.msgpack.encode(msgspec.structs.replace(stored, **change)))
