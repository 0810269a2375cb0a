"""A prediction context: what a prediction leaves for the time when its label comes.

It is the likeliest class, then the learner's own numbers, such as the blend's votes. All are float16, since every
waiting feature has one. That holds every class number exactly.
"""

import numpy as np
from numpy.typing import NDArray

_NUMBER = np.dtype("<f2")
_NAN = np.array(np.nan, _NUMBER).tobytes()
_MAGNITUDE, _INFINITY = 0x7FFF, 0x7C00
"""Bits of a float16. NumPy compares these many times faster than the numbers."""


def pack_contexts(likeliest: NDArray[np.intp], numbers: NDArray[np.float32]) -> list[bytes]:
    """One context for each prediction. `numbers` is predictions × the learner's `context_size`."""
    packed = np.empty((len(likeliest), 1 + numbers.shape[1]), _NUMBER)
    packed[:, 0] = likeliest
    packed[:, 1:] = numbers
    contexts: list[bytes] = packed.view(f"V{packed.strides[0]}").ravel().tolist()
    return contexts


def unpack_contexts(contexts: list[bytes], size: int, classes: int) -> tuple[NDArray[np.int32], NDArray[np.float16]]:
    """The likeliest classes, -1 where this model cannot have made one; and `size` numbers each, padded with NaN."""
    length = (1 + size) * len(_NAN)
    if set(map(len, contexts)) != {length}:
        contexts = [context if len(context) == length else _pad(context, length) for context in contexts]
    unpacked = np.frombuffer(b"".join(contexts), _NUMBER).reshape(len(contexts), 1 + size)
    likeliest, numbers = unpacked[:, 0], unpacked[:, 1:]
    usable = (likeliest >= 0) & (likeliest < classes)
    usable[(unpacked.view("<u2") & _MAGNITUDE == _INFINITY).ravel().nonzero()[0] // (1 + size)] = False
    return np.where(usable, likeliest, -1).astype(np.int32), numbers


def _pad(context: bytes, length: int) -> bytes:
    if len(context) > length or len(context) % len(_NAN):
        context = b""
    return context + _NAN * ((length - len(context)) // len(_NAN))
