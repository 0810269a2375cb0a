"""The models of a model file as one classifier, which predicts as the workers would and needs no Kafka."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from datetime import datetime
from itertools import chain
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin

from driftwake.files.model_file import ModelFile, read_model_file, restore_model
from driftwake.formats.given_features import GivenFeatures
from driftwake.formats.partitioners import PARTITIONERS
from driftwake.learning.batches import Estimates
from driftwake.learning.model import Model
from driftwake.pipeline.predict import decide
from driftwake.probabilities import Probabilities, as_dicts
from driftwake.records import Features, Reason

__all__ = ["LoadedModel"]

Key: TypeAlias = bytes | str | int
_Keyed: TypeAlias = tuple[Sequence[object], Sequence[Key | None]]
"""Rows, and the key of each."""
_BY_NUMBER = "take one partition's model with partition(number)"


class LoadedModel(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What `driftwake.load` gives. It never learns, and no call changes it, so each record is taken as the next one.

    Threads may share it, and take turns.
    """

    def __init__(self, file: str | PathLike[str]) -> None:
        self.file = file
        self._open(read_model_file(Path(file)), None)

    def _open(self, contents: ModelFile, chosen: int | None) -> None:
        self._contents, self._chosen, self._decision = contents, chosen, contents.decision
        self._models = {
            one.partition: restore_model(Path(self.file), one, contents.learner, self._decision.alert_class)
            for one in contents.models
        }
        encoders = [model.encoder.features.state() for model in self._models.values()]
        known = {column.name for encoder in encoders for column in encoder.columns}
        # Ids and free text have no column.
        known.update(name for encoder in encoders for name in (*encoder.seen_categories, *encoder.cardinalities))
        self._known = known
        self._features = GivenFeatures(contents.formats, known, contents.columns)
        self._positions = list(contents.columns) if contents.columns else _numbered(known)
        self._lock = Lock()  # Kernels release the GIL, and even a prediction writes to the model's working space.
        self.classes_: NDArray[Any] = np.array(contents.classes, object)
        """The classes of all partitions, as text, sorted."""

    @property
    def partitions(self) -> int:
        """How many models the source had. With more than one, a prediction needs its record's key."""
        return self._contents.partitions

    @property
    def model_versions(self) -> dict[int, int]:
        """The examples learned, for each partition that has a model."""
        return {one.partition: one.version for one in self._contents.models}

    @property
    def stream_times(self) -> dict[int, int | None]:
        """The event time that each of those had reached, in milliseconds since 1970."""
        return {one.partition: one.timestamp for one in self._contents.models}

    @property
    def thresholds(self) -> dict[int, float]:
        """For each of those, `threshold`, or the one that `alert_rate` had reached. Empty with neither setting."""
        if not self._decision.raises_alerts:
            return {}
        return {one.partition: self._decision.threshold or one.cutoff.threshold for one in self._contents.models}

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the learner, of the decision and of the choice of features."""
        return dict(self._contents.settings)

    def partition(self, number: int) -> Self:
        """The model of one partition, which needs no key."""
        if not isinstance(number, Integral) or not 0 <= number < self.partitions:
            raise ValueError(f"there is no partition {number!r}: {self.file} has 0 to {self.partitions - 1}")
        one = object.__new__(type(self))
        vars(one).update(vars(self), _chosen=int(number), classes_=copy(self.classes_))
        return one

    def partition_of(self, key: Key | None) -> int:
        """The partition whose model predicts a record with this Kafka key."""
        if self._chosen is not None or self.partitions == 1:
            return self._chosen or 0
        if key is None or not (data := self._key_bytes(key)):
            raise ValueError(
                f"{self.file} holds a model for each of {self.partitions} partitions, so a prediction needs its "
                f"record's Kafka key. Give `key` (`keys` for many rows), or {_BY_NUMBER}"
            )
        partitioners = self._contents.routing.partitioners
        found = {PARTITIONERS[name](data, self.partitions) for name in partitioners}
        if len(found) != 1:
            cause = "too few keys were seen to tell" if partitioners else "no known partitioner fits"
            raise ValueError(
                f"the partition of the key {key!r} is not known: {cause} how the producers place keys. "
                f"Export with --partitioner, or {_BY_NUMBER}"
            )
        return found.pop()

    def _key_bytes(self, key: object) -> bytes:
        if isinstance(key, bytes | bytearray):
            return bytes(key)
        if not self._contents.routing.text_keys:
            raise TypeError(f"the keys of {self._contents.source} are not plain text, so give a key's serialized bytes")
        if isinstance(key, bool) or not isinstance(key, str | Integral):
            raise TypeError(f"a key is bytes, a string or a whole number, and not {key!r}")
        return str(key).encode()

    def predict_proba_one(
        self, features: Mapping[str, Any], *, key: Key | None = None, timestamp: float | datetime | None = None
    ) -> dict[str, float]:
        """The probability of each class, as in the worker's prediction. Empty if that model has learned nothing.

        `features` is the object at `features_field`, nested or flat, or the whole record. `timestamp` is the record's
        event time, by default the model's stream time. No learner depends on it: history ages by counts of records.
        """
        return as_dicts(self._estimate(*self._one(features, key, timestamp)).probabilities)[0]

    def predict_one(
        self, features: Mapping[str, Any], *, key: Key | None = None, timestamp: float | datetime | None = None
    ) -> str | None:
        """The label of the worker's prediction, with the threshold applied. The arguments are `predict_proba_one`'s."""
        return self._labels(self._estimate(*self._one(features, key, timestamp)).probabilities, [key])[0]

    def reasons_one(
        self, features: Mapping[str, Any], *, key: Key | None = None, timestamp: float | datetime | None = None
    ) -> list[Reason]:
        """Up to three features that raise the log-odds of `positive_class` most, whether or not it is an alert.

        They are those of the worker's prediction if it is one. The arguments are `predict_proba_one`'s.
        """
        return self._estimate(*self._one(features, key, timestamp), explain=True).reasons[0] or []

    def reasons(self, X: Any, *, keys: Iterable[Key] | None = None) -> list[list[Reason]]:
        """`reasons_one`, for each row of `X`."""
        return [own or [] for own in self._estimate(*self._many(X, keys), explain=True).reasons]

    def predict_proba(self, X: Any, *, keys: Iterable[Key] | None = None) -> NDArray[np.float64]:
        """Rows × `classes_`. `X` is a data frame or a list of dicts. A model that has learned nothing gives NaN."""
        names, rows = self.classes_.tolist(), as_dicts(self._estimate(*self._many(X, keys)).probabilities)
        shares = [[row.get(name, 0.0 if row else np.nan) for name in names] for row in rows]
        return np.array(shares, np.float64).reshape(len(rows), len(names))

    def predict(self, X: Any, *, keys: Iterable[Key] | None = None) -> NDArray[Any]:
        """`predict_one`, for each row of `X`."""
        rows, listed = self._many(X, keys)
        return np.array(self._labels(self._estimate(rows, listed).probabilities, listed), object)

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """Refuses. scikit-learn's tools for inspection take only what has this method."""
        raise TypeError("a loaded model does not learn. To go on from it, give its file to --warm-start")

    def _one(self, features: object, key: Key | None, timestamp: object) -> _Keyed:
        if not isinstance(timestamp, Real | datetime | np.datetime64 | None):
            raise TypeError(f"a timestamp is a datetime or milliseconds since 1970, and not {timestamp!r}")
        return [features], [key]

    def _many(self, X: Any, keys: Iterable[Key] | None) -> _Keyed:
        rows = self._rows(X)
        if isinstance(keys, str | bytes):
            raise TypeError("keys is a list, with a key for each row")
        listed: Sequence[Key | None] = [None] * len(rows) if keys is None else list(keys)
        if len(listed) != len(rows):
            raise ValueError(f"X has {len(rows):,} rows, and keys has {len(listed):,}")
        return rows, listed

    def _rows(self, X: Any) -> list[Any]:
        if hasattr(X, "iloc") and X.ndim == 2:
            if not X.columns.is_unique:
                raise ValueError("two columns of X have the same name")
            if X.columns.inferred_type != "integer":
                return list(X.to_dict("records"))
            X = X.to_numpy(object)
        if isinstance(X, Mapping | str | bytes) or not (issparse(X) or isinstance(X, Iterable)):
            raise TypeError("X is a data frame or a list of dicts. For one record, use predict_proba_one")
        return list(X.toarray() if issparse(X) else X.to_dicts() if hasattr(X, "to_dicts") else X)

    def _named(self, row: object) -> object:
        """A row of values alone, with their names."""
        if not isinstance(row, list | tuple | np.ndarray):
            return dict(row) if hasattr(row, "iloc") else row  # type: ignore[call-overload]
        if not self._positions:
            raise TypeError("the model knows its features by name, so give a data frame or dicts")
        if len(row) != len(self._positions):
            raise ValueError(f"a row has {len(row):,} values, and the model has {len(self._positions):,} features")
        return dict(zip(self._positions, row, strict=True))

    def _estimate(self, rows: Sequence[object], keys: Sequence[Key | None], explain: bool = False) -> Estimates:
        if explain and not self._decision.raises_alerts:
            raise ValueError(
                f"{self.file} was written without threshold or alert_rate, so it lacks the reference model from which "
                "reasons come. Export from a worker or a replay that has one of them"
            )
        named = [self._named(row) for row in rows]
        records = [self._features(row) for row in named]
        if self._known and self._contents.columns is None:
            self._warn_of_unknown(named, records)
        by_partition: dict[int, list[int]] = defaultdict(list)
        for number, key in enumerate(keys):
            by_partition[self.partition_of(key)].append(number)
        parts, alerts = [], (lambda made: [True] * len(made)) if explain else None
        for partition, numbers in by_partition.items():
            model = self._models.get(partition) or Model(self._contents.learner)
            with self._lock:
                parts.append(model.predict([records[number] for number in numbers], alerts))
        return Estimates.concat(parts).take(np.argsort([*chain.from_iterable(by_partition.values())]).tolist())

    def _warn_of_unknown(self, given: Sequence[object], records: Sequence[Features]) -> None:
        """A worker would predict these too, so it is no error."""
        if any(row and self._known.isdisjoint(record) for row, record in zip(given, records, strict=True)):
            warnings.warn(
                f"a record has none of the model's features, such as {sorted(self._known)[:5]}, "
                "so it is predicted as an empty one is",
                stacklevel=4,  # The caller of a public method.
            )

    def _labels(self, probabilities: list[Probabilities], keys: Sequence[Key | None]) -> list[str | None]:
        if thresholds := self.thresholds:
            own = [thresholds.get(self.partition_of(key), 1.0) for key in keys]
            return decide(probabilities, self._decision.positive_class, own)
        return [max(row, key=row.__getitem__, default=None) for row in as_dicts(probabilities)]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """For other processes, which need not see the file."""
        return {"file": self.file, "contents": self._contents, "chosen": self._chosen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.file = state["file"]
        self._open(state["contents"], state["chosen"])


def _numbered(names: set[str]) -> list[str]:
    """The names in order, if they are positions: those of a record's list, or scikit-learn's x0, x1 and so forth.

    >>> _numbered({"x1", "x0"}), _numbered({"0", "1"}), _numbered({"x1", "x2"})
    (['x0', 'x1'], ['0', '1'], [])
    """
    orders = ([f"{prefix}{number}" for number in range(len(names))] for prefix in ("", "x"))
    return next((order for order in orders if {*order} == names), [])
