"""Which topology a deployment is to be recorded as. Each keeps its order in its own way."""

from contextlib import suppress

from driftwake.errors import DriftwakeError, UsageError
from driftwake.kafka.topics import partition_count
from driftwake.records import Topology
from driftwake.runtime.input_offsets import SHARED_SOURCE
from driftwake.runtime.offset_metadata import token_in
from driftwake.tools.record.inputs import RecordedInputs


def recorded_topology(inputs: RecordedInputs, given: Topology | None, by_time: bool) -> Topology:
    """The one that was `given`, or else that of the group's offsets. Raises if the other one's order would be read."""
    deployment, found = inputs.deployment, None
    if offsets := deployment.group_offsets(inputs.ranges):
        found = "shared" if any(token_in(one.metadata) == SHARED_SOURCE for one in offsets) else "partitioned"
    if given and found and given != found and not by_time:
        raise UsageError(
            f"the workers of {deployment.group} ran the {found} topology, and their order holds only for that. "
            f"Set --topology {found}, or order by time with --by-time"
        )
    if not (given or found or by_time) and _has_examples_topic(inputs):
        raise UsageError(
            f"{deployment.group} has no offsets to show its topology, and {deployment.topics.topic('examples')} "
            "exists, as in the shared one. Set --topology to that of its latest run"
        )
    return given or ("shared" if found == "shared" else "partitioned")


def _has_examples_topic(inputs: RecordedInputs) -> bool:
    deployment, topic = inputs.deployment, inputs.deployment.topics.topic("examples")
    with suppress(DriftwakeError):  # A partitioned deployment may have no right to that name, or use it otherwise.
        return topic not in deployment.topics.topics.values() and bool(partition_count(deployment.admin, topic, 0))
    return False
