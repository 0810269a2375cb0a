"""Python's, NumPy's and pandas' values as a record would hold them."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from driftwake.formats.limits import MAX_NESTING, too_deep
from driftwake.formats.selection import plain_value
from driftwake.records import Value, as_text

_PANDAS_MISSING = "NAType", "NaTType"
"""By name, since pandas may not be installed."""


def encodable(text: str) -> str:
    """The text with any lone surrogate escaped, such as half of an emoji that was cut. UTF-8 cannot hold one."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def frame_cells(frame: Any) -> NDArray[Any]:
    """The cells of a pandas frame, with missing values as None. A category is text even if it looks like a number."""
    if all(isinstance(kind, np.dtype) and kind.kind in "fc" for kind in frame.dtypes):
        return np.asarray(frame)
    cells = np.empty(frame.shape, object)
    for position, (_, column) in enumerate(frame.items()):
        present = column.notna().to_numpy()
        values = column[present].tolist()
        cells[present, position] = [as_text(one) for one in values] if column.dtype.name == "category" else values
    return cells


def plain_cell(cell: Any) -> Value:
    """A cell as a record would hold it. Times and durations become milliseconds."""
    if isinstance(cell, np.datetime64):
        cell = cell - np.datetime64(0, "ms")
    if isinstance(cell, np.timedelta64):
        return float(cell / np.timedelta64(1, "ms"))
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, str):
        return encodable(cell)
    if isinstance(cell, Value):
        return plain_value(cell)
    if type(cell).__name__ in _PANDAS_MISSING:
        return None
    if isinstance(cell, timedelta):
        return cell / timedelta(milliseconds=1)
    if isinstance(cell, datetime) and cell.tzinfo:
        return cell.timestamp() * 1000
    if isinstance(cell, date):
        # Taken as UTC, so that the model does not depend on the machine's zone.
        return plain_cell(np.datetime64(cell))
    return float(cell)


def plain_document(value: Any, path: str = "", depth: int = 0) -> Any:
    """A copy of nested values, as parsing a record gives them. Raises TypeError or `BadRecord`."""
    if depth > MAX_NESTING:
        raise too_deep()
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if isinstance(value, Mapping):
        return {encodable(str(name)): plain_document(one, f"{path}.{name}", depth + 1) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain_document(one, f"{path}.{index}", depth + 1) for index, one in enumerate(value)]
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    try:
        return str(value) if isinstance(value, UUID) else plain_cell(value)
    except (TypeError, ValueError):
        raise TypeError(f"the feature {path[1:]!r} is a {type(value).__name__}, which no record can hold") from None
