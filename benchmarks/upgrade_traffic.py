"""The live traffic of the upgrade benchmark: features, and labels that come late and out of order."""

import json
from collections import defaultdict
from itertools import count
from random import Random
from threading import Event, Thread

from confluent_kafka import Producer

_BACKLOG = 3000
"""Features sent at once, so that the first release has models worth carrying over."""
_PER_SECOND = 50


class Traffic:
    """Sends from a thread until `stop`. Of the labels, 2% never come and 5% come only with `send_last_labels`."""

    def __init__(self, bootstrap: str, name: str) -> None:
        self.truth: dict[str, str] = {}
        """The class of every feature that was sent."""
        self.labelled: set[str] = set()
        self._name, self._random, self._stopping = name, Random(1), Event()
        self._due: dict[int, list[str]] = defaultdict(list)
        self._last: list[str] = []
        self._producer = Producer(
            {"bootstrap.servers": bootstrap, "partitioner": "murmur2_random", "enable.idempotence": True}
        )
        self._thread = Thread(target=self._run)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        assert self._producer.flush(300) == 0, "records were not delivered"

    def send_last_labels(self) -> None:
        """After `stop`: the labels that are still to come."""
        for id in [*self._last, *(id for ids in self._due.values() for id in ids)]:
            self._send_label(id)
        self._last, self._due = [], defaultdict(list)
        assert self._producer.flush(300) == 0, "records were not delivered"

    def close(self) -> None:
        self.stop()
        self._producer.close()

    def _run(self) -> None:
        for number in count():
            self._send_feature(number)
            for id in self._due.pop(number, []):
                self._send_label(id)
            if self._stopping.wait(0 if number < _BACKLOG else 1 / _PER_SECOND):
                return

    def _send_feature(self, number: int) -> None:
        """The class depends on two numbers, with a sign that differs by shop."""
        random, id = self._random, f"order-{number}"
        x, y, noise, shop = random.random(), random.random(), random.random(), random.choice("abcd")
        self.truth[id] = "yes" if (x + y > 1) == (shop in "ab") else "no"
        self._send("features", id, {"features": {"x": x, "y": y, "noise": noise, "shop": shop}})
        if (fate := random.random()) < 0.05:
            self._last.append(id)
        elif fate < 0.98:
            self._due[number + random.randrange(100, 600)].append(id)

    def _send_label(self, id: str) -> None:
        self.labelled.add(id)
        self._send("labels", id, {"label": self.truth[id]})

    def _send(self, kind: str, id: str, value: object) -> None:
        self._producer.produce(f"{self._name}.{kind}", json.dumps(value), id)
        self._producer.poll(0)
