"""A table as one ordered stream of features and labels: the stream that `replay` runs and `publish` sends."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from driftwake.batches import RoutedBatch
from driftwake.files.renaming import renamed_columns
from driftwake.files.tables.column_roles import assign_roles
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.queries import build_queries
from driftwake.files.tables.reader import check_rows, open_text_view, translate_errors
from driftwake.files.tables.score_column import score_warnings
from driftwake.files.tables.stream import BATCH_ROWS, Rows, TableStream
from driftwake.files.tables.type_inference import ColumnParser
from driftwake.files.tables.view import TextView, connect
from driftwake.files.tables.warnings import numeric_warnings
from driftwake.formats.config import FormatConfig
from driftwake.formats.table_cells import number_kind
from driftwake.learning.config import LearnerConfig

_SORT_BYTES = 64 << 20
"""For each file, the memory beyond which rows are sorted on disk."""
_ROW_COPIES = 16 * 2048
"""DuckDB takes 2,048 rows at a time, and each stage of a query has its copy."""


class Table:
    """An open table file, with the roles and types of its columns.

    Opening reads it through, so that whatever is wrong with it as a whole is reported before any row is used.
    The columns that `learner` names as text are read as strings, whatever they look like.
    Without `read_scores`, the column of `score_field` is ignored, and may be absent. With `optional_label_time`,
    the column of `label_time` may be absent too, and a label whose time is empty or before its row's has its row's.
    `classes` are those that the settings name, which are read as they are written. `column_names` renames columns
    before any other setting sees them.
    """

    def __init__(
        self,
        path: Path,
        config: TableConfig,
        formats: FormatConfig,
        learner: LearnerConfig | None = None,
        *,
        read_scores: bool = True,
        optional_label_time: bool = False,
        classes: Collection[str] = (),
        column_names: Mapping[str, str] | None = None,
    ) -> None:
        self.path = path
        learner = learner or LearnerConfig()
        self._delay = config.label_delay
        with ExitStack() as resources:
            scratch = Path(resources.enter_context(TemporaryDirectory(prefix="driftwake-")))
            database = self._database = resources.enter_context(connect(scratch))
            labels, memory = None, 0
            if config.labels is not None:
                with translate_errors(config.labels):
                    own_header = config.model_copy(update={"columns": ()})
                    labels = open_text_view(database, config.labels, "labels", own_header, scratch)
                    memory += _SORT_BYTES + labels.buffer_bytes + _ROW_COPIES * check_rows(database, labels)
            with translate_errors(path):
                rows = open_text_view(database, path, "cells", config, scratch)
                self.row_bytes = check_rows(database, rows)
                """About the memory that the longest row takes."""
                memory += _SORT_BYTES + rows.buffer_bytes + _ROW_COPIES * self.row_bytes
                self.header = rows.names
                """The names of the columns, as the file has them."""
                if column_names:
                    binary = {column_names.get(name, name) for name in rows.binary}
                    rows = replace(rows, names=renamed_columns(rows.names, column_names), binary=binary)
                database.execute(f"SET memory_limit = '{memory}B'")
                self._two_passes_bytes = 2 * memory if config.time else max(memory, 2 * (memory - _SORT_BYTES))
                if optional_label_time and (config.time is None or rows.find(config.label_time or "") is None):
                    config = config.model_copy(update={"label_time": None})
                self._roles = assign_roles(database, rows, labels, config, formats, learner, read_scores, classes)
                self._queries = build_queries(database, rows, labels, self._roles, config, optional_label_time)
                warnings = numeric_warnings(database, rows, self._roles.features)
                warnings += score_warnings(database, rows, self._roles.score)
            self._resources = resources.pop_all()

        self.rows = self._queries.row_count
        self.labels = self._queries.label_count
        self.last_timestamp = self._queries.last_timestamp
        self.timed = self._roles.time is not None
        self.labels_timed = self._roles.label_time is not None
        self.label_column = None if self._roles.label is None else (labels or rows).names[self._roles.label]
        self.kinds = {name: str(parser.kind) for name, parser in self._roles.features.items()}
        """How each feature is read: as a number, a boolean, a category, which is any string, or a mix of those."""
        self.cell_kinds = {name: _kind(parser, rows) for name, parser in self._roles.features.items()}
        """`kinds`, with all that `read_cell` needs to read a cell in the same way."""
        self.passthrough_only = self._roles.passthrough_only
        self.notes = self._roles.notes + warnings
        """What the user should know about how the table was read."""
        if not self.timed and self._delay >= self.rows > 0:
            self.notes.append(
                f"with no --time column a row is 1 ms, so --label-delay is {self._delay:,} rows, "
                "and every label comes after the last row"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def batches(self, partitions: int) -> Iterator[RoutedBatch]:
        """The records in order of time, and else in the file's order. A bad row is a `Rejection` in its position."""
        stream = TableStream(list(self._roles.features), list(self._roles.passthrough), self._delay, partitions)
        labels = None if self._queries.labels is None else self._fetch(self._queries.labels)
        return stream.batches(self._fetch(self._queries.rows), labels, self._fetch_again)

    def _fetch_again(self) -> Iterator[Rows]:
        """The rows, while a first pass is still reading them."""
        self._database.execute(f"SET memory_limit = '{self._two_passes_bytes}B'")
        return self._fetch(self._queries.rows)

    def _fetch(self, query: str) -> Iterator[Rows]:
        with translate_errors(self.path):
            cursor = self._resources.enter_context(self._database.cursor())
            cursor.execute(query)
            while rows := cursor.fetchmany(BATCH_ROWS):
                yield rows


def _kind(parser: ColumnParser, rows: TextView) -> str:
    if parser.kind == "number":
        return number_kind(parser.unit, parser.mark)
    return "string" if parser.kind == "category" and not rows.delimiter else parser.kind
