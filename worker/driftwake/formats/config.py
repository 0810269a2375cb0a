"""The settings for serialisation, and for mapping a record's fields to its id, label, time and features."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from driftwake.config import Config
from driftwake.formats.limits import MAX_LABEL_BYTES
from driftwake.records import Side

Format = Literal["avro", "json", "registry"]

KEY = "@key"
HEADER = "@header."
WHOLE_RECORD = "."


def _check_source(source: str) -> str:
    if source.startswith("@header") and not (source.startswith(HEADER) and source != HEADER):
        raise ValueError(f"write a header as {HEADER}NAME")
    return source


Source = Annotated[str, Field(min_length=1), AfterValidator(_check_source)]
"""A dotted path into the record, `@key` or `@header.NAME`."""


class FormatConfig(Config):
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

    feature_id_field: Source | None = None
    """A feature record's id: a path such as order.id, @key or @header.NAME. Unset, it is `id`, else the key."""
    label_id_field: Source | None = None
    """A label record's id, written as feature_id_field is. Unset, it is `id`, else the key."""
    label_field: Source = "label"
    """Where a label record holds its label."""
    label_value: str | None = Field(default=None, min_length=1)
    """The label of every record on the labels topic, for events such as clicks that have no label field."""
    feature_time_field: Source | None = None
    """A feature record's event time. Unset, it is the Kafka timestamp."""
    label_time_field: Source | None = None
    """The time at which a label became known. Unset, it is the Kafka timestamp."""
    event_time_unit: Literal["s", "ms", "us", "ns"] = "ms"
    """The unit of an event time that is a plain number since 1970."""

    features_field: str = Field(default="features", min_length=1)
    """The path of the object that holds the features; `.` is the whole record. Nested fields are flattened."""
    include: tuple[str, ...] = ()
    """Use only these features. A name covers what is nested in it, and * matches anything."""
    exclude: tuple[str, ...] = ()
    """Leave out these features, written as for include."""
    categorical: tuple[str, ...] = ()
    """Features that are categories though they look like numbers, written as for include."""
    passthrough: tuple[Source, ...] = ()
    """Fields of a feature record that are copied to its prediction."""
    score_field: Source | None = None
    """The field or column with your own model's probability of positive_class. It is watched, and is no feature."""

    schema_registry_url: str | None = None
    """The Schema Registry's address. Separate several with commas."""
    schema_registry_username: str | None = None
    """The user name or API key for the Schema Registry."""
    schema_registry_password: SecretStr | None = None
    """The password or API secret for the Schema Registry."""
    schema_registry_password_file: Path | None = None
    """A file that holds schema_registry_password."""
    schema_registry_ca_file: Path | None = None
    """The certificates (PEM) by which to trust the Schema Registry."""

    @field_validator("label_value")
    @classmethod
    def _check_label_value(cls, label: str | None) -> str | None:
        if label is not None and len(label.encode()) > MAX_LABEL_BYTES:
            raise ValueError(f"a label has at most {MAX_LABEL_BYTES} bytes")
        return label

    @field_validator("schema_registry_url")
    @classmethod
    def _check_registry_url(cls, urls: str | None) -> str | None:
        if urls is not None and "@" in urls:
            raise ValueError("give credentials as schema_registry_username and schema_registry_password instead")
        if urls is not None and not all(url.strip().startswith(("http://", "https://")) for url in urls.split(",")):
            raise ValueError("the address must start with http:// or https://")
        return urls

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for side, name in zip(Side, ("feature_schema", "label_schema"), strict=True):
            if self.schema_of(side) is not None and self.format_of(side) != "avro":
                raise ValueError(f"{name} is for plain Avro, but that topic's format is {self.format_of(side)}")
        if self.label_value is not None and self.label_field != "label":
            raise ValueError("set label_field or label_value, not both")
        if self.schema_registry_password is not None and self.schema_registry_password_file is not None:
            raise ValueError("set schema_registry_password or schema_registry_password_file, not both")
        return self

    def format_of(self, side: Side) -> Format:
        """The format of one input topic."""
        return (self.feature_format, self.label_format)[side] or self.format

    @property
    def uses_registry(self) -> bool:
        """Whether any topic needs the Schema Registry."""
        return "registry" in (self.format, self.feature_format, self.label_format)

    @property
    def score_name(self) -> str | None:
        """What the score is called among a record's features, or a table's columns."""
        return self.score_field and self.score_field.removeprefix(self.features_field + ".")

    def schema_of(self, side: Side) -> Path | None:
        """The user's schema file for one input topic, if there is one."""
        return (self.feature_schema, self.label_schema)[side]
