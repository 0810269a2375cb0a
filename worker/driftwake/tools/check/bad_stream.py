"""Checks whether the records that a worker reads next would trip its circuit breaker."""

from collections.abc import Iterator, Mapping, Sequence

from driftwake.errors import BadStreamError
from driftwake.formats.decoding import Decoder
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.pipeline.circuit_breaker import RUN, RejectionBreaker
from driftwake.records import Feature, Label, Rejection, Side
from driftwake.runtime.sample import Sample, add_records
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, failure


def check_bad_stream(
    deployment: Deployment,
    counts: Sequence[int],
    decoder: Decoder,
    size: int,
    new: Mapping[TopicPartitionKey, int],
) -> Iterator[Finding]:
    """Run the circuit breaker over the records around the group's offsets.

    Those just before the offsets are read too, since a run of bad ones may have begun there. A partition with no
    state is read from its offset in `new`, and nothing before that counts.
    """
    for side, topic, partitions in zip(Side, deployment.topics.inputs, counts, strict=True):
        ahead = max(size // partitions, 2 * RUN)
        ranges, sample = deployment.offset_ranges([topic], partitions), Sample(counts)
        ranges = {tp: range(new.get(tp, offset_range.start), offset_range.stop) for tp, offset_range in ranges.items()}
        committed = deployment.committed(ranges)
        starts = {tp: max(committed.get(tp, 0), offset_range.start) for tp, offset_range in ranges.items()}
        around = {
            tp: range(max(starts[tp] - RUN, offset_range.start), min(starts[tp] + ahead, offset_range.stop))
            for tp, offset_range in ranges.items()
        }
        add_records(sample, side, deployment, around, decoder)
        breakers = [RejectionBreaker() for _ in range(partitions)]
        good = [around[topic, partition].start - ranges[topic, partition].start for partition in range(partitions)]
        records: list[tuple[int, Feature | Label | Rejection]] = [*sample.features, *sample.labels, *sample.rejections]
        for partition, record in sorted(records, key=lambda pair: pair[1].offset):
            if not isinstance(record, Rejection):
                good[partition] += 1
                continue
            try:
                breakers[partition].check(record, good[partition])
            except BadStreamError as error:
                if record.offset >= starts[topic, partition]:
                    yield failure("bad_stream", f"A worker would stop in partition {partition}: {error}")
                    return
                breakers[partition].reset(record)
