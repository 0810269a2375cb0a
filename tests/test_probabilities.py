"""Packed probabilities give what dicts would, through every stage that reads or stores them."""

import random

import pytest
from msgspec import structs

from driftwake.batches import OutcomeBatch, PredictionBatch
from driftwake.formats.config import FormatConfig
from driftwake.formats.encoding import Encoder
from driftwake.pipeline import name_table
from driftwake.pipeline.pending import PendingFeature
from driftwake.pipeline.pending_serde import PendingFeatureSerde
from driftwake.probabilities import Probabilities, as_dicts, probability_of
from driftwake.records import Outcome, Prediction
from driftwake.state.changelog import ChangelogBatch, Digest
from driftwake.state.journal import LogStore


def given(*class_lists):
    chance = random.Random(0)
    return [{name: chance.random() for name in names} for names in class_lists]


MANY = [f"class {number}" for number in range(300)]
MIXED = given([], ["a"], ["a", "b"], ["b", "a"], MANY, ["a", "b"], [], ['é"\\\n\0', "x" * 200, "nul\0"], MANY)
MIXED += given(*[[], ["class_1", "class_0", "é😀\x7f</", "1", " "], ['"', "\\"], ["\t"], MANY] * 10)
COLUMN = list(map(Probabilities.of, MIXED))


def test_dicts_come_back_with_their_values_and_their_order():
    assert [list(one.items()) for one in as_dicts(COLUMN)] == [list(one.items()) for one in MIXED]
    assert COLUMN == MIXED


@pytest.mark.parametrize("name", ["a", "class 299", "unknown", None])
def test_a_class_is_found_by_its_name_wherever_it_stands(name):
    assert probability_of(COLUMN, [name] * len(COLUMN)).tolist() == [one.get(name, 0) for one in MIXED]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_batch_is_published_as_its_records_would_be(format):
    encoder = Encoder(FormatConfig(format=format), {})
    predictions = [Prediction("id", "a", one, 1, 2, 3, 4, 5, {"shop": "A"}, 6) for one in MIXED]
    outcomes = [Outcome("id", "expired", {"x": 1.5}, None, one, None, None, 1, 2, 3) for one in MIXED]
    for records, batch_type, of_batch, of_record in (
        (predictions, PredictionBatch, encoder.predictions, encoder.prediction),
        (outcomes, OutcomeBatch, encoder.outcomes, encoder.outcome),
    ):
        batch = batch_type([None] * len(records), *map(list, zip(*map(structs.astuple, records), strict=True)))
        assert of_batch(structs.replace(batch, probabilities=COLUMN)) == list(map(of_record, records))


def stored_and_restored(by_class):
    """The stored features, the stored names, and the probabilities that a restarted task reads from them."""
    log, changes = LogStore("names", [], Digest()), ChangelogBatch()
    serde = PendingFeatureSerde(log, [])
    waiting = [PendingFeature("id", 0, 0, 0, 0, None, {"b": 1}, probabilities=Probabilities.of(p)) for p in by_class]
    values = list(map(serde.serialize, waiting))
    log.flush(changes, compact=False)
    names = list(changes.values.values())
    return values, names, [PendingFeatureSerde(log, names).deserialize(value).probabilities for value in values]


@pytest.mark.parametrize("room", [0, 10, 100_000])
def test_waiting_probabilities_come_back_exactly(room, monkeypatch):
    monkeypatch.setattr(name_table, "_MOST_NAME_BYTES", room)
    assert [list(one.items()) for one in stored_and_restored(MIXED)[2]] == [list(one.items()) for one in MIXED]


def test_classes_that_come_and_go_one_by_one_are_each_stored_once():
    growing = [MANY[:count] for count in range(1, len(MANY) + 1)]
    shrinking = [MANY[:2] + MANY[count:] for count in range(3, len(MANY) + 1)]
    by_class = given(*growing, *shrinking)
    values, names, restored = stored_and_restored(by_class)
    assert as_dicts(restored) == by_class
    assert sum(map(len, names)) < 2 * sum(map(len, MANY))
    assert all(len(value) < 50 + 8 * len(one) for value, one in zip(values, by_class, strict=True))
