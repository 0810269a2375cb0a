"""Groups the silences of the region test into episodes, one for each change, by when they began."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from driftwake.drift.instances import InstanceRef
from driftwake.drift.regions.changes import Change, View, describe_silences, describe_stop
from driftwake.drift.regions.episodes import Episode, Flag, Period, Trigger, new_episode
from driftwake.drift.regions.stops import Stop
from driftwake.drift.regions.thresholds import CONFIRMED
from driftwake.drift.regions.windows import Windows
from driftwake.learning.learner import DROPPED
from driftwake.records import DriftEvent, RegionFeature

_START_SCORE = 10.0
"""An episode starts at this decaying count of strongly confirmed instances that no episode explains."""
_OWN_CLASS_DECAY, _OTHER_CLASS_DECAY = 1 - 1 / 50, 1 - 1 / 2000
"""What an arrival multiplies an instance's part in that count by."""
_NEGLIGIBLE, _RECENT_EVIDENCE = 0.01, 30
_QUIET_OF_CLASS, _QUIET_OF_ALL = 300, 2000
"""An episode ends after so many arrivals, of its leading class or of any, in which no instance counted towards it."""
_MAX_OPEN, _MAX_ENDED, _MAX_FLAGS = 16, 16, 2000


class Evidence(Struct, array_like=True):
    """A strongly confirmed instance that no episode explains."""

    label: int
    onset: int
    rate: float
    class_arrivals: int
    """Those of its class so far, when it was."""
    seen: int

    def weight(self, class_arrivals: list[int], seen: int) -> float:
        own = max(class_arrivals[self.label] - self.class_arrivals, 0)
        return _OWN_CLASS_DECAY**own * _OTHER_CLASS_DECAY ** max(seen - self.seen - own, 0)


class Context(NamedTuple):
    """What an event needs to know of the detector and of the latest arrival."""

    view: View
    refs: Mapping[int, InstanceRef]
    partition: int
    trigger: Trigger


Report = tuple[Episode, DriftEvent]


class EpisodeTracker(Struct):
    """The open episodes, and the flags and evidence that none of them explains."""

    count: int = 0
    open: list[Episode] = []
    explained: list[tuple[int, Period]] = []
    """The latest changes, with their episodes. Small regions are confirmed late, even after their episode has ended."""
    flags: list[Flag] = []
    evidence: list[Evidence] = []

    def add_silences(self, context: Context, silences: NDArray[np.void]) -> list[Report]:
        """Take in silences, in order. Those of the last arrival may start an episode."""
        windows, known = context.view.windows, len(self.evidence)
        self._attribute(windows, silences)
        del self.flags[:-_MAX_FLAGS]
        if len(self.evidence) == known or (period := self._weigh_evidence(windows)) is None:
            return []
        flags = self._claim_flags(windows, period)
        explained = [one.stream_index for one in flags if period.explains(one.onset, one.rate)]
        flagged = np.isin(windows.instances["arrival_index"], explained) & windows.filled
        if not flagged.any():
            return []
        return self._start(context, describe_silences(context.view, flagged, period.onset), period, flags)

    def add_stop(self, context: Context, stop: Stop) -> list[Report]:
        """Take in a class or a category that has stopped. It starts an episode, unless one explains it."""
        windows = context.view.windows
        self._attribute(windows, stop.silences)
        if number := self._explaining(stop.onset, stop.share):
            if episode := self._open(number):
                episode.prolong(windows)
            return []
        period = Period(stop.onset, int(windows.totals["seen"]))
        return self._start(context, describe_stop(context.view, stop), period, self._claim_flags(windows, period))

    def end_quiet(self, context: Context) -> list[Report]:
        """End the episodes whose flags have subsided."""
        windows = context.view.windows
        arrivals, seen = windows.arrivals.tolist(), int(windows.totals["seen"])
        quiet = [
            one
            for one in self.open
            if arrivals[one.lead] - one.lead_arrivals >= _QUIET_OF_CLASS or seen - one.seen >= _QUIET_OF_ALL
        ]
        return [self._end(context, one) for one in quiet]

    def adopt(self, episode: Episode, windows: Windows) -> None:
        """Take over the open episode of format 1, whose counts were in the windows."""
        flags = windows.classes["episode_flags"]
        episode.flags = {label: count for label, count in enumerate(flags.tolist()) if count}
        episode.lead, episode.last_timestamp = int(flags.argmax()), int(windows.totals["last_flag_timestamp"])
        episode.started = structs.replace(episode.started, cause="stopped_arriving")
        episode.prolong(windows)
        self.open, self.explained = [episode], [(episode.started.episode, Period(-1, episode.seen))]

    def drop(self, numbers: list[int], classes: list[str], windows: Windows) -> None:
        """Follow a retirement of classes. `numbers` and `classes` are by old number, and `windows` the new ones."""
        self.flags = [one for one in self.flags if numbers[one.label] != DROPPED]
        self.evidence = [one for one in self.evidence if numbers[one.label] != DROPPED]
        for flag in self.flags:
            flag.label = numbers[flag.label]
        for evidence in self.evidence:
            evidence.label = numbers[evidence.label]
        for episode in self.open:
            episode.renumber(numbers, classes, windows)

    def fits(self, classes: int) -> bool:
        """Whether all its class numbers exist."""
        labels = [one.label for one in self.flags] + [one.label for one in self.evidence]
        labels += [label for one in self.open for label in (one.lead, *one.flags)]
        return all(0 <= label < classes for label in labels)

    def _attribute(self, windows: Windows, silences: NDArray[np.void]) -> None:
        seen = int(windows.totals["seen"])
        for raised_at, timestamp, index, label, stage, _, _, _, onset, rate in silences.tolist():
            number = self._explaining(onset, rate)
            episode = self._open(number)
            if stage == CONFIRMED:
                if counting := episode or (self.open[-1] if self.open else None):
                    counting.count(label, timestamp)
                if not number:
                    self.flags.append(
                        Flag(
                            index, label, raised_at, timestamp, onset, rate, counting.started.episode if counting else 0
                        )
                    )
            elif episode:
                episode.prolong(windows)
            elif not number:
                self.evidence.append(Evidence(label, onset, rate, int(windows.arrivals[label]), seen))

    def _weigh_evidence(self, windows: Windows) -> Period | None:
        """The period of a change, if enough of the evidence agrees on its onset. Drops evidence that has decayed."""
        arrivals, seen = windows.arrivals.tolist(), int(windows.totals["seen"])
        weighed = [(one, weight) for one in self.evidence if (weight := one.weight(arrivals, seen)) > _NEGLIGIBLE]
        self.evidence = [one for one, _ in weighed]
        if sum(weight for _, weight in weighed) < _START_SCORE:
            return None
        onsets = sorted(one.onset for one in self.evidence[-_RECENT_EVIDENCE:])
        # A region's last arrival comes before the change, so the later onsets are the nearer ones.
        for quartile in 3, 2, 1:
            period = Period(onsets[quartile * len(onsets) // 4], seen)
            if sum(weight for one, weight in weighed if period.explains(one.onset, one.rate)) >= _START_SCORE:
                return period
        return None

    def _explaining(self, onset: int, rate: float) -> int:
        """The episode that explains a silence, or 0."""
        return next((number for number, period in self.explained if period.explains(onset, rate)), 0)

    def _open(self, number: int) -> Episode | None:
        return next((one for one in self.open if one.started.episode == number), None)

    def _claim_flags(self, windows: Windows, period: Period) -> list[Flag]:
        """Take the unexplained flags of a period from other episodes, and drop the evidence that it explains.

        Those that belong with the evidence that is left stay, and those of instances that have left the windows go.
        """
        self.evidence = [one for one in self.evidence if not period.explains(one.onset, one.rate)]
        others = [Period(one.onset, period.found_at) for one in self.evidence[-_RECENT_EVIDENCE:]]
        held = set(windows.instances["arrival_index"][windows.filled].tolist())
        flags, self.flags = [one for one in self.flags if one.stream_index in held], []
        claimed: list[Flag] = []
        for flag in flags:
            silence = flag.onset, flag.rate
            is_other = not period.explains(*silence) and any(other.explains(*silence) for other in others)
            (self.flags if is_other or flag.raised_at < period.onset else claimed).append(flag)
        for flag in claimed:
            if episode := self._open(flag.counted_in):
                episode.flags[flag.label] -= 1
        return claimed

    def _start(self, context: Context, change: Change, period: Period, flags: list[Flag]) -> list[Report]:
        """Start an episode, unless the change goes on from an open one, as a gradual change does."""
        view, trigger, onset = context.view, context.trigger, period.onset
        if episode := next((one for one in self.open if _continues(one, change, onset, len(flags))), None):
            episode.latest_features = change.features or episode.latest_features
            self._explain(episode, period)
            for flag in flags:
                episode.count(flag.label, max(flag.timestamp, episode.last_timestamp))
            episode.prolong(view.windows)
            return []
        reports = [self._end(context, self.open[0])] if len(self.open) == _MAX_OPEN else []
        self.count += 1
        blank = DriftEvent("started", context.partition, self.count, "", 0, 0, 0, {}, [], None, None, [], *trigger)
        episode = new_episode(view.windows, context.refs, change, onset, flags, blank)
        episode.started = episode.event(view.windows, view.classes, trigger)
        self.open.append(episode)
        self._explain(episode, period)
        return [*reports, (episode, episode.started)]

    def _explain(self, episode: Episode, period: Period) -> None:
        self.explained = [*self.explained, (episode.started.episode, period)][-_MAX_OPEN - _MAX_ENDED :]

    def _end(self, context: Context, episode: Episode) -> Report:
        self.open.remove(episode)
        event = episode.event(context.view.windows, context.view.classes, context.trigger)
        return episode, structs.replace(event, kind="ended")


def _continues(episode: Episode, change: Change, onset: int, new_flags: int) -> bool:
    """Whether a change is more of an episode's: it adjoins that, began with it, or adds next to nothing to it."""
    # A region that slides empties one strip after another. A second change of label next to the first is news.
    reach = 0.5 if change.cause == episode.started.cause == "stopped_arriving" else 0.0
    if any(_adjoin(known, change.features, reach) for known in (episode.started.features, episode.latest_features)):
        return True
    return change.was_thinning(episode.onset, onset) or (bool(change.arrivals) and new_flags < _START_SCORE)


def _adjoin(first: list[RegionFeature], second: list[RegionFeature], reach: float) -> bool:
    """Whether two descriptions have a class and features in common, and lie within `reach` widths in those."""
    shared = [(one, other) for one in first for other in second if (one.name, one.label) == (other.name, other.label)]
    return bool(shared) and all(_are_close(*pair, reach) for pair in shared)


def _are_close(one: RegionFeature, other: RegionFeature, reach: float) -> bool:
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return one.category == other.category
    distance = max(one.low - other.high, other.low - one.high)
    return distance <= reach * max(one.high - one.low, other.high - other.low)
