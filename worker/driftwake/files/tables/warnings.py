"""Warnings about numeric columns that can be parsed, but that would mislead a model."""

import duckdb
import numpy as np

from driftwake.files.tables.reader import TextView
from driftwake.files.tables.type_inference import ColumnParser

_SAMPLE_ROWS = 1000
_MIN_ROWS = 100
_MIN_RISES = 10
_OUTLIER_SPREADS = 1e6


def numeric_warnings(
    database: duckdb.DuckDBPyConnection, rows: TextView, features: dict[str, ColumnParser]
) -> list[str]:
    """A warning for each numeric feature that only rises, or that starts with an outlier, in the first 1,000 rows."""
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
        low, high = np.quantile(values, [0.05, 0.95], method="nearest").tolist()
        if rises >= _MIN_RISES and not falls:
            warnings.append(
                f"column {name!r} only rises, as an id or a time does, so what is learned from it will not last; "
                "give it to --id, --time or --exclude"
            )
        elif abs(float(values[0]) - low) > _OUTLIER_SPREADS * (high - low) > 0:
            warnings.append(
                f"column {name!r} starts with {values[0]:g}, far from its other values, which blurs it for the model; "
                "if that stands for unknown, empty the cell"
            )
    return warnings
