"""The settings for reading a table, and for a warm start from one."""

import re
from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from driftwake.config import Config, Duration


class TableConfig(Config):
    """Which columns of a table are what. The other columns are features."""

    label: str | None = Field(None, min_length=1)
    """The label column. Unset, it is `label`, else the last column. An empty cell means that no label comes."""
    unlabelled: bool = False
    """Read no labels, so that the table needs no label column. A warm start's table still does."""
    id: str | None = Field(None, min_length=1)
    """The id column. Unset, an id is the row number from 0."""
    key: str | None = Field(None, min_length=1)
    """The column that picks the partition, as a Kafka key does. Unset, the id does."""
    time: str | None = Field(None, min_length=1)
    """The column with each row's time: dates, or milliseconds since 1970. Unset, row t is at t ms."""
    time_format: str | None = Field(None, min_length=1)
    """How times are written, as for strptime, such as %d/%m/%Y %H:%M; or `s` for seconds since 1970."""
    label_delay: Duration = 0
    """How long after its row a label is known, such as 2h. With no time column, a bare number counts rows."""
    labels: Path | None = None
    """A second table that holds the labels, joined to the first by id."""
    label_time: str | None = Field(None, min_length=1)
    """The column with the time at which each label became known."""
    table_format: Literal["csv", "tsv", "jsonl", "parquet", "avro", "arff"] | None = None
    """The format of the command's tables, whatever their names. Parquet and Avro are always known by their headers."""
    columns: tuple[str, ...] = ()
    """The names of the columns of a CSV file that has no header row. Not for the table of labels."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where numbers such as 1,234 can be read both ways."""
    delimiter: str | None = Field(None, min_length=1, max_length=4)
    """What separates the cells of a CSV file. Unset, it is detected."""
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    """The encoding of a CSV or ARFF file."""


def _split_renaming(text: str) -> tuple[str, str]:
    """The old name and the new one. An = that ends a comparison belongs to a name.

    >>> _split_renaming("<=50K=low"), _split_renaming("low = <=50K")
    (('<=50K', 'low'), ('low', '<=50K'))
    """
    match = re.fullmatch(r"(.+?)\s*(?<![<>!])=\s*(.+)", text, re.DOTALL)
    if match is None:
        raise ValueError(f"write {text!r} as OLD=NEW: the name in the file, and then the name in the stream")
    return match[1], match[2]


class WarmStartConfig(Config):
    """A start from labelled examples, or from a model file."""

    warm_start: Path | None = None
    """What a partition with no stored model starts from: a labelled table, a recording, outcomes or a model file."""
    warm_start_classes: tuple[str, ...] = ()
    """Classes that the warm start's file calls something else, each as OLD=NEW, such as yes=fraud."""
    warm_start_columns: tuple[str, ...] = ()
    """Columns that the warm start's file calls something else, each as OLD=NEW, such as amt=payment.amount."""

    @field_validator("warm_start_classes", "warm_start_columns")
    @classmethod
    def _check_renamings(cls, renamings: tuple[str, ...]) -> tuple[str, ...]:
        for name, count in Counter(old for old, _ in map(_split_renaming, renamings)).most_common(1):
            if count > 1:
                raise ValueError(f"{name!r} is given two new names")
        return renamings

    @property
    def class_names(self) -> dict[str, str]:
        """The stream's name for each class that the file calls something else."""
        return dict(map(_split_renaming, self.warm_start_classes))

    @property
    def column_names(self) -> dict[str, str]:
        """The stream's name for each column that the file calls something else."""
        return dict(map(_split_renaming, self.warm_start_columns))
