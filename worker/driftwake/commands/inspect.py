"""`driftwake inspect`."""

from driftwake.commands.inspect_json import print_json
from driftwake.commands.inspect_output import show
from driftwake.commands.options import command
from driftwake.commands.progress import progress
from driftwake.errors import StateError
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.state.config import StateConfig
from driftwake.tools.admin import Deployment
from driftwake.tools.inspect import changelog_ranges, inspect_state


@command()
def inspect(*, json: bool = False, connection: ConnectionConfig, topics: TopicConfig, state: StateConfig) -> None:
    """Show the offsets, waiting records, models, past snapshots, scores, alerts and open episodes. Workers may run.

    Args:
        json: Print it all as JSON, and nothing else.
    """
    with Deployment(connection, topics) as deployment:
        ranges = changelog_ranges(deployment)
        with progress(topics.topic("state"), None) as advance:
            inspection = inspect_state(deployment, ranges, advance, state.state_dir)
    if json:
        print_json(topics.group, inspection)
    else:
        show(topics.group, inspection)
    if inspection.unreadable:
        raise StateError("\n".join(f"Partition {number}: {cause}" for number, cause in inspection.unreadable.items()))
