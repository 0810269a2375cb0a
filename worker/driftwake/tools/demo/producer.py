"""The producer of the demo's payments."""

import time
from collections.abc import Callable, Iterator
from itertools import chain, islice

from driftwake.kafka.connection import ConnectionConfig
from driftwake.records import Feature, Label
from driftwake.runtime.settings import WorkerSettings
from driftwake.tools.input_producer import InputProducer, input_encoder

_TICK_SECONDS = 0.05


class PaymentProducer:
    """Sends payments and their late labels to the inputs."""

    def __init__(
        self, connection: ConnectionConfig, settings: WorkerSettings, records: Iterator[list[Feature | Label]]
    ) -> None:
        """`records` gives each payment together with the labels that are due."""
        self._records = records
        self._features, self._labels = settings.topics.inputs
        self._encoder = input_encoder(settings.formats, settings.topics)
        self._producer = InputProducer(connection)

    def send(self, count: int) -> None:
        """Send the next `count` payments, or as many as are left."""
        for record in chain.from_iterable(islice(self._records, count)):
            if isinstance(record, Feature):
                self._producer.send(self._features, record.key, self._encoder.feature(record), record.timestamp)
            else:
                self._producer.send(self._labels, record.key, self._encoder.label(record), record.timestamp)
        self._producer.poll()

    def keep_sending(self, rate: float, should_stop: Callable[[], bool]) -> None:
        """Send `rate` payments a second until stopped. Time that was lost is not made up for in a burst."""
        due, last = 0.0, time.monotonic()
        while not should_stop():
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            due, last = due + rate * min(now - last, 1.0), now
            self.send(int(due))
            due %= 1
        self._producer.flush()

    def flush(self) -> None:
        self._producer.flush()

    def close(self) -> None:
        self._producer.close()
