"""The detector behind `below_alpha` flags."""

from itertools import repeat

import numpy as np
from msgspec import Struct, field
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from numpy.typing import NDArray

from driftwake.drift.by_reference import by_reference
from driftwake.drift.config import FlagConfig
from driftwake.drift.flags import NO_CAUSE, RaisedFlags
from driftwake.drift.instances import InstanceRef
from driftwake.drift.weight_decay.kernels import (
    COUNTERS,
    DROPPED,
    MILLION,
    Members,
    Parameters,
    new_members,
    new_workspace,
    update,
)
from driftwake.learning.learner import Arrays, Column
from driftwake.learning.scaling import check_scales, grow_scales, keep_scales, new_scales
from driftwake.learning.snapshot import StoredArray, read_arrays, store_arrays


class WeightDecayState(Struct):
    """The weight-decay detector as it is stored. `settings` is the φ values, α and the capacity."""

    settings: tuple[tuple[float, ...], float, int]
    arrays: dict[str, StoredArray]
    refs: dict[int, InstanceRef] = field(name="identities")
    seen: int


class WeightDecayDetector:
    """Flags an instance when its weight decays below α, by DiwE's rule. It runs DiwE members of its own."""

    def __init__(self, config: FlagConfig) -> None:
        self._settings = phis, alpha, capacity = config.flag_phis, config.flag_alpha, config.flag_window
        silences, weights = zip(*[_first_below_alpha(phi, alpha) for phi in phis], strict=True)
        self._phis, self._weights = np.array(phis), np.array(weights)
        """By member. The weight is what an instance has when it is dropped."""
        phi_millionths = np.array([round(phi * MILLION) for phi in phis], np.int64)
        self._parameters = Parameters(phi_millionths, np.array(silences, np.int64), capacity)
        self._members = new_members(self._parameters, 0)
        self._scales = new_scales()
        self._derive()
        self._refs: dict[int, InstanceRef] = {}
        """By stream index, and only until the instance is flagged."""
        self._seen = 0

    def grow(self, columns: list[Column]) -> None:
        """Make room for new columns."""
        old_values = self._members.values
        values = new_members(self._parameters, len(columns)).values
        values[:] = np.array([np.nan if column.category is None else 0.0 for column in columns])
        values[..., : old_values.shape[2]] = old_values
        self._members = self._members._replace(values=values)
        self._scales = grow_scales(self._scales, columns)
        self._derive()

    def _derive(self) -> None:
        """Rebuild all that is not stored."""
        members, work = by_reference(self._members), by_reference(new_workspace(self._members, self._scales))
        self._arguments = members, by_reference(self._parameters), self._scales, work

    def drop(self, kept: NDArray[np.intp]) -> None:
        """Forget all other columns. `grow` must follow."""
        self._members = self._members._replace(values=self._members.values[..., kept])
        self._scales = keep_scales(self._scales, kept)

    def update(self, rows: NDArray[np.float64], refs: list[InstanceRef], start: int) -> list[RaisedFlags]:
        """Take in examples × columns, which are those of a batch's `refs` from the row `start` on.

        An instance is flagged once, when the first member drops it.
        """
        if len(self._refs) > 4 * self._members.stream_indices.size:
            self._prune_refs()
        self._refs.update(enumerate(refs[start : start + len(rows)], self._seen))
        dropped = np.empty(self._members.radii.size + len(self._phis) * len(rows), DROPPED)
        count = update(*self._arguments, rows, self._seen, dropped)
        self._seen += len(rows)

        dropped = dropped[:count]
        flagged = list(map(self._refs.pop, dropped["stream_index"].tolist(), repeat(None)))
        first = list(filter(None, flagged))
        if len(first) < count:
            dropped = dropped[[ref is not None for ref in flagged]]
        if not first:
            return []
        members = dropped["member"]
        numbers = self._weights[members], self._phis[members], self._parameters.limits[members]
        constants = np.full(len(first), np.nan), np.full(len(first), NO_CAUSE)
        return [RaisedFlags(first, start + dropped["step"], *numbers, *constants)]

    def _prune_refs(self) -> None:
        """Drop the references to instances that have left every member."""
        indices, refs = self._members.stream_indices, self._refs
        kept = indices[np.arange(indices.shape[1]) < self._members.counters["size"][:, None]]
        self._refs = {index: refs[index] for index in np.sort(kept).tolist() if index in refs}

    def state(self) -> WeightDecayState:
        """The state to store."""
        self._prune_refs()
        arrays = store_arrays(_stored_arrays(self._members) | {"scales": self._scales})
        return WeightDecayState(self._settings, arrays, self._refs, self._seen)

    def load(self, state: WeightDecayState) -> None:
        """Restore a state, or start from nothing if it had other settings. Raises ValueError if it is damaged."""
        if state.settings != self._settings:
            return
        arrays = read_arrays(state.arrays, like=_stored_arrays(self._members) | {"scales": self._scales})
        if any(arrays[name].shape != like.shape for name, like in _stored_arrays(self._members).items()):
            raise ValueError("the arrays of the weight-decay members differ in size")
        counters, silences = arrays["marks"], arrays["silences"]
        values, marks = arrays["values"].swapaxes(1, 2).copy(), unstructured_to_structured(counters, COUNTERS)
        self._members.radii[:], self._members.silences[:] = arrays["radii"], silences  # These are aligned.
        self._members = self._members._replace(values=values, stream_indices=arrays["places"], counters=marks)
        valid = (
            0 <= state.seen < 2**62
            and ((counters >= 0) & (counters <= self._parameters.capacity)).all()
            and ((silences >= 0) & (silences < self._parameters.limits[:, None])).all()
            and not silences[np.arange(silences.shape[1]) >= self._members.counters["size"][:, None]].any()
        )
        if not valid:
            raise ValueError("the weight-decay members contradict themselves")
        self._scales = check_scales(arrays["scales"], like=self._scales)
        self._derive()
        self._refs, self._seen = state.refs, state.seen


def _stored_arrays(members: Members) -> Arrays:
    """The members as plain arrays, under the keys and in the order of the snapshot format."""
    return {
        "values": members.values.swapaxes(1, 2),
        "radii": members.radii,
        "silences": members.silences,
        "places": members.stream_indices,
        "marks": structured_to_unstructured(members.counters),
    }


def _first_below_alpha(phi: float, alpha: float) -> tuple[int, float]:
    """The first silence at which a weight is below α, and that weight."""
    silence, weight = 0, 1.0
    while weight >= alpha:
        silence, weight = silence + 1, weight * (1 - phi)
    return silence, weight
