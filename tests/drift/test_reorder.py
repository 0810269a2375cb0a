"""The reorder buffer, against its rule applied to one example at a time."""

import numpy as np
import pytest

from driftwake.drift.instances import InstanceRef
from driftwake.drift.reorder import ReorderBuffer


def by_the_rule(orders, oldest_waiting, limit):
    """Each released row, with the row that released it."""
    held, depth, highest = [], 0, -1
    for row, (order, oldest) in enumerate(zip(orders, oldest_waiting, strict=True)):
        depth = min(max(2 * depth, 16), limit) if order < highest else depth
        held = sorted([*held, (order, row)])
        while held and (len(held) > depth or oldest is None or held[0][0] < oldest):
            highest = max(highest, held[0][0])
            yield held.pop(0)[1], row


@pytest.mark.parametrize("limit", [0, 5, 2000])
@pytest.mark.parametrize("batch_size", [1, 37, 600])
def test_examples_are_released_by_the_rule_in_batches_of_any_size(limit, batch_size):
    random = np.random.default_rng(0)
    orders = (np.argsort(np.arange(600) + random.exponential(40, 600)) // 2).tolist()
    oldest_waiting = [min(orders[row + 1 :], default=None) if row % 150 else None for row in range(600)]
    buffer, found = ReorderBuffer(), []
    for first in range(0, 600, batch_size):
        rows = range(600)[first : first + batch_size]

        def pack(staying, rows=rows):
            count = len(staying)
            return [b""] * count, [rows[at] for at in staying], [0] * count, [InstanceRef("", "", None, 0)] * count

        released = buffer.release(orders[first : rows.stop], oldest_waiting[first : rows.stop], limit, pack)
        candidates = [one.label for one in released.earlier] + list(rows)
        found += [(candidates[at], rows[by]) for at, by in zip(released.positions, released.triggers, strict=True)]
        assert len(buffer.heap) <= limit
    assert found == list(by_the_rule(orders, oldest_waiting, limit))
