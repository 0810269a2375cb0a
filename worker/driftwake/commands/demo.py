"""`driftwake demo`."""

import signal
import time
import uuid
from contextlib import ExitStack, closing
from threading import Event
from typing import Annotated

import structlog
from cyclopts import Parameter, validators
from rich.console import Console

from driftwake.commands.options import command
from driftwake.commands.terminal import say
from driftwake.drift.config import FlagConfig
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.learning.config import LearnerConfig, LearnerName
from driftwake.pipeline.config import DecisionConfig, TaskConfig, TopologyConfig
from driftwake.records import DriftEvent
from driftwake.runtime.settings import WorkerSettings
from driftwake.tools.admin import Deployment
from driftwake.tools.demo.consumer import PHASE_LENGTH, WINDOW_SIZE, Window, running_demo
from driftwake.tools.demo.payments import CHANGES, LABEL_DELAY, Payments
from driftwake.tools.demo.producer import PaymentProducer
from driftwake.tools.publish import ensure_inputs

log = structlog.get_logger()

_BAR = 30
_PHASE_SECONDS = 60


@command(log_level="warning")
def demo(
    *,
    learner: LearnerName = "diwe",
    stream_only: bool = False,
    rate: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100_000))] = 200,
    partitions: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=10_000))] = None,
    connection: ConnectionConfig,
    topics: TopicConfig,
    formats: FormatConfig,
    topology: TopologyConfig,
) -> None:
    """Watch the real worker meet three kinds of drift, over an embedded broker unless --bootstrap-servers is given.

    Args:
        learner: The demo's own default is the one that is quickest to compile.
        stream_only: Run no worker. Create the inputs of --name, and send the stream in --format until stopped.
        rate: With --stream-only, the payments to a second. The stream changes every minute.
        partitions: With --stream-only, the partitions of the inputs. Unset, those that they have, or else one.
    """
    if stream_only:
        _stream(connection, WorkerSettings(topics, TaskConfig(topology=topology), formats), rate, partitions)
        return
    if topics.name is None:
        topics = topics.model_copy(update={"name": f"driftwake-demo-{uuid.uuid4().hex[:6]}"})
    flags, decision = FlagConfig(below_alpha_flags=False), DecisionConfig(positive_class="fraud")
    task = TaskConfig(LearnerConfig(learner=learner), flags, decision=decision, topology=topology)
    _run_and_narrate(connection, WorkerSettings(topics, task, FormatConfig(format="json")))


def _stream(connection: ConnectionConfig, settings: WorkerSettings, rate: int, partitions: int | None) -> None:
    stopping = Event()
    with Deployment(connection, settings.topics) as deployment:
        ensure_inputs(deployment, partitions, {}, shared=settings.shared)
    # Ids differ from those of an earlier run, whose payments may still be waiting.
    payments = Payments(max(rate * _PHASE_SECONDS, PHASE_LENGTH), f"payment-{int(time.time())}-")
    with closing(PaymentProducer(connection, settings, payments)) as producer:
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: stopping.set())
        say(f"Sending {rate:,} payments a second to {' and '.join(settings.topics.inputs)}, until stopped.")
        producer.keep_sending(rate, stopping.is_set)


def _run_and_narrate(connection: ConnectionConfig, settings: WorkerSettings) -> None:
    broker = connection.bootstrap_servers
    with ExitStack() as stack:
        say(f"Generated card payments go through {f'Kafka at {broker}' if broker else 'an embedded Kafka broker'}.")
        say(f"The worker predicts each as ok or fraud, and learns its label {LABEL_DELAY} payments later.")
        with Console(stderr=True).status("Starting. A first run compiles the learner; later ones are quick."):
            windows = stack.enter_context(running_demo(connection, settings)).windows()
            seen = [next(windows)]
        say()
        say((f"{'payments':>8}  {'accuracy':<{_BAR + 5}}  instances flagged", "bold"))
        _show(seen[0])
        for window in windows:
            seen.append(window)
            _show(window)
    _summarize(seen)
    if broker:
        say(f"Its topics remain: driftwake inspect --bootstrap-servers {broker} --name {settings.topics.group}")
    say("Next, on your own data: driftwake replay FILE.csv --out report")


def _show(window: Window) -> None:
    phase, position = divmod(window.first, PHASE_LENGTH)
    if phase and not position:
        say((f"{'':>8}  >> change: {list(CHANGES.values())[phase - 1]}", "yellow"))
    if window.first + WINDOW_SIZE <= LABEL_DELAY:
        say(f"{window.first + WINDOW_SIZE:>8,}  no label has come yet")
        return
    accuracy = window.correct / WINDOW_SIZE
    bar = ("█" if Console().encoding.startswith("utf") else "#") * round(_BAR * accuracy)
    flagged = f"  {len(window.flags):>4}" if window.flags else ""
    colour = "green" if accuracy >= 0.9 else "red"
    say(f"{window.first + WINDOW_SIZE:>8,}  ", (f"{bar:<{_BAR}}", colour), f"{accuracy:>5.0%}", (flagged, "magenta"))
    for event in window.events:
        say((f"{'':>8}  >> {_describe(event)}", "magenta"))


def _describe(event: DriftEvent) -> str:
    if event.kind == "ended":
        return f"episode {event.episode} ended"
    return f"episode {event.episode} started, {event.cause}: {event.summary}"


def _summarize(seen: list[Window]) -> None:
    before, after = seen[PHASE_LENGTH // WINDOW_SIZE - 1], seen[PHASE_LENGTH // WINDOW_SIZE :]
    lowest = min(window.correct for window in after)
    flags = [flag for window in after for flag in window.flags]
    say()
    say(
        f"Accuracy was {before.correct / WINDOW_SIZE:.0%}, fell to {lowest / WINDOW_SIZE:.0%} at its lowest, "
        f"and is {after[-1].correct / WINDOW_SIZE:.0%} again, with no retraining."
    )
    if flags:
        say(f"{len(flags):,} instances were flagged as outdated, such as {flags[0].id} ({flags[0].label}).")
    if in_episodes := sum(window.in_episodes for window in after):
        say(f"{in_episodes:,} predictions named an open episode, so that a consumer could send them to review.")
