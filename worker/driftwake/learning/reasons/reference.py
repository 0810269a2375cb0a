"""The reference model: a copy of a learner that learns no more, and scores records with some features made typical."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import MISSING, Derived
from driftwake.learning.deriver import DerivingLearner
from driftwake.learning.example_encoder import LARGEST_BATCH
from driftwake.learning.learner import NO_CONTEXT, PREDICT, Batch, Column, Learner
from driftwake.learning.reasons.shapley import MOST_GROUPS, Coalitions, estimate_shapley
from driftwake.learning.reasons.typical import Encoded
from driftwake.records import Features, Reason

MOST_REASONS = 3
_LEAST_CONTRIBUTION, _LEAST_SHARE = 0.001, 0.05
"""A reason has at least that contribution, and that share of the first's."""
_LEAST_PROBABILITY = 1e-6
"""Log-odds are taken within this of 0 and 1, which a share of votes can reach."""
_ALERTS_AT_ONCE = LARGEST_BATCH // (2 * MOST_GROUPS + 2)

Derive: TypeAlias = Callable[[list[Features], NDArray[np.int16]], Derived]
"""The derived features of records that have these history features."""


class Alert(NamedTuple):
    """A record as the model read it."""

    features: Features
    row: NDArray[np.float64]
    history: NDArray[np.int16]
    sources: Sequence[str | None]
    """For each history feature, the feature that it comes from. None for those of the stream as a whole."""


class Reference:
    """A learner with the columns and classes that it had when it was copied, and the typical record of that time."""

    def __init__(self, learner: Learner, columns: list[Column], classes: list[str], typical: Encoded) -> None:
        self.learner, self.columns, self.classes, self.typical = learner, columns, classes, typical
        self._row = typical.numbers(len(columns))
        self._names = [column.name for column in columns]
        self._deriving = learner if isinstance(learner, DerivingLearner) else None

    def explain(self, alerts: list[Alert], label: str, derive: Derive | None) -> list[list[Reason]]:
        """For each, the features that raise its log-odds of a class most."""
        if label not in self.classes:
            return [[] for _ in alerts]
        reasons: list[list[Reason]] = []
        for start in range(0, len(alerts), _ALERTS_AT_ONCE):
            names, values = self.contributions(alerts[start : start + _ALERTS_AT_ONCE], label, derive)
            reasons += map(_strongest, names, values)
        return reasons

    def contributions(
        self, alerts: list[Alert], label: str, derive: Derive | None
    ) -> tuple[list[list[str]], list[dict[int, float]]]:
        """The features of each that may differ from the typical record's, and their values by their place there."""
        names = list(map(self.features_of, alerts))

        def score(asked: dict[int, Coalitions]) -> NDArray[np.float64]:
            return self.log_odds([(alerts[at], names[at], own) for at, own in asked.items()], label, derive)

        return names, estimate_shapley(list(map(len, names)), score)

    def features_of(self, alert: Alert) -> list[str]:
        """The features that may set it apart. Sorted, since the order of a record's keys must not matter."""
        row = alert.row[: len(self._row)]
        differs = (row != self._row) & ~(np.isnan(row) & np.isnan(self._row))
        names = set(compress(self._names, differs.tolist()))
        if self._deriving:
            names.update(name for name, value in alert.features.items() if isinstance(value, str))
            names.update(name for name in alert.sources if name and alert.features.get(name) is not None)
        return sorted(names)

    def log_odds(
        self, asked: list[tuple[Alert, list[str], Coalitions]], label: str, derive: Derive | None
    ) -> NDArray[np.float64]:
        """Those of each alert's coalitions of these features, where every other of them is as in the typical record."""
        rows = np.concatenate([self._mixed_rows(*one) for one in asked])
        size = len(rows)
        batch = Batch(
            rows,
            np.full(size, PREDICT, np.int32),
            np.zeros((size, len(self.classes))),
            np.full((size, self.learner.context_size), np.nan, np.float32),
            np.full(size, NO_CONTEXT, np.int32),
        )
        if self._deriving and derive:
            records = [record for one in asked for record in _strings(*one)]
            history = np.concatenate([self._mixed_history(*one) for one in asked])
            self._deriving.apply_derived(batch, derive(records, history))
        else:
            self.learner.apply(batch)
        chance = batch.probabilities[:, self.classes.index(label)].clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        odds: NDArray[np.float64] = np.log(chance / (1 - chance))
        return odds

    def _mixed_rows(self, alert: Alert, names: list[str], coalitions: Coalitions) -> NDArray[np.float64]:
        return np.where(_kept(self._names, names, coalitions), alert.row[: len(self._row)], self._row)

    def _mixed_history(self, alert: Alert, names: list[str], coalitions: Coalitions) -> NDArray[np.int16]:
        """What the record lacks stays missing, so columns that are added later in its batch change nothing."""
        sources = [*alert.sources, *[None] * (len(alert.history) - len(alert.sources))]
        kept = _kept(sources, names, coalitions) | (alert.history == MISSING)
        return np.where(kept, alert.history, self.typical.history_features(len(alert.history))).astype(np.int16)


def _kept(sources: Sequence[str | None], names: list[str], coalitions: Coalitions) -> NDArray[np.bool_]:
    """Coalitions × columns: whether each keeps the record's value. One that comes from none of `names` does."""
    places: dict[str | None, int] = {name: place for place, name in enumerate(names)}
    extended = np.ones((len(coalitions), len(names) + 1), np.bool_)
    extended[:, :-1] = coalitions
    return extended.take([places.get(source, -1) for source in sources], axis=1)


def _strings(alert: Alert, names: list[str], coalitions: Coalitions) -> list[Features]:
    """For each coalition, the categories and the text that it keeps."""
    is_string = [isinstance(alert.features.get(name), str) for name in names]
    items = [(name, alert.features[name]) for name in compress(names, is_string)]
    return [dict(compress(items, kept)) for kept in coalitions[:, is_string].tolist()]


def _strongest(names: list[str], values: dict[int, float]) -> list[Reason]:
    ranked = sorted(values, key=lambda place: (-values[place], place))[:MOST_REASONS]
    least = max(_LEAST_CONTRIBUTION, _LEAST_SHARE * max(values.values(), default=0))
    return [Reason(names[place], round(values[place], 3)) for place in ranked if values[place] >= least]
