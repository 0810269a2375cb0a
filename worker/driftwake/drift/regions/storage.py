"""The whole state of the region test: how it starts, grows and shrinks, and how a snapshot holds it."""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from numpy.typing import NDArray

from driftwake.drift.regions.absences import ABSENCE
from driftwake.drift.regions.gaps import GAPS, Gaps, new_gaps
from driftwake.drift.regions.recurring import CAPACITY, Remembered, new_remembered
from driftwake.drift.regions.state import Detector
from driftwake.drift.regions.thresholds import NEVER, STRONGLY_CONFIRMED
from driftwake.drift.regions.windows import (
    BY_BALL,
    CLASS,
    INSTANCE,
    TOTALS,
    Windows,
    copy_into,
    new_windows,
    resized,
    with_only,
)
from driftwake.learning.learner import Arrays, Column, Kept
from driftwake.learning.scaling import Scales, check_scales, grow_scales, keep_scales
from driftwake.learning.snapshot import StoredArray, read_arrays

_FORMAT_1 = {"values", "factors", "radii", "silences", "facts", "classes", "focus", "totals", "scales"}
_LARGEST_COUNT = 2**53


def empty_state(classes: int, length: int, scales: Scales) -> Detector:
    """A state with no examples, for the columns of `scales`."""
    columns = scales.shape[1]
    windows = new_windows(classes, columns, length)
    return Detector(windows, scales, new_remembered(classes, columns), new_gaps(classes, columns))


def grown(
    old: Detector, columns: list[Column], classes: int, fill_values: NDArray[np.float64], window: int
) -> Detector:
    """A copy with room for more classes and columns, and with windows as `resized` makes them."""
    remembered, gaps = new_remembered(classes, len(columns)), new_gaps(classes, len(columns))
    for name in Remembered._fields:
        copy_into(getattr(remembered, name), getattr(old.remembered, name))
    for name in Gaps._fields:
        copy_into(getattr(gaps, name), getattr(old.gaps, name))
    windows = resized(old.windows, classes, fill_values, window)
    return Detector(windows, grow_scales(old.scales, columns), remembered, gaps)


def shrunk(old: Detector, kept: Kept) -> Detector:
    """A copy with only these classes and columns, for `grown` to lay out again."""
    (centres, factors, *by_class), gaps, both = old.remembered, old.gaps, np.ix_(kept.classes, kept.columns)
    return Detector(
        with_only(old.windows, kept),
        keep_scales(old.scales, kept.columns),
        Remembered._make([centres[both], factors[both], *(array[kept.classes] for array in by_class)]),
        Gaps(gaps.classes[kept.classes], gaps.columns[kept.columns], gaps.edges[kept.columns]),
    )


def stored_arrays(state: Detector) -> Arrays:
    """The state as plain arrays, under the keys of the snapshot format."""
    windows, remembered = state.windows, state.remembered
    return {
        "values": windows.values.swapaxes(1, 2),
        "factors": windows.factors.swapaxes(1, 2),
        "radii": windows.radii[..., : windows.length],
        "silences": windows.silences[..., : windows.length],
        "facts": structured_to_unstructured(windows.instances).transpose(0, 2, 1),
        "classes": structured_to_unstructured(windows.classes),
        "focus": windows.scale_multipliers,
        "totals": np.array(windows.totals.item(), np.int64),
        "scales": state.scales,
        "delays": windows.delays[..., : windows.length],
        "arrivals": windows.arrivals,
        "signs": windows.signs,
        "log_units": windows.log_units,
        "remembered_centres": remembered.centres,
        "remembered_factors": remembered.factors,
        "remembered_radii": remembered.radii,
        "remembered_absences": structured_to_unstructured(remembered.absences),
        "remembered_sizes": remembered.sizes,
        "class_gaps": structured_to_unstructured(state.gaps.classes),
        "column_gaps": structured_to_unstructured(state.gaps.columns),
        "edges": state.gaps.edges,
    }


def load_state(stored: dict[str, StoredArray], like: Detector) -> Detector:
    """The inverse of `stored_arrays`, with the classes and columns of `like`. What format 1 lacked starts empty.

    Raises ValueError for state that is unsafe for kernels, which check no index.
    """
    expected = stored_arrays(like)
    if format_1 := stored.keys() == _FORMAT_1 | {"heat"}:
        stored, expected = {name: stored[name] for name in _FORMAT_1}, {name: expected[name] for name in _FORMAT_1}
    arrays = read_arrays(stored, like=expected)
    arrays["scales"] = check_scales(arrays["scales"], like=like.scales)
    empty = stored_arrays(empty_state(len(like.gaps.classes), arrays["values"].shape[2], like.scales))
    if any(array.shape != empty[name].shape for name, array in arrays.items()):
        raise ValueError("the arrays of the drift detector differ in size")
    state = _from_arrays(empty | arrays)
    if format_1:
        state.windows.arrivals[:] = state.windows.classes["size"]
    if not (_has_valid_windows(state.windows) and _has_valid_history(empty | arrays)):
        raise ValueError("the drift detector contradicts itself")
    return state


def _from_arrays(arrays: Arrays) -> Detector:
    windows = new_windows(*arrays["values"].shape)._replace(
        values=arrays["values"].swapaxes(1, 2).copy(),
        factors=arrays["factors"].swapaxes(1, 2).copy(),
        instances=unstructured_to_structured(arrays["facts"].transpose(0, 2, 1).copy(), INSTANCE),
        classes=unstructured_to_structured(arrays["classes"], CLASS),
        scale_multipliers=arrays["focus"],
        arrivals=arrays["arrivals"],
        signs=arrays["signs"],
        log_units=arrays["log_units"],
        totals=arrays["totals"].view(TOTALS)[0],
    )
    for name in BY_BALL:
        copy_into(getattr(windows, name), arrays[name])
    remembered = Remembered(
        centres=arrays["remembered_centres"],
        factors=arrays["remembered_factors"],
        radii=arrays["remembered_radii"],
        absences=unstructured_to_structured(arrays["remembered_absences"], ABSENCE),
        sizes=arrays["remembered_sizes"],
    )
    class_gaps, column_gaps = (unstructured_to_structured(arrays[name], GAPS) for name in ("class_gaps", "column_gaps"))
    gaps = Gaps(class_gaps, column_gaps, arrays["edges"])
    return Detector(windows, arrays["scales"], remembered, gaps)


def _has_valid_windows(windows: Windows) -> bool:
    size, next_slot, stage = windows.classes["size"], windows.classes["next_slot"], windows.instances["stage"]
    return bool(
        ((next_slot >= 0) & (next_slot < windows.length) & ((size == next_slot) | (size == windows.length))).all()
        and ((stage >= 0) & (stage <= STRONGLY_CONFIRMED) & (windows.instances["sample_size"] >= 0)).all()
        and ((windows.silences >= 0) & (windows.silences < NEVER) & (windows.delays >= 0)).all()
        and not np.isinf(windows.values).any()
        and not (windows.factors[..., windows.log_units == 0] < 0).any()
        and 0 <= windows.totals["seen"] < _LARGEST_COUNT
    )


def _has_valid_history(arrays: Arrays) -> bool:
    counts = (arrays[name] for name in ("arrivals", "signs", "log_units", "class_gaps", "column_gaps"))
    return bool(
        all(((array >= 0) & (array < _LARGEST_COUNT)).all() for array in counts)
        and (np.abs(arrays["remembered_absences"]) < _LARGEST_COUNT).all()
        and ((arrays["remembered_sizes"] >= 0) & (arrays["remembered_sizes"] <= CAPACITY)).all()
    )
