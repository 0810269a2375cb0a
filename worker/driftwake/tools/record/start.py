"""Where the deployment that is recorded began in its inputs."""

from contextlib import suppress

from driftwake.errors import StateError
from driftwake.kafka.topics import partition_count
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.join_state import JOIN
from driftwake.runtime.stored_models import last_manifests
from driftwake.state.manifest import read_manifest
from driftwake.tools.admin import Deployment


def stored_starts(deployment: Deployment) -> list[InputStart]:
    """The start of each task. Empty if there is no state, or if it cannot be read: a recording does not need one."""
    topic = deployment.topics.topic("state")
    if not deployment.may_read(topic):
        return []
    stored = last_manifests(deployment, partition_count(deployment.admin, topic, 0) or 0)
    with suppress(StateError):
        if manifests := {partition: read_manifest(one) for partition, one in enumerate(stored) if one}:
            tasks = range(next(iter(manifests.values())).partitions)
            return [manifests[task].section(JOIN).start if task in manifests else InputStart() for task in tasks]
    return []
