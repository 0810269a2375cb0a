"""A fixture that saves a table and reads it as a stream."""

from dataclasses import dataclass

import pytest

from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.learning.config import LearnerConfig
from driftwake.records import Feature, Label, Rejection
from driftwake.settings import Settings


@dataclass
class ReadResult:
    """A table, and every record that it gave with its partition."""

    table: Table
    routed: list

    def only(self, kind):
        return [record for _, record in self.routed if isinstance(record, kind)]

    def column(self, name):
        return [feature.features[name] for feature in self.only(Feature)]

    @property
    def labels(self):
        return [label.label for label in self.only(Label)]

    @property
    def reasons(self):
        return [rejection.reason for rejection in self.only(Rejection)]

    @property
    def order(self):
        """Such as "F0 L0 F1", by kind and id."""
        return " ".join(type(record).__name__[0] + getattr(record, "id", "") for _, record in self.routed)


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes as a table and reads all of it. `labels` is the text of a second table."""

    def read(content, name="table.csv", partitions=1, labels=None, **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if labels is not None:
            settings["labels"] = tmp_path / "labels.csv"
            settings["labels"].write_text(labels)
        given = Settings.given(settings)
        with Table(path, given.load(TableConfig), given.load(FormatConfig), given.load(LearnerConfig)) as table:
            return ReadResult(table, [routed for batch in table.batches(partitions) for routed in batch])

    return read
