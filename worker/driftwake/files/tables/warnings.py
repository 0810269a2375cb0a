"""Warnings about numeric columns that can be parsed, but that would mislead a model."""

import duckdb
import numpy as np

from driftwake.files.cycles import may_be_cyclic
from driftwake.files.tables.type_inference import ColumnParser
from driftwake.files.tables.view import TextView

_SAMPLE_ROWS = 1000
_MIN_ROWS = 100
_MIN_RISES = 10


def numeric_warnings(
    database: duckdb.DuckDBPyConnection, rows: TextView, features: dict[str, ColumnParser]
) -> list[str]:
    """A warning for each numeric feature that only rises in the first 1,000 rows."""
    numbers = {name: parser.value for name, parser in features.items() if parser.kind == "number"}
    if not numbers:
        return []
    sample = database.execute(f"SELECT {', '.join(numbers.values())} FROM {rows.view} LIMIT {_SAMPLE_ROWS}").fetchall()
    warnings = []
    for name, column in zip(numbers, np.array(sample, float).reshape(-1, len(numbers)).T, strict=True):
        values = column[np.isfinite(column)]
        if len(values) < _MIN_ROWS:
            continue
        rises, falls = (values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum()
        if rises >= _MIN_RISES and not falls and not may_be_cyclic(name, values):
            warnings.append(
                f"column {name!r} only rises, as an id or a time does, so what is learned from it will not last; "
                "give it to --id, --time or --exclude"
            )
    return warnings
