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
_VERSIONS = 1 << 32
_VALUE = np.dtype("<i2")
_MISSING = np.array(MISSING, _VALUE).tobytes()


class Opened(NamedTuple):
    """What some envelopes held."""

    contexts: list[bytes]
    history: NDArray[np.int16]
    delays: NDArray[np.int64]


def seal(contexts: list[bytes], versions: list[int], history: NDArray[np.int16]) -> list[bytes]:
    """The envelopes of predictions. History features that are missing at the end are left off."""
    counts = ((history != MISSING) * np.arange(1, history.shape[1] + 1, dtype=np.int16)).max(axis=1, initial=0).tolist()
    values, pack = history.astype(_VALUE, copy=False).tobytes(), _HEADER.pack
    size = _VALUE.itemsize * history.shape[1]
    return [
        pack(_MARKER, version % _VERSIONS, count) + values[row * size : row * size + 2 * count] + context
        for row, (context, version, count) in enumerate(zip(contexts, versions, counts, strict=True))
    ]


def is_sealed(context: bytes) -> bool:
    return context.startswith(_MARKER) and len(context) >= _HEADER.size


def unseal(envelopes: list[bytes], versions: NDArray[np.int64]) -> Opened:
    """Open the envelopes of examples that are learned at these versions. What is no envelope is a bare context."""
    contexts, values, predicted_at = [], [], []
    for envelope in envelopes:
        _, version, count = _HEADER.unpack_from(envelope) if is_sealed(envelope) else (b"", NO_DELAY, 0)
        end = 0 if version == NO_DELAY else _HEADER.size + 2 * count
        if count > MAX_COLUMNS or end > len(envelope):
            envelope, version, end = b"", NO_DELAY, 0
        contexts.append(envelope[end:])
        values.append(envelope[_HEADER.size : end])
        predicted_at.append(version)
    size = max(map(len, values), default=0)
    padded = b"".join([one + _MISSING * ((size - len(one)) // 2) for one in values])
    history = np.frombuffer(padded, _VALUE).reshape(len(values), size // 2)
    earlier = np.array(predicted_at, np.int64)
    delays = (versions - earlier) % _VERSIONS
    return Opened(contexts, history, np.where((earlier == NO_DELAY) | (delays > versions), NO_DELAY, delays))


def without_votes(envelope: bytes, after_version: int) -> bytes:
    """An envelope with only its history features, if it was sealed after that version of the model."""
    if not is_sealed(envelope):
        return envelope
    _, version, count = _HEADER.unpack_from(envelope)
    return envelope[: _HEADER.size + 2 * count] if version > after_version % _VERSIONS else envelope
