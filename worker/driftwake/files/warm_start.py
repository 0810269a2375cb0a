"""The warm start: the model that a partition with no stored one begins with."""

from dataclasses import dataclass, field

from driftwake.files.recorded_examples import learn_recording
from driftwake.files.recording import is_recording
from driftwake.files.tables.config import TableConfig, WarmStartConfig
from driftwake.formats.config import FormatConfig
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.learn import WarmState
from driftwake.state.config import StateConfig


@dataclass(frozen=True)
class WarmStart:
    """The settings of a warm start: its file, how it is read if it is a table, and where its rows wait."""

    file: WarmStartConfig
    table: TableConfig
    state: StateConfig = field(default_factory=StateConfig)

    def model(self, formats: FormatConfig, task: TaskConfig) -> WarmState | None:
        """What the file teaches, or None if no file is set."""
        if self.file.warm_start is None:
            return None
        if is_recording(self.file.warm_start):
            return learn_recording(self.file.warm_start, formats, task, self.state.state_dir)
        from driftwake.files.tables.examples import learn_table  # Late: most workers never load the table reader.

        return learn_table(self.file.warm_start, self.table, formats, task, self.state.state_dir)
