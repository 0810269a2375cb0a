"""`driftwake rollback`."""

from driftwake.commands.inspect_output import snapshot_time
from driftwake.commands.options import command, time_flag
from driftwake.commands.progress import progress
from driftwake.commands.terminal import confirm, counted, say, show_table
from driftwake.errors import UsageError
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.replay.formatting import format_time
from driftwake.tools.admin import Deployment
from driftwake.tools.rollback import Rollback, TaskPlan


@command()
def rollback(
    *,
    to: str | None = None,
    withdraw_from: str | None = None,
    withdraw_until: str | None = None,
    yes: bool = False,
    connection: ConnectionConfig,
    topics: TopicConfig,
) -> None:
    """Return each model to a past snapshot, after saying what will be lost and asking. Stop the workers first.

    Times are event times: ISO 8601 (UTC unless it says otherwise), or an age such as 2d.

    Args:
        to: Return to the last snapshot before this time. With labels to withdraw, it defaults to --withdraw-from.
        withdraw_from: Withdraw the labels stamped from this time on, learned or not. The others are learned again.
        withdraw_until: The end of that span, which is not part of it.
        yes: Do not ask.
    """
    time, span = time_flag(to, "--to"), _span(withdraw_from, withdraw_until)
    if time is None and span is None:
        raise UsageError(
            "give --to TIME, or --withdraw-from and --withdraw-until. `driftwake inspect` lists the snapshots"
        )
    with Deployment(connection, topics) as deployment:
        operation = Rollback(deployment, time, span)
        with progress(topics.topic("state"), None) as advance:
            operation.scan(advance)
        if not operation.needed:
            say("Those labels are withdrawn already." if span else "No model has learned anything since that snapshot.")
            return
        _announce(operation.plans, span)
        if not yes:
            confirm("nothing was rolled back")
        with progress("rolling back", len(operation.plans), "partitions") as advance:
            operation.apply(advance)
    say("Rolled back. Start the workers again.")


def _span(start: str | None, end: str | None) -> TimeSpan | None:
    first, last = time_flag(start, "--withdraw-from"), time_flag(end, "--withdraw-until")
    if first is None and last is None:
        return None
    if first is None or last is None:
        raise UsageError("give both --withdraw-from and --withdraw-until. The age 0s is now")
    if first >= last:
        raise UsageError(f"--withdraw-from {start} is not before --withdraw-until {end}")
    return TimeSpan(first, last)


def _announce(plans: list[TaskPlan], span: TimeSpan | None) -> None:
    rows = [_row(plan, span) for plan in plans]
    show_table(list(rows[0]), (list(row.values()) for row in rows), numbers=True)
    say()
    lost, later = sum(plan.lost for plan in plans), sum(plan.later_snapshots for plan in plans)
    if any(plan.snapshot for plan in plans):
        say(f"This loses, permanently: {counted(lost, 'learned example')} and {counted(later, 'later snapshot')}.")
        say("`driftwake export FILE` would save the present models first.")
    if span:
        start, end = (format_time(time, timed=True) for time in span)
        learned, waiting = sum(plan.withdrawn for plan in plans), sum(plan.waiting for plan in plans)
        say(
            f"It withdraws for good every label from {start} until {end} UTC, right or wrong: {learned:,} learned, "
            f"{waiting:,} waiting, and any that come later."
        )
    if kept := [str(plan.manifest.partition) for plan in plans if plan.may_keep_labels]:
        where = f"partition{'s' * (len(kept) > 1)} {', '.join(kept)}"
        stay = f"In {where}, further labels of the span may have been learned before any snapshot chosen, and stay."
        say((f"{stay} `driftwake inspect` shows whether there is an earlier one for --to.", "yellow"))
    say("The offsets, the waiting features, the scores, the drift detectors and all that was published stay.")


def _row(plan: TaskPlan, span: TimeSpan | None) -> dict[str, str]:
    counts = {"examples\nnow": plan.version}
    if span:
        counts |= {"learned\nagain": plan.relearned, "withdrawn:\nlearned": plan.withdrawn}
        counts |= {"withdrawn:\nwaiting": plan.waiting}
    counts["lost"] = plan.lost
    snapshot = snapshot_time(plan.snapshot.timestamp) if plan.snapshot else "model stays"
    return {"partition": str(plan.manifest.partition), "snapshot (UTC)": snapshot} | {
        name: f"{count:,}" for name, count in counts.items()
    }
