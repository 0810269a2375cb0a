"""The silence test for an open episode's segment, which confirms the instances whose own balls are slow to show it.

Noise features blur a ball, but not a segment, which has only the features that mark the change.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.regions.changes import View, in_segment, segment_of
from driftwake.drift.regions.episodes import Episode
from driftwake.drift.regions.stops import confirm
from driftwake.drift.regions.thresholds import log_p_value

_MAX_RATE = 0.1
"""Since the onset, a class may have had at most this share of its usual arrivals in a segment that it has left."""


def confirm_emptied(view: View, episode: Episode, log_level: float, timestamp: int) -> Iterator[NDArray[np.void]]:
    """For each class that has left its segment of the episode, one SILENCE for each instance there that had no flag."""
    windows = view.windows
    for label, name in enumerate(view.classes):
        if not (features := [one for one in episode.started.features if one.label == name]):
            continue
        slots = windows.slots_by_age(label)
        inside = in_segment(windows.values[label], view.columns, segment_of(features))[slots]
        earlier = windows.instances["arrival_index"][label, slots] < episode.onset
        size, rank = int(earlier.sum()), int(inside[earlier].sum())
        if not rank or inside[~earlier].sum() > _MAX_RATE * (len(slots) - size) * rank / size:
            continue
        length = int(inside[::-1].argmax())
        if (log_p := log_p_value(float(size), float(rank), float(length))) >= log_level:
            continue
        members = np.zeros(windows.instances.shape, np.bool_)
        members[label, slots] = inside & earlier
        silences = confirm(windows, members, length, rank / (size + 1), log_p, timestamp)
        for _ in silences:
            episode.count(label, timestamp)
        if len(silences):
            yield silences
