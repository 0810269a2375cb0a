"""A warm start from a table: a model that has learned its rows as a stream, with the labels' delay."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from driftwake.batches import InputBatch
from driftwake.config import format_duration
from driftwake.errors import UsageError
from driftwake.files.renaming import Renaming
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.table import Table
from driftwake.files.warm_source import WarmSource
from driftwake.formats.config import FormatConfig
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.learn import WarmState
from driftwake.pipeline.warm_start import WarmStartResult, accept, learn_stream
from driftwake.records import Rejection


@contextmanager
def open_table(
    path: Path, config: TableConfig, renaming: Renaming, formats: FormatConfig, task: TaskConfig, state_dir: Path | None
) -> Iterator[WarmSource]:
    """The stream that `replay` would make of a table that holds its own labels."""

    def batches() -> Iterator[InputBatch]:
        return map(renaming.of_classes, _batches(table))

    def learn_within(timeout: int) -> WarmStartResult:
        # A table was checked as a whole when it was opened, and may well begin with one example of each class.
        join = task.join.model_copy(update={"label_timeout": timeout, "stop_on_bad_stream": False})
        return learn_stream(str(path), batches(), replace(task, join=join), state_dir)

    def learn() -> WarmState:
        timeout = task.join.label_timeout
        if not table.timed and timeout >= table.rows:
            # This is a span of real time, which the table cannot place. It would hold every example to the end.
            timeout = config.label_delay
        result = learn_within(timeout)
        if not result.examples and table.labels:
            result = learn_within(table.last_timestamp)
            late = f"every label comes after label_timeout ({format_duration(timeout)})"
            result.warnings.append(f"{late}. They were learned all the same, but live labels so late will not be")
        return accept(str(path), result, "Check --label")

    config = config.model_copy(update={"labels": None, "key": None, "unlabelled": False})
    with Table(
        path,
        config,
        formats.model_copy(update={"passthrough": (), "label_value": None}),
        task.learner,
        read_scores=False,
        optional_label_time=True,
        classes=[*task.named_classes, *renaming.classes],
        column_names=renaming.columns,
    ) as table:
        renaming.seen_columns.update(table.header)
        notes = list(table.notes)
        if config.label_time is not None and not table.labels_timed:
            notes.append(
                f"it has no label times in a column {config.label_time!r}, so labels come after label_delay alone"
            )
        yield WarmSource.of_stream(batches, learn, notes)


def _batches(table: Table) -> Iterator[InputBatch]:
    for batch in table.batches(1):
        for record in batch.inputs.unusable:
            if isinstance(record, Rejection):
                raise UsageError(f"{table.path} has a row that cannot be learned: {record.detail}")
        yield batch.inputs
