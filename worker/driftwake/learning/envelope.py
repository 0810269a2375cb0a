"""The envelope in which a record's history features wait for its label.

History features are computed when a record is predicted. Computed when its label comes, they would know labels that the
prediction could not, and the model would learn to trust them too much. So they wait in an envelope around the
prediction context: a marker, the model's version at the prediction, their count, their values, and then that context.
"""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import MAX_COLUMNS, MISSING, NO_DELAY

_MARKER = b"\xff\xff"
"""No context of format 1 begins with this, a float16 that is not a number."""
_HEADER = struct.Struct("<2sIH")
_FIELDS = [("marker", "S2"), ("version", "<u4"), ("count", "<u2")]
"""`_HEADER`, for NumPy."""
_VERSIONS = 1 << 32
_VALUE = np.dtype("<i2")


class Opened(NamedTuple):
    """What some envelopes held."""

    contexts: list[bytes]
    history: NDArray[np.int16]
    delays: NDArray[np.int64]


def seal(contexts: list[bytes], versions: list[int], history: NDArray[np.int16]) -> list[bytes]:
    """The envelopes of predictions. History features that are missing at the end are left off."""
    size, width = history.shape
    heads = np.empty(size, [*_FIELDS, ("history", _VALUE, (width,))])
    counts = ((history != MISSING) * np.arange(1, width + 1, dtype=np.int16)).max(axis=1, initial=0)
    heads["marker"], heads["version"] = _MARKER, np.fromiter(versions, np.int64, size) % _VERSIONS
    heads["count"], heads["history"] = counts, history
    parts = heads.view(f"V{heads.itemsize}").tolist(), (_HEADER.size + 2 * counts).tolist(), contexts
    return [head[:end] + context for head, end, context in zip(*parts, strict=True)]


def is_sealed(context: bytes) -> bool:
    return context.startswith(_MARKER) and len(context) >= _HEADER.size


def unseal(envelopes: list[bytes], versions: NDArray[np.int64]) -> Opened:
    """Open the envelopes of examples that are learned at these versions. What is no envelope is a bare context."""
    lengths = np.fromiter(map(len, envelopes), np.intp, len(envelopes))
    headers = np.array(envelopes, f"S{_HEADER.size}").view(_FIELDS)
    sealed = (headers["marker"] == _MARKER) & (lengths >= _HEADER.size)
    counts = headers["count"].astype(np.intp)
    whole = sealed & (counts <= MAX_COLUMNS) & (_HEADER.size + 2 * counts <= lengths)
    counts[~whole] = 0
    ends = np.where(whole, _HEADER.size + 2 * counts, sealed * lengths)
    width = counts.max(initial=0)
    heads = np.array(envelopes, f"S{_HEADER.size + 2 * width}")[:, None].view(_VALUE)
    history = np.where(np.arange(width) < counts[:, None], heads[:, _HEADER.size // 2 :], np.int16(MISSING))
    delays = (versions - headers["version"]) % _VERSIONS
    contexts = [envelope[end:] for envelope, end in zip(envelopes, ends.tolist(), strict=True)]
    return Opened(contexts, history, np.where(whole & (delays <= versions), delays, NO_DELAY))


def without_votes(envelope: bytes, after_version: int) -> bytes:
    """An envelope with only its history features, if it was sealed after that version of the model."""
    if not is_sealed(envelope):
        return envelope
    _, version, count = _HEADER.unpack_from(envelope)
    return envelope[: _HEADER.size + 2 * count] if version > after_version % _VERSIONS else envelope
