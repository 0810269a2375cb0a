"""`driftwake publish`."""

from pathlib import Path
from typing import Annotated

import structlog
from cyclopts import Parameter, validators

from driftwake.commands.options import command
from driftwake.commands.progress import progress
from driftwake.commands.terminal import counted, counted_partitions, say
from driftwake.errors import UsageError
from driftwake.files.recording import Recording, is_recording
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import TopologyConfig
from driftwake.tools.admin import Deployment
from driftwake.tools.publish import publish_recording, publish_table

log = structlog.get_logger()


@command(unlisted=LearnerConfig.model_fields.keys() - {"text"})
def publish(
    file: Path,
    /,
    *,
    partitions: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=10_000))] = None,
    force: bool = False,
    connection: ConnectionConfig,
    topics: TopicConfig,
    topology: TopologyConfig,
    table: TableConfig,
    formats: FormatConfig,
    learner: LearnerConfig,
) -> None:
    """Send a table or a recording to the input topics, creating them if absent. All times are moved to end now.

    The columns of a table that --text names are sent as strings. Nothing is sent to inputs that would lose some of it.

    Args:
        file: A table (CSV, TSV, JSON Lines, Parquet, Avro or ARFF, gzipped or not), or a recording.
        partitions: The partitions of the inputs. Unset, those that they have, or else one.
        force: Send even to inputs that may lose some of it, as when a running worker will read it in time.
    """
    if is_recording(file):
        if table.label_delay:
            raise UsageError("a recording keeps the times of its labels; leave out --label-delay")
        recording = Recording(file)
        with Deployment(connection, topics) as deployment, progress(file.name, recording.count) as advance:
            published = publish_recording(deployment, recording, formats, partitions, advance, force, topology.shared)
    else:
        with Table(file, table, formats, learner) as rows:
            for note in rows.notes:
                log.warning(note)
            with Deployment(connection, topics) as deployment, progress(file.name, rows.rows + rows.labels) as advance:
                published = publish_table(deployment, rows, formats, partitions, advance, force, topology.shared)
    features, labels = published.sent
    say(
        f"Sent {counted(features, 'feature record')} to {topics.inputs[0]} and {counted(labels, 'label')} to "
        f"{topics.inputs[1]}, in {counted_partitions(*published.partitions)}."
    )
    if published.left_out:
        say(f"Left out {counted(published.left_out, 'row')} that cannot be used; `driftwake replay --out` lists them.")
