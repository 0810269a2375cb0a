"""`driftwake record`."""

from pathlib import Path

from driftwake.commands.options import command, time_flag
from driftwake.commands.progress import progress
from driftwake.commands.terminal import counted, counted_partitions, say
from driftwake.errors import UsageError
from driftwake.files.recording import is_recording
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.pipeline.config import JoinConfig, TopologyConfig
from driftwake.tools.admin import Deployment
from driftwake.tools.record.inputs import RecordedInputs
from driftwake.tools.record.recorder import Recorder
from driftwake.tools.record.shared_order import SharedOrder
from driftwake.tools.record.shared_recorder import SharedRecorder
from driftwake.tools.record.start import stored_starts
from driftwake.tools.record.topology import recorded_topology


@command()
def record(
    file: Path,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    by_time: bool = False,
    connection: ConnectionConfig,
    topics: TopicConfig,
    topology: TopologyConfig,
    formats: FormatConfig,
    join: JoinConfig,
) -> None:
    """Save the input topics to one file, for replay and publish. Give the settings that the worker has.

    Args:
        file: The recording to write, an Avro container file.
        since: Begin at this Kafka timestamp: ISO 8601 (UTC unless it says otherwise), or an age such as 7d.
            Unset, where the deployment began.
        until: End before this time, written as for --since.
        by_time: Order the records by their times alone, and not as the workers took them.
    """
    start, end = time_flag(since, "--since"), time_flag(until, "--until")
    if start is not None and end is not None and start >= end:
        raise UsageError(f"--since {since} is not before --until {until}")
    if not file.parent.is_dir():
        raise UsageError(f"cannot write {file}: there is no folder {file.parent}")
    if file.exists() and not (file.is_file() and (is_recording(file) or not file.stat().st_size)):
        raise UsageError(f"{file} exists and is no recording, so it is not overwritten")
    with Deployment(connection, topics) as deployment:
        starts = [] if by_time or start is not None else stored_starts(deployment)
        inputs = RecordedInputs(deployment, formats, join, start, end, starts)
        shared = recorded_topology(inputs, topology.given, by_time) == "shared"
        recorder: Recorder | SharedRecorder = SharedRecorder(inputs) if shared else Recorder(inputs)
        if not inputs.offsets:
            when = "" if start is None and end is None else " in that time"
            if not when and any(one.start_from != "earliest" for one in starts):
                when = " after the deployment's start. For earlier ones, add --since or --by-time"
            raise UsageError(f"{' and '.join(topics.inputs)} hold no records{when}")
        if not by_time:
            with progress("reading the workers' order", None) as advance:
                recorder.read_order(advance)
        with progress(file.name, inputs.offsets) as advance:
            contents = recorder.write(file, advance)
    features, labels = inputs.records
    say(
        f"Recorded {counted(features, 'feature record')} and {counted(labels, 'label')} "
        f"of {counted_partitions(*contents.partition_counts)} in {file}."
    )
    if began := {one.start_from for one in starts} - {"earliest"}:
        say(f"They begin where the deployment did, with start_from = {min(began)}. For earlier ones, add --since.")
    if not recorder.in_committed_order:
        say("They are in order of time.")
    elif not recorder.by_time:
        say("They are in the order that the workers committed.")
    else:
        rest = f"the other {recorder.by_time:,}" if shared else "the rest"
        say(f"{recorder.in_committed_order:,} are in the order that the workers committed, and {rest} by time.")
    if recorder.order.redriven if isinstance(recorder, SharedRecorder) else recorder.redriven:
        say("Dead letters were re-driven. A replay takes each only in its first place, so it differs from then on.")
    if isinstance(recorder, SharedRecorder):
        _show_gaps(recorder.order, topics.topic("examples"))


def _show_gaps(order: SharedOrder, topic: str) -> None:
    """Why a replay will not give all that the workers gave."""
    if order.truncated:
        say(f"Retention has deleted the start of that order from {topic}.")
    if order.model_was_reset:
        say("The model was reset or rolled back on the way. A replay keeps one model, so it differs from there on.")
