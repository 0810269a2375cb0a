"""Serialization: from a task's outputs to the bytes of Kafka records."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import astuple

from driftwake.batches import OutcomeBatch, PredictionBatch
from driftwake.drift.flags import FlagBatch
from driftwake.formats.avro_writer import AvroWriter
from driftwake.formats.config import Format, FormatConfig
from driftwake.formats.json_records import json_records
from driftwake.formats.limits import MAX_DEAD_LETTER_BYTES, MAX_KEY_BYTES
from driftwake.formats.registry import FRAME, Registry, WriterSchema
from driftwake.formats.schemas import own_schema
from driftwake.records import DriftEvent, DriftFlag, Feature, Headers, Label, Outcome, Prediction, Rejection, Side

_Write: TypeAlias = Callable[[Any], bytes]
_MAX_DETAIL = 1000
REDRIVEN_HEADER = "redriven"
"""The header of a prediction whose feature was a dead letter."""


class Encoder:
    """Writes Driftwake's own records.

    `topics` gives the topic of each kind that will be written: features, labels, predictions, flags, events or
    outcomes. Behind a registry their schemas are registered here and now, so that writing never waits for it.
    """

    def __init__(self, config: FormatConfig, topics: Mapping[str, str]) -> None:
        self._config = config
        self._topics = topics
        self._registry: Registry | None = None
        self.prediction: Callable[[Prediction], bytes] = self._writer("prediction", config.format)
        self.flag: Callable[[DriftFlag], bytes] = self._writer("drift-flag", config.format)
        self.event: Callable[[DriftEvent], bytes] = self._writer("drift-event", config.format)
        self.outcome: Callable[[Outcome], bytes] = self._writer("outcome", config.format)
        self._feature = self._writer("feature", config.format_of(Side.FEATURES))
        self._label = self._writer("label", config.format_of(Side.LABELS))

    def predictions(self, batch: PredictionBatch) -> list[bytes]:
        return _write_batch(self.prediction, batch)

    def flags(self, batch: FlagBatch) -> list[bytes]:
        if isinstance(self.flag, AvroWriter):
            return self.flag.write_columns(batch.columns())
        return list(map(self.flag, batch.records()))

    def outcomes(self, batch: OutcomeBatch) -> list[bytes]:
        return _write_batch(self.outcome, batch)

    def feature(self, feature: Feature) -> bytes:
        return self._feature({"id": feature.id, "features": feature.features})

    def label(self, label: Label) -> bytes:
        return self._label({"id": label.id, "label": label.label})

    def dead_letter(
        self, rejection: Rejection, topic: str, partition: int
    ) -> tuple[bytes | None, bytes | None, Headers]:
        """The key, value and headers for a record of `topic` that was rejected."""
        key, value = rejection.key, rejection.value
        fields = {
            "reason": rejection.reason,
            "detail": rejection.detail[:_MAX_DETAIL],
            "topic": topic,
            "partition": partition,
            "offset": rejection.offset,
        }
        if rejection.label_offset is not None:
            fields["label_offset"] = rejection.label_offset
        if rejection.record_time is not None:
            fields["timestamp"] = rejection.record_time
        if len(key or b"") > MAX_KEY_BYTES or len(value or b"") > MAX_DEAD_LETTER_BYTES:
            key, value = key and key[:MAX_KEY_BYTES], value and value[:MAX_DEAD_LETTER_BYTES]
            fields["truncated"] = "true"
        return key, value, [(name, str(field).encode(errors="backslashreplace")) for name, field in fields.items()]

    def _writer(self, name: str, chosen: Format) -> _Write:
        if chosen == "json":
            return msgspec.json.Encoder().encode
        text = own_schema(name)
        if chosen == "avro":
            return AvroWriter(text)
        topic = self._topics.get(name.removeprefix("drift-") + "s")
        if topic is None:
            return _without_topic
        self._registry = self._registry or Registry(self._config)
        return AvroWriter(text, FRAME.pack(0, self._registry.register(topic, WriterSchema("AVRO", text))))


def _write_batch(write: _Write, batch: PredictionBatch | OutcomeBatch) -> list[bytes]:
    if isinstance(write, AvroWriter):
        return write.write_columns(astuple(batch)[1:])
    return list(map(write, json_records(batch)))


def _without_topic(record: object) -> bytes:
    raise LookupError(f"the encoder was given no topic for {type(record).__name__} records")
