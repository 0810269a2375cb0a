"""The envelope of a prediction context: what is sealed comes back, and a damaged one gives nothing."""

import numpy as np
import pytest

from driftwake.learning.derived import MAX_COLUMNS, MISSING, NO_DELAY
from driftwake.learning.envelope import seal, unseal

HISTORY = np.array([[1, MISSING, 0], [0, MISSING, MISSING], [MISSING] * 3], np.int16)
CONTEXTS = [b"ab\0\0", b"", b"\0\0"]


def test_envelopes_of_unequal_length_come_back_with_their_zeros():
    envelopes = seal(CONTEXTS, [0, 7, 2**32 + 1], HISTORY)
    assert envelopes[1] == b"\xff\xff\7\0\0\0\1\0\0\0"
    contexts, history, delays = unseal(envelopes, np.array([5, 7, 2**32 + 4]))
    assert (contexts, history.tolist(), delays.tolist()) == (CONTEXTS, HISTORY.tolist(), [5, 0, 3])


@pytest.mark.parametrize(
    ("other", "context"),
    [
        (b"", b""),
        (b"a context of format 1", b"a context of format 1"),
        (b"\xff\xff\0", b"\xff\xff\0"),
        (seal([b""], [0], HISTORY[:1])[0][:-1], b""),
        (seal([b"ab"], [0], np.ones((1, MAX_COLUMNS + 1), np.int16))[0], b""),
    ],
)
def test_what_is_no_whole_envelope_has_no_history_and_no_delay(other, context):
    contexts, history, delays = unseal([other, *seal([b"ab"], [1], HISTORY[:1])], np.array([3, 3]))
    assert (contexts, delays.tolist()) == ([context, b"ab"], [NO_DELAY, 2])
    assert history.tolist() == [[MISSING] * 3, HISTORY[0].tolist()]
