"""The fast paths of the join and its guard, against the same join without them."""

from math import inf

import pytest

from driftwake.pipeline import join
from driftwake.pipeline.join_runs import JoinRuns
from driftwake.pipeline.label_guard.baseline import Traffic
from tests.pipeline.untidy_streams import joined_in_pieces


@pytest.mark.parametrize("seed", range(20))
def test_runs_give_and_store_what_single_records_do(seed, monkeypatch):
    monkeypatch.setattr(join, "_MOST_READ_BYTES", 3000)
    fast = list(joined_in_pieces(seed))
    monkeypatch.setattr(JoinRuns, "_take_run", lambda self, batch, arrived, row, *next_ones: next_ones)
    monkeypatch.setattr(Traffic, "between", lambda *_: inf)
    for one, expected in zip(fast, joined_in_pieces(seed), strict=True):
        assert one == expected


def test_many_records_of_these_streams_are_taken_in_runs(monkeypatch):
    taken, take_run = [], JoinRuns._take_run

    def counting(self, batch, arrived, row, *before):
        after = take_run(self, batch, arrived, row, *before)
        taken.append(sum(after) - sum(before))
        return after

    monkeypatch.setattr(JoinRuns, "_take_run", counting)
    given = [one for seed in range(8) for one in joined_in_pieces(seed) if isinstance(one[0], dict)]
    assert sum(taken) > sum(joined["taken"] for joined, *_ in given) / 3
