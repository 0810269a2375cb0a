"""A model file: the models of a deployment as plain MessagePack, behind a version, a length and a checksum."""

import struct
import time
from collections import Counter
from collections.abc import Callable, Collection
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct, field
from pydantic import ValidationError

from driftwake.errors import StateError, UsageError
from driftwake.files.atomic import atomic_write, folder_beside
from driftwake.files.recording import is_recording
from driftwake.files.signatures import MODEL_MAGIC, kind_of
from driftwake.formats.config import FormatConfig
from driftwake.formats.keys import TEXT_STARTS, is_binary
from driftwake.formats.partitioners import Partitioner, fitting_partitioners
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model import Model
from driftwake.pipeline.alert_rate import Cutoff
from driftwake.pipeline.baselines import Baselines
from driftwake.pipeline.config import DecisionConfig, config_of
from driftwake.pipeline.learn import LearnStage, WarmState
from driftwake.records import Topology

FORMAT_VERSION = 1
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}
"""By the format that each converts from, on the body's plain values. Raising FORMAT_VERSION needs an entry."""

FEATURE_SETTINGS = (
    *("features_field", "include", "exclude", "categorical", "decimals"),
    *("feature_id_field", "feature_time_field", "label_field", "score_field"),
)
"""The settings of records that decide what the features are. None is a path, an address or a secret."""
SETTINGS = (*LearnerConfig.model_fields, *DecisionConfig.model_fields, *FEATURE_SETTINGS)
"""The settings that a model file holds."""

_PREAMBLE = struct.Struct(">16sHQ32s")
"""The magic line, the format version, and the length and SHA-256 of the body. This much never changes."""


class PartitionModel(Struct):
    """The model of one partition, or the one model of the shared topology."""

    partition: int
    version: int
    """The examples learned."""
    classes: list[str]
    timestamp: int | None
    """The stream time, if any was known."""
    snapshot: bytes
    """With its history."""
    label_counts: dict[str, int]
    last_label: str | None
    majority: str | None
    cutoff: Cutoff = Cutoff()
    """Where `alert_rate` had put the threshold."""

    @classmethod
    def of(cls, partition: int, learn: LearnStage, timestamp: int | None, cutoff: Cutoff) -> Self:
        """A copy of a stage's model, at this stream time."""
        model, baselines = learn.model, learn.state.baselines
        counts = dict(Counter(baselines.warm_start) + Counter(baselines.seen))
        labels = counts, baselines.last_label, baselines.majority
        return cls(partition, model.version, list(model.classes), timestamp, model.snapshot(), *labels, cutoff)

    def warm_state(self) -> WarmState:
        """The model and its baselines, for a partition to start from."""
        return WarmState(self.snapshot, Baselines(self.last_label, self.majority, dict(self.label_counts)))


class Routing(Struct):
    """How the producers of the features choose a key's partition."""

    partitioners: list[Partitioner] = field(default_factory=list)
    """All that fit the keys that were seen."""
    text_keys: bool = True
    """Whether those keys were plain text, so that a string tells a key's bytes."""

    @classmethod
    def of(cls, placed: Collection[tuple[bytes, int]], partitions: int) -> Self:
        """What keys that are not empty tell, each with its partition."""
        text_keys = all(key[0] in TEXT_STARTS and not is_binary(key) for key, _ in placed)
        return cls(fitting_partitioners(placed, partitions), text_keys)


class ModelFile(Struct):
    """The body of a model file. docs/export.md describes the fields."""

    source: str
    """The deployment's name, or that of the file that was replayed."""
    topology: Topology
    partitions: int
    """How many models the source has: 1 in the shared topology."""
    settings: dict[str, Any]
    models: list[PartitionModel]
    """In order of partition. One that has stored no model is left out."""
    routing: Routing = field(default_factory=Routing)
    columns: dict[str, str] | None = None
    """If a table was replayed, how each feature column was read."""
    release: str = field(default_factory=lambda: version("driftwake"))
    created: int = field(default_factory=lambda: time.time_ns() // 1_000_000)

    @property
    def learner(self) -> LearnerConfig:
        return config_of(LearnerConfig, self.settings)

    @property
    def decision(self) -> DecisionConfig:
        return config_of(DecisionConfig, self.settings)

    @property
    def formats(self) -> FormatConfig:
        """With the `FEATURE_SETTINGS` alone."""
        return config_of(FormatConfig, self.settings)

    @property
    def classes(self) -> list[str]:
        """Those of all the models, sorted."""
        return sorted({name for model in self.models for name in model.classes})


def settings_of(learner: LearnerConfig, decision: DecisionConfig, formats: FormatConfig) -> dict[str, Any]:
    """The `SETTINGS` as JSON values."""
    dumps = (config.model_dump(mode="json", include={*SETTINGS}) for config in (learner, decision, formats))
    return {name: value for dump in dumps for name, value in dump.items()}


def is_model_file(path: Path) -> bool:
    """Whether the file begins as a model file does, whatever its name. It may still be damaged."""
    try:
        with path.open("rb") as file:
            return file.read(len(MODEL_MAGIC)).startswith(MODEL_MAGIC[:-1])
    except OSError:  # whoever opens it says what is wrong with it
        return False


def check_writable(path: Path) -> None:
    """Refuse a path that `write_model_file` could not or would not write, before the work of filling it."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder. Name a file, such as {path / 'model.driftwake'}")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_model_file(path))):
        raise UsageError(f"{path} exists and is not a model file, so it is not replaced. Name another, or remove it")
    with folder_beside(path):
        pass


def write_model_file(path: Path, contents: ModelFile) -> int:
    """Write a model file atomically, and return its size. After any failure `path` is as it was."""
    check_writable(path)
    body = msgspec.msgpack.encode(contents)
    with atomic_write(path) as file:
        file.write(_PREAMBLE.pack(MODEL_MAGIC, FORMAT_VERSION, len(body), sha256(body).digest()))
        file.write(body)
    return _PREAMBLE.size + len(body)


def read_model_file(path: Path) -> ModelFile:
    """Read a file of this format or an earlier one. Raises UsageError with the cause for any other."""
    try:
        with path.open("rb") as file:
            format, length, checksum = _read_preamble(path, file.read(_PREAMBLE.size))
            body = file.read()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(body) != length:
        sizes = f"it has {_PREAMBLE.size + len(body):,} bytes, and was written with {_PREAMBLE.size + length:,}"
        raise _unusable(path, f"{'cut short' if len(body) < length else 'damaged'}: {sizes}")
    if sha256(body).digest() != checksum:
        raise _unusable(path, "damaged: its checksum does not match")
    try:
        for older in range(format, FORMAT_VERSION):
            body = msgspec.msgpack.encode(MIGRATIONS[older](msgspec.msgpack.decode(body)))
        contents = msgspec.msgpack.decode(body, type=ModelFile)
        _validate(path, contents)
    except ValidationError as error:
        raise _unusable(path, f"damaged: a setting is bad ({error.errors()[0]['msg']})") from None
    except (ValueError, RecursionError) as error:
        raise _unusable(path, f"damaged: {error}") from None
    return contents


def restore_model(path: Path, model: PartitionModel, learner: LearnerConfig, alert_class: str | None = None) -> Model:
    """One model of the file at `path`. Raises UsageError if its snapshot cannot be read."""
    try:
        return Model.restore(model.snapshot, learner, model.partition, alert_class=alert_class)
    except StateError as error:
        cause = error.__cause__ or "it was built with other settings"
        raise UsageError(f"the model of partition {model.partition} in {path} cannot be read: {cause}") from None


def _read_preamble(path: Path, preamble: bytes) -> tuple[int, int, bytes]:
    if not preamble:
        raise _unusable(path, "empty")
    if not preamble.startswith(MODEL_MAGIC[: min(len(preamble), len(MODEL_MAGIC) - 1)]):
        kind = "a recording" if is_recording(path) else kind_of(preamble)
        what = f"is {kind}, and not" if kind else "is not"
        raise UsageError(f"{path} {what} a model file that `driftwake export` or `replay --export` wrote")
    if len(preamble) < _PREAMBLE.size:
        raise _unusable(path, f"cut short: it has {len(preamble)} bytes")
    magic, format, length, checksum = _PREAMBLE.unpack(preamble)
    if magic != MODEL_MAGIC:
        raise _unusable(path, "damaged: its line endings were converted, as if it were text")
    if format != FORMAT_VERSION and format not in MIGRATIONS:
        raise UsageError(
            f"{path} is a model file of format {format}, and this release reads formats up to {FORMAT_VERSION}. "
            "Use the release that wrote it, or a later one."
        )
    return format, length, checksum


def _validate(path: Path, contents: ModelFile) -> None:
    if unknown := sorted(contents.settings.keys() - SETTINGS):
        raise UsageError(
            f"{path} has the setting {unknown[0]!r}, which this release does not know. "
            f"Use the release that wrote it ({contents.release}), or a later one."
        )
    _ = contents.learner, contents.decision, contents.formats
    numbers = [model.partition for model in contents.models]
    if not numbers or numbers != sorted({*numbers}) or numbers[0] < 0 or numbers[-1] >= contents.partitions:
        raise ValueError("its models do not fit its partitions")


def _unusable(path: Path, state: str) -> UsageError:
    return UsageError(f"the model file {path} is {state}. Copy it or export it again.")
