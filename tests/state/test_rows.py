"""The row store, on a model's history: a commit writes what changed, and a restore gives the table back."""

import numpy as np
import pytest

from driftwake.errors import StateError
from driftwake.learning.batches import Interleaving
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.learn import LearnStage
from driftwake.state import rows
from driftwake.state.manifest import drop_model
from tests.pipeline.stages import examples, new_stores, restored_stores
from tests.pipeline.streams import store

CONFIG = LearnerConfig(history_size=2000)


class Partition:
    """A learn stage and its changelog."""

    def __init__(self):
        self.stores, self.entries = new_stores(), {}
        self.stage = LearnStage(CONFIG, 0, self.stores)

    def commit(self, cards, labelled=False):
        """Returns the bytes of history that the commit wrote."""
        features = [{"card": f"c{card}"} for card in cards]
        learned = features if labelled else []
        labels = [str(len(one["card"]) % 2) for one in learned]
        self.stage.run(examples(learned, labels), features, Interleaving.test_then_train(len(learned)))
        store(self.entries, changes := self.stores.flush())
        return sum(len(value or b"") for key, value in changes if key.startswith(b"history/"))

    def restart(self):
        self.stores = restored_stores(self.entries)
        self.stage = LearnStage(CONFIG, 0, self.stores)

    def segments(self):
        return {key: value for key, value in self.entries.items() if key.startswith(b"history/")}


def test_a_commit_writes_only_the_rows_that_changed():
    partition = Partition()
    whole = partition.commit(range(1900))
    assert partition.commit([5, 6, 5]) < whole / 300
    assert partition.commit([]) == 0
    partition.restart()
    assert partition.stores.flush() == []
    assert partition.commit([7]) < whole / 300


@pytest.mark.parametrize("cards", [50, 1500, 100_000])
def test_the_changelog_stays_within_three_times_the_table_and_restores_it(cards):
    partition, untouched, random = Partition(), Partition(), np.random.default_rng(cards)
    for commit in range(150):
        batch = random.integers(cards, size=random.choice([1, 30, 400])).tolist()
        for one in partition, untouched:
            one.commit(batch, labelled=commit % 5 == 0)
        if commit % 40 == 39:
            partition.restart()
            assert partition.stage.model.snapshot() == untouched.stage.model.snapshot()
        table = len(partition.stage.model.history.dump())
        assert sum(map(len, partition.segments().values())) < 3 * table + 50_000
    assert partition.segments() == untouched.segments()


def test_rows_that_never_change_again_outlive_their_segment(monkeypatch):
    monkeypatch.setattr(rows, "_MOST_SEGMENTS", 20)
    partition = Partition()
    partition.commit(range(1000))
    for _ in range(100):
        partition.commit([1])
    expected = partition.stage.model.snapshot()
    partition.restart()
    assert len(partition.segments()) == 20
    assert partition.stage.model.snapshot() == expected


def test_the_rows_of_a_large_commit_are_copied_over_many_later_ones(monkeypatch):
    monkeypatch.setattr(rows, "_MOST_SEGMENTS", 100)
    monkeypatch.setattr(rows, "_SEGMENT_ROWS", 50)
    partition = Partition()
    whole = partition.commit(range(1900))
    assert max(partition.commit([1]) for _ in range(300)) < whole / 5
    expected = partition.stage.model.snapshot()
    partition.restart()
    assert partition.stage.model.snapshot() == expected


def test_a_lost_segment_is_refused_and_a_reset_of_the_model_drops_them_all():
    partition = Partition()
    for start in 0, 100:
        partition.commit(range(start, start + 100))
    del partition.entries[min(partition.segments())]
    with pytest.raises(StateError, match=r"1 history records, not 2.*reset --model-only"):
        partition.restart()
    store(partition.entries, drop_model(partition.entries))
    partition.restart()
    assert (partition.segments(), len(partition.stage.model.history)) == ({}, 1)
