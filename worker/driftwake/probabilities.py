"""Class probabilities, packed so that a prediction costs no Python object for each class until it is published."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

DOUBLE = np.dtype("<f8")
ABSENT = -1
"""The column of a name that is not among the classes."""
_FEW_CLASSES = 6
"""Up to so many, dicts are quicker to fill class by class than row by row."""


class ClassList:
    """The classes of a model at one time, shared by its predictions. It is compared and hashed by identity."""

    __slots__ = "columns", "names"

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.columns: dict[str | None, int] = dict(zip(names, range(len(names)), strict=True))

    def columns_of(self, names: Iterable[str | None]) -> NDArray[np.intp]:
        """The column of each name, or `ABSENT`."""
        return np.fromiter(map(self.columns.get, names, repeat(ABSENT)), np.intp)


@lru_cache(maxsize=64)
def class_list(names: tuple[str, ...]) -> ClassList:
    """The `ClassList` of these names. Recent equal lists are one object, so that their rows form one `Block`."""
    return ClassList(names)


class Probabilities(Mapping[str, float]):
    """One prediction's probability of each class. It is empty if nothing had been learned.

    As a mapping it serves tools and tests. A stage reads a whole column of them through `blocks`.

    >>> Probabilities.of({"ok": 0.75, "fraud": 0.25})["fraud"]
    0.25
    """

    __slots__ = "classes", "packed"

    def __init__(self, classes: ClassList, packed: bytes) -> None:
        """`packed` holds a `DOUBLE` for each class."""
        self.classes, self.packed = classes, packed

    @staticmethod
    def of(by_class: Mapping[str, float]) -> "Probabilities":
        return Probabilities(class_list(tuple(by_class)), np.array(list(by_class.values()), DOUBLE).tobytes())

    def __getitem__(self, name: str) -> float:
        return memoryview(self.packed).cast("d")[self.classes.columns[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.classes.names)

    def __len__(self) -> int:
        return len(self.classes.names)

    def __repr__(self) -> str:
        return f"Probabilities.of({dict(self)})"


NO_PROBABILITIES = Probabilities.of({})


def probability_rows(classes: Sequence[str], matrix: NDArray[np.float64]) -> list[Probabilities]:
    """The probabilities of each row of a matrix of predictions × classes. There must be a class."""
    rows = np.ascontiguousarray(matrix, DOUBLE).view(f"V{DOUBLE.itemsize * len(classes)}").ravel().tolist()
    return list(map(Probabilities, repeat(class_list(tuple(classes))), rows))


class Block(NamedTuple):
    """The predictions of a column that have the same classes."""

    rows: NDArray[np.intp]
    """Their positions in the column, rising."""
    classes: ClassList
    matrix: NDArray[np.float64]
    """Predictions × classes. Read-only."""

    def select(self, column: Sequence[T]) -> Iterable[T]:
        """This block's items of another column of the same batch."""
        return column if len(column) == len(self.rows) else map(column.__getitem__, self.rows.tolist())

    def at(self, columns: NDArray[np.intp], absent: float = 0.0) -> NDArray[np.float64]:
        """Each prediction's probability in its own one of `columns`, and `absent` where that is `ABSENT`."""
        if not self.classes.names:
            return np.full(len(self.rows), absent)
        return np.where(columns == ABSENT, absent, self.matrix[np.arange(len(self.rows)), columns])


def blocks(column: Sequence[Probabilities]) -> Iterator[Block]:
    """A column of probabilities as matrices: nearly always one, and more where the model's classes changed."""
    lists = [one.classes for one in column]
    if lists and lists.count(lists[0]) == len(lists):
        yield _block(np.arange(len(column)), lists[0], column)
        return
    rows_of: dict[ClassList, list[int]] = {}
    for row, classes in enumerate(lists):
        rows_of.setdefault(classes, []).append(row)
    for classes, rows in rows_of.items():
        yield _block(np.array(rows, np.intp), classes, map(column.__getitem__, rows))


def _block(rows: NDArray[np.intp], classes: ClassList, members: Iterable[Probabilities]) -> Block:
    values = np.frombuffer(b"".join([one.packed for one in members]), DOUBLE)
    return Block(rows, classes, values.reshape(len(rows), len(classes.names)))


def probability_of(
    column: Sequence[Probabilities], names: str | Sequence[str | None], absent: float = 0.0
) -> NDArray[np.float64]:
    """What each prediction gave to a class, or to its own one of `names`. `absent` where the model had no such class.

    >>> column = [Probabilities.of({"a": 0.25, "b": 0.75}), NO_PROBABILITIES]
    >>> probability_of(column, ["b", "b"]).tolist(), probability_of(column, "a", np.nan).tolist()
    ([0.75, 0.0], [0.25, nan])
    """
    if isinstance(names, str):
        return probability_in(list(blocks(column)), names, absent)
    result = np.empty(len(column))
    for block in blocks(column):
        result[block.rows] = block.at(block.classes.columns_of(block.select(names)), absent)
    return result


def probability_in(given: list[Block], name: str, absent: float) -> NDArray[np.float64]:
    """`probability_of` one class, from the blocks of a column."""
    result = np.full(sum(len(block.rows) for block in given), absent)
    for rows, classes, matrix in given:
        if (column := classes.columns.get(name)) is not None:
            result[rows] = matrix[:, column]
    return result


def as_dicts(column: Sequence[Probabilities]) -> list[dict[str, float]]:
    """Each prediction's probabilities as a record has them."""
    result = np.empty(len(column), object)
    for rows, classes, matrix in blocks(column):
        # Filling a copy saves growing each dict.
        dicts = list(map(dict.copy, repeat(dict.fromkeys(classes.names, 0.0), len(rows))))
        if len(classes.names) <= _FEW_CLASSES:
            for name, values in zip(classes.names, matrix.T.tolist(), strict=True):
                for one, value in zip(dicts, values, strict=True):
                    one[name] = value
        else:
            for one, row in zip(dicts, matrix, strict=True):
                one.update(zip(classes.names, row.tolist(), strict=True))
        result[rows] = dicts
    listed: list[dict[str, float]] = result.tolist()
    return listed
