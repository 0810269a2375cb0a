"""The work of one worker's sources: which of them may forward, how much, and who predicts their features."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from driftwake.batches import FeatureBatch, InputBatch, PredictionBatch, gather
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.shared.messages import SourceBatch
from driftwake.pipeline.shared.replica import ModelReplica
from driftwake.pipeline.shared.sampling import sample
from driftwake.pipeline.shared.slack import TrafficShares, slack
from driftwake.pipeline.shared.source import Source
from driftwake.records import Side

_BACKLOG_BYTES, _MOST_BYTES = 32 * 2**20, 2 * 2**20
"""The credit in a backlog: the partitions of an input share the first, and none gets more than the second."""
_LIVE_FACTOR = 4
"""A live source has so many times that credit, to go on predicting while the task is held back."""
_BATCH_RECORDS = 500
"""About the most records that a batch of a backlog holds, so that the task need not unpack many at once."""
_BATCHES_IN_SLACK = 4
"""Slack comes back by whole batches. With one each, only the source that the merge waits for could go on."""
_FEWEST_BURST_RECORDS, _BURST_RECORDS = 32, 1000
"""A burst has more features than a quarter of the examples learned, kept between these two."""
_BURST_MILLISECONDS, _HANDOVER_MILLISECONDS = 1000, 30_000
"""And they span more than the first, or after a rebalance the second, which covers a dead worker's session."""


class Forwarded(NamedTuple):
    """What to send in one transaction."""

    predictions: PredictionBatch
    batches: list[SourceBatch]
    records: int
    """The input records that these cover."""
    more: bool
    """Whether a source that has forwarded has more records ready."""


class _Popped(NamedTuple):
    source: Source
    inputs: InputBatch
    times: list[int]
    predicts: bool


class Forwarder:
    """Turns the sources' records into batches for the repartition topic, and predicts what should not wait.

    Live, a feature is predicted here, by the worker's replica, and travels on with its prediction. In a backlog it
    travels on unpredicted, and the shared task predicts it in its place in event time, as with one partition.
    Under `join_sample` most features never reach the task, so a backlog is predicted here too, within a `slack`.

    Backpressure is by credit: a source stops while too many bytes of its batches are yet to be taken. The task waits
    only for a source of which it has nothing, and that one has all its credit, so they cannot deadlock.
    """

    def __init__(self, config: JoinConfig) -> None:
        self._join_sample, self._stop_on_bad_stream = config.join_sample, config.stop_on_bad_stream
        self._shares = TrafficShares(config.join_sample)

    def run(
        self, sources: Collection[Source], replica: ModelReplica, partitions: Sequence[int], limit: int
    ) -> Forwarded:
        """Forward about `limit` records of each input. `partitions` has the inputs' numbers of partitions."""
        self._notice_burst([one for one in sources if one.id.side == Side.FEATURES and not one.behind and one], replica)
        if self._join_sample < 1:
            self._shares.update(replica.progress)
        popped, waiting = [], [source for source in sources if source.has_news]
        for side in Side:
            own = [source for source in waiting if source.id.side == side]
            room = {one.id: self._room(one, replica, partitions[side]) for one in own}
            own = [source for source in own if room[source.id]]
            for source in own:
                count = min(room[source.id], max(limit // len(own), 1))
                popped.append(_Popped(source, *source.pop(count), self._predicts(source)))
                source.state.breaker.check(source.id.partition, popped[-1].inputs, self._stop_on_bad_stream)

        predicted = [one for one in popped if one.predicts and one.inputs.features]
        predictions, pending = PredictionBatch.empty(), PendingBatch.empty()
        if predicted:
            numbers = [one.source.id.partition for one in predicted for _ in one.inputs.features.ids]
            predictions, pending = replica.predict(
                FeatureBatch.concat(one.inputs.features for one in predicted), numbers
            )
        batches, first = [], 0
        for one in popped:
            stop = first + one.predicts * len(one.inputs.features)
            batches.append(self._batch(one, pending.slice(first, stop), replica))
            first = stop
        for source in sources:
            source.leave_backlog_if_done()
        records, more = sum(len(one.inputs) for one in popped), any(one.source.ready for one in popped)
        return Forwarded(predictions, batches, records, more)

    def _notice_burst(self, live: list[Source], replica: ModelReplica) -> None:
        """Many features at once are a backlog, unless they span so little time that they came at this rate."""
        most = min(max(replica.version // 4, _FEWEST_BURST_RECORDS), _BURST_RECORDS)
        if sum(map(len, live)) > most:
            earliest, latest = zip(*(source.time_span() for source in live), strict=True)
            if max(latest) - min(earliest) > (
                _HANDOVER_MILLISECONDS if any(one.handed_over for one in live) else _BURST_MILLISECONDS
            ):
                for source in live:
                    source.enter_backlog()

    def _predicts(self, source: Source) -> bool:
        return source.id.side == Side.FEATURES and (not source.behind or self._join_sample < 1)

    def _room(self, source: Source, replica: ModelReplica, partitions: int) -> int:
        """How many records the source may forward now."""
        state, taken = source.state, replica.taken(source.id)
        credit = min(_BACKLOG_BYTES // partitions, _MOST_BYTES)
        if state.sent.size - taken.size >= (credit if source.behind else _LIVE_FACTOR * credit):
            return 0
        if self._predicts(source):
            # A partition's predictions go out in the order of its features, from models that never go back.
            if taken.batches < state.unpredicted_until or replica.position < state.position:
                return 0
            if source.behind:
                allowed = slack(taken.records, max(self._shares.of(source.id), 1 / partitions), self._join_sample)
                return max(min(allowed - (state.sent.records - taken.records), allowed // _BATCHES_IN_SLACK), 0)
        return int(_BATCH_RECORDS / self._join_sample) if source.behind else max(len(source), 1)

    def _batch(self, popped: _Popped, pending: PendingBatch, replica: ModelReplica) -> SourceBatch:
        source, inputs, times, predicts = popped
        kept = inputs
        if (sampled := sample(inputs, self._join_sample, max(self._join_sample, replica.join_sample))) is not None:
            kept, times, pending = sampled.inputs, gather(sampled.rows)(times), pending.take(sampled.feature_rows)
        return source.batch(inputs, kept, times, replica.position if predicts else None, pending)
