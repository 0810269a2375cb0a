"""Some records of each input, decoded as the worker would."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from driftwake.formats.decoding import Decoder
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import Message, TopicPartitionKey
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.kafka.topic_reader import TopicReader
from driftwake.records import NO_TIME, Feature, Label, Rejection, Side, class_spelling, other_id

_MIN_PER_END = 20
"""Offsets at each end of a partition, however many partitions share the sample."""
_MAX_BYTES = 64 * 1024 * 1024
"""Of each end of each input."""


@dataclass
class Sample:
    """Decoded records of both inputs, each with its partition. Sequences of two are indexed by `Side`."""

    partitions: Sequence[int]
    shared: bool = False
    """Whether the topology is the shared one, in which one task takes all partitions."""
    sizes: list[int] = field(default_factory=lambda: [0, 0])
    """About how many records each input holds, without those that are skipped."""
    busiest: float = 1.0
    """The largest share of the features that one task takes."""
    features: list[tuple[int, Feature]] = field(default_factory=list)
    labels: list[tuple[int, Label]] = field(default_factory=list)
    rejections: list[tuple[int, Rejection]] = field(default_factory=list)
    skipped: list[int] = field(default_factory=lambda: [0, 0])
    """Tombstones, and change events that are not used."""

    @property
    def tasks(self) -> int:
        """The number of joins, and of models."""
        return 1 if self.shared else self.partitions[Side.FEATURES]

    def add(self, side: Side, message: Message, decoder: Decoder) -> None:
        """Decode one record of an input."""
        partition, offset, timestamp = message.partition(), message.offset(), max(message.timestamp()[1], NO_TIME)
        record = decoder.decode(side, message.key(), message.value(), headers_of(message), offset, timestamp)
        if isinstance(record, Feature):
            self.features.append((partition, record))
        elif isinstance(record, Label):
            self.labels.append((partition, record))
        elif isinstance(record, Rejection):
            self.rejections.append((partition, record))
        else:
            self.skipped[side] += 1

    def spell_classes(self, named: Sequence[str]) -> None:
        """Make one class of labels that are the same Unicode text, as the join does. `named` are the settings'."""
        for _, label in self.labels:
            label.label = class_spelling(label.label, named)

    def pair_ids(self) -> None:
        """Give a label its feature's id where the two have different ids of one key, as the join does."""
        ids = {feature.id for _, feature in self.features}
        for _, label in self.labels:
            if label.id not in ids and (other := other_id(label.id, label.key)) and other in ids:
                label.id = other


def take_sample(reader: TopicReader, partitions: Sequence[int], decoder: Decoder, size: int, *, shared: bool) -> Sample:
    """Read the oldest and the newest records: the two ends show a change of format, and the rate between them."""
    sample = Sample(partitions, shared)
    for side, topic in zip(Side, reader.topics.inputs, strict=True):
        ranges = reader.offset_ranges([topic], partitions[side])
        each = max(size // (2 * partitions[side]), _MIN_PER_END)
        oldest = {tp: offset_range[:each] for tp, offset_range in ranges.items()}
        newest = {tp: offset_range[each:][-each:] for tp, offset_range in ranges.items()}
        read = [add_records(sample, side, reader, end, decoder) for end in (oldest, newest)]
        lengths = [len(offset_range) for offset_range in ranges.values()]
        # Transactions' markers and compaction leave offsets with no record.
        used = sum(count for count, _ in read) - sample.skipped[side]
        sample.sizes[side] = round(sum(lengths) * used / max(sum(offsets for _, offsets in read), 1))
        if side == Side.FEATURES and any(lengths) and not shared:
            sample.busiest = max(lengths) / sum(lengths)
    return sample


def add_records(
    sample: Sample, side: Side, reader: TopicReader, ranges: OffsetRanges, decoder: Decoder
) -> tuple[int, int]:
    """Decode the ranges into the sample. Returns the numbers of records read and of offsets that they took up."""
    count = size = 0
    reached: dict[TopicPartitionKey, int] = {}
    for message in reader.read(ranges):
        sample.add(side, message, decoder)
        reached[message.topic(), message.partition()] = message.offset() + 1
        count, size = count + 1, size + len(message.value() or b"")
        if size > _MAX_BYTES:
            return count, sum(end - ranges[tp].start for tp, end in reached.items())
    return count, sum(map(len, ranges.values()))
