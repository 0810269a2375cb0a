"""A table or a recording as the one ordered stream that a replay runs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from driftwake.batches import RoutedBatch
from driftwake.errors import UsageError
from driftwake.files.recording import RawRecord, Recording, is_recording
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.input_start import InputStart
from driftwake.records import Input, Side, Topology
from driftwake.replay.copartitioning import require_copartitioned

T = TypeVar("T")

_BATCH_RECORDS = 2000
_DECODED_SIZE = 8
"""About how many times larger a record is once decoded."""


@dataclass(frozen=True)
class Source:
    """An open table or recording, with what is known of it before it is run."""

    path: Path
    partitions: int
    batches: Callable[[], Iterator[RoutedBatch]]
    """Reads from the start at each call."""
    rows: int
    labels: int
    formats: FormatConfig
    timed: bool
    """Whether timestamps are real times, and not row numbers."""
    notes: list[str]
    label_column: str | None = None
    columns: dict[str, str] | None = None
    """How each feature of a table is read."""
    topology: Topology = "partitioned"
    """The one to run it under."""
    ordered_records: Callable[[], Iterator[list[tuple[RawRecord, Input]]]] | None = None
    """Of a recording of the shared topology: `batches` in the file's order, with each record's `TaskOrder`."""
    starts: list[InputStart] = field(default_factory=list)
    """Where the inputs of each task begin, once `from_start` has set them."""
    cell_kinds: dict[str, str] | None = None
    """`columns`, as a model file keeps them."""
    row_bytes: int = 8192
    """About the memory that the longest row takes once it is read."""

    @property
    def column_types(self) -> dict[str, str]:
        """`columns`, for people to read. A learner may take a string as a category, an id or free text."""
        return {name: "string" if kind == "category" else kind for name, kind in (self.columns or {}).items()}


@contextmanager
def open_source(
    path: Path,
    partitions: int | None,
    table: TableConfig,
    formats: FormatConfig,
    learner: LearnerConfig | None = None,
    classes: Collection[str] = (),
    topology: Topology | None = None,
) -> Iterator[Source]:
    """Open a recording if the file is one, and else a table. With no `topology`, a recording has its own."""
    if is_recording(path):
        yield _recording(path, partitions, table, formats, topology)
        return
    with Table(path, table, formats, learner, classes=classes) as opened:
        yield Source(
            path,
            partitions or 1,
            partial(opened.batches, partitions or 1),
            rows=opened.rows,
            labels=opened.labels,
            row_bytes=opened.row_bytes,
            formats=formats,
            timed=opened.timed,
            notes=opened.notes,
            label_column=opened.label_column,
            columns=opened.kinds,
            cell_kinds=opened.cell_kinds,
            topology=topology or "partitioned",
        )


def _recording(
    path: Path, partitions: int | None, table: TableConfig, formats: FormatConfig, topology: Topology | None
) -> Source:
    recording = Recording(path)
    if partitions not in (None, recording.partitions):
        raise UsageError(
            f"{path} was recorded from {recording.partitions} partitions, and its order holds only for those;"
            " leave out --partitions"
        )
    # The other settings of tables may be meant for a warm start.
    if table.label_delay or table.labels:
        flag = "--labels" if table.labels else "--label-delay"
        raise UsageError(f"{flag} is for tables. {path} is a recording, which holds its own labels and their times")

    # Reading it through also tells of damage before any work is done.
    sides, longest = Counter[Side](), 0
    for record in recording.raw():
        sides[record.side] += 1
        longest = max(longest, len(record.value or b""))
    if recording.shared and topology == "partitioned":
        require_copartitioned(path, recording, formats)

    return Source(
        path,
        recording.partitions,
        lambda: map(RoutedBatch.of, _batched(recording.inputs(formats))),
        rows=sides[Side.FEATURES],
        labels=sides[Side.LABELS],
        row_bytes=_DECODED_SIZE * longest,
        formats=recording.formats(formats),
        timed=True,
        notes=[],
        topology=topology or recording.contents.topology,
        ordered_records=(lambda: _batched(recording.decoded(formats))) if recording.shared else None,
    )


def _batched(records: Iterator[T]) -> Iterator[list[T]]:
    while batch := list(islice(records, _BATCH_RECORDS)):
        yield batch
