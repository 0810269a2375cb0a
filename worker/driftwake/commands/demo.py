"""`driftwake demo`."""

import shlex
import signal
import uuid
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Annotated

from cyclopts import Parameter, validators
from rich.console import Console

from driftwake.commands.demo_narrator import Narrator
from driftwake.commands.options import command
from driftwake.commands.terminal import say
from driftwake.drift.config import FlagConfig
from driftwake.errors import UsageError
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.learning.config import LearnerConfig, LearnerName
from driftwake.pipeline.config import TaskConfig, TopologyConfig
from driftwake.runtime.settings import WorkerSettings
from driftwake.tools.admin import Deployment
from driftwake.tools.demo.consumer import running_demo
from driftwake.tools.demo.live import live_records
from driftwake.tools.demo.payments import FEATURES
from driftwake.tools.demo.producer import PaymentProducer
from driftwake.tools.demo.scenario import DAYS, DECISION, JOIN, PAYMENTS_A_DAY, REPLAY_FLAGS, write_table
from driftwake.tools.publish import ensure_inputs


@command(log_level="warning")
def demo(
    *,
    learner: LearnerName = "diwe",
    save: Path | None = None,
    stream_only: bool = False,
    rate: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100_000))] = 200,
    partitions: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=10_000))] = None,
    connection: ConnectionConfig,
    topics: TopicConfig,
    formats: FormatConfig,
    topology: TopologyConfig,
) -> None:
    """Watch the real worker alert on fraud and name a drift, on an embedded broker or on --bootstrap-servers.

    Args:
        learner: The demo's own default is the one that is quickest to compile.
        save: Run no worker. Write the payments to this new CSV file, for replay.
        stream_only: Run no worker. Create the inputs of --name, and send the stream in --format until stopped.
        rate: With --stream-only, the payments to a second. The fraud changes every minute.
        partitions: With --stream-only, the partitions of the inputs. Unset, those that they have, or else one.
    """
    if save and stream_only:
        raise UsageError("--save writes a file and --stream-only sends to Kafka, so give only one")
    if save:
        _save(save)
        return
    if stream_only:
        _stream(connection, WorkerSettings(topics, TaskConfig(topology=topology), formats), rate, partitions)
        return
    if topics.name is None:
        topics = topics.model_copy(update={"name": f"driftwake-demo-{uuid.uuid4().hex[:6]}"})
    task = TaskConfig(
        LearnerConfig(learner=learner), FlagConfig(below_alpha_flags=False), JOIN, DECISION, topology=topology
    )
    formats = FormatConfig(format="json", passthrough=tuple(f"features.{name}" for name in FEATURES))
    _run_and_narrate(connection, WorkerSettings(topics, task, formats))


def _stream(connection: ConnectionConfig, settings: WorkerSettings, rate: int, partitions: int | None) -> None:
    stopping = Event()
    with Deployment(connection, settings.topics) as deployment:
        ensure_inputs(deployment, partitions, {}, shared=settings.shared)
    with closing(PaymentProducer(connection, settings, live_records(rate))) as producer:
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: stopping.set())
        say(f"Sending {rate:,} payments a second to {' and '.join(settings.topics.inputs)}, until stopped.")
        producer.keep_sending(rate, stopping.is_set)


def _save(path: Path) -> None:
    write_table(path)
    say(f"Wrote {DAYS * PAYMENTS_A_DAY:,} payments to {path}. For a report of their alerts:")
    say(f"  driftwake replay {shlex.quote(str(path))} --out results {REPLAY_FLAGS[0]} \\")
    say(f"    {REPLAY_FLAGS[1]}")


def _run_and_narrate(connection: ConnectionConfig, settings: WorkerSettings) -> None:
    broker, narrator = connection.bootstrap_servers, Narrator()
    narrator.introduce(f"Kafka at {broker}" if broker else "an embedded Kafka broker")
    with ExitStack() as stack:
        with Console(stderr=True).status("Starting. A first run compiles the learner; later ones are quick."):
            windows = stack.enter_context(running_demo(connection, settings)).windows()
            first = next(windows)
        for window in chain([first], windows):
            narrator.show(window)
    narrator.summarize()
    if broker:
        say(f"Its topics remain: driftwake inspect --bootstrap-servers {broker} --name {settings.topics.group}")
    say("Next, for a report on these payments: driftwake demo --save payments.csv")
