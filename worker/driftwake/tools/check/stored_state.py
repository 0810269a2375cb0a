"""Checks that a worker could go on from the stored state: its topology, and the features that wait."""

from collections.abc import Iterator

from driftwake.errors import DriftwakeError, other_topology
from driftwake.kafka.topics import partition_count
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.join import JoinStage
from driftwake.pipeline.time_diagnostics import describe_mass_timeout
from driftwake.state.registry import StoreRegistry
from driftwake.tools.admin import Deployment
from driftwake.tools.changelog_reader import read_partition
from driftwake.tools.check.findings import Finding, failure, warning

_ENOUGH_WAITING = 10


def check_stored_state(deployment: Deployment, task: TaskConfig) -> Iterator[Finding]:
    """Check the state's topology, and that a restart would not time out most of what waits.

    One partition stands for all: they can be large.
    """
    topic, join = deployment.topics.topic("state"), task.join
    try:
        for tp, offsets in deployment.offset_ranges([topic], partition_count(deployment.admin, topic) or 0).items():
            if not (entries := read_partition(deployment, tp, offsets)):
                continue
            stores = StoreRegistry.restore(entries)
            if (stored := stores.manifest.topology) != task.topology.topology:
                yield failure("topology", other_topology(stored))
                break
            stage = JoinStage(join, tp[1], stores)
            if message := describe_mass_timeout(stage, join):
                level = warning if join.default_label is None else failure
                where = "" if task.topology.shared else f"In partition {tp[1]}, "
                yield level("waiting", f"{where}{message} Start a worker only if that is meant.")
            if len(stage.features) >= _ENOUGH_WAITING:
                break
    except DriftwakeError as error:
        yield warning("waiting", f"The features that wait could not be read from {topic}: {error}")
