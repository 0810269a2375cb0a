"""`driftwake redrive`."""

from collections import Counter, defaultdict
from contextlib import closing

from driftwake.commands.options import command
from driftwake.commands.progress import progress
from driftwake.commands.terminal import confirm, counted, say, show_table
from driftwake.drift.config import FlagConfig
from driftwake.errors import DriftwakeError
from driftwake.kafka.config import WorkerConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import SnapshotConfig
from driftwake.records import Side
from driftwake.runtime.settings import WorkerSettings
from driftwake.state.config import StateConfig
from driftwake.tools.admin import Deployment
from driftwake.tools.redrive.letters import Fate
from driftwake.tools.redrive.operation import Redrive

_COLUMNS = {
    Fate.SENT: "pass now",
    Fate.FAILS: "still fail",
    Fate.ORPHAN: "have no feature",
    Fate.SKIPPED: "are filtered out",
    Fate.QUEUED: "wait for a worker",
    Fate.REDRIVEN: "were re-driven",
    Fate.EARLIER: "precede a reset",
}
_MAX_CAUSE = 300
_UNUSED_SECTIONS = WorkerConfig, StateConfig, SnapshotConfig, LearnerConfig, FlagConfig


@command(unlisted={name for section in _UNUSED_SECTIONS for name in section.model_fields})
def redrive(
    *, dry_run: bool = False, yes: bool = False, connection: ConnectionConfig, settings: WorkerSettings
) -> None:
    """Try the dead letters again, and have the workers process those that now pass. Give the worker's settings.

    Args:
        dry_run: Only show what would be re-driven.
        yes: Do not ask.
    """
    with Deployment(connection, settings.topics) as deployment, closing(Redrive(deployment, settings)) as operation:
        with progress("reading", None) as advance:
            operation.scan(advance)
        totals = _summarise(operation, settings.topics.topic("dead_letter"))
        sent, queued = (sum(totals[side, fate] for side in Side) for fate in (Fate.SENT, Fate.QUEUED))
        if sent:
            _announce(operation, totals, settings)
        else:
            say(f"There is nothing {'more ' * bool(queued)}to re-drive.")
        if dry_run:
            return
        if sent:
            if not yes:
                confirm("nothing was re-driven")
            with progress("sending", sent) as advance:
                operation.send(advance)
        if sent or queued:
            _wait(operation, counted(sent + queued, "record"))


def _summarise(operation: Redrive, topic: str) -> Counter[tuple[Side, Fate]]:
    """Show the dead letters by reason. Returns their numbers by side and fate."""
    tally, totals = operation.tally(), Counter[tuple[Side, Fate]]()
    rows = defaultdict[tuple[Side, str], Counter[Fate]](Counter)
    for side, reason, fate, count, _ in tally:
        rows[side, reason][fate] += count
        totals[side, fate] += count
    say(f"{topic} holds {counted(totals.total(), 'dead letter')} of this deployment.")
    if operation.foreign:
        say(f"It also holds {counted(operation.foreign, 'record')} of other deployments or inputs.")
    if rows:
        fates = [fate for fate in _COLUMNS if fate == Fate.SENT or any(row[fate] for row in rows.values())]
        show_table(
            ["input", "reason", "dead letters", *(_COLUMNS[fate] for fate in fates)],
            (
                [side.name.lower(), reason, f"{row.total():,}", *(f"{row[fate]:,}" for fate in fates)]
                for (side, reason), row in sorted(rows.items())
            ),
        )
    for side, reason, fate, _, cause in tally:
        if fate == Fate.FAILS:
            say(f"One of the {side.name.lower()} with {reason} still fails as ", (cause[:_MAX_CAUSE], "yellow"))
    return totals


def _announce(operation: Redrive, totals: Counter[tuple[Side, Fate]], settings: WorkerSettings) -> None:
    features, labels = totals[Side.FEATURES, Fate.SENT], totals[Side.LABELS, Fate.SENT]
    say(
        f"A re-drive has the workers predict {counted(features, 'feature')} and take {counted(labels, 'label')}, "
        f"by way of {operation.topic.name}. The inputs and the dead letters stay as they are."
    )
    if settings.task.join.default_label is not None and (unsure := operation.unsure()):
        say(
            f"Of those features, {unsure:,} will not get default_label, since their labels may be among dead letters "
            "that were deleted or still fail."
        )
    if names := operation.unshared_settings():
        warning = f"The workers last ran with another {', '.join(names)}. These records are read as is set here."
        say((warning, "yellow"))


def _wait(operation: Redrive, records: str) -> None:
    with progress("waiting for the workers", None):
        taken = operation.wait()
    if taken is None:
        say(f"No worker is running. The next to start will take the {records} from {operation.topic.name}.")
    elif taken:
        say(f"The workers have taken the {records}.")
    else:
        raise DriftwakeError(
            f"the running workers are not taking the {records} from {operation.topic.name}, where they stay. "
            "Check that the workers are of this release, have the same redrive_topic and may read it; they look for a "
            "new right every two minutes"
        )
