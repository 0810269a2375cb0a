"""The SQL that turns a table's cells into rows and labels, each checked and in order of time."""

from dataclasses import dataclass, replace

import duckdb

from driftwake.files.tables.column_roles import ColumnRoles
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.score_column import probability
from driftwake.files.tables.times import time_expression
from driftwake.files.tables.view import TextView, literal
from driftwake.formats.limits import MAX_FEATURE_BYTES, MAX_ID_BYTES, MAX_KEY_BYTES, MAX_LABEL_BYTES, Reason

BAD_ROW = "bad_row"
NOT_A_NUMBER = "not_a_number"

_Check = tuple[str, str, str]
"""SQL that is true for a bad row, the reason, and SQL for the detail."""


@dataclass(frozen=True)
class Queries:
    """The queries that stream a table, and its totals.

    A `fault` is null, or a rejection's reason, its detail and the row as it was written. Times are in milliseconds.
    """

    rows: str
    """Gives the features, the passed-through values, and then score, id, key, time, label and fault."""
    labels: str | None
    """Gives time, id, key, label and fault. None where labels follow their rows by a fixed delay."""
    row_count: int
    label_count: int
    last_timestamp: int


def build_queries(
    database: duckdb.DuckDBPyConnection,
    rows: TextView,
    labels: TextView | None,
    roles: ColumnRoles,
    config: TableConfig,
    optional_label_time: bool = False,
) -> Queries:
    """Build the queries, and count the rows and labels. Labels with a time or a file of their own are materialised."""
    time = "row"
    if roles.time is not None:
        rows, time = _with_times(database, rows, roles.time, config, "row_time"), "row_time"
    row_id = "row::VARCHAR" if roles.id is None else f"c{roles.id}"
    key = row_id if roles.key is None else f"coalesce(nullif(c{roles.key}, ''), {row_id})"
    label = "''" if labels or roles.label is None else roles.label_sql
    checks = [
        *_row_checks(rows, roles.id, None if labels else roles.label),
        *_time_checks(rows, roles.time, time),
        *_value_checks(rows, roles, key),
    ]
    id_and_key = f"{row_id} AS id, {key} AS key"
    [(row_count, label_count, last, untimed)] = database.execute(
        f"SELECT count(*), count(nullif(label, '')), coalesce(max(time), 0), count(*) - count(time)"
        f" FROM (SELECT {label} AS label, {time} AS time FROM {rows.view})"
    ).fetchall()

    values = ", ".join(parser.value for parser in (*roles.features.values(), *roles.passthrough.values()))
    rows_query = (
        f"SELECT {values}, {probability(roles.score)}, {id_and_key},"
        f" {_forward_filled(time) if untimed else time} AS time, {label} AS label,"
        f" {_fault_expression(rows, checks)} AS fault FROM {rows.view}"
    ) + ("" if roles.time is None else " ORDER BY time, row")
    if labels is None and roles.label_time is None:
        return Queries(rows_query, None, row_count, label_count, last + config.label_delay)

    source = labels or rows
    label_time = "NULL::BIGINT"
    if roles.label_time is not None:
        source, label_time = _with_times(database, source, roles.label_time, config, "label_time"), "label_time"
        if optional_label_time and labels is None:
            label_time = f"CASE WHEN c{roles.label_time} = '' OR label_time < {time} THEN {time} ELSE label_time END"
    label_checks = _time_checks(source, roles.label_time, label_time)
    if labels is None:
        # A row that is rejected takes its label with it.
        found = (
            f"SELECT row, {label_time} AS time, {id_and_key}, {label} AS label,"
            f" {_fault_expression(rows, label_checks)} AS fault"
            f" FROM {source.view} WHERE {label} <> '' AND {_fault_expression(rows, checks)} IS NULL"
        )
    else:
        fault = _fault_expression(labels, [*_row_checks(labels, roles.label_id, roles.label), *label_checks])
        given = roles.label_sql if roles.label_value is None else literal(roles.label_value)
        found = _join_labels(
            f"SELECT row, {label_time} AS time, c{roles.label_id} AS id, {given} AS label, {fault} AS fault"
            f" FROM {source.view}",
            f"SELECT row, {time} AS time, {id_and_key} FROM {rows.view}",
            timed=roles.label_time is not None,
        )
    database.execute(f"CREATE TABLE found AS FROM ({found}) WHERE label <> '' OR fault IS NOT NULL ORDER BY row")
    [(label_count, last_label)] = database.execute("SELECT count(*), coalesce(max(time), 0) FROM found").fetchall()
    known = f"{_forward_filled('time')} + {config.label_delay}"
    labels_query = f"SELECT {known} AS known, id, key, label, fault FROM found ORDER BY known, row"
    return Queries(rows_query, labels_query, row_count, label_count, max(last, last_label + config.label_delay))


def _with_times(
    database: duckdb.DuckDBPyConnection, table: TextView, column: int, config: TableConfig, name: str
) -> TextView:
    """The table with a column's times in milliseconds as one more column, so that they are parsed once."""
    times = time_expression(database, table, column, config.time_format)
    return replace(table, view=f"(SELECT *, {times} AS {name} FROM {table.view})")


def _join_labels(labels: str, rows: str, timed: bool) -> str:
    """Labels with the key of their row, and with its time if they have none of their own."""
    if timed:
        # The latest row of that id before the label; for a label that comes first, the earliest.
        return f"""
            WITH l AS ({labels}), r AS MATERIALIZED ({rows})
            SELECT l.row, l.time, l.id, coalesce(r.key, earliest.key, l.id) AS key, l.label, l.fault
            FROM l ASOF LEFT JOIN r ON l.id = r.id AND l.time >= r.time
            LEFT JOIN (SELECT id, arg_min(key, time) AS key FROM r GROUP BY id) earliest ON l.id = earliest.id"""
    # The nth label of an id belongs to its nth row, and any further ones to its last.
    occurrence = "row_number() OVER (PARTITION BY id ORDER BY time, row) AS occurrence"
    return f"""
        SELECT l.row, r.time, l.id, coalesce(r.key, l.id) AS key, l.label, l.fault
        FROM (SELECT *, {occurrence} FROM ({labels})) l
        ASOF LEFT JOIN (SELECT *, {occurrence} FROM ({rows})) r ON l.id = r.id AND l.occurrence >= r.occurrence"""


def _forward_filled(time: str) -> str:
    """SQL that gives a row with no time that of the row above, so that such rows do not gather into one bad run."""
    return f"coalesce(last_value({time} IGNORE NULLS) OVER (ROWS UNBOUNDED PRECEDING), 0)"


def _row_checks(table: TextView, id_column: int | None, label_column: int | None) -> list[_Check]:
    checks: list[_Check] = [("problem IS NOT NULL", BAD_ROW, "problem")]
    if id_column is not None:
        checks.append((f"c{id_column} = ''", Reason.MISSING_ID, literal(f"{table.names[id_column]!r} is empty")))
        checks.append(_too_long(f"c{id_column}", "id", MAX_ID_BYTES, Reason.BAD_ID))
    if label_column is not None:
        checks.append(_too_long(f"c{label_column}", "label", MAX_LABEL_BYTES, Reason.BAD_LABEL))
    return checks


def _time_checks(table: TextView, column: int | None, time: str) -> list[_Check]:
    if column is None:
        return []
    return [(f"({time}) IS NULL", Reason.BAD_TIME, _cell_detail(table, column, "is not a time since 1970"))]


def _value_checks(table: TextView, roles: ColumnRoles, key: str) -> list[_Check]:
    checks: list[_Check] = [
        (parser.invalid, NOT_A_NUMBER, _cell_detail(table, table.names.index(name), "is not a number"))
        for name, parser in roles.features.items()
        if parser.invalid
    ]
    if roles.key is not None:
        checks.append(_too_long(key, "key", MAX_KEY_BYTES, Reason.TOO_LARGE))
    kept = [*roles.features.items(), *roles.passthrough.items()]
    if texts := ", ".join(f"({one.value})::VARCHAR" for _, one in kept if one.kind not in ("number", "boolean")):
        budget = MAX_FEATURE_BYTES - sum(len(name.encode()) + len('"":-1.2345678901234567e-100,') for name, _ in kept)
        # JSON takes at most six bytes for one, so nearly every row is cleared without being written out.
        large = f"CASE WHEN 6 * strlen(concat({texts})) > {budget} THEN strlen(to_json([{texts}])) > {budget} END"
        checks.append((large, Reason.TOO_LARGE, literal(f"its features take over {MAX_FEATURE_BYTES:,} bytes")))
    return checks


def _too_long(cell: str, what: str, limit: int, reason: str) -> _Check:
    return f"strlen({cell}) > {limit}", reason, literal(f"the {what} is longer than {limit:,} bytes")


def _cell_detail(table: TextView, column: int, complaint: str) -> str:
    return f"concat(to_json(c{column}[:80]), {literal(f' in column {table.names[column]!r} {complaint}')})"


def _fault_expression(table: TextView, checks: list[_Check]) -> str:
    """SQL for the `fault` of the first check that a row fails."""
    where = literal(f" of {table.path.name}: ")
    cases = " ".join(
        f"WHEN {bad} THEN ['{reason}', concat('row ', row, {where}, {detail}), raw]" for bad, reason, detail in checks
    )
    return f"CASE {cases} END"
