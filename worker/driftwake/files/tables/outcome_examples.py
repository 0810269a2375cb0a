"""A warm start from outcomes: the features and labels that made them, put back in order of time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import msgspec

from driftwake.batches import InputBatch
from driftwake.errors import UsageError
from driftwake.files.renaming import Renaming
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.file import TableFile
from driftwake.files.tables.json_file import spool
from driftwake.files.tables.outcome_values import holds_outcome_values, read_outcome_values
from driftwake.files.tables.outcomes import DumpedOutcome, holds_outcomes, read_outcomes
from driftwake.files.tables.reader import translate_errors
from driftwake.files.tables.stream import BATCH_ROWS
from driftwake.files.tables.view import connect
from driftwake.files.warm_source import WarmSource
from driftwake.formats.config import FormatConfig
from driftwake.formats.limits import BadRecord
from driftwake.formats.selection import Selection
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.pipeline.learn import WarmState
from driftwake.pipeline.warm_start import accept, learn_stream
from driftwake.records import Feature, Label

_MEMORY = "512MiB"
"""Past this, outcomes are sorted on disk."""
_EXAMPLES = """
    CREATE TABLE example AS
    SELECT (json ->> 0)::BIGINT AS row, json ->> 1 AS identity, json ->> 2 AS status, (json ->> 3)::BIGINT AS time,
           json ->> 4 AS label, (json ->> 5)::BIGINT AS delay, (json ->> 6)::BIGINT AS position, json ->> 7 AS features
    FROM (SELECT json -> 'cells' AS json FROM {source})"""
_DROP_REPEATS = "DELETE FROM example WHERE row NOT IN (SELECT max(row) FROM example GROUP BY identity)"
_RECORDS = """
    SELECT time, false AS is_label, position, row, features FROM example
    UNION ALL SELECT time + delay, true, position, row, label FROM example WHERE label IS NOT NULL
    ORDER BY 1, 2, 3, 4"""


@contextmanager
def open_outcomes(
    path: Path, config: TableConfig, renaming: Renaming, formats: FormatConfig, task: TaskConfig, state_dir: Path | None
) -> Iterator[WarmSource | None]:
    """The stream that a file's outcomes came from, or None if it holds none. Of `config`, only the format is used."""

    def batches() -> Iterator[InputBatch]:
        with translate_errors(path), database.cursor() as cursor:
            cursor.execute(_RECORDS)
            while rows := cursor.fetchmany(BATCH_ROWS):
                yield InputBatch.of(
                    Label(str(row), text, None, row, time)
                    if is_label
                    else Feature(str(row), msgspec.json.decode(text), None, row, time)
                    for time, is_label, _, row, text in rows
                )

    def learn() -> WarmState:
        join = task.join.model_copy(update={"stop_on_bad_stream": False})
        result = learn_stream(str(path), batches(), replace(task, join=join), state_dir)
        return accept(str(path), result, "Check that it has outcomes that were learned, within label_timeout")

    with TemporaryDirectory(prefix="driftwake-") as scratch, connect(Path(scratch)) as database:
        with translate_errors(path):
            notes = None
            if outcomes := _outcomes(database, path, config, Path(scratch, "dump")):
                rows = _Rows(renaming, Selection(formats), task.join)
                notes = _load(database, path, outcomes, rows, Path(scratch, "examples"), task.join)
        yield None if notes is None else WarmSource.of_stream(batches, learn, notes)


def _outcomes(
    database: duckdb.DuckDBPyConnection, path: Path, config: TableConfig, scratch: Path
) -> Iterator[DumpedOutcome | str] | None:
    if holds_outcome_values(path):
        return read_outcome_values(path)
    file = TableFile(path, config, scratch)
    return read_outcomes(database, file) if holds_outcomes(database, file) else None


class _Rows:
    """Makes the rows of the table `example` from outcomes, and counts what it meets."""

    def __init__(self, renaming: Renaming, selection: Selection, join: JoinConfig) -> None:
        self._renaming, self._selection, self._join = renaming, selection, join
        self.statuses: Counter[str] = Counter()
        self.skipped = 0
        self.first_skipped = ""

    def lines(self, outcomes: Iterable[DumpedOutcome | str]) -> Iterator[bytes]:
        for number, outcome in enumerate(outcomes):
            try:
                if not isinstance(outcome, str):
                    yield msgspec.json.encode({"cells": self._cells(number, outcome)})
                    continue
            except BadRecord as bad:
                outcome = bad.detail
            self.skipped += 1
            self.first_skipped = self.first_skipped or f"record {number + 1:,}: {outcome}"

    def _cells(self, number: int, outcome: DumpedOutcome) -> tuple[object, ...]:
        features = msgspec.json.encode(self._selection(self._renaming.of_features(outcome.features))).decode()
        label, delay = None, max(outcome.delay or 0, 0)
        if outcome.label and outcome.status in ("learned", "defaulted"):
            label = self._renaming.of_class(outcome.label)
        if outcome.status == "defaulted":
            label, delay = None if label == self._join.default_label else label, self._join.label_timeout
        self.statuses[outcome.status] += 1
        identity = f"{outcome.partition} {outcome.offset} {outcome.timestamp} {outcome.id}"
        return number, identity, outcome.status, outcome.timestamp, label, delay, outcome.offset, features


def _load(
    database: duckdb.DuckDBPyConnection,
    path: Path,
    outcomes: Iterable[DumpedOutcome | str],
    rows: _Rows,
    scratch: Path,
    join: JoinConfig,
) -> list[str]:
    """Fill the table `example`. Returns warnings about the outcomes that it leaves out."""
    source = spool(scratch, rows.lines(outcomes))
    if not rows.statuses:
        raise UsageError(f"{path} has no outcome that can be read; {rows.first_skipped}")
    notes = (
        [f"{rows.skipped:,} records are no outcomes, and were skipped; {rows.first_skipped}"] if rows.skipped else []
    )
    database.execute(f"SET memory_limit = '{_MEMORY}'")
    database.execute(_EXAMPLES.format(source=source))
    # A consumer that is not read_committed also dumps the outcomes of aborted transactions.
    [(repeats,)] = database.execute(_DROP_REPEATS).fetchall()
    if repeats:
        notes.append(f"{repeats:,} outcomes repeat another of the same record, and only the last of each is used")
    if join.default_label is not None:
        # Where defaults were given, an example expired only because nobody could tell whether it had a label.
        unknown = ["evicted", "replaced", *["expired"] * bool(rows.statuses["defaulted"])]
        [(count,)] = database.execute("DELETE FROM example WHERE list_contains(?, status)", [unknown]).fetchall()
        if count:
            notes.append(f"{count:,} outcomes left before their label was known, so they do not get default_label")
    return notes
