"""`driftwake replay`."""

import dataclasses
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import msgspec
import structlog
from cyclopts import Parameter, validators

from driftwake.commands.export_output import write_and_show
from driftwake.commands.options import command
from driftwake.commands.progress import progress
from driftwake.commands.replay_output import show_replay
from driftwake.errors import UsageError
from driftwake.files.model_file import ModelFile, check_writable
from driftwake.files.positive_class import with_score_field
from driftwake.files.recording import is_recording
from driftwake.files.tables.config import TableConfig
from driftwake.files.warm_start import WarmStart
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import WorkerConfig
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import SnapshotConfig, TaskConfig
from driftwake.replay.driver import run_tasks
from driftwake.replay.export import last_models
from driftwake.replay.files import RecordFiles, staged
from driftwake.replay.report import render_report
from driftwake.replay.sources import Source, open_source
from driftwake.replay.start import from_start
from driftwake.replay.summary import Summary
from driftwake.settings import Settings
from driftwake.state.directory import scratch_folder

log = structlog.get_logger()

_MAX_PARTITIONS = 10_000


@command(unlisted={*WorkerConfig.model_fields, *SnapshotConfig.model_fields} - {"start_from"})
def replay(
    file: Path,
    /,
    *,
    learner: str | None = None,
    partitions: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=_MAX_PARTITIONS))] = None,
    out: Path | None = None,
    export: Path | None = None,
    json: bool = False,
    task: TaskConfig,
    formats: FormatConfig,
    warm_start: WarmStart,
    worker: WorkerConfig,
) -> None:
    """Run the worker's tasks over a file, with no broker, and score the predictions.

    Args:
        file: A table (CSV, TSV, JSON Lines, Parquet, Avro or ARFF, gzipped or not), or a recording.
        learner: blend (the default), diwe, diwe-paper or dela. Several, as in diwe,blend, are compared.
        partitions: How many partitions a table's rows go to. Each has its own model, unless --topology is shared.
        out: A folder for the predictions, flags, events, rejected rows, summary.json and report.html.
        export: A model file to write the last model to, for driftwake.load and --warm-start.
        json: Print the summary as JSON, and nothing else.
    """
    configs = _for_each_learner(task, learner)
    if export and len(configs) > 1:
        raise UsageError("--export writes one learner's model, so give --learner only one")
    exported: list[ModelFile] = []
    with ExitStack() as stack:
        table = _table_settings(file, warm_start)
        opened = open_source(file, partitions, table, formats, task.learner, task.named_classes, task.topology.given)
        source = from_start(stack.enter_context(opened), task.join, worker.start_from, worker.start_time())
        for note in source.notes:
            log.warning(note)
        folder = None if out is None else stack.enter_context(staged(out))
        if export:
            check_writable(export)
        keep = exported.append if export else None
        summaries = {
            name: _run(source, config, warm_start, folder / name if folder and len(configs) > 1 else folder, keep)
            for name, config in configs.items()
        }
        result = summaries if len(summaries) > 1 else next(iter(summaries.values()))
        document = msgspec.json.format(msgspec.json.encode(result)) + b"\n"
        if folder:
            (folder / "summary.json").write_bytes(document)
            (folder / "report.html").write_text(render_report(source, list(summaries.values())), "utf-8")
    for warning in dict.fromkeys(warning for summary in summaries.values() for warning in summary.warnings):
        if warning not in source.notes:
            log.warning(warning)
    if json:
        sys.stdout.buffer.write(document)
    else:
        show_replay(source, list(summaries.values()), out)
    if export:
        _export(export, exported[0], quiet=json)


def _export(file: Path, contents: ModelFile, quiet: bool) -> None:
    if not contents.classes:
        raise UsageError(
            f"no example of {contents.source} was learned, so there is no model to export. "
            "One that is held to its timeout is learned only if the file goes on for that long"
        )
    write_and_show(file, contents, quiet=quiet)


def _table_settings(file: Path, warm_start: WarmStart) -> TableConfig:
    """The settings of tables as they apply to `file`. Beside a recording, a label delay is the warm start table's."""
    history = warm_start.file.warm_start
    if history is not None and is_recording(file) and not is_recording(history):
        return warm_start.table.model_copy(update={"label_delay": 0})
    return warm_start.table


def _for_each_learner(task: TaskConfig, learners: str | None) -> dict[str, TaskConfig]:
    if learners is None:
        return {task.learner.learner: task}
    others = {name: (value, name) for name, value in task.learner.model_dump(exclude_unset=True).items()}
    return {
        name: dataclasses.replace(task, learner=Settings(others, {"learner": (name, "--learner")}).load(LearnerConfig))
        for name in map(str.strip, learners.split(","))
    }


def _run(
    source: Source,
    config: TaskConfig,
    warm_start: WarmStart,
    folder: Path | None,
    keep: Callable[[ModelFile], None] | None,
) -> Summary:
    """Replay with one learner. `keep` is given its last models."""
    config = with_score_field(config, source.formats.score_field, source.batches())  # a recording remembers its own
    models = 1 if source.topology == "shared" else source.partitions
    start = warm_start.model(source.formats, config, models, (batch.inputs for batch in source.batches()))
    with ExitStack() as stack:
        files = None if folder is None else stack.enter_context(RecordFiles(folder, config.join.outcomes))
        bar = progress(f"{source.path.name}, {config.learner.learner}", source.rows + source.labels)
        advance = stack.enter_context(bar)
        stores = stack.enter_context(scratch_folder(warm_start.state.state_dir))
        at_end = (lambda tasks: keep(last_models(source, config, tasks))) if keep else None
        return run_tasks(source, config, start=start, files=files, advance=advance, folder=stores, at_end=at_end)
