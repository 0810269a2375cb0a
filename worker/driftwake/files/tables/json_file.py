"""Reads JSON Lines, or a JSON array of objects, with nested fields flattened."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb

from driftwake.errors import UsageError
from driftwake.files.tables.file import JSON_OPENING, TableFile
from driftwake.files.tables.view import Cells, file_literal, literal

NOT_ONLY_JSON = (
    "has other text before its JSON objects, such as a title, or the keys that kafka-console-consumer prints."
    " Remove it, or copy the topics with `driftwake record`. Comments are skipped if the file is named .jsonl"
)
_BUFFER_BYTES = 128 << 20
"""The reader holds several buffers of 32 MB, which a sort that spills to disk does not allow for."""
_OPTIONS = "ignore_errors=true, hive_partitioning=false"
_COMMENTS = (b"#", b"//", b"Processed a total of ")
"""The last is the line that kafka-console-consumer ends with."""


def read_json(database: duckdb.DuckDBPyConnection, file: TableFile) -> Cells:
    """The cells of a JSON file."""
    return json_cells(database, json_source(database, file))


def json_source(database: duckdb.DuckDBPyConnection, file: TableFile) -> str:
    """SQL for a JSON file's objects, as the column `json`. Where it has one to a line, a broken line is a null."""
    head = b"".join(_without_comments(file.head.splitlines(keepends=True)))
    if not JSON_OPENING.match(head) or b"}\t{" in head:  # a key may be an object too
        raise UsageError(f"{file.path} {NOT_ONLY_JSON}. It begins with {head[:40].decode(errors='replace')!r}")
    source = f"read_json_objects({file.text_source()}, {_OPTIONS}, format='auto')"
    if head != file.head or database.execute(f"FROM {source} WHERE json IS NULL LIMIT 1").fetchall():
        with file.open() as lines:
            source = spool(file.spool, _without_comments(lines))
    return source


def _without_comments(lines: Iterable[bytes]) -> Iterator[bytes]:
    return (line for line in lines if not line.lstrip(b"\xef\xbb\xbf \t").startswith(_COMMENTS))


def spool(path: Path, lines: Iterable[bytes]) -> str:
    """Write lines of JSON to a scratch file, and return SQL that reads them."""
    with path.open("wb") as copy:
        copy.writelines(line.rstrip() + b"\n" for line in lines)
    return f"read_json_objects({file_literal(path)}, {_OPTIONS}, format='auto')"


def json_cells(database: duckdb.DuckDBPyConnection, source: str) -> Cells:
    """The cells of a source with one column, `json`."""
    # One row of each shape, since json_group_structure keeps all that it is given in memory.
    shapes = f"SELECT first(json) AS one FROM {source} WHERE json_type(json) = 'OBJECT' GROUP BY json_structure(json)"
    [(structure,)] = database.execute(f"SELECT json_group_structure(one) FROM ({shapes})").fetchall()
    shape = json.loads(structure or "{}")
    leaves = list(_leaves(database, source, shape, ())) if isinstance(shape, dict) else []
    # A number is named by its value, so 1.0 is "1"; a string stays as it is written.
    text = "CASE WHEN v ^@ '\"' THEN v ->> '$' WHEN v = 'null' THEN '' WHEN suffix(v, '.0') THEN v[:-3] ELSE v END"
    found = f"json_extract(json, [{', '.join(map(_json_pointer, leaves))}]::VARCHAR[])::VARCHAR[]"
    cells = "".join(
        f", coalesce(cells[{index + 1}], '') AS c{index}, coalesce(found[{index + 1}] ^@ '\"', false) AS s{index}"
        for index in range(len(leaves))
    )
    query = (
        f"SELECT if(raw ^@ '{{', NULL, 'it is not a JSON object') AS problem, raw{cells} FROM (SELECT json::VARCHAR"
        f" AS raw, {found} AS found, list_transform(found, lambda v: {text}) AS cells FROM {source})"
    )
    return Cells([".".join(leaf) for leaf in leaves], query, buffer_bytes=_BUFFER_BYTES)


def _leaves(
    database: duckdb.DuckDBPyConnection, source: str, shape: object, parent: tuple[str, ...]
) -> Iterator[tuple[str, ...]]:
    """The path of every field that is not nested further. The items of a list are named by their position."""
    if isinstance(shape, list):
        [(longest,)] = database.execute(
            f"SELECT max(json_array_length(json, {_json_pointer(parent)})) FROM {source}"
        ).fetchall()
        shape = {str(position): shape[0] for position in range(longest or 0)}
    if isinstance(shape, dict):
        for key, inner in shape.items():
            yield from _leaves(database, source, inner, (*parent, key))
    else:
        yield parent


def _json_pointer(keys: tuple[str, ...]) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))
