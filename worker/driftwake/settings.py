"""Composes the layers' configs from flags, then `DRIFTWAKE_*` variables, then a TOML file."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from driftwake.config import Config, Duration
from driftwake.drift.config import FlagConfig
from driftwake.errors import UsageError
from driftwake.files.tables.config import TableConfig, WarmStartConfig
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import TopicConfig, WorkerConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.learning.config import LearnerConfig
from driftwake.ops.config import LogConfig, OpsConfig
from driftwake.pipeline.config import DecisionConfig, JoinConfig, SnapshotConfig, TopologyConfig
from driftwake.records import as_text
from driftwake.state.config import StateConfig

PREFIX = "DRIFTWAKE_"
SECTIONS: dict[type[Config], str] = {
    ConnectionConfig: "Connection",
    TopicConfig: "Topics",
    TopologyConfig: "Topology",
    WorkerConfig: "Worker",
    FormatConfig: "Formats and mapping",
    TableConfig: "Tables",
    JoinConfig: "Join",
    StateConfig: "State",
    SnapshotConfig: "Past snapshots",
    DecisionConfig: "Decision",
    LearnerConfig: "Learner",
    WarmStartConfig: "Warm start",
    FlagConfig: "Drift flags",
    OpsConfig: "Metrics and probes",
    LogConfig: "Logs",
}

ConfigT = TypeVar("ConfigT", bound=Config)
ComposedT = TypeVar("ComposedT")
_Layer: TypeAlias = Mapping[str, tuple[object, str]]
"""For each setting, its value and where the user gave it."""
_KINDS: dict[object, str] = {
    bool: "switch",
    int: "integer",
    float: "number",
    Path: "path",
    list: "list",
    tuple: "list",
    frozenset: "list",
    dict: "name=value",
}
# A property's value may hold commas itself, as debug=broker,topic does.
_SEPARATORS = {"list": re.compile(","), "name=value": re.compile(r",(?=\s*[a-z0-9._]+=)")}


@dataclass(frozen=True)
class Setting:
    """One field of one section, as the flags and the reference show it."""

    name: str
    section: type[Config]
    field: FieldInfo

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return PREFIX + self.name.upper()

    @property
    def help(self) -> str:
        return " ".join((self.field.description or "").split())

    @property
    def secret(self) -> bool:
        """A secret has no flag, since any user of a host can list its command lines."""
        return self._type is SecretStr

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self._type) if get_origin(self._type) is Literal else ()

    @property
    def kind(self) -> str:
        if Duration in get_args(self.field.annotation) or get_args(Duration)[1] in self.field.metadata:
            return "duration"
        return _KINDS.get(get_origin(self._type) or self._type, "text")

    @property
    def default(self) -> str | None:
        """The default as a user would write it."""
        value = self.section.model_construct().model_dump(mode="json", include={self.name}).get(self.name)
        if value in (None, [], {}):
            return None
        return ",".join(map(as_text, value)) if isinstance(value, list) else as_text(value)

    @property
    def _type(self) -> Any:
        kind: Any = self.field.annotation
        if get_origin(kind) in (Union, UnionType):
            kind = next(member for member in get_args(kind) if member is not NoneType)
        return get_args(kind)[0] if get_origin(kind) is Annotated else kind

    def read(self, value: object, source: str) -> object:
        """The value as its field expects it, whichever way its source spells lists and tables."""
        if self.kind == "text" and isinstance(value, bool | int | float):
            return as_text(value)
        if self.kind not in _SEPARATORS:
            return value
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            try:
                value = json.loads(value)
            except ValueError:
                raise UsageError(f"{source} starts as JSON does, but is not valid JSON") from None
        elif isinstance(value, str):
            value = [item.strip() for item in _SEPARATORS[self.kind].split(value)]
        if self.kind == "name=value" and isinstance(value, list):
            if not all(isinstance(item, str) and "=" in item for item in value):
                raise UsageError(f"{source} takes name=value")
            value = dict(item.split("=", 1) for item in value)
        return dict(_flatten(value)) if self.kind == "name=value" and isinstance(value, dict) else value


SETTINGS = {name: Setting(name, section, field) for section in SECTIONS for name, field in section.model_fields.items()}


class Settings:
    """What the user set, from which each command loads the sections that it needs.

    Unknown names are refused at once. Values are checked only in the sections that are loaded, and settings of other
    commands are ignored, so that one file serves all commands.
    """

    def __init__(self, *layers: _Layer) -> None:
        """A later layer wins."""
        self._layers = layers

    @classmethod
    def of_command(cls, flags: Mapping[str, object], file: Path | None, defaults: Mapping[str, object]) -> Self:
        """A command's settings: its flags, over the variables, over the file, over its own defaults."""
        return cls(
            {name: (value, name) for name, value in defaults.items()},
            _file_layer(file),
            {name: (value, SETTINGS[name].variable) for name, value in _read_variables().items()},
            {name: (_split(SETTINGS[name], value), SETTINGS[name].flag) for name, value in flags.items()},
        )

    @classmethod
    def given(cls, values: Mapping[str, object], file: Path | None = None) -> Self:
        """The settings from a program's keywords, over a file. Variables are not read."""
        for name in values.keys() - SETTINGS.keys():
            raise UsageError(f"unknown setting {name!r}{_hint(name, 'name')}")
        return cls(_file_layer(file), {name: (value, name) for name, value in values.items()})

    def compose(self, kind: type[ComposedT]) -> ComposedT:
        """Load a section, or a dataclass whose fields are sections, such dataclasses or single settings."""
        if issubclass(kind, Config):
            return self.load(kind)
        parts: dict[str, Any] = get_type_hints(kind)
        return kind(**{name: self._part(name, part) for name, part in parts.items()})

    def _part(self, name: str, kind: Any) -> object:
        return self.compose(kind) if isinstance(kind, type) else getattr(self.load(SETTINGS[name].section), name)

    def load(self, section: type[ConfigT]) -> ConfigT:
        """Merge and validate one section. A bad value is reported with the source that gave it."""
        values: dict[str, object] = {}
        sources: dict[str, str] = {}
        for layer in self._layers:
            for name in layer.keys() & section.model_fields.keys():
                given, sources[name] = layer[name]
                value, below = SETTINGS[name].read(given, sources[name]), values.get(name)
                values[name] = below | value if isinstance(below, dict) and isinstance(value, dict) else value
        try:
            return section.model_validate(values)
        except ValidationError as error:
            # Not str(error): that quotes the input, which may hold a password.
            raise UsageError("; ".join(_describe(detail, sources) for detail in error.errors())) from None


def _describe(detail: ErrorDetails, sources: Mapping[str, str]) -> str:
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not detail["loc"]:
        return message
    setting = SETTINGS[str(detail["loc"][0])]
    if detail["type"] == "missing":
        return f"{setting.name} is not set: give {setting.flag}, {setting.variable} or the key in a --config file"
    # Our own validators quote the value where that is safe; one of them refuses an address for the password in it.
    quiet = setting.secret or setting.kind == "name=value" or detail["type"] == "value_error"
    value = "" if quiet else f" {str(detail['input'])!r}"
    return f"bad value{value} for {sources.get(setting.name, setting.name)}: {message}"


def _split(setting: Setting, value: object) -> object:
    if setting.kind == "list" and isinstance(value, list):
        return [item.strip() for flag in value for item in flag.split(",")]
    return value


def _flatten(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Nested tables as dotted names, since TOML reads an unquoted `linger.ms = 5` as a table within a table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, as_text(value) if isinstance(value, bool | int | float) else value


def _file_layer(file: Path | None) -> _Layer:
    return {name: (value, f"{name} in {file}") for name, value in _read_file(file).items()}


def _read_file(file: Path | None) -> dict[str, object]:
    if file is None:
        return {}
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the settings in {file}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    for name, value in values.items():
        if name not in SETTINGS:
            flat = isinstance(value, dict) and value.keys() & SETTINGS.keys()
            hint = ". Settings stand at the top of the file, under no [table]" if flat else _hint(name, "name")
            raise UsageError(f"unknown setting {name!r} in {file}{hint}")
    return values


def _read_variables() -> dict[str, object]:
    """The settings in the environment. Names match in any case, and an empty variable counts as unset."""
    known = {PREFIX + "CONFIG", *(setting.variable for setting in SETTINGS.values())}
    injected = set(_service_links())
    for variable in sorted(os.environ.keys() - known - injected):
        if variable.startswith(PREFIX) and not variable.startswith(PREFIX + "TEST_"):
            raise UsageError(f"unknown setting {variable}{_hint(variable.removeprefix(PREFIX), 'variable')}")
    values = {variable.lower(): value for variable, value in os.environ.items() if value}
    return {
        name: values[setting.variable.lower()]
        for name, setting in SETTINGS.items()
        if setting.variable.lower() in values and setting.variable not in injected
    }


def _service_links() -> Iterator[str]:
    """The variables that Kubernetes sets for each Service of a namespace, one of which may well be `driftwake`."""
    services = [name.removesuffix("_SERVICE_HOST") for name in os.environ if name.endswith("_SERVICE_HOST")]
    for service in services:
        for name, value in os.environ.items():
            if name.startswith((f"{service}_SERVICE_", f"{service}_PORT_")) or (
                name == f"{service}_PORT" and "://" in value
            ):
                yield name


def _hint(unknown: str, spelling: Literal["name", "variable"]) -> str:
    near = difflib.get_close_matches(unknown.lower(), SETTINGS, n=1)
    return f". Did you mean {getattr(SETTINGS[near[0]], spelling)}?" if near else ""
