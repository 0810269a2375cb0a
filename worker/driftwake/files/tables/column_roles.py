"""Assigns a table's columns their roles: label, id, key, time, score, feature or passthrough."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass, field

import duckdb

from driftwake.errors import UsageError
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.labels import label_expression
from driftwake.files.tables.score_column import score_parser
from driftwake.files.tables.type_inference import ColumnParser, category_parser, infer_types, typed_parser
from driftwake.files.tables.view import TextView, list_columns
from driftwake.formats.config import FormatConfig, alternatives
from driftwake.formats.limits import BadRecord
from driftwake.formats.selection import Selection, covers
from driftwake.learning.config import LearnerConfig


@dataclass
class ColumnRoles:
    """The index of each special column, and a parser for each feature and passthrough column.

    `label` and `label_time` are columns of the labels' table, where there is one. `notes` are warnings for the user.
    """

    label: int | None
    """None with `unlabelled`, and where every row of the labels' table means `label_value`."""
    id: int | None
    key: int | None
    time: int | None
    label_id: int | None
    label_time: int | None
    label_value: str | None
    label_sql: str = "''"
    """SQL for the class in the column `label`."""
    score: int | None = None
    features: dict[str, ColumnParser] = field(default_factory=dict)
    passthrough: dict[str, ColumnParser] = field(default_factory=dict)
    passthrough_only: set[str] = field(default_factory=set)
    """The columns that are passed through and that only `include` or `exclude` keeps from being features."""
    notes: list[str] = field(default_factory=list)


def assign_roles(
    database: duckdb.DuckDBPyConnection,
    rows: TextView,
    labels: TextView | None,
    config: TableConfig,
    formats: FormatConfig,
    learner: LearnerConfig,
    read_scores: bool,
    classes: Collection[str],
) -> ColumnRoles:
    """Assign the roles from the settings and the header, and infer the features' types. Raises UsageError.

    Without `read_scores`, the column of `score_field` may be absent, and is only kept from being a feature.
    """
    if rows.delimiter and len(rows.names) == 1:
        raise UsageError(
            f"{rows.path} seems to have one column, {rows.names[0][:80]!r}. A table needs a header row, a label and"
            " a feature; if it has them, say what separates them with --delimiter"
        )
    roles = _special_columns(rows, labels, config, formats.label_value if labels else None)
    roles.notes += rows.notes + (labels.notes if labels else [])
    label_name = None if roles.label is None else (labels or rows).names[roles.label]
    if roles.label is not None:
        as_written = label_name in formats.categorical
        roles.label_sql, notes = label_expression(database, labels or rows, roles.label, as_written, classes)
        roles.notes += notes
    if formats.label_value is not None and label_name:
        roles.notes.append(f"label_value is for a file of --labels; here the labels are in column {label_name!r}")
    score = _score_column(rows, formats, required=read_scores)
    if score is not None and not labels and score == roles.label:
        raise UsageError(
            f"{rows.path}: column {label_name!r} cannot be the label and the score too;"
            " name the label column with --label, or give --unlabelled if there is none"
        )
    roles.score = score if read_scores else None
    # The key is no role of its own here: a customer may well pick the partition and be a feature too.
    reserved = {roles.id, roles.time, score, *(rows.find(name) for name in (label_name, config.label_time) if name)}
    if config.unlabelled:
        reserved.add(rows.find(config.label or "label"))
    candidates = {name: index for index, name in enumerate(rows.names) if name and index not in reserved}
    for setting in ("include", "exclude", "categorical"):
        for pattern in getattr(formats, setting):
            if pattern != label_name and not any(covers(pattern, name) for name in rows.names):
                roles.notes.append(f"{setting} names {pattern!r}, which matches no column")
    try:
        chosen = Selection(formats)(dict.fromkeys(candidates, 0.0))
    except BadRecord as error:
        raise UsageError(f"{rows.path}: {error.detail}") from None

    # The selection has made text of the number in each column that the settings call a category.
    untyped = [
        candidates[name] for name, probe in chosen.items() if not isinstance(probe, str) and name not in learner.text
    ]
    parsers = infer_types(database, rows, untyped, config.decimal)
    for name in chosen:
        if name in rows.binary:
            roles.notes.append(f"column {name!r} holds raw bytes, so it is no feature")
            continue
        parser = parsers.get(candidates[name]) or category_parser(candidates[name])
        if parser.kind == "date":
            roles.notes.append(f"column {name!r} holds dates, so it is no feature; --time makes it the rows' time")
            continue
        roles.features[name] = parser
        if parser.note:
            roles.notes.append(parser.note)
        if name.casefold() == "id":
            roles.notes.append(f"column {name!r} is read as a feature; if it names the rows, give --id {name}")
    if not roles.features:
        raise UsageError(f"{rows.path} has no column left to be a feature. {list_columns(rows.names)}")
    for setting in ("text", "not_text"):
        for name in getattr(learner, setting):
            if name not in roles.features:
                roles.notes.append(f"{setting} names {name!r}, which matches no feature column")
    if unnamed := [str(index + 1) for index, name in enumerate(rows.names) if not name]:
        roles.notes.append(f"a column with no name is left out: number {', '.join(unnamed)}")

    for name in formats.passthrough:
        index = _require_column(rows, name, "passthrough")
        parser = (score_parser if index == score else category_parser if rows.delimiter else typed_parser)(index)
        roles.passthrough[name] = parsers.get(index) or parser
        if name in candidates and name not in chosen:
            roles.passthrough_only.add(name)
    return roles


def _special_columns(
    rows: TextView, labels: TextView | None, config: TableConfig, label_value: str | None
) -> ColumnRoles:
    def optional(table: TextView, name: str | None, setting: str) -> int | None:
        return None if name is None else _require_column(table, name, setting)

    if labels and config.unlabelled:
        raise UsageError("--unlabelled reads no labels, so leave out either that or --labels")
    id_name = config.id or ("id" if labels else None)
    labelled = labels or rows
    label_time = optional(labelled, config.label_time, "label-time")
    if labels and label_time is None and config.time:
        label_time = labels.find(config.time)
    if label_time is not None and config.time is None:
        raise UsageError("--label-time needs --time, the column with the time of each row")
    label_id = optional(labelled, id_name, "id")
    roles = ColumnRoles(
        label=_label_column(labelled, config.label) if label_value is None and not config.unlabelled else None,
        id=optional(rows, id_name, "id"),
        key=optional(rows, config.key, "key"),
        time=optional(rows, config.time, "time"),
        label_id=label_id,
        label_time=label_time,
        label_value=label_value,
    )
    if roles.label is not None and roles.label in (label_id, label_time, None if labels else roles.time):
        raise UsageError(
            f"{labelled.path}: column {labelled.names[roles.label]!r} cannot be the label and the id or time too;"
            " name the label column with --label, or give --unlabelled if there is none"
        )
    return roles


def _score_column(table: TextView, formats: FormatConfig, required: bool) -> int | None:
    if not formats.score_name:
        return None
    for name in (*alternatives(formats.score_field), *formats.score_names):
        if (index := table.find(name)) is not None:
            return index
    return _require_column(table, formats.score_name, "score-field") if required else None


def _label_column(table: TextView, name: str | None) -> int:
    if name is not None:
        return _require_column(table, name, "label")
    if (found := table.find("label")) is not None:
        return found
    return max(index for index, own in enumerate(table.names) if own)


def _require_column(table: TextView, name: str, setting: str) -> int:
    index = table.find(name)
    if index is None:
        near = difflib.get_close_matches(name, table.names, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else list_columns(table.names)
        raise UsageError(f"{table.path} has no column {name!r} for --{setting}. {hint}")
    return index
