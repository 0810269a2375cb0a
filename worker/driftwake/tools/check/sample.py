"""Some records of each input, decoded as the worker would."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from driftwake.formats.decoding import Decoder
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.records import NO_TIME, Feature, Label, Rejection, Side, class_spelling, other_id
from driftwake.tools.admin import Deployment, OffsetRanges
from driftwake.tools.check.findings import Finding, failure, ok, warning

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


def take_sample(
    deployment: Deployment, partitions: Sequence[int], decoder: Decoder, size: int, *, shared: bool
) -> Sample:
    """Read the oldest and the newest records: the two ends show a change of format, and the rate between them."""
    sample = Sample(partitions, shared)
    for side, topic in zip(Side, deployment.topics.inputs, strict=True):
        ranges = deployment.offset_ranges([topic], partitions[side])
        each = max(size // (2 * partitions[side]), _MIN_PER_END)
        oldest = {tp: offset_range[:each] for tp, offset_range in ranges.items()}
        newest = {tp: offset_range[each:][-each:] for tp, offset_range in ranges.items()}
        read = [add_records(sample, side, deployment, end, decoder) for end in (oldest, newest)]
        lengths = [len(offset_range) for offset_range in ranges.values()]
        # Transactions' markers and compaction leave offsets with no record.
        used = sum(count for count, _ in read) - sample.skipped[side]
        sample.sizes[side] = round(sum(lengths) * used / max(sum(offsets for _, offsets in read), 1))
        if side == Side.FEATURES and any(lengths) and not shared:
            sample.busiest = max(lengths) / sum(lengths)
    return sample


def add_records(
    sample: Sample, side: Side, deployment: Deployment, ranges: OffsetRanges, decoder: Decoder
) -> tuple[int, int]:
    """Decode the ranges into the sample. Returns the numbers of records read and of offsets that they took up."""
    count = size = 0
    reached: dict[TopicPartitionKey, int] = {}
    for message in deployment.read(ranges):
        partition, offset, timestamp = message.partition(), message.offset(), max(message.timestamp()[1], NO_TIME)
        record = decoder.decode(side, message.key(), message.value(), headers_of(message), offset, timestamp)
        if isinstance(record, Feature):
            sample.features.append((partition, record))
        elif isinstance(record, Label):
            sample.labels.append((partition, record))
        elif isinstance(record, Rejection):
            sample.rejections.append((partition, record))
        else:
            sample.skipped[side] += 1
        count, size, reached[message.topic(), partition] = count + 1, size + len(message.value() or b""), offset + 1
        if size > _MAX_BYTES:
            return count, sum(end - ranges[tp].start for tp, end in reached.items())
    return count, sum(map(len, ranges.values()))


def check_decoding(sample: Sample, inputs: tuple[str, str]) -> Iterator[Finding]:
    """Report how many sampled records of each input would be dead letters."""
    for side, topic, good in zip(Side, inputs, (len(sample.features), len(sample.labels)), strict=True):
        subject, bad = side.name.lower(), [pair for pair in sample.rejections if pair[1].side == side]
        if not good and not bad:
            held = "no records that are not skipped" if sample.skipped[side] else "no records"
            yield warning(subject, f"{topic} holds {held}, so its format is not tested. Check again when it does.")
        elif not bad:
            yield ok(subject, f"All {good + sample.skipped[side]:,} sampled records of {topic} decode.")
        else:
            reasons = Counter(rejection.reason for _, rejection in bad).most_common()
            partition, first = next(pair for pair in bad if pair[1].reason == reasons[0][0])
            message = (
                f"{len(bad):,} of {good + len(bad):,} sampled records of {topic} would be dead letters "
                f"({', '.join(f'{reason} {count:,}' for reason, count in reasons)}). "
                f"Partition {partition}, offset {first.offset}: {first.detail.rstrip('.')}."
            )
            yield (failure if len(bad) > good else warning)(subject, message)
