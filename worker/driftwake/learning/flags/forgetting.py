"""`below_alpha` flags: the instances that DiwE members of the watcher's own drop for their weight."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.learning.compiling import lean_kernel
from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.ensemble import (
    Ensemble,
    ensemble_state,
    load_ensemble,
    make_room,
    new_ensemble,
    new_metric,
    widen,
)
from driftwake.learning.diwe.learner import CAP, learn, set_metric
from driftwake.learning.diwe.pool import USED
from driftwake.learning.diwe.ranking import Metric, rank
from driftwake.learning.flags.config import FlagConfig
from driftwake.learning.flags.identities import Identity, Raised
from driftwake.learning.learner import Column
from driftwake.learning.scaling import Scales, check_scales, grow_scales, new_scales, observe
from driftwake.learning.snapshot import StoredArray, read_arrays, store_arrays
from driftwake.learning.steps import Learn
from driftwake.records import DriftFlag

_TICKETS = 1 << 30
"""These members never vote, so the pool's label holds twice an instance's ticket, plus 1 once it is flagged."""


class StoredForgetting(Struct):
    settings: tuple[tuple[float, ...], float, int]
    arrays: dict[str, StoredArray]
    identities: dict[int, Identity]
    ticket: int


class Forgetting:
    def __init__(self, config: FlagConfig, partition: int) -> None:
        self._settings = phis, alpha, size = config.flag_phis, config.flag_alpha, config.flag_window
        self._partition = partition
        self._ensemble = new_ensemble(LearnerConfig(phis=phis, voting_size=len(phis), alpha=alpha, buffer_size=size))
        self._scales = new_scales()
        self._identities: dict[int, Identity] = {}
        self._ticket = 0

    def grow(self, columns: list[Column]) -> None:
        self._ensemble = widen(self._ensemble, columns)
        self._scales = grow_scales(self._scales, columns)

    def watch(self, rows: NDArray[np.float64], examples: list[Learn], identities: list[Identity]) -> Raised:
        self._ensemble = ensemble = make_room(self._ensemble, len(rows))
        if len(self._identities) > 2 * len(ensemble.pool.labels):
            self._forget()
        tickets = (self._ticket + np.arange(len(rows))) % _TICKETS
        self._ticket = (self._ticket + len(rows)) % _TICKETS
        self._identities.update(zip(tickets.tolist(), identities, strict=True))
        dropped = np.empty((len(ensemble.pool.labels), 3), np.int64)
        count = _run(ensemble, self._scales, new_metric(rows.shape[1], CAP), rows, tickets, dropped)

        (phis, alpha, _), partition, raised = self._settings, self._partition, []
        silences = ensemble.rules.limits.tolist()
        weights = [float(ensemble.rules.weights[member, silence]) for member, silence in enumerate(silences)]
        for step, ticket, member in dropped[:count].tolist():
            who, trigger = self._identities[ticket], examples[step]
            flag = DriftFlag(
                who.id, who.label, "below_alpha", weights[member], alpha, phis[member], silences[member], None,
                trigger.id, partition, trigger.timestamp, who.timestamp,
            )  # fmt: skip
            raised.append((step, (who.key, flag)))
        return raised

    def _forget(self) -> None:
        pool = self._ensemble.pool
        marks = pool.labels[: pool.marks[USED]][pool.holders[: pool.marks[USED]] > 0]
        self._identities = {ticket: self._identities[ticket] for ticket in (marks[marks % 2 == 0] // 2).tolist()}

    def state(self) -> StoredForgetting:
        self._forget()
        arrays = store_arrays(ensemble_state(self._ensemble) | {"scales": self._scales})
        return StoredForgetting(self._settings, arrays, self._identities, self._ticket)

    def load(self, state: StoredForgetting) -> None:
        """Members with other settings start afresh."""
        if state.settings == self._settings:
            arrays = read_arrays(state.arrays, like=ensemble_state(self._ensemble) | {"scales": self._scales})
            self._ensemble = load_ensemble(arrays, self._ensemble, 2 * _TICKETS)
            self._scales = check_scales(arrays["scales"], like=self._scales)
            self._identities, self._ticket = state.identities, state.ticket % _TICKETS
            self._forget()


@lean_kernel
def _run(
    ensemble: Ensemble,
    scales: Scales,
    metric: Metric,
    rows: NDArray[np.float64],
    tickets: NDArray[np.int64],
    dropped: NDArray[np.int64],
) -> int:
    """Learn the rows, and note the step, ticket and member of each instance that first falls below α."""
    pool, distances, count = ensemble.pool, ensemble.ranking.distances, 0
    for step in range(len(rows)):
        set_metric(scales, metric)
        rank(pool, metric, rows[step], ensemble.ranking)
        for member in range(len(pool.shared)):
            last = ensemble.rules.limits[member] - 1
            for slot in range(pool.marks[USED]):
                falls = pool.silences[member, slot] == last and distances[slot] > pool.radii[member, slot]
                if falls and not pool.labels[slot] & 1:
                    dropped[count, 0], dropped[count, 1], dropped[count, 2] = step, pool.labels[slot] >> 1, member
                    pool.labels[slot] |= 1
                    count += 1
        learn(ensemble, metric, rows[step], 2 * tickets[step])
        observe(scales, rows[step])
    return count
