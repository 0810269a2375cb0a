"""`driftwake publish`."""

from pathlib import Path
from typing import Annotated

import structlog
from cyclopts import Parameter, validators

from driftwake.commands.options import command
from driftwake.commands.progress import progress
from driftwake.commands.terminal import counted, say
from driftwake.errors import UsageError
from driftwake.files.recording import Recording, is_recording
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.learning.config import LearnerConfig
from driftwake.tools.admin import Deployment
from driftwake.tools.publish import publish_recording, publish_table

log = structlog.get_logger()


@command()
def publish(
    file: Path,
    /,
    *,
    partitions: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=10_000))] = None,
    connection: ConnectionConfig,
    topics: TopicConfig,
    table: TableConfig,
    formats: FormatConfig,
    learner: LearnerConfig,
) -> None:
    """Send a table or a recording to the input topics, creating them if absent. All times are moved to end now.

    Of the learner's settings only --text matters here: those columns of a table are sent as strings.

    Args:
        file: A table (CSV, TSV, Parquet or JSON Lines, gzipped or not), or a recording.
        partitions: The partitions of the inputs. Unset, those that they have, or else one.
    """
    if is_recording(file):
        if table.label_delay:
            raise UsageError("a recording keeps the times of its labels; leave out --label-delay")
        recording = Recording(file)
        with Deployment(connection, topics) as deployment, progress(file.name, recording.count) as advance:
            published = publish_recording(deployment, recording, formats, partitions, advance)
    else:
        with Table(file, table, formats, learner) as rows:
            for note in rows.notes:
                log.warning(note)
            with Deployment(connection, topics) as deployment, progress(file.name, rows.rows + rows.labels) as advance:
                published = publish_table(deployment, rows, formats, partitions, advance)
    features, labels = published.sent
    say(
        f"Sent {counted(features, 'feature record')} to {topics.inputs[0]} and {counted(labels, 'label')} to "
        f"{topics.inputs[1]}, in {counted(published.partitions, 'partition')}."
    )
    if published.left_out:
        say(f"Left out {counted(published.left_out, 'row')} that cannot be used; `driftwake replay --out` lists them.")
