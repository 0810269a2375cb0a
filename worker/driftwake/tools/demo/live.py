"""The stream of `demo --stream-only`: payments at the present time, without end."""

import time
from collections import deque
from collections.abc import Iterator

from driftwake.records import Feature, Label
from driftwake.tools.demo.payments import SEED, payments

_LABEL_DELAY = 300
"""The payments that come between one and its label."""
_PHASE_SECONDS, _SHORTEST_PHASE = 60, 6000
"""A phase has enough payments for a change in the rare class to be named, and for its episode to end."""


def live_records(rate: int) -> Iterator[list[Feature | Label]]:
    """Each payment, and the label that comes with it. All get one, so that a worker needs no settings to learn."""
    prefix = f"p-{int(time.time())}-"  # Ids differ from those of an earlier run, whose payments may still be waiting.
    unlabelled: deque[tuple[str, str]] = deque()
    for number, (features, label) in enumerate(payments(max(rate * _PHASE_SECONDS, _SHORTEST_PHASE), SEED), 1):
        id, now = f"{prefix}{number}", time.time_ns() // 1_000_000
        records: list[Feature | Label] = [Feature(id, features, id.encode(), 0, now)]
        unlabelled.append((id, label))
        if len(unlabelled) > _LABEL_DELAY:
            due_id, due_label = unlabelled.popleft()
            records.append(Label(due_id, due_label, due_id.encode(), 0, now))
        yield records
