"""`driftwake publish`: sends a table or a recording to the input topics."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeAlias

import structlog
from confluent_kafka import murmur2

from driftwake.durations import DAY
from driftwake.errors import DriftwakeError, UsageError
from driftwake.files.recording import Recording
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.kafka.topics import create_missing, input_counts, partition_counts, topic_settings
from driftwake.records import NO_TIME, Feature, Headers, Label, Rejection, Side
from driftwake.tools.admin import Deployment
from driftwake.tools.input_limits import InputLimits, Load
from driftwake.tools.input_producer import BATCH_BYTES, InputProducer, input_encoder
from driftwake.tools.reframing import Reframer

log = structlog.get_logger()

_Record: TypeAlias = tuple[Side, int, bytes | None, bytes | None, int, Headers | None]
"""A record to send: its side, partition, key, value, timestamp and headers."""

INPUT_SETTINGS = {
    "retention.ms": "-1",
    "message.timestamp.type": "CreateTime",
    "cleanup.policy": "delete",
    "retention.bytes": "-1",
    "message.timestamp.before.max.ms": str(2**63 - 1),
}
"""Against brokers' defaults that would lose records."""
_PROGRESS_EVERY = 1000
_LOGGED_ROWS = 10


@dataclass
class Published:
    """Counts of what was sent, and of the rows that were left out."""

    partitions: list[int]
    """By side."""
    sent: list[int] = field(default_factory=lambda: [0, 0])
    """By side."""
    left_out: int = 0


def publish_table(
    deployment: Deployment,
    table: Table,
    formats: FormatConfig,
    partitions: int | None,
    advance: Callable[[int], None],
    force: bool = False,
    shared: bool = False,
) -> Published:
    """Send the rows as Driftwake's own records, in the order and to the partitions that `replay` gives them.

    For the `shared` topology the inputs may differ in their partitions, and a label then goes to that of its key.
    """
    encoder = input_encoder(formats, deployment.topics)
    counts = ensure_inputs(deployment, partitions, INPUT_SETTINGS, shared=shared)
    shifted, score_name = _shift_to_now(table.last_timestamp), formats.score_name

    def records() -> Iterator[_Record | Rejection]:
        for batch in table.batches(counts[Side.FEATURES]):
            for partition, one in batch:
                if isinstance(one, Feature):
                    _add_other_columns(one, table.passthrough_only, score_name)
                    yield Side.FEATURES, partition, one.key, encoder.feature(one), shifted(one.timestamp), None
                elif isinstance(one, Label):
                    own = murmur2(one.key or b"", counts[Side.LABELS])
                    yield Side.LABELS, own, one.key, encoder.label(one), shifted(one.timestamp), None
                elif isinstance(one, Rejection):
                    yield one

    return _publish(deployment, counts, records, advance, force)


def _add_other_columns(record: Feature, passthrough_only: set[str], score_name: str | None) -> None:
    """Put the passed-through fields and the score among the features, the only place that our schema has for them."""
    passed = record.passthrough or {}
    if passthrough_only:
        record.features |= {name: passed[name] for name in passthrough_only}
    if score_name:
        # A number that is no probability is no score, but is still passed through.
        record.features[score_name] = passed.get(score_name, record.score)


def publish_recording(
    deployment: Deployment,
    recording: Recording,
    given: FormatConfig,
    partitions: int | None,
    advance: Callable[[int], None],
    force: bool = False,
    shared: bool = False,
) -> Published:
    """Send the records with the bytes, keys, headers and partitions that they had.

    For the `shared` topology an input may have other partitions: a record goes to its own, modulo their number.
    """
    recorded, formats = recording.formats(FormatConfig()), recording.formats(given)
    if partitions not in (None, recording.partitions):
        raise UsageError(f"a recording keeps its {recording.partitions} partitions; leave out --partitions")
    if len(set(own_counts := recording.contents.partition_counts)) > 1 and not shared:
        raise UsageError(
            f"the recording has its features in {own_counts[0]} partitions and its labels in {own_counts[1]}. "
            "For inputs that are not co-partitioned, set --topology shared"
        )
    for side in Side:
        if formats.format_of(side) != recorded.format_of(side):
            raise UsageError(
                f"a recording is sent byte for byte, and its {side.name.lower()} are {recorded.format_of(side)}, "
                f"not {formats.format_of(side)}; leave out --format"
            )
    reframe = Reframer(recording.contents, formats, deployment.topics.inputs)
    if shared:
        for topic, count in zip(deployment.topics.inputs, own_counts, strict=True):
            create_missing(deployment.admin, [topic], count, INPUT_SETTINGS)
    counts = ensure_inputs(deployment, None if shared else recording.partitions, INPUT_SETTINGS, shared=shared)
    shifted = _shift_to_now(recording.last_timestamp)

    def records() -> Iterator[_Record]:
        for one in recording.raw():
            key, value, headers = reframe(one)
            timestamp = NO_TIME if one.timestamp == NO_TIME else shifted(one.timestamp)
            yield one.side, one.partition % counts[one.side], key, value, timestamp, headers

    return _publish(deployment, counts, records, advance, force)


def _publish(
    deployment: Deployment,
    partitions: list[int],
    records: Callable[[], Iterator[_Record | Rejection]],
    advance: Callable[[int], None],
    force: bool,
) -> Published:
    """Send the records. Raises if the inputs would lose some or have done so by the end; with `force`, it warns."""
    inputs, published, count = deployment.topics.inputs, Published(partitions), 0
    before = deployment.ranges_of(dict(zip(inputs, partitions, strict=True)), "end")
    with closing(_checked_producer(deployment, records(), force)) as producer:
        for count, record in enumerate(records(), 1):
            if isinstance(record, Rejection):
                published.left_out += 1
                if published.left_out <= _LOGGED_ROWS:
                    log.warning("a row is left out", reason=record.reason, detail=record.detail)
            else:
                side, partition, key, value, timestamp, headers = record
                producer.send(inputs[side], key, value, timestamp, partition, headers)
                published.sent[side] += 1
            if count % _PROGRESS_EVERY == 0:
                producer.poll()
                advance(_PROGRESS_EVERY)
        producer.flush()
    advance(count % _PROGRESS_EVERY)
    for topic, own_partitions, sent in zip(inputs, partitions, published.sent, strict=True):
        after = deployment.offset_ranges([topic], own_partitions, "end")
        if deleted := min(sent, sum(max(0, offsets.start - before[tp].stop) for tp, offsets in after.items())):
            loss = (
                f"Kafka has already deleted {deleted:,} of the records sent to {topic}, perhaps before a worker read "
                "them. Raise its retention.ms and retention.bytes, or publish under another --name"
            )
            if not force:
                raise DriftwakeError(loss)
            log.warning(loss)
    return published


def _checked_producer(deployment: Deployment, records: Iterator[_Record | Rejection], force: bool) -> InputProducer:
    """A producer that suits the inputs' limits. The records are read only if those could lose some."""
    inputs = deployment.topics.inputs
    limits = [InputLimits(topic, topic_settings(deployment.admin, topic)) for topic in inputs]
    batch_bytes = min(BATCH_BYTES, *(one.batch_bytes for one in limits))
    if all(one.keeps_everything for one in limits):
        return InputProducer(deployment.connection, batch_bytes)
    loads = [Load(time.time_ns() // 1_000_000, count_keys=one.compacted) for one in limits]
    for record in records:
        if not isinstance(record, Rejection):
            loads[record[0]].add(*record[1:])
    one_batch = all(load.fits_one_batch(batch_bytes) for load in loads)
    losses = [loss for side in Side for loss in limits[side].losses(loads[side], one_batch)]
    if losses and not force:
        raise UsageError(
            f"nothing was sent: {'. '.join(losses)}. Or publish under another --name or, if a running worker will "
            "read the records in time, with --force"
        )
    for warning in losses or [risk for side in Side for risk in limits[side].risks(loads[side], one_batch)]:
        log.warning(warning)
    return InputProducer(deployment.connection, batch_bytes, held=inputs if one_batch else ())


def ensure_inputs(
    deployment: Deployment, partitions: int | None, settings: dict[str, str], *, shared: bool = False
) -> list[int]:
    """Create the inputs that are missing, and give each one's partitions. Only `shared` lets those differ."""
    admin, inputs = deployment.admin, deployment.topics.inputs
    existing = partition_counts(admin, inputs, wait=0)
    _require_partitions(existing, partitions)
    create_missing(admin, inputs, partitions or next(iter(existing.values()), 1), settings)
    counts = input_counts(admin, inputs, shared=shared)
    _require_partitions(counts, partitions)  # A restarting broker may not have known them at first.
    for topic in inputs:
        if (topic_settings(admin, topic) or {}).get("message.timestamp.type") == "LogAppendTime":
            log.warning("the topic stamps records as they come, so their times and label delays are lost", topic=topic)
    return [counts[topic] for topic in inputs]


def _require_partitions(counts: dict[str, int], wanted: int | None) -> None:
    for topic, count in counts.items():
        if wanted not in (None, count):
            raise UsageError(f"{topic} exists with {count} partitions, not {wanted}. Use those, or another --name")


def _shift_to_now(last_timestamp: int) -> Callable[[int], int]:
    """A function that moves all timestamps by one constant, so that the last is now.

    Brokers delete records by their timestamps, and refuse those of the future.
    """
    delta = time.time_ns() // 1_000_000 - last_timestamp

    def shifted(timestamp: int) -> int:
        if timestamp + delta <= 0:
            years = (last_timestamp - timestamp) / (365.25 * DAY)
            raise UsageError(
                f"the file's times span {years:,.0f} years, so moved to end now they would begin before 1970, "
                "which Kafka cannot hold. Look for a mistaken time"
            )
        return timestamp + delta

    return shifted
