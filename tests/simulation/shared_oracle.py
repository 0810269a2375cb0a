"""The test oracle of the shared topology: one fresh shared task, run in the committed order with no fault.

It checks the invariants of docs/shared-topology.md, which the comments number.
"""

import json
from collections import defaultdict
from itertools import pairwise

from driftwake.batches import InputBatch
from driftwake.kafka.framing import Assembler
from driftwake.pipeline.id_hash import is_sampled
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.messages import ForwardedBatch, ModelUpdate, answers_of
from driftwake.pipeline.shared.task import SharedTask
from driftwake.pipeline.status import describe
from driftwake.records import Feature, Label, Side
from driftwake.state.changelog import unpack
from tests.simulation import oracle
from tests.simulation.oracle import Mismatch


def check(read, topics, config, *, in_time_order=False, replicas=()):
    """Raises `Mismatch` unless the committed outputs and state are exactly right; returns each output's count.

    `in_time_order`: no record was sent before an earlier one. `replicas` has pairs of a position and the digest that
    a replica had there.
    """
    found, inputs = oracle.outputs(read, topics, config), oracle.decoded_inputs(read, topics)
    steps = updates(read(topics.topic("examples")))
    if [step.number for step in steps] != list(range(1, len(steps) + 1)):
        raise Mismatch("the examples topic repeats or lacks an update")
    order = _taken_order(steps, inputs, config.join.join_sample)
    if in_time_order:  # 5
        times = [record.timestamp for _, record in order if isinstance(record, Feature | Label)]
        if late := [pair for pair in pairwise(times) if pair[0] > pair[1]]:
            raise Mismatch(f"a record of the time {late[0][0]} was taken while one of {late[0][1]} lay unread")
    run = _Run(config, topics, order, _predicted_by_sources(steps, inputs))
    run.finish(replicas)
    oracle.compare_outputs(found, run.expected, order_of_predictions=False)  # 1 and 2
    _check_predictions(found["predictions"])

    status, stored = run.task.status(), describe(oracle.stored_entries(read(topics.topic("state")))[0])
    for side, names in enumerate([("features", "predicted", "unsampled"), ("labels", "labels_unsampled")]):
        dropped = sum(len(records) for (its, _), records in inputs.items() if its == side)
        dropped -= sum(source[0] == side for source, _ in order)
        for name in names:
            setattr(status.counts, name, getattr(status.counts, name) + dropped)
    oracle.compare_status(0, stored, status)
    return {kind: len(records) for kind, records in found.items()}


def updates(messages):
    assembler = Assembler()
    return [unpack(value, ModelUpdate, "") for value in map(assembler.add, messages) if value is not None]


def _taken_order(steps, inputs, join_sample):
    """Each record that the task took, with its source. Invariant 1: it is each of the sample, once and in order."""
    by_offset = {(source, record.offset): record for source, records in inputs.items() for record in records}
    order, offsets = [], defaultdict(list)
    for step in steps:
        for side, partition, offset in zip(step.order.sides, step.order.partitions, step.order.offsets, strict=True):
            order.append(((side, partition), by_offset[(side, partition), offset]))
            offsets[side, partition].append(offset)
    for source, records in inputs.items():
        sample = [one for one in records if not isinstance(one, Feature | Label) or is_sampled(one.id, join_sample)]
        if offsets[source] != [record.offset for record in sample]:
            raise Mismatch(f"the task has lost, repeated or reordered records of {source}")
    return order


def _predicted_by_sources(steps, inputs):
    """Position -> the features that sources predicted there, each with its partition."""
    positions = {
        (span.source.partition, offset): span.position
        for step in steps
        for span in step.order.spans
        if span.position is not None
        for offset in range(span.start, span.stop)
    }
    by_position = defaultdict(list)
    for (_, partition), records in sorted(inputs.items()):
        for record in records:
            if isinstance(record, Feature) and (position := positions.get((partition, record.offset))) is not None:
                by_position[position].append((partition, record))
    return by_position


def _check_predictions(predictions):
    """Invariant 3: within an input partition, a key's predictions are in order and the model never goes back."""
    answers, latest = [], {}
    for key, value, _ in predictions:
        one = json.loads(value)
        answers.append((one["partition"], one["offset"], one["label_offset"], one["model_version"]))
        if key is not None and latest.get((key, one["partition"]), -1) > one["offset"]:
            raise Mismatch(f"the predictions of the key {key} are out of order")
        latest[key, one["partition"]] = one["offset"]
    answers.sort()
    for before, after in pairwise(answers):
        if before[0] == after[0] and (before[2] > after[2] or before[3] > after[3]):
            raise Mismatch(f"the model went back between {before} and {after}")


class _Run:
    """A task that stops at each position at which a source predicted, or a replica was looked at."""

    def __init__(self, config, topics, order, predicted):
        self.task, self.expected = SharedTask(config, durable=False), defaultdict(list)
        self._topics, self._order, self._predicted = topics, order, predicted
        self._next, self._answers = 0, {}
        self._by_sources = {(partition, one.offset) for each in predicted.values() for partition, one in each}

    def finish(self, replicas):
        digests = defaultdict(set)
        for position, found in replicas:
            digests[position].add(found)
        for position in sorted({*self._predicted, *digests}):
            self._advance(position)
            if self.task.state.position != position:  # 3
                raise Mismatch(f"the position {position} lies past a feature that is yet to be predicted, or the end")
            if position in digests and digests[position] != {self.task.replica.digest()}:  # 4
                raise Mismatch(f"a replica differs at the position {position}")
            if pairs := self._predicted.get(position):
                self._predict(pairs)
        self._advance(2**62)

    def _predict(self, pairs):
        features = InputBatch.of(record for _, record in pairs).features
        predictions, pending = self.task.replica.predict(features, [partition for partition, _ in pairs])
        oracle.add_output(self.expected, Output(predictions=predictions), 0, self._topics)
        for (partition, record), answer in zip(pairs, answers_of(pending), strict=True):
            self._answers[partition, record.offset] = answer

    def _advance(self, position):
        while (limit := min(position - self.task.state.position, 500)) > 0:
            parts = []
            for (side, partition), record in self._order[self._next : self._next + limit + 1]:
                answer = self._answers.get(key := (partition, record.offset)) if side == Side.FEATURES else None
                if side == Side.FEATURES and key in self._by_sources and answer is None:
                    break
                parts.append(ForwardedBatch.of(partition, InputBatch.of([record]), answer and [answer]))
            output, taken = self.task.take(ForwardedBatch.concat(parts), limit)
            self._next += taken
            oracle.add_output(self.expected, output, 0, self._topics)
            if not output.work:
                return
