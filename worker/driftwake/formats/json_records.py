"""Predictions and outcomes in the form that is quickest to encode as JSON."""

from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np
from msgspec import Struct, defstruct

from driftwake.batches import OutcomeBatch, PredictionBatch
from driftwake.probabilities import ClassList, as_dicts, blocks

_FEWEST_ROWS = 8
"""Defining a struct takes about as long as it saves on so many rows."""


def json_records(batch: PredictionBatch | OutcomeBatch) -> list[Any]:
    """Records that give the same JSON as the batch's own. Their probabilities are structs, which need no hashing."""
    column = batch.probabilities
    objects = np.empty(len(column), object)
    for rows, classes, matrix in blocks(column):
        kind = _struct_of(classes) if len(rows) >= _FEWEST_ROWS else None
        made = as_dicts([column[row] for row in rows.tolist()]) if kind is None else starmap(kind, matrix.tolist())
        objects[rows] = np.fromiter(made, object, len(rows))
    return batch.records_with(objects.tolist())


@lru_cache(64)
def _struct_of(classes: ClassList) -> type[Struct] | None:
    """A struct with a field for each class. None if a name needs escaping in JSON, which msgspec refuses in a field."""
    names = {f"class_{column}": name for column, name in enumerate(classes.names)}
    try:
        return defstruct("ByClass", list(names), rename=names, gc=False)
    except ValueError:
        return None
