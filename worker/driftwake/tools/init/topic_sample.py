"""Undecoded records from all along an input. Its two ends would show neither long delays nor their pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from driftwake.formats.decoding import Decoder
from driftwake.kafka.protocols import Message
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.records import Side
from driftwake.runtime.sample import Sample
from driftwake.tools.admin import Deployment

_WINDOWS = 8, 11
"""By side. With unlike numbers, some windows of the inputs meet whatever the labels' delay."""
_MIN_PER_WINDOW = 20
_MAX_BYTES = 32 * 1024 * 1024
"""Of each input."""


@dataclass
class TopicSample:
    """Some records of one input."""

    side: Side
    name: str
    partitions: int
    windows: list[list[Message]]
    """Oldest first. Each has an unbroken run of records from each partition."""
    size: int
    """About how many records the topic holds."""

    @property
    def messages(self) -> list[Message]:
        return list(chain.from_iterable(self.windows))

    @property
    def is_whole(self) -> bool:
        return sum(map(len, self.windows)) >= self.size


def sample_topic(deployment: Deployment, side: Side, partitions: int, size: int) -> TopicSample:
    """About `size` records, in windows that are spread evenly from the oldest record to the newest."""
    name = deployment.topics.inputs[side]
    ranges = deployment.offset_ranges([name], partitions)
    total = sum(map(len, ranges.values()))
    if total <= size:
        whole, offsets = _read(deployment, ranges, _MAX_BYTES)
        if offsets == total:
            return TopicSample(side, name, partitions, [whole], len(whole))
        size = len(whole)
    read = [_read(deployment, one, _MAX_BYTES // _WINDOWS[side]) for one in _windows(ranges, size / total, side)]
    windows = [messages for messages, _ in read]
    # Transactions' markers and compaction leave offsets with no record.
    density = sum(map(len, windows)) / max(sum(offsets for _, offsets in read), 1)
    return TopicSample(side, name, partitions, windows, round(total * density))


def _windows(ranges: OffsetRanges, share: float, side: Side) -> Iterator[OffsetRanges]:
    count, ends = _WINDOWS[side], dict.fromkeys(ranges, 0)
    for number in range(count):
        window = {}
        for tp, offsets in ranges.items():
            length = min(max(int(len(offsets) * share / count), _MIN_PER_WINDOW), len(offsets))
            start = (len(offsets) - length) * number // (count - 1)
            window[tp], ends[tp] = offsets[max(start, ends[tp]) : start + length], start + length
        yield window


def _read(deployment: Deployment, ranges: OffsetRanges, max_bytes: int) -> tuple[list[Message], int]:
    """The records up to a number of bytes, and the number of offsets that they take up."""
    messages, reached = [], {}
    for message in deployment.read(ranges):
        messages.append(message)
        reached[message.topic(), message.partition()] = message.offset() + 1
        if (max_bytes := max_bytes - len(message.value() or b"")) < 0:
            return messages, sum(end - ranges[tp].start for tp, end in reached.items())
    return messages, sum(map(len, ranges.values()))


def decode(topics: list[TopicSample], decoder: Decoder) -> Sample:
    """The records as a worker would decode them, in the form that the checks take."""
    sample = Sample([topic.partitions for topic in topics])
    for topic in topics:
        messages = topic.messages
        for message in messages:
            sample.add(topic.side, message, decoder)
        sample.sizes[topic.side] = round(topic.size * (1 - sample.skipped[topic.side] / max(len(messages), 1)))
    sample.pair_ids()
    return sample
