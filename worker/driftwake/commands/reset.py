"""`driftwake reset`."""

from rich.filesize import decimal

from driftwake.commands.options import command
from driftwake.commands.progress import progress
from driftwake.commands.terminal import confirm, counted, say
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.state.config import StateConfig
from driftwake.tools.admin import Deployment
from driftwake.tools.reset import Reset


@command()
def reset(
    *,
    model_only: bool = False,
    yes: bool = False,
    connection: ConnectionConfig,
    topics: TopicConfig,
    state: StateConfig,
) -> None:
    """Drop the stored state, after saying what it holds and asking. Stop the workers first.

    Args:
        model_only: Drop only the models, their scores and the drift detectors. Waiting records and offsets stay.
        yes: Do not ask.
    """
    with Deployment(connection, topics) as deployment:
        operation = Reset(deployment, model_only, state.state_dir)
        with progress(topics.topic("state"), None) as advance:
            operation.scan(advance)
        if not operation.needed:
            say(f"{topics.group} has no {'model' if model_only else 'state'} to drop.")
            return
        _announce(operation, topics, model_only)
        if operation.local_stores:
            size = decimal(sum(operation.local_stores.values()))
            say(
                f"It removes this host's stores of {counted(len(operation.local_stores), 'partition')}, {size}, from "
                f"{state.state_dir}. Those on other hosts are corrected at their next restore."
            )
        if not yes:
            confirm("nothing was dropped")
        with progress("dropping", None) as advance:
            operation.apply(advance)
    say("Dropped.")
    if operation.not_grown:
        say((f"The shared topology can start, but not the partitioned one: {operation.not_grown}", "yellow"))


def _announce(operation: Reset, topics: TopicConfig, model_only: bool) -> None:
    known = [status for status in operation.stored.values() if status is not None]
    models = sum(status.model_bytes > 0 for status in known)
    examples = counted(sum(status.model_version for status in known), "example")
    waiting = (
        f"{counted(sum(status.waiting_features for status in known), 'waiting feature')} and "
        f"{counted(sum(status.waiting_labels for status in known), 'waiting label')}"
    )
    say(f"This drops from {' and '.join(operation.state.topics) or topics.topic('state')}, permanently:")
    if models:
        say(f"  {counted(models, 'model')} that learned {examples}, and the scores")
    if model_only:
        say(f"It keeps the offsets, {waiting}.")
        return
    say(f"  {waiting}")
    if unreadable := len(operation.stored) - len(known):
        say(f"  the state of {counted(unreadable, 'partition')} that this release cannot read")
    say(f"It deletes the group {topics.group}, so workers begin where start_from says, and predict from there again.")
    if operation.grown_to:
        why = ", so that either topology can start" * operation.state.shared
        say(f"It gives the state topic {operation.grown_to} partitions, as the inputs have{why}.")
    if operation.state.lost == "checkpoint":
        checkpoint = topics.topic("checkpoint")
        say((f"{checkpoint} is missing or empty. If the workers have another checkpoint_topic, give it.", "yellow"))
    say("The inputs and the outputs stay as they are.")
