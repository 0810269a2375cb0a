"""A replay's largest episodes, and the counts of all of them by cause."""

from collections import Counter

from msgspec import Struct, structs

from driftwake.records import ALL_CAUSES, Cause, DriftEvent

MAX_EPISODES = 100


class Episode(Struct):
    """An episode of drift or of the label guard, placed among the scored examples and among the predictions."""

    start: int
    """How many examples had been scored when it was raised."""
    end: int | None
    """None if it had not ended by the end of the stream."""
    raised: int
    """The time of its `started` event."""
    event: DriftEvent
    """Its latest event."""
    predictions_at_start: int
    """How many predictions had been made when it was raised."""
    predictions_at_end: int | None
    started_summary: str
    """The summary of its `started` event."""

    @property
    def ending(self) -> str:
        """The summary of its `ended` event, without a repetition of `started_summary`."""
        return self.event.summary.removesuffix(f": {self.started_summary}")

    @property
    def cause(self) -> Cause:
        return self.event.cause or "stopped_arriving"


class CauseCounts(Struct):
    """The episodes and the confirmed flags of one cause."""

    episodes: int = 0
    open: int = 0
    """The episodes that had not ended by the end of the stream."""
    flags: int = 0


class EpisodeLog:
    """Pairs each episode's events, and keeps at most `MAX_EPISODES`."""

    def __init__(self) -> None:
        self.causes = {cause: CauseCounts() for cause in ALL_CAUSES}
        self._episodes: dict[tuple[int, int], Episode] = {}

    def add(self, event: DriftEvent, examples: int, predictions: int) -> None:
        """Take an event, with the numbers of examples that had been scored and of predictions made by then."""
        key = (event.partition, event.episode)
        episode = Episode(examples, None, event.timestamp, event, predictions, None, event.summary)
        counts = self.causes[episode.cause]
        if event.kind == "started":
            counts.episodes += 1
            counts.open += 1
            self._episodes[key] = episode
        else:
            counts.open -= 1
            if started := self._episodes.get(key):
                self._episodes[key] = structs.replace(
                    started, end=examples, predictions_at_end=predictions, event=event
                )
        if len(self._episodes) > MAX_EPISODES:
            self._drop_one()

    def largest(self, examples: int) -> list[Episode]:
        """Those of each cause, in order of their start. None is placed past the last of all the `examples`."""
        last = max(examples - 1, 0)
        placed = [
            structs.replace(one, start=min(one.start, last), end=one.end and min(one.end, last))
            for one in self._episodes.values()
        ]
        return sorted(placed, key=lambda episode: (episode.predictions_at_start, episode.start))

    def _drop_one(self) -> None:
        """Drop the smallest of the commonest cause, since sizes mean different things for different causes."""
        [(cause, _)] = Counter(one.cause for one in self._episodes.values()).most_common(1)
        # One that has not ended may yet grow.
        sizes = {key: (one.end is None, one.event.count) for key, one in self._episodes.items() if one.cause == cause}
        del self._episodes[min(sizes, key=sizes.__getitem__)]
