"""Checks whether the records that a worker reads next would trip its circuit breaker."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from typing import TypeAlias

from driftwake.errors import BadStreamError
from driftwake.formats.decoding import Decoder
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.pipeline.circuit_breaker import RUN, RejectionBreaker
from driftwake.records import NO_TIME, Feature, Label, Rejection, Side
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, failure
from driftwake.tools.check.sample import Sample, add_records

_Placed: TypeAlias = tuple[int, Feature | Label | Rejection]
"""A record, with its partition."""


def check_bad_stream(
    deployment: Deployment,
    partitions: Sequence[int],
    decoder: Decoder,
    size: int,
    joined: Mapping[TopicPartitionKey, int] | None,
) -> Iterator[Finding]:
    """Run the circuit breaker over the records around the offsets at which a worker would resume.

    Those just before the offsets are read too, since a run of bad ones may have begun there. They are the group's or,
    in the shared topology, those that are `joined`: its sources commit records that the breaker has yet to see.
    """
    for side, topic in zip(Side, deployment.topics.inputs, strict=True):
        ranges, sample = deployment.offset_ranges([topic], partitions[side]), Sample(partitions)
        ahead = max(size // partitions[side], 2 * RUN)
        committed = deployment.committed(ranges) if joined is None else joined
        starts = {tp: max(committed.get(tp, 0), offset_range.start) for tp, offset_range in ranges.items()}
        around = {
            tp: range(max(starts[tp] - RUN, offset_range.start), min(starts[tp] + ahead, offset_range.stop))
            for tp, offset_range in ranges.items()
        }
        add_records(sample, side, deployment, around, decoder)
        task_of = [partition if joined is None else 0 for _, partition in ranges]
        breakers, good = [RejectionBreaker() for _ in task_of], Counter[int]()
        for tp, offset_range in ranges.items():
            good[task_of[tp[1]]] += around[tp].start - offset_range.start
        for partition, record in _merged([*sample.features, *sample.labels, *sample.rejections]):
            task = task_of[partition]
            if not isinstance(record, Rejection):
                good[task] += 1
                continue
            try:
                breakers[task].check(record, good[task])
            except BadStreamError as error:
                if record.offset >= starts[topic, partition]:
                    yield failure("bad_stream", f"A worker would stop in partition {partition}: {error}")
                    return
                breakers[task].reset(record)


def _merged(records: list[_Placed]) -> Iterator[_Placed]:
    """Each partition's records in order, and the partitions merged by time. A rejection goes as soon as it is next."""
    queues: dict[int, list[_Placed]] = defaultdict(list)
    for pair in sorted(records, key=lambda pair: pair[1].offset):
        queues[pair[0]].append(pair)
    return merge(*queues.values(), key=lambda pair: NO_TIME if isinstance(pair[1], Rejection) else pair[1].timestamp)
