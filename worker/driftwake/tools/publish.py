"""`driftwake publish`: sends a table or a recording to the input topics."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

import structlog

from driftwake.errors import UsageError
from driftwake.files.recording import Recording
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.formats.registry import FRAME, Registry, framed_id
from driftwake.kafka.topics import create_missing, input_partitions, partition_count, topic_settings
from driftwake.records import NO_TIME, Feature, Label, Rejection, Side
from driftwake.tools.admin import Deployment
from driftwake.tools.input_producer import InputProducer, input_encoder

log = structlog.get_logger()

_INPUT_SETTINGS = {"message.timestamp.type": "CreateTime", "retention.ms": "-1"}
_PROGRESS_EVERY = 1000
_LOGGED_ROWS = 10


@dataclass
class Published:
    """Counts of what was sent, and of the rows that were left out."""

    partitions: int
    sent: list[int] = field(default_factory=lambda: [0, 0])
    """By side."""
    left_out: int = 0


def publish_table(
    deployment: Deployment, table: Table, formats: FormatConfig, partitions: int | None, advance: Callable[[int], None]
) -> Published:
    """Send the rows as Driftwake's own records, in the order and to the partitions that `replay` gives them."""
    inputs, encoder = deployment.topics.inputs, input_encoder(formats, deployment.topics)
    published = Published(ensure_inputs(deployment, partitions, _INPUT_SETTINGS))
    shifted, score_name = _shift_to_now(table.last_timestamp), formats.score_name
    with closing(InputProducer(deployment.connection)) as producer:
        for batch in table.batches(published.partitions):
            for partition, record in batch:
                if isinstance(record, Feature):
                    _add_other_columns(record, table.passthrough_only, score_name)
                    producer.send(inputs[0], record.key, encoder.feature(record), shifted(record.timestamp), partition)
                    published.sent[Side.FEATURES] += 1
                elif isinstance(record, Label):
                    producer.send(inputs[1], record.key, encoder.label(record), shifted(record.timestamp), partition)
                    published.sent[Side.LABELS] += 1
                elif isinstance(record, Rejection):
                    published.left_out += 1
                    if published.left_out <= _LOGGED_ROWS:
                        log.warning("a row is left out", reason=record.reason, detail=record.detail)
            producer.poll()
            advance(len(batch))
        producer.flush()
    return published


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
) -> Published:
    """Send the records with the bytes, keys, headers and partitions that they had."""
    recorded, formats = recording.formats(FormatConfig()), recording.formats(given)
    if partitions not in (None, recording.partitions):
        raise UsageError(f"a recording keeps its {recording.partitions} partitions; leave out --partitions")
    for side in Side:
        if formats.format_of(side) != recorded.format_of(side):
            raise UsageError(
                f"a recording is sent byte for byte, and its {side.name.lower()} are {recorded.format_of(side)}, "
                f"not {formats.format_of(side)}; leave out --format"
            )
    frames = [_new_frames(deployment, recording, formats, side) for side in Side]
    published = Published(ensure_inputs(deployment, recording.partitions, _INPUT_SETTINGS))
    inputs, shifted = deployment.topics.inputs, _shift_to_now(recording.last_timestamp)
    with closing(InputProducer(deployment.connection)) as producer:
        for count, one in enumerate(recording.raw(), 1):
            value = one.value
            if value and (frame := frames[one.side](value)):
                value = frame + value[FRAME.size :]
            timestamp = NO_TIME if one.timestamp == NO_TIME else shifted(one.timestamp)
            producer.send(inputs[one.side], one.key, value, timestamp, one.partition, one.headers)
            published.sent[one.side] += 1
            if count % _PROGRESS_EVERY == 0:
                producer.poll()
                advance(_PROGRESS_EVERY)
        producer.flush()
    advance(recording.count % _PROGRESS_EVERY)
    return published


def ensure_inputs(deployment: Deployment, partitions: int | None, settings: dict[str, str]) -> int:
    """Create the inputs that are missing, and give their number of partitions."""
    admin, inputs = deployment.admin, deployment.topics.inputs
    existing = {topic: count for topic in inputs if (count := partition_count(admin, topic))}
    for topic, count in existing.items():
        if partitions not in (None, count):
            raise UsageError(f"{topic} exists with {count} partitions, not {partitions}. Use those, or another --name")
        if (topic_settings(admin, topic) or {}).get("message.timestamp.type") == "LogAppendTime":
            log.warning("the topic stamps records as they come, so their times and label delays are lost", topic=topic)
    create_missing(admin, inputs, partitions or next(iter(existing.values()), 1), settings)
    return input_partitions(admin, inputs)


def _shift_to_now(last_timestamp: int) -> Callable[[int], int]:
    """A function that moves all timestamps by one constant, so that the last is now.

    Brokers delete records by their timestamps, and refuse those of the future.
    """
    delta = time.time_ns() // 1_000_000 - last_timestamp

    def shifted(timestamp: int) -> int:
        if timestamp + delta <= 0:
            years = (last_timestamp - timestamp) / (365.25 * 86_400_000)
            raise UsageError(
                f"the file's times span {years:,.0f} years, so moved to end now they would begin before 1970, "
                "which Kafka cannot hold. Look for a mistaken time"
            )
        return timestamp + delta

    return shifted


def _new_frames(
    deployment: Deployment, recording: Recording, formats: FormatConfig, side: Side
) -> Callable[[bytes], bytes | None]:
    """A function that gives a value's header with its schema's id in the named registry, or None to keep it.

    A schema's id holds in one registry only.
    """
    if formats.format_of(side) != "registry" or formats.schema_registry_url is None:
        return lambda _: None
    registry, frames = Registry(formats), dict[int | None, bytes | None]()
    registry.ping()

    def frame_for(value: bytes) -> bytes | None:
        schema_id = framed_id(value)
        if schema_id is not None and schema_id not in frames and (schema := recording.contents.schemas.get(schema_id)):
            known = registry.fetch(schema_id) == schema
            new_id = schema_id if known else registry.register(deployment.topics.inputs[side], schema)
            frames[schema_id] = FRAME.pack(0, new_id)
        return frames.get(schema_id)

    return frame_for
