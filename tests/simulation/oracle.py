"""The test oracle: the output of one fresh task for each partition, run in one go with no fault."""

import json
from collections import Counter, defaultdict, deque

from driftwake.batches import InputBatch
from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.formats.encoding import Encoder
from driftwake.pipeline.status import describe
from driftwake.pipeline.task import Task
from driftwake.records import Side, Tombstone

JSON = FormatConfig(format="json")
OUTPUTS = ("predictions", "flags", "events", "outcomes", "dead_letter")


class Mismatch(AssertionError):
    """The committed output is not the oracle's."""


def check(read, topics, config, partitions, *, complete=False):
    """Raises `Mismatch` unless the committed outputs and state are exactly right; returns each output's count.

    `read(topic)` gives a topic's committed messages. The task is fed the order that `label_offset` recorded or, if the
    inputs were `complete` before they were read, is left to merge them itself.
    """
    found = outputs(read, topics, config)
    label_offsets = _label_offsets(found, topics)
    inputs, states = decoded_inputs(read, topics), stored_entries(read(topics.topic("state")))
    expected, statuses = defaultdict(list), {}
    for partition in range(partitions):
        task = Task(config, partition, partitions, durable=False)
        sides = [inputs[side, partition] for side in Side]
        if complete:
            for side in Side:
                task.offer(side, InputBatch.of(sides[side]))
                task.set_caught_up(side, True)
        else:
            task.offer_ordered(InputBatch.of(_committed_order(*sides, label_offsets[partition], partition)))
        while (output := task.process()).work:
            add_output(expected, output, partition, topics)
        if any(sides):
            statuses[partition] = task.status()
    compare_outputs(found, expected)
    for partition, status in statuses.items():
        if not states[partition]:
            raise Mismatch(f"partition {partition} has no stored state")
        compare_status(partition, describe(states[partition]), status)
    return {kind: len(records) for kind, records in found.items()}


def outputs(read, topics, config):
    """The committed records of each kind of output."""
    kinds = [kind for kind in OUTPUTS if kind != "outcomes" or config.join.outcomes]
    return {kind: [_content(message) for message in read(topics.topic(kind))] for kind in kinds}


def compare_outputs(found, expected, order_of_predictions=True):
    for kind, records in found.items():
        _compare(kind, records, expected[kind], order_of_predictions or kind != "predictions")


def compare_status(partition, stored, status):
    for field in "counts", "scores", "waiting_features", "waiting_labels", "model_version", "stream_time", "alerts":
        if getattr(stored, field) != getattr(status, field):
            raise Mismatch(f"partition {partition} stores {getattr(stored, field)}, not {getattr(status, field)}")


def stored_status(messages, partition):
    return describe(stored_entries(messages)[partition])


def stored_entries(messages):
    """Partition -> the latest value of each key that has one."""
    states = defaultdict(dict)
    for message in messages:
        if message.value() is None:
            states[message.partition()].pop(message.key(), None)
        else:
            states[message.partition()][message.key()] = message.value()
    return states


def _content(message):
    """Without the headers of a dead letter that only a worker knows."""
    headers = (one for one in message.headers() or () if one[0] not in ("timestamp", "deployment", "run"))
    return message.key(), message.value(), tuple(headers)


def decoded_inputs(read, topics):
    """(side, partition) -> its records."""
    decoder, inputs = Decoder(JSON), defaultdict(list)
    for side in Side:
        for message in read(topics.inputs[side]):
            record = decoder.decode(
                side, message.key(), message.value(), None, message.offset(), message.timestamp()[1]
            )
            inputs[side, message.partition()].append(record)
    return inputs


def _label_offsets(found, topics):
    answers = [json.loads(value) for _, value, _ in found["predictions"]]
    letters = [dict(headers) for _, _, headers in found["dead_letter"]]
    answers += [letter for letter in letters if letter["topic"].decode() == topics.topic("features")]
    label_offsets = defaultdict(dict)
    for answer in answers:
        partition, offset = int(answer["partition"]), int(answer["offset"])
        if offset in label_offsets[partition]:
            raise Mismatch(f"repeated: the feature at offset {offset} of partition {partition} was answered twice")
        label_offsets[partition][offset] = int(answer["label_offset"])
    return label_offsets


def _committed_order(features, labels, label_offsets, partition):
    labels = deque(labels)
    for feature in features:
        if not isinstance(feature, Tombstone):
            if feature.offset not in label_offsets:
                raise Mismatch(f"lost: the feature at offset {feature.offset} of partition {partition} has no answer")
            while labels and labels[0].offset < label_offsets[feature.offset]:
                yield labels.popleft()
        yield feature
    yield from labels


def add_output(expected, output, partition, topics):
    """Adds a task's output to the `expected` records of each kind."""
    encoder = Encoder(JSON, {})
    expected["predictions"] += [(key, encoder.prediction(each), ()) for key, each in output.predictions]
    expected["flags"] += [(key, encoder.flag(each), ()) for key, each in output.flags]
    expected["outcomes"] += [(key, encoder.outcome(each), ()) for key, each in output.outcomes]
    expected["events"] += [(None, encoder.event(each), ()) for each in output.events]
    for rejection in output.rejections:
        its = partition if rejection.partition is None else rejection.partition
        key, value, headers = encoder.dead_letter(rejection, topics.inputs[rejection.side], its)
        expected["dead_letter"].append((key, value, tuple(one for one in headers if one[0] != "timestamp")))


def _compare(kind, found, expected, ordered):
    """The same records, and in the same order wherever Kafka keeps one: among those of a key."""
    if kind == "events":
        found = [(None, *rest) for _, *rest in found]
    extra, missing = Counter(found) - Counter(expected), Counter(expected) - Counter(found)
    if extra or missing:
        raise Mismatch(
            f"{kind}: {extra.total()} are repeated or different and {missing.total()} are missing, of {len(expected)}."
            f"\nFirst extra: {next(iter(extra), None)}\nFirst missing: {next(iter(missing), None)}"
        )
    if ordered and _by_key(found) != _by_key(expected):
        raise Mismatch(f"{kind}: the records of a key are out of order")


def _by_key(records):
    return sorted((record for record in records if record[0] is not None), key=lambda record: record[0])
