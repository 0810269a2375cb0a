"""A warm start from a table: a model trained on its labelled rows before the stream begins."""

from collections.abc import Iterator
from pathlib import Path

import structlog

from driftwake.errors import UsageError
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.learning.model import Model
from driftwake.pipeline.config import TaskConfig
from driftwake.records import Feature, Features, Label, Rejection

log = structlog.get_logger()


def learn_table(path: Path, config: TableConfig, formats: FormatConfig, task: TaskConfig) -> bytes:
    """The snapshot of a model that has learned the whole table."""
    model = Model(task.learner)
    model.warm_start(_read_examples(path, config, formats, task.join.default_label))
    if not model.version:
        raise UsageError(f"{path} has no labelled row to start from. Check --label")
    log.info("warm start learned", file=str(path), examples=model.version, classes=len(model.classes))
    return model.snapshot()


def _read_examples(
    path: Path, config: TableConfig, formats: FormatConfig, default_label: str | None
) -> Iterator[tuple[Features, str]]:
    """The labelled rows, in order. How labels reach a stream has no bearing on them."""
    ignored = {"labels": None, "label_time": None, "label_delay": 0, "key": None, "unlabelled": False}
    config = config.model_copy(update=ignored)
    unlabelled: dict[str, Features] = {}
    time = None
    with Table(path, config, formats.model_copy(update={"passthrough": ()}), read_scores=False) as table:
        for note in table.notes:
            log.warning("about the warm start's table", note=note)
        for _, record in (routed for batch in table.batches(1) for routed in batch):
            if isinstance(record, Rejection):
                raise UsageError(f"{path} has a row that cannot be learned: {record.detail}")
            if isinstance(record, Label) and record.id in unlabelled:
                yield unlabelled.pop(record.id), record.label
            elif isinstance(record, Feature):
                # With no delay, a label comes before any feature of a later time.
                if record.timestamp != time:
                    yield from _defaulted(unlabelled, default_label)
                unlabelled[record.id], time = record.features, record.timestamp
    yield from _defaulted(unlabelled, default_label)


def _defaulted(unlabelled: dict[str, Features], label: str | None) -> Iterator[tuple[Features, str]]:
    if label is not None:
        yield from ((features, label) for features in unlabelled.values())
    unlabelled.clear()
