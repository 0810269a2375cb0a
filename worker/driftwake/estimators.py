"""The worker's learners as scikit-learn classifiers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import isfinite
from numbers import Integral
from threading import Lock
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)

from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import Detections, DriftDetector
from driftwake.drift.instances import ObservedBatch
from driftwake.formats.python_values import encodable, frame_cells, plain_cell
from driftwake.learning.batches import Interleaving, TrainingBatch
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model import Model
from driftwake.probabilities import as_dicts
from driftwake.records import MAX_CLASSES, DriftEvent, DriftFlag, Features, Value, as_text

__all__ = ["BlendClassifier", "DELAClassifier", "DiwEClassifier"]

_LEARNER, _FLAGS = LearnerConfig.model_validate({}), FlagConfig()
_BATCH = 1000
_SHOWN_COLUMNS = 20


@dataclass(kw_only=True, repr=False, eq=False)
class _StreamClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The base of the estimators. A parameter has the name, the meaning and the default of the worker's setting."""

    confirmed_flags: bool = _FLAGS.confirmed_flags
    below_alpha_flags: bool = _FLAGS.below_alpha_flags
    flag_alpha: float = _FLAGS.flag_alpha
    flag_phis: tuple[float, ...] = _FLAGS.flag_phis
    flag_window: int = _FLAGS.flag_window

    def fit(self, X: Any, y: Any, ids: Iterable[Any] | None = None) -> Self:
        """Forget everything, then learn the rows as a stream, first to last. See `partial_fit`."""
        if self.__sklearn_is_fitted__():
            del self._model, self._detector
        return self.partial_fit(X, y, ids=ids)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, ids: Iterable[Any] | None = None) -> Self:
        """Go on with the stream: predict each row, then learn it. Sets `flags_` and `events_` to what this call raised.

        `classes` reserves columns in `predict_proba`; a class may also first appear at any time. `ids` name the rows
        in flags and events, and default to their numbers in the stream, from 0.
        """
        first = not self.__sklearn_is_fitted__()
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        targets = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(targets)
        table = self._read(X, reset=first)
        start = 0 if first else self._model.version
        positions = range(start, start + len(targets))
        names = [as_text(one) for one in (positions if ids is None else ids)]
        check_consistent_length(table, targets, names)
        known = unique_labels(targets, *([] if classes is None else [classes]), *([] if first else [self.classes_]))
        if len(known) > MAX_CLASSES:
            raise ValueError(f"y has more than {MAX_CLASSES:,} classes; is it an id or a quantity?")
        self._prepare(first)

        self.classes_: NDArray[Any] = known
        self.flags_: list[DriftFlag] = []
        self.events_: list[DriftEvent] = []
        labels = _texts(targets)
        for first_row, rows in zip(count(0, _BATCH), self._batches(table)):
            part = slice(first_row, first_row + len(rows))
            with self._lock:
                found = self._test_then_train(rows, labels[part], names[part], list(positions[part]))
            self.flags_ += found.flags.records()
            self.events_ += found.events
        return self

    def _test_then_train(
        self, rows: list[Features], labels: list[str], ids: list[str], positions: list[int]
    ) -> Detections:
        size, order = len(rows), Interleaving.test_then_train(len(rows))
        likeliest = self._model.apply(rows, TrainingBatch(rows, labels, [b""] * size), order).likeliest
        nulls: list[Any] = [None] * size
        observed = ObservedBatch(ids, nulls, rows, labels, likeliest, positions, positions, positions, nulls, nulls)
        return self._detector.update(observed)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Rows × `classes_`. Changes nothing."""
        check_is_fitted(self)
        labels, shares = _texts(self.classes_), []
        for rows in self._batches(self._read(X, reset=False)):
            with self._lock:
                probabilities = self._model.predict(rows).probabilities
            shares += [[one.get(label, 0.0) for label in labels] for one in as_dicts(probabilities)]
        # Rounding can leave a share just above 1, which scikit-learn's metrics refuse.
        return np.minimum(shares, 1.0)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row. Changes nothing."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _learner(self) -> dict[str, Any]:
        """The settings that are not parameters by the same name and in the same form."""
        raise NotImplementedError

    def _prepare(self, first: bool) -> None:
        """Build the model, or bring it in line with parameters that were set since."""
        parameters = self.get_params()
        flags = FlagConfig(**{name: parameters[name] for name in parameters.keys() & FlagConfig.model_fields})
        own = {name: parameters[name] for name in parameters.keys() - FlagConfig.model_fields}
        if first:
            settings = {name: own[name] for name in own.keys() & LearnerConfig.model_fields}
            self._configs = LearnerConfig(**settings | self._learner()), flags
            self._model, self._detector, self._built_with = Model(self._configs[0]), DriftDetector(flags), own
            # Kernels release the GIL, and even a prediction writes to the model's working space.
            self._lock = Lock()
        elif changed := sorted(name for name in own if not np.array_equal(own[name], self._built_with[name])):
            raise ValueError(f"{', '.join(changed)} changed since the model was built; call fit to start a new one")
        elif flags != self._configs[1]:
            self._configs = self._configs[0], flags
            self._detector = DriftDetector.restore(self._detector.snapshot(), flags)

    def _read(self, X: Any, reset: bool) -> Any:
        """A matrix of plain values, all checked before any is learned."""
        cells = frame_cells(X) if hasattr(X, "iloc") and X.ndim == 2 else X
        # NumPy would turn the numbers of a list into text if it held any.
        kind = object if isinstance(cells, list | tuple) else None
        table = check_array(cells, accept_sparse="csr", dtype=kind, ensure_all_finite=False, estimator=self)
        validate_data(self, X if hasattr(X, "columns") else table, reset=reset, skip_check_array=True)
        names = self._names()
        if len(set(names)) < len(names):
            raise ValueError("two columns of X have the same name")
        if table.dtype.kind in "biuf":
            return table
        plain = np.empty(table.shape, object)
        for column, name in enumerate(names):
            try:
                plain[:, column] = [plain_cell(cell) for cell in table[:, column]]
            except (TypeError, ValueError) as error:
                refusal = TypeError if isinstance(error, TypeError) else ValueError
                raise refusal(f"the column {name!r} cannot be used: {error}") from error
        return plain

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)]))

    def _batches(self, table: Any) -> Iterator[list[Features]]:
        names = self._names()
        for start in range(0, table.shape[0], _BATCH):
            part = table[start : start + _BATCH]
            rows = [dict(zip(names, row, strict=True)) for row in (part.toarray() if issparse(part) else part).tolist()]
            for name in self._configs[0].text:
                for row in rows:
                    row[name] = _string(row[name])
            yield rows

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model and the drift detector are pickled as the worker stores them, which later releases can open."""
        state = dict(super().__getstate__())
        state.pop("_lock", None)
        if self.__sklearn_is_fitted__():
            with self._lock:
                state["_model"], state["_detector"] = self._model.snapshot(), self._detector.snapshot()
            state["_configs"] = [config.model_dump() for config in self._configs]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state:
            learner, flags = state["_configs"]
            self._configs = LearnerConfig(**learner), FlagConfig(**flags)
            # A parameter that is newer than the pickle has its default.
            newer = self.get_params().keys() & LearnerConfig.model_fields.keys() - self._built_with.keys()
            self._built_with |= {name: getattr(self._configs[0], name) for name in newer}
            self._model, self._lock = Model.restore(state["_model"], self._configs[0]), Lock()
            # A model's snapshot of format 1 holds the detector too.
            self._detector = DriftDetector.restore(state.get("_detector", state["_model"]), self._configs[1])


@dataclass(kw_only=True, repr=False, eq=False)
class DiwEClassifier(_StreamClassifier):
    """The learner `diwe`, or `diwe-paper` with `paper=True`: nearest neighbours among instances weighted by region.

    >>> DiwEClassifier().fit([[0], [1], [9], [10]], ["low", "low", "high", "high"]).predict([[8]]).tolist()
    ['high']
    """

    paper: bool = False
    phis: tuple[float, ...] = _LEARNER.phis
    voting_size: int = _LEARNER.voting_size
    neighbours: int = _LEARNER.neighbours
    alpha: float = _LEARNER.alpha
    buffer_size: int = _LEARNER.buffer_size

    def _learner(self) -> dict[str, Any]:
        return {"learner": "diwe-paper" if self.paper else "diwe"}


@dataclass(kw_only=True, repr=False, eq=False)
class DELAClassifier(_StreamClassifier):
    """The learner `dela`: a weighted pool of online kernel experts. `random_state` is the setting `seed`."""

    promotion: float = _LEARNER.promotion
    demotion: float = _LEARNER.demotion
    dela_window: int = _LEARNER.dela_window
    dela_max_experts: int = _LEARNER.dela_max_experts
    dela_kernel: Literal["gaussian", "linear"] = _LEARNER.dela_kernel
    dela_gamma: float | None = _LEARNER.dela_gamma
    dela_budget: int = _LEARNER.dela_budget
    random_state: int | np.random.RandomState | None = _LEARNER.seed

    def _learner(self) -> dict[str, Any]:
        return {"learner": "dela", "seed": _seed(self.random_state)}


@dataclass(kw_only=True, repr=False, eq=False)
class BlendClassifier(_StreamClassifier):
    """The default learner, `blend`: a stacked ensemble of cheap learners. `random_state` is the setting `seed`.

    `text` and `not_text` each take the name of a column, or several. A column in `text` is read as strings.
    """

    random_state: int | np.random.RandomState | None = _LEARNER.seed
    text: str | Sequence[str] = _LEARNER.text
    not_text: str | Sequence[str] = _LEARNER.not_text
    history_size: int = _LEARNER.history_size

    def _learner(self) -> dict[str, Any]:
        named = {"text": self._columns("text"), "not_text": self._columns("not_text")}
        return {"learner": "blend", "seed": _seed(self.random_state), **named}

    def _columns(self, parameter: str) -> tuple[str, ...]:
        """The columns that a parameter names. Raises ValueError for one that X lacks."""
        given, known = getattr(self, parameter), self._names()
        names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        for name in names:
            if name not in known:
                shown = ", ".join(map(repr, known[:_SHOWN_COLUMNS])) + (", ..." if known[_SHOWN_COLUMNS:] else "")
                raise ValueError(f"{parameter} names {name!r}, which is no column of X. Its columns are {shown}")
        return names


def _seed(random_state: object) -> int:
    return int(random_state if isinstance(random_state, Integral) else check_random_state(random_state).randint(2**31))


def _texts(labels: NDArray[Any]) -> list[str]:
    return [encodable(as_text(label)) for label in labels.tolist()]


def _string(value: Value) -> str | None:
    return None if value is None or (isinstance(value, float) and not isfinite(value)) else as_text(value)
