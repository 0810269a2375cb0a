"""The changes of a model's class numbers, by which it reads the prediction contexts that were written before them."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.learning.learner import DROPPED, Kept, RetiringLearner
from driftwake.learning.prediction_context import pack_contexts, unpack_contexts

_STAMP_SIZE = 3
"""An odd number of bytes, which tells a context with a stamp from one without."""
_STAMPS = 1 << 8 * _STAMP_SIZE
_REMEMBERED = 64


class Renumberings(Struct):
    """How often classes were retired, and which ones the last few times. The model's snapshot holds this.

    Once any were, each context ends in a stamp: that count at the time of its prediction.
    """

    count: int = 0
    latest: list[tuple[int, list[int]]] = []
    """For each time, oldest first: how many classes there were, and the numbers of those that were retired."""

    def add(self, kept: Kept) -> None:
        """Note the classes that were retired, if any."""
        if retired := np.flatnonzero(kept.class_numbers == DROPPED).tolist():
            self.count += 1
            self.latest = [*self.latest, (len(kept.class_numbers), retired)][-_REMEMBERED:]

    def stamp(self, contexts: list[bytes]) -> list[bytes]:
        """New contexts, as they are to wait for their labels."""
        if not self.count:
            return contexts
        stamp = self._current_stamp()
        return [context + stamp for context in contexts]

    def translate(self, contexts: list[bytes], learner: RetiringLearner) -> list[bytes]:
        """Contexts with no stamp and in the present class numbers. One that cannot be translated is empty."""
        current, numbers = self._current_stamp(), dict[int, NDArray[np.intp]]()
        translated = []
        for stamped in contexts:
            context, stamp = (stamped[:-_STAMP_SIZE], stamped[-_STAMP_SIZE:]) if len(stamped) % 2 else (stamped, b"")
            if stamp != current and context:
                age = (self.count - int.from_bytes(stamp)) % _STAMPS
                if age not in numbers:
                    numbers[age] = self._class_numbers(age)
                context = _translate(context, numbers[age], learner)
            translated.append(context)
        return translated

    def _current_stamp(self) -> bytes:
        return (self.count % _STAMPS).to_bytes(_STAMP_SIZE)

    def _class_numbers(self, age: int) -> NDArray[np.intp]:
        """By class number of `age` renumberings ago: the present one, or DROPPED. Empty if that is forgotten."""
        if not 0 < age <= len(self.latest):
            return np.zeros(0, np.intp)
        numbers = np.arange(self.latest[-age][0])
        for _, retired in self.latest[-age:]:
            gone = (numbers == DROPPED) | np.isin(numbers, retired)
            numbers = np.where(gone, DROPPED, numbers - np.searchsorted(retired, numbers))
        return numbers


def _translate(context: bytes, class_numbers: NDArray[np.intp], learner: RetiringLearner) -> bytes:
    likeliest, stored = unpack_contexts([context], len(context) // 2 - 1, len(class_numbers))
    if likeliest[0] < 0 or class_numbers[likeliest[0]] == DROPPED:
        return b""
    numbers = learner.renumber_context(stored[0].astype(np.float32), class_numbers)
    return pack_contexts(class_numbers[likeliest], numbers[None])[0]
