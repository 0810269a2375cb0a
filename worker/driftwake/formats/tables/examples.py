"""A labelled table as the start of a model."""

from collections.abc import Iterator
from pathlib import Path

import structlog

from driftwake.errors import UsageError
from driftwake.formats.config import FormatConfig
from driftwake.formats.tables.config import TableConfig
from driftwake.formats.tables.table import Table
from driftwake.learning.model import Model
from driftwake.pipeline.config import TaskConfig
from driftwake.records import MAX_CLASSES, Feature, Features, Label, Rejection


def read_examples(path: Path, config: TableConfig, formats: FormatConfig) -> Iterator[tuple[Features, str]]:
    """The labelled rows of one table, in order. How labels reach a stream has no bearing on them."""
    log = structlog.get_logger()
    config = config.model_copy(update={"labels": None, "label_time": None, "label_delay": 0, "key": None})
    waiting: dict[str, Features] = {}
    classes: set[str] = set()
    rejected: list[str] = []
    with Table(path, config, formats.model_copy(update={"passthrough": ()})) as table:
        for note in table.notes:
            log.warning("About the warm start's table", note=note)
        for batch in table.batches(1):
            for _, record in batch:
                pass
