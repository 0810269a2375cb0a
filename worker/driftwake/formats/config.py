"""The settings for serialisation, and for mapping a record's fields to its id, label, time and features."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from driftwake.config import Config
from driftwake.formats.limits import MAX_LABEL_BYTES
from driftwake.formats.registry_config import RegistryConfig
from driftwake.records import Side

Format = Literal["avro", "json", "registry"]
KeyFormat = Literal["auto", "text", "json", "int", "long", "uuid", "registry"]
Operation = Literal["create", "update", "snapshot"]

KEY = "@key"
KEY_FIELD = "@key."
HEADER = "@header."
WHOLE_RECORD = "."


def _check_source(source: str) -> str:
    if source.startswith("@header") and not (source.startswith(HEADER) and source != HEADER):
        raise ValueError(f"write a header as {HEADER}NAME")
    if source == KEY_FIELD:
        raise ValueError(f"write a field of the key as {KEY_FIELD}PATH")
    return source


def in_value(source: str) -> bool:
    """Whether a source is in a record's value, and not in its key or headers."""
    return source != KEY and not source.startswith((KEY_FIELD, HEADER))


Source = Annotated[str, Field(min_length=1), AfterValidator(_check_source)]
"""A dotted path into the record, `@key`, `@key.PATH` or `@header.NAME`."""


def alternatives(setting: str | None) -> tuple[str, ...]:
    """The sources that a setting names, in the order in which they are tried. Only a JSON list of texts names several.

    >>> alternatives('["created_at", "createdAt"]'), alternatives("size [cm]"), alternatives(None)
    (('created_at', 'createdAt'), ('size [cm]',), ())
    """
    if setting is None:
        return ()
    with suppress(ValueError, RecursionError):
        if setting.startswith("[") and (listed := json.loads(setting)) and all(type(one) is str for one in listed):
            return tuple(listed)
    return (setting,)


def _list_as_text(value: object) -> object:
    if not isinstance(value, list | tuple):
        return value
    if not value or not all(isinstance(one, str) for one in value):
        raise ValueError('write one source, or a list of them such as ["created_at", "createdAt"]')
    return json.dumps(value)


def _check_alternatives(setting: str) -> str:
    sources = [_check_source(source) for source in alternatives(setting)]
    if not all(sources):
        raise ValueError("one of the alternatives is empty")
    if len(sources) > 1 and WHOLE_RECORD in sources:
        raise ValueError(f"'{WHOLE_RECORD}' is the whole value, and cannot be one of several alternatives")
    return sources[0] if len(sources) == 1 else json.dumps(sources, ensure_ascii=False)


Sources = Annotated[str, Field(min_length=1), BeforeValidator(_list_as_text), AfterValidator(_check_alternatives)]
"""A `Source`, or a list of `alternatives`, which is kept as its JSON text."""


def _check_scaled_name(text: str) -> str:
    if not re.fullmatch(r".+:-?[0-9]{1,3}", text):
        raise ValueError("write a decimal as NAME:SCALE, such as amount:2 for a column of two decimal places")
    return text


ScaledName = Annotated[str, AfterValidator(_check_scaled_name)]


class RecordConfig(Config):
    """How records are written, and where in them the id, label, time and features are."""

    format: Format = "avro"
    """The format of every topic: plain Avro, JSON, or `registry` for Confluent-framed records."""
    feature_format: Format | None = None
    """The format of the features topic, where it differs."""
    label_format: Format | None = None
    """The format of the labels topic, where it differs."""
    feature_schema: Path | None = None
    """The .avsc file that plain Avro features were written with, if it is not Driftwake's."""
    label_schema: Path | None = None
    """The .avsc file that plain Avro labels were written with, if it is not Driftwake's."""
    key_format: KeyFormat = "auto"
    """How a key is read for its id: text, json, Java's int or long, a 16-byte uuid, or framed. `auto` goes by each."""
    feature_key_format: KeyFormat | None = None
    """The format of the features topic's keys, where it differs."""
    label_key_format: KeyFormat | None = None
    """The format of the labels topic's keys, where it differs."""

    feature_id_field: Sources | None = None
    """A feature record's id: a path like order.id, @key, @key.PATH or @header.NAME. Unset, it is `id`, else the key."""
    label_id_field: Sources | None = None
    """A label record's id, written as feature_id_field is. Unset, it is `id`, else the key."""
    label_field: Sources = "label"
    """Where a label record holds its label; `.` for a value that is a bare string or number."""
    label_value: str | None = Field(default=None, min_length=1)
    """The label of every record on the labels topic, for events such as clicks that have no label field."""
    feature_time_field: Sources | None = None
    """A feature record's event time, or a list such as ["ts", "time"] to try in turn. Unset, the Kafka timestamp."""
    label_time_field: Sources | None = None
    """The time at which a label became known. Unset, it is the Kafka timestamp."""
    event_time_unit: Literal["s", "ms", "us", "ns"] = "ms"
    """The unit of an event time that is a plain number since 1970."""
    feature_operations: tuple[Operation, ...] = Field(default=("create", "update"), min_length=1)
    """Which of Debezium's change events are features, of create, update and snapshot. Others are skipped."""
    label_operations: tuple[Operation, ...] = Field(default=("create", "update", "snapshot"), min_length=1)
    """Which of Debezium's change events are labels, of the same three."""

    features_field: str = Field(default="features", min_length=1)
    """The path of the object that holds the features; `.` is the whole record. Nested fields are flattened."""
    include: tuple[str, ...] = ()
    """Use only these features. A name covers what is nested in it, and * matches anything."""
    exclude: tuple[str, ...] = ()
    """Leave out these features, written as for include."""
    categorical: tuple[str, ...] = ()
    """Features that are categories though they look like numbers, written as for include."""
    decimals: tuple[ScaledName, ...] = ()
    """Features that are decimals in base64 with no schema, each as NAME:SCALE, such as amount:2."""
    passthrough: tuple[Source, ...] = ()
    """Fields of a feature record that are copied to its prediction."""
    score_field: Sources | None = None
    """The field or column with your own model's probability of positive_class. It is watched, and is no feature."""

    @field_validator("format", "feature_format", "label_format", mode="before")
    @classmethod
    def _explain_protobuf(cls, format: object) -> object:
        if str(format).lower() in ("protobuf", "proto"):
            raise ValueError("Protobuf is read through the Schema Registry: set this to registry")
        return format

    @field_validator("label_value")
    @classmethod
    def _check_label_value(cls, label: str | None) -> str | None:
        if label is not None and len(label.encode()) > MAX_LABEL_BYTES:
            raise ValueError(f"a label has at most {MAX_LABEL_BYTES} bytes")
        return label

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for side, name in zip(Side, ("feature_schema", "label_schema"), strict=True):
            if self.schema_of(side) is not None and self.format_of(side) != "avro":
                raise ValueError(f"{name} is for plain Avro, but that topic's format is {self.format_of(side)}")
        if self.label_value is not None and self.label_field != "label":
            raise ValueError("set label_field or label_value, not both")
        return self

    def format_of(self, side: Side) -> Format:
        """The format of one input topic."""
        return (self.feature_format, self.label_format)[side] or self.format

    def id_field_of(self, side: Side) -> str | None:
        """The source of one input topic's ids, if it is set."""
        return (self.feature_id_field, self.label_id_field)[side]

    def key_format_of(self, side: Side) -> KeyFormat:
        """The format of one input topic's keys."""
        return (self.feature_key_format, self.label_key_format)[side] or self.key_format

    def key_setting_of(self, side: Side) -> str:
        """The settings that can give `key_format_of`, for a message."""
        own = ("feature_key_format", "label_key_format")[side]
        return own if getattr(self, own) else f"key_format or {own}"

    @property
    def needs_registry(self) -> bool:
        """Whether any topic's values or keys are set to be framed."""
        return "registry" in (self.format, self.feature_format, self.label_format, *map(self.key_format_of, Side))

    @property
    def score_names(self) -> tuple[str, ...]:
        """What the score may be called among a record's features, or a table's columns."""
        return tuple(source.removeprefix(self.features_field + ".") for source in alternatives(self.score_field))

    @property
    def score_name(self) -> str | None:
        """The first of `score_names`, under which Driftwake writes a score."""
        return next(iter(self.score_names), None)

    def schema_of(self, side: Side) -> Path | None:
        """The user's schema file for one input topic, if there is one."""
        return (self.feature_schema, self.label_schema)[side]


class FormatConfig(RegistryConfig, RecordConfig):
    """All that is needed to read and write records."""

    @property
    def uses_registry(self) -> bool:
        """Whether the Schema Registry may be asked: it is needed, or it is there for keys that turn out framed."""
        return self.needs_registry or (self.schema_registry_url is not None and "auto" in map(self.key_format_of, Side))
