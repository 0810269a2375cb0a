"""The shared topology in one process, with no broker: what `replay` and the test driver run."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from itertools import count, islice, repeat
from typing import NamedTuple

from msgspec import structs

from driftwake.batches import FEATURE, FeatureBatch, InputBatch, RoutedBatch, column_of, gather
from driftwake.pipeline.circuit_breaker import SourceBreaker
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.offsets import unpack_offsets, with_packed_offsets
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.messages import Answer, ForwardedBatch, answers_of
from driftwake.pipeline.shared.sampling import Sampled, sample
from driftwake.pipeline.shared.slack import slack
from driftwake.pipeline.shared.state import SourceId, SourceProgress
from driftwake.pipeline.shared.task import SharedTask
from driftwake.records import Side

_MOST_RECORDS = 32_000
"""Taken or timed out in one step."""


class Published(NamedTuple):
    """A source's prediction, and how many predictions were made before it."""

    number: int
    answer: Answer


class Step(NamedTuple):
    """One output of the sources or of the task. The two lists are by feature taken, as is `output.expected`."""

    output: Output
    numbers: list[int]
    """How many predictions had been made before the feature's own."""
    predicted: list[str | None]


class LocalTopology:
    """Sources and a `SharedTask` over records that are in their final order. Exhaust each iterator that it returns.

    It treats what it is offered as workers treat a backlog. The task predicts each feature in its place. Under
    `join_sample` the sources predict instead, a block at a time, and forward only the sample. A caller that knows when
    the sources predicted uses `advance` and `predict` first.
    """

    def __init__(self, task: SharedTask, partitions: int, config: JoinConfig) -> None:
        """`partitions` is that of the features."""
        self.task = task
        """After a `flush`, it may be replaced by one that was restored from its changes."""
        self._partitions, self._join_sample = partitions, config.join_sample
        self._stop_on_bad_stream = config.stop_on_bad_stream
        self._breakers = defaultdict[tuple[int, int], SourceBreaker](SourceBreaker)
        self.sampling = config.join_sample < 1
        """Whether the sources predict every feature."""
        self._waiting = ForwardedBatch(InputBatch.empty(), [])
        self._numbers: list[int | None] = []
        """Of the predictions of the features that wait. None for one that the task is to predict."""
        self._predictions = self._block_room = 0

    def offer(self, batch: RoutedBatch, published: list[Published | None] | None = None) -> Iterator[Step]:
        """Go on with these records. `published` has, by feature, what `predict` gave. Some may wait until `flush`."""
        self._check_breakers(batch)
        inputs, published = with_packed_offsets(batch), published or [None] * len(batch.inputs.features)
        if self.sampling and not all(published):
            yield from self._offer_in_blocks(inputs, published)
        else:
            self._forward(inputs, published)
            # The last one waits, since a source may have predicted amid the timeouts that follow it.
            yield from self._take(keep=1)

    def flush(self) -> Iterator[Step]:
        """Take all that was offered, and time out all that is due."""
        self._block_room = 0
        while self._waiting.inputs or not self.task.idle:
            yield self._step(len(self._waiting.inputs), _MOST_RECORDS)

    def predict(self, features: FeatureBatch, partitions: list[int]) -> tuple[Step, list[Published]]:
        """Predict as a source does, by the model as it stands. `partitions` has each feature's."""
        predictions, pending = self.task.replica.predict(features, partitions)
        published = list(map(Published, count(self._predictions), answers_of(pending)))
        self._predictions += len(published)
        return Step(Output(predictions=predictions), [], []), published

    def forwards(self, inputs: InputBatch) -> bool:
        """Whether any of these records would reach the task."""
        return bool(inputs if (sampled := self._sample(inputs)) is None else sampled.inputs)

    def advance(
        self, position: int, following: RoutedBatch, published: list[Published | None]
    ) -> Generator[Step, None, bool]:
        """Take all that was offered, and stop as near to `position` as that allows.

        `following` is the next record to be forwarded, or empty. Its time may cause timeouts before that position.
        Returns whether it was taken too, which happens only if fewer are due than `position` implies.
        """
        self._forward(with_packed_offsets(following), published)
        while (distance := position - self.task.state.position) > 0 and (self._waiting.inputs or self.task.overdue):
            yield self._step(len(self._waiting.inputs), min(distance, _MOST_RECORDS))
        yield from self._take(keep=len(following))
        taken = len(self._waiting.inputs) < len(following)
        self._waiting, self._numbers = self._waiting.slice(0, 0), []
        return taken

    def _offer_in_blocks(self, inputs: InputBatch, published: list[Published | None]) -> Iterator[Step]:
        """The task stands still while the sources predict as many features as their `slack` allows."""
        while inputs:
            if not self._block_room:
                yield from self._take(keep=0)
                each = slack(self._predictions // self._partitions, 1 / self._partitions, self._join_sample)
                self._block_room = each * self._partitions
            feature_rows = inputs.of_kind(FEATURE, count())
            block, inputs = inputs.split(next(islice(feature_rows, self._block_room, None), len(inputs)))
            given, published = published[: len(block.features)], published[len(block.features) :]
            self._block_room -= len(given)
            if features := block.features.where([one is None for one in given]):
                partitions, features.offsets = unpack_offsets(features.offsets)
                step, made = self.predict(features, partitions)
                yield step
                new = iter(made)
                given = [one or next(new) for one in given]
            self._forward(block, given)

    def _check_breakers(self, batch: RoutedBatch) -> None:
        inputs, rows = batch.inputs, defaultdict[tuple[int, int], list[int]](list)
        if not inputs.unusable:
            for side in Side:
                for partition, records in Counter(inputs.of_kind(int(side), batch.partitions)).items():
                    self._breakers[side, partition].good += records
            return
        sides = inputs.in_order(repeat(Side.FEATURES), repeat(Side.LABELS), column_of(inputs.unusable, "side"))
        for row, source in enumerate(zip(sides, batch.partitions, strict=True)):
            rows[source].append(row)
        for source, own in zip(rows, inputs.take_each(rows.values()), strict=True):
            self._breakers[source].check(source[1], own, self._stop_on_bad_stream)

    def _sample(self, inputs: InputBatch) -> Sampled | None:
        return sample(inputs, self._join_sample, self._join_sample)

    def _forward(self, inputs: InputBatch, published: list[Published | None]) -> None:
        """Queue the records that are in the sample, and count the rest."""
        if (sampled := self._sample(inputs)) is not None:
            self._count_unsampled(Side.FEATURES, len(inputs.features) - len(sampled.inputs.features))
            self._count_unsampled(Side.LABELS, len(inputs.labels) - len(sampled.inputs.labels))
            inputs, published = sampled.inputs, gather(sampled.feature_rows)(published)
        answers = [one.answer if one else None for one in published]
        self._waiting = ForwardedBatch.concat([self._waiting, ForwardedBatch(inputs, answers)])
        self._numbers += [one.number if one else None for one in published]

    def _count_unsampled(self, side: Side, records: int) -> None:
        """In the task's state, where its status finds them. Partition 0 stands for the whole input."""
        sources = self.task.state.sources
        if (source := next((one for one in sources if one.source.side == side), None)) is None:
            sources.append(source := SourceProgress(SourceId(side, 0)))
        source.taken = structs.replace(source.taken, unsampled=source.taken.unsampled + records)

    def _take(self, keep: int) -> Iterator[Step]:
        """Take all but the last `keep` of the records that wait."""
        while (records := len(self._waiting.inputs) - keep) > 0:
            yield self._step(records, _MOST_RECORDS)

    def _step(self, records: int, limit: int) -> Step:
        """Show the task the first `records` of those that wait, and move its position by at most `limit`."""
        output, taken = self.task.take(self._waiting.slice(0, records), limit)
        head, self._waiting = self._waiting.split(taken)
        given, self._numbers = self._numbers[: len(head.answers)], self._numbers[len(head.answers) :]
        own_numbers, own_labels = count(self._predictions), iter(output.predictions.labels)
        self._predictions += len(output.predictions)
        return Step(
            output,
            [next(own_numbers) if number is None else number for number in given],
            [answer.predicted if answer else next(own_labels) for answer in head.answers],
        )
