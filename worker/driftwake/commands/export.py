"""`driftwake export`."""

from pathlib import Path

import structlog

from driftwake.commands.export_output import write_and_show
from driftwake.commands.options import command
from driftwake.commands.progress import progress
from driftwake.files.model_file import SETTINGS, check_writable, settings_of
from driftwake.formats.config import FormatConfig
from driftwake.formats.partitioners import Partitioner
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import DecisionConfig
from driftwake.tools.admin import Deployment
from driftwake.tools.export import export_models

log = structlog.get_logger()


@command(unlisted={*SETTINGS, *FormatConfig.model_fields})
def export(
    file: Path,
    /,
    *,
    partitioner: Partitioner | None = None,
    connection: ConnectionConfig,
    topics: TopicConfig,
    learner: LearnerConfig,
    decision: DecisionConfig,
    formats: FormatConfig,
) -> None:
    """Write the committed model, or each partition's, to a file for driftwake.load and --warm-start. Workers may run.

    Args:
        file: The model file to write. Only a model file is replaced.
        partitioner: How the producers of the features place a key. Unset, it is told from that topic's latest keys.
    """
    check_writable(file)
    with Deployment(connection, topics) as deployment, progress(topics.group, None) as advance:
        exported = export_models(deployment, settings_of(learner, decision, formats), partitioner, advance)
    for warning in exported.warnings:
        log.warning(warning)
    write_and_show(file, exported.contents)
