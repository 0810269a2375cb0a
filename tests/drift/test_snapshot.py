"""A stored drift detector is read whole or refused, and never reaches a kernel in a state that could crash it."""

from contextlib import suppress

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.streams import clusters
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import DetectorSnapshot, DriftDetector
from driftwake.errors import StateError
from driftwake.learning.snapshot import FORMAT, decode_snapshot, encode_snapshot
from tests.drift.detecting import examples
from tests.drift.planted import change, payments
from tests.learning.damage import damaged_bytes, with_extreme_values, with_wrong_layouts

SMALL = FlagConfig(flag_window=200, flag_phis=(0.1, 0.3))
SWAP = examples(clusters(np.random.default_rng(0), "swap", at=500, after=300).stream)
EARLIER, LATER = SWAP.slice(0, 500), SWAP.slice(500)


@pytest.fixture(scope="module")
def data():
    """The snapshot of a detector just before a drift."""
    detector = DriftDetector(SMALL)
    detector.update(EARLIER)
    return detector.snapshot()


@pytest.fixture
def snapshot(data):
    """That snapshot, decoded."""
    return decode_snapshot(data, DetectorSnapshot, {})


def restores_and_runs(snapshot, later=LATER):
    """Whether the snapshot is accepted. Its checksum is computed again, as if a faulty release had written it."""
    with suppress(StateError):
        DriftDetector.restore(encode_snapshot(snapshot), SMALL).update(later)
        return True
    return False


def test_an_empty_detector_is_stored_and_restored():
    restored = DriftDetector.restore(DriftDetector(SMALL).snapshot(), SMALL)
    assert restored.update(SWAP) == DriftDetector(SMALL).update(SWAP)


def test_cut_or_changed_bytes_are_refused(data):
    for damaged in damaged_bytes(data):
        with pytest.raises(StateError, match=r"drift detector cannot be read.*reset --model-only"):
            DriftDetector.restore(damaged, SMALL)


def test_a_later_format_is_refused_by_name():
    with pytest.raises(StateError, match=f"has format {FORMAT + 1}"):
        DriftDetector.restore(msgspec.msgpack.encode([FORMAT + 1, 0, b""]), SMALL)


@pytest.mark.parametrize(
    ("level", "array"),
    [("weight_decay", "marks"), ("weight_decay", "silences"), ("region", "classes"), ("region", "facts")],
)
def test_state_that_is_unsafe_for_a_kernel_is_refused(snapshot, level, array):
    stored = getattr(snapshot, level).arrays[array]
    stored.data = b"\x7f" * len(stored.data)
    with pytest.raises(StateError, match="contradict"):
        DriftDetector.restore(encode_snapshot(snapshot), SMALL)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("level", ["weight_decay", "region"])
def test_any_value_in_any_array_is_refused_or_survived(snapshot, level):
    state, outcomes = getattr(snapshot, level), set()
    for arrays in with_extreme_values(state.arrays):
        state.arrays = arrays
        outcomes.add(restores_and_runs(snapshot))
    assert outcomes == {True, False}


@pytest.mark.parametrize("level", ["weight_decay", "region"])
def test_an_array_that_is_missing_or_has_another_size_or_type_is_refused(snapshot, level):
    assert restores_and_runs(snapshot)
    state = getattr(snapshot, level)
    for damage, arrays in with_wrong_layouts(state.arrays):
        state.arrays = arrays
        assert not restores_and_runs(snapshot), damage


@pytest.fixture(scope="module")
def changed():
    """The snapshot of a detector with a reference model and an open `label_changed` episode, and what comes next."""
    batch, detector = (
        examples(payments(1800, change(onset=1200, where=lambda row: row["shop"] == "A")).stream),
        DriftDetector(SMALL),
    )
    assert [event.cause for event in detector.update(batch.slice(0, 1700)).events] == ["label_changed"]
    return detector.snapshot(), batch.slice(1700)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("part", ["window", "reference"])
def test_any_value_or_layout_in_the_label_detector_is_refused_or_survived(changed, part):
    snapshot, outcomes = decode_snapshot(changed[0], DetectorSnapshot, {}), set()
    state = getattr(snapshot.merged.labels, part)
    whole = state.arrays
    for state.arrays in with_extreme_values(whole):
        outcomes.add(restores_and_runs(snapshot, changed[1]))
    assert outcomes == {True, False}
    for damage, state.arrays in with_wrong_layouts(whole):
        assert not restores_and_runs(snapshot, changed[1]), damage


def test_a_transition_matrix_of_another_size_is_refused(changed):
    snapshot = decode_snapshot(changed[0], DetectorSnapshot, {})
    assert restores_and_runs(snapshot, changed[1])
    snapshot.merged.labels.episodes.adjustments[-1].transition.pop()
    assert not restores_and_runs(snapshot, changed[1])


def test_classes_and_columns_that_do_not_fit_the_arrays_are_refused(snapshot):
    fewer_columns = replace(snapshot.encoder, columns=snapshot.encoder.columns[:-1])
    for other in {"classes": ["a"]}, {"classes": snapshot.classes * 2}, {"encoder": fewer_columns}:
        assert not restores_and_runs(replace(snapshot, **other))
