"""Driftwake's own Avro schemas, and users' schema files."""

from pathlib import Path

from driftwake.errors import UsageError
from driftwake.formats.config import FormatConfig
from driftwake.records import Side

INPUT_SCHEMAS = ("feature", "label")
"""By side."""

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the schemas inside the package; a checkout has them at its top level.
FOLDER = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parents[1] / "schemas"


def own_schema(name: str) -> str:
    """The text of one of Driftwake's schemas, such as `prediction`."""
    return (FOLDER / f"{name}.avsc").read_text(encoding="utf-8")


def plain_schema(config: FormatConfig, side: Side) -> str:
    """The text of the schema with which a side's plain Avro was written."""
    path = config.schema_of(side)
    if path is None:
        return own_schema(INPUT_SCHEMAS[side])
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {INPUT_SCHEMAS[side]}_schema {path}: {error}") from None
