"""The baselines, which count labels in bulk, against counting them one at a time."""

import random

import pytest

from driftwake.pipeline.baselines import Baselines
from driftwake.pipeline.class_arrivals import ClassArrivals


@pytest.mark.parametrize("seed", range(4))
def test_majorities_counts_and_retirements_are_those_of_single_labels(seed):
    draw, warm_start = random.Random(seed), {"b": 40 * seed}
    labels = draw.choices("abc", k=2500) + [f"once {row}" for row in range(30)] + draw.choices("bde", k=12_000)
    seen, arrivals, majority, expected = {}, ClassArrivals(), None, []
    for label in labels:
        seen[label] = seen.get(label, 0) + 1
        if seen[label] + warm_start.get(label, 0) > seen.get(majority, 0) + warm_start.get(majority, 0):
            majority = label
        expected.append(majority)
        arrivals.add(label, seen, majority)
    baselines, found = Baselines(warm_start=warm_start), []
    while part := labels[len(found) : len(found) + draw.choice([1, 30, 3000])]:
        found += baselines.apply(len(part), part, list(range(len(part)))).majorities
    assert (found, baselines.seen, baselines.arrivals) == (expected, seen, arrivals)
    assert set(seen) == set("abcde")
