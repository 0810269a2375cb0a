"""The warm start: the model that a partition with no stored one begins with."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import structlog

from driftwake.batches import InputBatch
from driftwake.errors import UsageError
from driftwake.files.exported_start import open_model_file
from driftwake.files.model_file import is_model_file
from driftwake.files.recorded_examples import open_recording
from driftwake.files.recording import is_recording
from driftwake.files.renaming import Renaming
from driftwake.files.stream_profile import StreamProfile
from driftwake.files.tables.config import TableConfig, WarmStartConfig
from driftwake.files.warm_comparison import Comparison, Mismatch
from driftwake.files.warm_source import WarmSource
from driftwake.formats.config import FormatConfig
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.learn import Start
from driftwake.state.config import StateConfig

log = structlog.get_logger()

_COMPARED_BATCHES = 20


@dataclass(frozen=True)
class OpenWarmStart:
    """A warm start whose file is open."""

    source: WarmSource
    renaming: Renaming
    task: TaskConfig

    def compare(self, stream: StreamProfile) -> tuple[StreamProfile, list[Mismatch]]:
        """What the file holds, and how that differs from a sample of the stream. Nothing is learned."""
        warm = self.source.profile()
        comparison = Comparison(warm, stream, self.task, None if self.source.is_model else self.renaming)
        return warm, [*(Mismatch("names", note) for note in self.renaming.unused()), *comparison.mismatches()]

    def start(self, mismatches: Iterable[Mismatch] = ()) -> Start:
        """Log the warnings, and learn or load the file."""
        for note in self.source.notes:
            log.warning("about the warm start", note=note)
        for mismatch in mismatches:
            log.warning("the warm start does not match the stream", note=mismatch.message)
        return self.source.start()


@dataclass(frozen=True)
class WarmStart:
    """The settings of a warm start: its file, how it is read if it is a table, and where its rows wait."""

    file: WarmStartConfig
    table: TableConfig
    state: StateConfig = field(default_factory=StateConfig)

    def model(
        self, formats: FormatConfig, task: TaskConfig, tasks: int = 1, stream: Iterable[InputBatch] | None = None
    ) -> Start | None:
        """What so many tasks start from, or None if no file is set. It is compared with the start of any `stream`."""
        if self.file.warm_start is None:
            return None
        with self.open(self.file.warm_start, formats, task, tasks) as opened:
            if stream is None:
                return opened.start()
            return opened.start(opened.compare(StreamProfile.of(islice(stream, _COMPARED_BATCHES)))[1])

    @contextmanager
    def open(self, path: Path, formats: FormatConfig, task: TaskConfig, tasks: int) -> Iterator[OpenWarmStart]:
        """Open the file as what its contents show it to be, for so many tasks."""
        renaming = Renaming(self.file.class_names, self.file.column_names)
        with self._source(path, renaming, formats, task, tasks) as source:
            yield OpenWarmStart(source, renaming, task)

    @contextmanager
    def _source(
        self, path: Path, renaming: Renaming, formats: FormatConfig, task: TaskConfig, tasks: int
    ) -> Iterator[WarmSource]:
        if not path.is_file():
            cause = "is a folder or a pipe, and must be a file" if path.exists() else "does not exist"
            raise UsageError(f"{path}, which --warm-start names, {cause}")
        if is_model_file(path):
            if renaming.classes or renaming.columns:
                raise UsageError(
                    f"{path} is a model file, which keeps the names that it has learned; "
                    "leave out warm_start_classes and warm_start_columns"
                )
            yield open_model_file(path, task.learner, tasks)
        elif is_recording(path):
            yield open_recording(path, renaming, formats, task, self.state.state_dir)
        else:
            # Late: most workers never load the table reader.
            from driftwake.files.tables.examples import open_table
            from driftwake.files.tables.outcome_examples import open_outcomes

            arguments = path, self.table, renaming, formats, task, self.state.state_dir
            with open_outcomes(*arguments) as outcomes:
                if outcomes is not None:
                    yield outcomes
                    return
            with open_table(*arguments) as table:
                yield table
