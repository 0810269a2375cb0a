"""Telling labels with a shorter history from labels that are rare, late or sent in batches."""

from random import Random

import pytest

from driftwake.pipeline.label_history import LabelHistory
from driftwake.records import Feature, Label

DAY = 86_400_000
DELAYS = {
    "none": lambda random, time: 0,
    "a week": lambda random, time: 7 * DAY,
    "even": lambda random, time: random.randrange(DAY, 30 * DAY),
    "lognormal": lambda random, time: min(int(random.lognormvariate(2, 0.6) * DAY), 60 * DAY),
    "nightly batches": lambda random, time: 2 * DAY - time % DAY + random.randrange(1000),
    "monthly batches": lambda random, time: 30 * DAY - time % (30 * DAY) + random.randrange(1000),
}


def late_start(seed, delay, share=0.05, labels_from=0, features_read=None, clock=0):
    """Of 3,000 features over 100 days."""
    random = Random(seed)
    times = sorted(random.randrange(100 * DAY) for _ in range(3000))
    labelled = [(str(id), time + delay(random, time)) for id, time in enumerate(times) if random.random() < share]
    held = [Label(id, "x", None, 0, at + clock) for id, at in labelled if labels_from <= at < 100 * DAY]
    history = LabelHistory(held, 60 * DAY)
    for id, time in enumerate(times[:features_read]):
        history.add(Feature(str(id), {}, None, id, time))
    if features_read:
        history.cut_at(times[features_read - 1])
    return history.late_start()


@pytest.mark.parametrize("share", [0.001, 0.005, 0.05, 0.9])
@pytest.mark.parametrize("delay", DELAYS)
def test_a_whole_history_is_not_taken_for_a_short_one(delay, share):
    assert [late_start(seed, DELAYS[delay], share) for seed in range(10)] == [None] * 10


def test_a_label_clock_that_is_ahead_does_not_shorten_the_history():
    assert late_start(0, DELAYS["even"], clock=365 * DAY) is None


@pytest.mark.parametrize("features_read", [None, 900])
@pytest.mark.parametrize("delay", [name for name in DELAYS if name != "monthly batches"])
def test_a_history_that_is_shorter_by_less_than_the_timeout_is_found(delay, features_read):
    for seed in range(10):
        assert 40 * DAY <= late_start(seed, DELAYS[delay], labels_from=40 * DAY, features_read=features_read) < 45 * DAY


def test_a_history_is_short_even_if_the_oldest_features_have_their_slowest_labels():
    assert all(late_start(seed, DELAYS["even"], share=0.2, labels_from=20 * DAY) for seed in range(10))
