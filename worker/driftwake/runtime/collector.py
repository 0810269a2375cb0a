"""From a task's output to records in the open transaction."""

from itertools import repeat

from driftwake.formats.encoding import REDRIVEN_HEADER, Encoder
from driftwake.kafka.transactions import TransactionalProducer
from driftwake.pipeline.output import Output
from driftwake.records import Headers
from driftwake.runtime.settings import WorkerSettings
from driftwake.state.changelog import ChangelogRecord


class RecordCollector:
    """Encodes the tasks' outputs and changelog records, and sends them in the open transaction."""

    def __init__(self, settings: WorkerSettings, encoder: Encoder, producer: TransactionalProducer) -> None:
        self._topics = settings.used_topics
        self._inputs = settings.topics.inputs
        self._deployment = settings.topics.group
        self._send = producer.send
        self._encoder = encoder

    def publish(self, partition: int, output: Output, run: str = "", *, redriven: bool = False) -> None:
        """Send each kind of output to its topic. Dead letters name the task's `run`."""
        encoder, topics, send = self._encoder, self._topics, self._send
        if output.predictions:
            headers: Headers | None = [(REDRIVEN_HEADER, b"true")] if redriven else None
            send(
                topics["predictions"],
                zip(output.predictions.keys, encoder.predictions(output.predictions), repeat(headers)),
            )
        if output.flags:
            send(topics["flags"], zip(output.flags.keys, encoder.flags(output.flags), repeat(None)))
        if output.outcomes:
            send(topics["outcomes"], zip(output.outcomes.keys, encoder.outcomes(output.outcomes), repeat(None)))
        if output.events:
            # One key to a partition, so that an episode's end comes after its start.
            send(topics["events"], [(b"%d" % partition, encoder.event(one), None) for one in output.events])
        if output.rejections:
            dead_letters = [
                encoder.dead_letter(one, self._inputs[one.side], partition if one.partition is None else one.partition)
                for one in output.rejections
            ]
            origin: Headers = [("deployment", self._deployment.encode()), ("run", run.encode())]
            send(topics["dead_letter"], [(key, value, own + origin) for key, value, own in dead_letters])

    def store(self, partition: int, changes: list[ChangelogRecord]) -> None:
        """Write state changes to the task's changelog partition. A value of None is a tombstone."""
        self._send(self._topics["state"], [(key, value, None) for key, value in changes], partition)
