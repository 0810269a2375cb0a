"""A worker's warm start: whether any task needs it, and whether it fits the stream. Both are settled before joining."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import structlog

from driftwake.errors import DriftwakeError, StateError, UsageError
from driftwake.files.stream_profile import StreamProfile
from driftwake.files.warm_start import OpenWarmStart, WarmStart
from driftwake.formats.decoding import Decoder
from driftwake.kafka.topic_reader import TopicReader
from driftwake.pipeline.learn import Start
from driftwake.records import Side
from driftwake.runtime.sample import Sample, take_sample
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.stored_models import tasks_without_model

log = structlog.get_logger()

SAMPLE_RECORDS = 10_000
"""Of each input. As `check` reads by default, so that the two agree."""


class WarmStartNeed:
    """The tasks of a deployment that would start from its warm start's file."""

    def __init__(self, reader: TopicReader, settings: WorkerSettings, partitions: Sequence[int]) -> None:
        """`partitions` has each input's number of them, by `Side`."""
        self._settings = settings
        self.tasks = 1 if settings.shared else partitions[Side.FEATURES]
        self.without_model = tasks_without_model(reader, self.tasks)

    @property
    def strict(self) -> bool:
        """Whether a warm start that does not fit is refused. It is not if that would stop models that are stored."""
        return len(self.without_model) == self.tasks

    def __str__(self) -> str:
        if self.strict:
            return "no model is stored"
        numbers = ", ".join(map(str, self.without_model))
        return f"no model is stored for partition{'s' * (len(self.without_model) > 1)} {numbers}"

    @contextmanager
    def open(self, warm_start: WarmStart, path: Path) -> Iterator[OpenWarmStart]:
        """Open the file, or raise UsageError."""
        if not path.exists():
            raise UsageError(
                f"{path}, which --warm-start names, does not exist, and {self}. "
                "Put the file there, or leave out --warm-start to begin with a model that knows nothing"
            )
        with warm_start.open(path, self._settings.formats, self._settings.task, self.tasks) as opened:
            yield opened


def starting_model(
    reader: TopicReader, settings: WorkerSettings, warm_start: WarmStart, partitions: Sequence[int]
) -> Start | None:
    """What a task with no stored model begins from. The file is read only if there is such a task."""
    if (path := warm_start.file.warm_start) is None:
        return None
    need = WarmStartNeed(reader, settings, partitions)
    if not need.without_model:
        log.info("warm start not needed: every partition has a stored model, so the file is not read", file=str(path))
        return _refuse_empty_model
    log.info("warm start needed", file=str(path), partitions=need.without_model)
    with need.open(warm_start, path) as opened:
        _, mismatches = opened.compare(_sample_stream(reader, settings, partitions))
        if need.strict and any(mismatch.fatal for mismatch in mismatches):
            raise UsageError(f"{path} does not fit the stream. {' '.join(one.message for one in mismatches)}")
        return opened.start(mismatches)


def profile_of(sample: Sample) -> StreamProfile:
    """The classes and columns of a sample."""
    profile = StreamProfile()
    profile.add([one.features for _, one in sample.features], [one.label for _, one in sample.labels])
    return profile


def not_compared(stream: StreamProfile) -> str | None:
    """A warning that a sample had nothing to compare a warm start with, if so."""
    parts = ["columns, since no feature was sampled"] * (not stream.rows)
    parts += ["classes, since no label was sampled"] * (not stream.classes)
    if not parts:
        return None
    return f"The warm start could not be compared with the stream's {', nor with its '.join(parts)}."


def _sample_stream(reader: TopicReader, settings: WorkerSettings, partitions: Sequence[int]) -> StreamProfile:
    """Empty if the inputs cannot be read now. The worker waits for that, or says why it cannot."""
    decoder = Decoder(settings.formats, settings.topics.inputs, warn=lambda *_: None)
    try:
        stream = profile_of(take_sample(reader, partitions, decoder, SAMPLE_RECORDS, shared=settings.shared))
    except DriftwakeError as error:
        log.warning("about the warm start", note=f"It could not be compared with the stream: {error}")
        return StreamProfile()
    if note := not_compared(stream):
        log.warning("about the warm start", note=f"{note} `driftwake check` compares them once there are records.")
    return stream


def _refuse_empty_model(_partition: int) -> NoReturn:
    # Learning the file now would outlast the group's poll interval.
    raise StateError("The model was dropped after this worker had started. Start it again, to read the warm start.")
