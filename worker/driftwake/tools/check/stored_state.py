"""Checks that a worker could go on from the stored state: its topology, and the features that wait."""

from collections.abc import Iterator

from driftwake.errors import DriftwakeError, other_topology
from driftwake.kafka.topics import partition_count
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.join_state import FEATURE_STORE, JOIN
from driftwake.pipeline.time_diagnostics import mass_timeout_message
from driftwake.state.changelog import Digest
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, failure, warning
from driftwake.tools.check.stored_join import StoredJoin

_ENOUGH_WAITING = 10


def check_stored_state(deployment: Deployment, task: TaskConfig) -> Iterator[Finding]:
    """Check the state's topology, and that a restart would not time out most of what waits.

    One partition stands for all: they can be large.
    """
    topic, join = deployment.topics.topic("state"), task.join
    try:
        for tp, offsets in deployment.offset_ranges([topic], partition_count(deployment.admin, topic) or 0).items():
            if (stored := StoredJoin(deployment, {tp: offsets})).empty:
                continue
            if (manifest := stored.manifest).topology != task.topology.topology:
                yield failure("topology", other_topology(manifest.topology))
                break
            due, exact = stored.count_due(join.label_timeout)
            waiting = manifest.stores.get(FEATURE_STORE, Digest()).count
            if not manifest.section(JOIN).overdue and (message := mass_timeout_message(due, waiting, join)):
                level = warning if join.default_label is None else failure
                count = f"{'About ' * (not exact)}{message.removeprefix('About ')}"
                told = count if task.topology.shared else f"In partition {tp[1]}, {count[0].lower()}{count[1:]}"
                yield level("waiting", f"{told} Start a worker only if that is meant.")
            if waiting >= _ENOUGH_WAITING:
                break
    except DriftwakeError as error:
        yield warning("waiting", f"The features that wait could not be read from {topic}: {error}")
