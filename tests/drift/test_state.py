"""The drift detector's state: batching, restores, changed settings and warm starts."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks.data import Stream
from benchmarks.streams import clusters, gaussian, many_classes
from driftwake.batches import InputBatch
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import DriftDetector
from driftwake.learning.config import LearnerConfig
from driftwake.learning.example_encoder import LARGEST_BATCH
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.model import Model
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.task import Task
from driftwake.records import Feature, Label
from tests.drift.detecting import concatenated, detect, examples, flagged_rows, flags_of, sorted_examples

random = np.random.default_rng
SMALL = FlagConfig(flag_window=200, flag_phis=(0.1, 0.3))
SWAP = examples(clusters(random(0), "swap", at=1500, after=500).stream)


def changing_stream(in_order):
    """A drift, then missing values, new columns, enough new classes to shorten the windows, and classes that stop."""
    stream = clusters(random(0), "swap", at=700, after=1900).stream
    for index, row in enumerate(stream.rows):
        if index > 900:
            row |= {"late": index % 7, "shop": "ABC"[index % 3], "x2": None if index % 5 else row["x2"]}
        if 1500 < index < 2000 and index % 2:
            stream.labels[index] = f"new {index % 24}"
    return examples(stream) if in_order else sorted_examples(stream, 30)


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("restoring", [False, True])
def test_batching_and_restoring_change_nothing(in_order, restoring):
    batch, whole = changing_stream(in_order), DriftDetector(SMALL)
    expected = whole.update(batch)
    assert {event.kind for event in expected.events} == {"started", "ended"}

    cuts = {0, 1, 2, len(batch), *random(0).integers(0, len(batch), 60).tolist()}
    detector, parts = DriftDetector(SMALL), []
    for start, end in pairwise(sorted(cuts) if restoring else range(len(batch) + 1)):
        parts.append(detector.update(batch.slice(start, end)))
        if restoring:
            detector = DriftDetector.restore(detector.snapshot(), SMALL)
    assert concatenated(parts) == concatenated([expected])
    assert detector.snapshot() == whole.snapshot()


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_a_batch_larger_than_is_encoded_at_once_equals_its_parts(shift, in_order):
    stream = clusters(random(0), "swap", at=LARGEST_BATCH - 50, after=LARGEST_BATCH + 250).stream
    batch = examples(stream) if in_order else sorted_examples(stream, 30)
    batch.likeliest = [None, *batch.labels[:-1]]
    # A column is added when its name comes a second time. Each boundary gets a column and a class.
    for boundary in LARGEST_BATCH + shift, 2 * LARGEST_BATCH + shift:
        batch.labels[boundary] = f"new at {boundary}"
        for row in range(boundary - 1, len(batch)):
            batch.features[row][f"late {boundary}"] = row % 7
    whole = DriftDetector(SMALL)
    expected = whole.update(batch)
    assert {flag.level for _, flag in expected.flags} == {"below_alpha", "confirmed"}
    assert expected.events[0].accuracy_since is not None

    for size in 1, 700, LARGEST_BATCH + 1:
        detector = DriftDetector(SMALL)
        parts = [detector.update(batch.slice(start, start + size)) for start in range(0, len(batch), size)]
        assert concatenated(parts) == concatenated([expected])
        assert detector.snapshot() == whole.snapshot()


@pytest.mark.parametrize("in_order", [True, False])
def test_tables_that_the_model_has_read_change_nothing(in_order):
    batch, whole, detector = changing_stream(in_order), DriftDetector(SMALL), DriftDetector(SMALL)
    parts = []
    for cuts in (0, 300, 300, 310, 1100, 1405), (1405, 2400, len(batch)):
        tables = [FeatureTable.of(batch.features[start:stop]) for start, stop in pairwise(cuts)]
        parts.append(detector.update(batch.slice(cuts[0], cuts[-1]), tables))
    assert concatenated(parts) == concatenated([whole.update(batch)])
    assert detector.snapshot() == whole.snapshot()


def test_a_predicted_class_that_no_label_has_had_yet_counts_alike_in_any_batch():
    batch = examples(Stream("", [{"x": 0.0}, {"x": 1.0}], ["a", "b"]))
    batch.likeliest = ["b", "b"]
    whole, parts = DriftDetector(SMALL), DriftDetector(SMALL)
    whole.update(batch)
    for row in 0, 1:
        parts.update(batch.slice(row, row + 1))
    assert parts.snapshot() == whole.snapshot()


def after_restore(first, second, at=1400):
    detector = DriftDetector(FlagConfig(**first))
    before = detector.update(SWAP.slice(0, at))
    return before, DriftDetector.restore(detector.snapshot(), FlagConfig(**second), partition=3).update(SWAP.slice(at))


@pytest.mark.parametrize(
    "settings",
    [
        {"flag_alpha": 0.001},
        {"flag_window": 400},
        {"flag_window": 3000},
        {"flag_phis": (0.2,)},
        {"flag_reorder_limit": 0},
    ],
    ids=str,
)
def test_instances_stay_monitored_when_a_setting_changes(settings):
    before, after = after_restore({}, settings)
    affected = {row for row in range(1200, 1400) if SWAP.features[row]["x1"] < 2}
    assert len(affected & flagged_rows(after)) >= 0.9 * len(affected)
    assert not flagged_rows(before) & flagged_rows(after)
    assert {(flag.alpha, flag.partition) for _, flag in after.flags} == {(FlagConfig(**settings).flag_alpha, 3)}
    assert {flag.phi for flag in flags_of(after, "below_alpha")} == set(FlagConfig(**settings).flag_phis)
    assert [(event.kind, event.partition) for event in after.events] == [("started", 3)]


@pytest.mark.parametrize(("off", "other"), [("confirmed", "below_alpha"), ("below_alpha", "confirmed")])
def test_a_level_can_be_switched_off_and_on_without_touching_the_other(off, other):
    switch = {f"{off}_flags": False}
    _, usual = after_restore({}, {}, at=1000)
    _, without = after_restore({}, switch, at=1000)
    _, restarted = after_restore(switch, {}, at=1000)
    assert not flags_of(without, off)
    assert min(flagged_rows(restarted, off)) >= 1000
    assert flags_of(without, other) == flags_of(restarted, other) == flags_of(usual, other)


def test_episode_numbers_go_on_after_confirmed_flags_were_off():
    detector = DriftDetector(FlagConfig())
    detector.update(SWAP)
    paused = DriftDetector.restore(detector.snapshot(), FlagConfig(confirmed_flags=False))
    assert [one.episode for one in DriftDetector.restore(paused.snapshot(), FlagConfig()).update(SWAP).events] == [2]


def test_examples_buffered_for_reordering_are_tested_when_the_limit_is_lowered():
    batch = sorted_examples(clusters(random(0), "move", 1000, 400).stream)
    detector = DriftDetector(FlagConfig())
    detector.update(batch.slice(0, 1390))
    lowered = DriftDetector.restore(detector.snapshot(), FlagConfig(flag_reorder_limit=0))
    assert flags_of(lowered.update(batch.slice(1390, 1391)), "confirmed")
    assert not flags_of(detector.update(batch.slice(1390, 1391)), "confirmed")


@pytest.mark.parametrize("learner", ["blend", "diwe", "diwe-paper", "dela"])
def test_a_warm_start_raises_no_flags_then_or_later(learner):
    config = TaskConfig(LearnerConfig(learner=learner))
    start = Model(config.learner)
    start.warm_start(zip(SWAP.features[1100:1500], SWAP.labels[1100:1500], strict=True))
    task = Task(config, 0, 1, start=start.snapshot())
    for row in range(1500, 1800):
        feature = Feature(SWAP.ids[row], SWAP.features[row], SWAP.keys[row], row, SWAP.feature_timestamps[row])
        label = Label(SWAP.ids[row], SWAP.labels[row], SWAP.keys[row], row, SWAP.timestamps[row])
        task.offer_ordered(InputBatch.of([feature, label]))
    results, cold = task.process(), detect(SWAP.slice(1500, 1800))
    assert results.predictions.model_versions[0] == 400
    assert list(results.flags) == list(cold.flags) != []
    assert not results.events


@pytest.mark.parametrize(
    "make", [lambda size: gaussian(random(0), size, 3), lambda size: many_classes(random(0), size)]
)
def test_the_state_stops_growing(make):
    batch, detector, sizes = examples(make(3 * 8192)), DriftDetector(SMALL), []
    for start in range(0, len(batch), 8192):
        detector.update(batch.slice(start, start + 8192))
        sizes.append(len(detector.snapshot()))
    assert sizes[2] < 1.02 * sizes[1]
