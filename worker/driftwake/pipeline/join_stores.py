"""When the oldest record of each of the join's stores has to leave."""

from itertools import takewhile

from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.pending import ClosedId, PendingFeature, PendingLabel
from driftwake.pipeline.stream_time import NEVER, StreamTime
from driftwake.state.store import KeyedStore

_CLOSED_IDS_KEPT = 100_000
"""So many closed ids are kept however old, so that a timeout that is far too short still shows."""
_LOOKAHEAD = 16
MOST_COUNTED = 20_000


def is_due(store: KeyedStore[PendingFeature] | KeyedStore[PendingLabel], timeout: int, time: StreamTime) -> bool:
    """Whether the oldest record has waited for longer than `timeout`."""
    if (oldest := store.oldest) is None:
        return False
    since = oldest.since
    if since > time.now:
        # Format 1 let a record wait from a timestamp in the future. It leaves with the next one that does not.
        since = next((one.since for one in store.first(_LOOKAHEAD) if one.since <= time.now), NEVER)
    horizon = time.now - timeout
    return since < horizon and time.waits_from(since, oldest.timestamp) < horizon


def count_due(features: KeyedStore[PendingFeature], timeout: int, time: StreamTime) -> int:
    """How many of the features have waited for longer than `timeout`.

    Past `MOST_COUNTED` it is an estimate that takes their rate as even, since reading them all could take minutes.
    """
    waits = (time.now - time.waits_from(one.since, one.timestamp) for one in features.first(MOST_COUNTED))
    due = list(takewhile(lambda wait: wait > timeout, waits))
    if len(due) < MOST_COUNTED:
        return len(due)
    return len(features) - (len(features) - len(due)) * timeout // due[-1]


def add_closed(closed: KeyedStore[ClosedId], new: ClosedId, config: JoinConfig) -> None:
    """Remember a closed id, and forget the oldest if there are too many."""
    closed.add(new)
    if len(closed) <= _CLOSED_IDS_KEPT:
        return
    # Two leave for one that comes, so that the store shrinks after a burst with no burst of its own.
    for _ in range(2):
        size, oldest = len(closed), closed.oldest
        old = size > _CLOSED_IDS_KEPT and oldest is not None and oldest.since < new.since - config.label_timeout
        if oldest is not None and (old or size > max(config.max_pending, _CLOSED_IDS_KEPT)):
            closed.pop(oldest.id)
