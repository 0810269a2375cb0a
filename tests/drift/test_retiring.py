"""The drift detector gives up the classes and columns that stop arriving, and goes on finding drift."""

import numpy as np
import pytest

from benchmarks.data import Stream
from benchmarks.streams import clusters
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import DetectorSnapshot, DriftDetector
from driftwake.learning.example_encoder import ExampleEncoder
from driftwake.learning.snapshot import decode_snapshot
from tests.drift.detecting import concatenated, examples, sorted_examples

SMALL = FlagConfig(flag_window=200, flag_phis=(0.1, 0.3))
DRIFT = 12_000


def stream_after_junk():
    """Junk classes and features come first, so that the real ones are renumbered. Long after, two classes swap."""
    stream = clusters(np.random.default_rng(0), "swap", at=DRIFT, after=600).stream
    for row in range(100):
        stream.rows[row], stream.labels[row] = {"x0": 0.0, f"junk {row // 2}": 1.0, "shop": str(row // 2)}, f"id {row}"
    return stream


@pytest.mark.parametrize("in_order", [True, False])
def test_junk_leaves_and_neither_batching_nor_a_restore_changes_how(in_order):
    stream, whole = stream_after_junk(), DriftDetector(SMALL)
    batch = examples(stream) if in_order else sorted_examples(stream, 30)
    expected = whole.update(batch)
    stored = decode_snapshot(whole.snapshot(), DetectorSnapshot, {})
    assert set(stored.classes) == set(stored.merged.labels.window.classes) == set(stream.labels[100:])
    assert {column.name for column in stored.encoder.columns} == set(stream.rows[-1])
    assert stored.region.arrays["values"].shape[2] == SMALL.flag_window
    starts = [int(event.trigger_id) for event in expected.events if event.kind == "started"]
    assert min(row for row in starts if row > 4000) >= DRIFT  # The end of the junk is a change of label too.

    detector, parts = DriftDetector(SMALL), []
    for start in range(0, len(batch), 683):
        parts.append(detector.update(batch.slice(start, start + 683)))
        detector = DriftDetector.restore(detector.snapshot(), SMALL)
    assert concatenated(parts) == concatenated([expected])
    assert detector.snapshot() == whole.snapshot()


def test_an_episode_that_is_open_while_classes_are_renumbered_keeps_its_counts():
    random = np.random.default_rng(0)
    labels = [
        *map(str, range(100)),
        *random.choice(list("abc"), 7700).tolist(),
        *random.choice(list("ab"), 3000).tolist(),
    ]
    stream = Stream("stop", [{"x": x} for x in random.normal(size=len(labels)).tolist()], labels)
    found = DriftDetector(SMALL).update(examples(stream))
    started, ended = (one for one in found.events if one.cause == "stopped_arriving")
    assert int(started.trigger_id) < 8192 < int(ended.trigger_id)
    assert ended.classes["c"] == started.classes["c"] > 0


def test_the_detector_reads_ids_though_the_model_leaves_them_out():
    detector = DriftDetector(SMALL, encoder=ExampleEncoder(drop_ids=True))
    assert not decode_snapshot(detector.snapshot(), DetectorSnapshot, {}).encoder.drop_ids
