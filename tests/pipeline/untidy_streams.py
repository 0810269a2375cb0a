"""Seeded streams that are mostly in order, with faults of every kind here and there, and what a join makes of them."""

import random

import msgspec

from driftwake.batches import InputBatch
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.join import JoinStage
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.probabilities import Probabilities
from driftwake.records import NO_TIME, Feature, Label, Side, Tombstone
from tests.pipeline.stages import new_stores, restored_stores
from tests.pipeline.streams import DAY, FAR, HOUR, numbered, store

MINUTE = 60_000


def untidy_records(draw: random.Random, rows: int):
    """Also returns the time at which they begin. Their labels have a flood and a silence."""
    start = now = draw.choice([0, 19_800 * DAY, 19_800 * DAY])
    faults, labelled = draw.choice([0, 0.003, 0.03]), draw.choice([1, 0.9, 0.3])
    gaps, delays = (
        draw.choice([[MINUTE], [0, 1000, MINUTE, 3 * MINUTE]]),
        draw.choice([[0], [HOUR], [MINUTE, 2 * HOUR]]),
    )
    flood, silence, wrong_by, arrivals = draw.randrange(rows), draw.randrange(rows), 0, []

    def unless_faulty(usual, *others):
        return draw.choice(others) if draw.random() < faults else usual

    for row in range(rows):
        now += unless_faulty(draw.choice(gaps), 2 * HOUR, DAY)
        wrong_by = unless_faulty(wrong_by, 0, 0, 0, 0, 0, -DAY)
        id = unless_faulty(str(row), str(row - 1), str(row // 2))
        stamp = unless_faulty(max(now + wrong_by, 0), NO_TIME, FAR, row, max(now - 1000, 0), max(now - DAY, 0))
        key = unless_faulty(None, b'{"id":"%d"}' % row)
        arrivals.append((now, Feature(key.decode() if key else id, {"x": row}, key, 0, stamp)))
        for _ in range(unless_faulty(draw.random() < labelled and not silence <= row < silence + 100, 2)):
            name = "yes" if flood <= row < flood + 150 or draw.random() < 0.05 else "no"
            time = max(now + unless_faulty(draw.choice(delays), -MINUTE, -DAY, 5 * HOUR, 3 * DAY), 0)
            stamp = unless_faulty(time, NO_TIME, FAR, row, max(time - DAY, 0), time + 2 * HOUR)
            label = Label(id, unless_faulty(name, "\xe9", "e\u0301", f"class {row}"), None, 0, stamp, b"raw")
            arrivals.append((time, unless_faulty(label, Tombstone(Side.LABELS, 0))))
    return numbered(record for _, record in sorted(arrivals, key=lambda one: one[0])), start


def _any_settings(draw: random.Random) -> JoinConfig:
    return JoinConfig(
        label_timeout=draw.choice(["90m", "4h", "7d"]),
        early_label_timeout=draw.choice(["5m", "1h"]),
        max_pending=draw.choice([40, *[10_000] * 5]),
        skip_suspect_labels=draw.random() < 0.5,
        outcomes=draw.random() < 0.4,
        stop_on_bad_stream=False,
        **draw.choice([{}, {}, {"learn_at": "timeout"}, {"default_label": "no"}]),
    )


def joined_in_pieces(seed: int, rows: int = 800):
    """What each call gives and each commit writes, through restarts that may change the settings."""
    draw, entries, stores = random.Random(seed), {}, new_stores()
    records, start = untidy_records(draw, rows)
    join = JoinStage(config := _any_settings(draw), 0, stores, positive_class="yes")
    if draw.random() < 0.2:
        join.state.withdrawn.append(TimeSpan(start + 3 * HOUR, start + 4 * HOUR))
    while records:
        join.begin(draw.choice([15, 200, 2000]), by_cost=draw.random() < 0.5)
        if join.room:
            records = records[join.take(InputBatch.of(records[: draw.choice([20, 300])])) :]
        joined = join.end()
        ids = joined.features.ids
        probabilities = [Probabilities.of({"yes": 1 / len(id)}) for id in ids]
        scored, outcomes = join.complete(PendingBatch(ids, probabilities, [b"c"] * len(ids), ids, ids), [1] * len(ids))
        yield msgspec.to_builtins([joined, scored, outcomes, stores.manifest.sections], enc_hook=dict)
        if (then := draw.random()) < 0.4:
            yield (changes := stores.flush())
            store(entries, changes)
        if then < 0.1:
            config, stores = _any_settings(draw) if then < 0.05 else config, restored_stores(entries)
            join = JoinStage(config, 0, stores, positive_class="yes")
